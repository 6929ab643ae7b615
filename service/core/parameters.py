"""Each request's parameters. The library, the routes, the OpenAPI page and the command line take them from here."""

import difflib
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from letterpress.model.config import SamplerName
from letterpress.service.errors import InvalidRequest

MOST_SAMPLES, MOST_STOPS, LONGEST_STOP = 128, 16, 256
MOST_FIELDS = 64
LONGEST_ECHO = 40
DEFAULT_MAX_TOKENS = 200

Item = TypeVar("Item")
Unknown = Literal["error", "skip"]
# JSON does not tell 20.0 from 20, and sliders send the former. Strings and booleans stay refused.
WHOLE = BeforeValidator(lambda number: int(number) if isinstance(number, float) and number.is_integer() else number)
List = Annotated[list[Item], Field(fail_fast=True)]  # an error for each of a million bad elements would take seconds
Text = Annotated[str, Field(min_length=0)]  # any constraint makes pydantic refuse a lone surrogate
MaxTokens = Annotated[int, Field(ge=0, description="The most tokens in each sample."), WHOLE]
Temperature = Annotated[float, Field(ge=0, description="0 always takes the likeliest token.")]
Seed = Annotated[int, Field(ge=-(2**63), lt=2**64), WHOLE]
StopString = Annotated[str, Field(max_length=LONGEST_STOP)]


class Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _stop_early(cls, given: Any) -> Any:
        """Of too many fields, one unknown one is enough to report."""
        if isinstance(given, dict) and len(given) > MOST_FIELDS:
            return next(({name: None} for name in given if name not in cls.model_fields), given)
        return given


class Parameters(Fields):
    model: str | None = Field(default=None, description="Which model, where there are several; by default the first.")


class TextParameters(Parameters):
    """Of a request that brings text for the model to read."""

    unknown: Unknown | None = Field(default=None, description="What to do with letters that the model lacks.")
    stride: Annotated[int, Field(ge=1), WHOLE] | None = Field(
        default=None, description="How far the window jumps when the text outgrows it."
    )


class DrawParameters(TextParameters):
    """How a token is drawn."""

    temperature: Temperature = 1
    top_k: Annotated[int, Field(ge=0), WHOLE] | None = Field(
        default=None, description="Keep so many of the likeliest tokens; 0 keeps all."
    )
    top_p: float = Field(default=1, ge=0, le=1, description="Then keep the fewest that hold this share.")
    seed: Seed | None = Field(default=None, description="Random by default. Its low 32 bits count.")
    sampler: SamplerName | None = Field(default=None, description="How the seed is spent; by default the model's way.")
    allowed: str | List[str] | None = Field(default=None, description="The only letters that may be written.")


class WritingParameters(DrawParameters):
    """How samples are written, whatever form their prompt has."""

    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS
    stop: StopString | Annotated[List[StopString], Field(max_length=MOST_STOPS)] | None = Field(
        default=None, description="Text that ends a sample and is left out of it."
    )
    n: Annotated[int, Field(ge=1, le=MOST_SAMPLES), WHOLE] | None = Field(
        default=None, description="So many samples. The first has the given seed, and each reports its own."
    )


class GenerateParameters(WritingParameters):
    prompt: Text = Field(default="", examples=["ROMEO:"])
    temperature: Temperature = 0.8


class NextLetterParameters(DrawParameters):
    prompt: Text = Field(default="", examples=["my good lor"])


class ScoreParameters(TextParameters):
    text: Text = Field(default=..., examples=["To be, or not to be"])


class CompleteWordParameters(TextParameters):
    prompt: Text = Field(default="", examples=["my good lo"])
    count: Annotated[int, WHOLE] = Field(default=5, ge=1, le=50, description="So many words.")


class InspectParameters(TextParameters):
    prompt: Text = Field(default="", examples=["ROMEO:"])


class TokenizeParameters(TextParameters):
    prompt: Text = Field(default=..., examples=["ROMEO:"])
    add_special_tokens: bool = Field(default=False, description="Put the model's start token first, if it has one.")


class DetokenizeParameters(Parameters):
    tokens: List[int] = Field(examples=[[5, 6, 7]])


Checked = TypeVar("Checked", bound=BaseModel)


def validate(kind: type[Checked], given: dict[str, Any], from_text: bool = False) -> Checked:
    """The error names the field, and never echoes its value. `from_text` lets "3" stand for 3."""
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
    return str(part)[:LONGEST_ECHO]


def _is_place(part: str | int) -> bool:
    """False for the names that pydantic gives to a union's members."""
    return isinstance(part, int) or (part.isidentifier() and part not in ("str", "int"))
