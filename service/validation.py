"""Checking the fields of a request or of the settings, with errors that name the field and never echo its value."""

import difflib
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from letterpress.service.errors import InvalidRequest

MAX_FIELDS = 64
MAX_ECHO_LENGTH = 40  # of a field's name

Item = TypeVar("Item")
Unknown = Literal["error", "skip"]
# JSON does not tell 20.0 from 20, and sliders send the former. Strings and booleans stay refused.
WHOLE = BeforeValidator(lambda number: int(number) if isinstance(number, float) and number.is_integer() else number)
List = Annotated[list[Item], Field(fail_fast=True)]  # an error for each of a million bad elements would take seconds
Text = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse a lone surrogate
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64), WHOLE]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _stop_early(cls, given: Any) -> Any:
        """Of too many fields, one unknown one is enough to report."""
        if isinstance(given, dict) and len(given) > MAX_FIELDS:
            return next(({name: None} for name in given if name not in cls.model_fields), given)
        return given


def validate[Checked: BaseModel](kind: type[Checked], given: dict[str, Any], from_text: bool = False) -> Checked:
    """`from_text` lets "3" stand for 3."""
    try:
        return kind.model_validate(given, strict=not from_text)
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
    # An unknown field explains a missing one. Of a union's complaints, one that is not about the type says most.
    problem = min(problems, key=lambda each: (each["type"] != "extra_forbidden", each["type"].endswith("_type")))
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        raise InvalidRequest(message)
    field = _printable(problem["loc"][0])
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
        close = difflib.get_close_matches(field, kind.model_fields, n=1)
        message = f"did you mean {close[0]}?" if close else f"the fields are {', '.join(kind.model_fields)}"
        raise InvalidRequest(f"{field} is not a field of this route; {message}", field)
    within = "".join(f".{_printable(part)}" for part in problem["loc"][1:] if _is_place(part))
    raise InvalidRequest(f"{field}{within}: {message}", field)


def _printable(part: str | int) -> str:
    return str(part)[:MAX_ECHO_LENGTH]


def _is_place(part: str | int) -> bool:
    """False for the names that pydantic gives to a union's members."""
    return isinstance(part, int) or (part.isidentifier() and part not in ("str", "int"))
