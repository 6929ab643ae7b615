"""A command's flags, made from the fields of a pydantic class. They are all text here; the class checks them."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from letterpress.model.errors import LetterpressError
from letterpress.service.validation import validate


def with_flags[Command: Callable[..., None]](
    kind: type[BaseModel], once: Collection[str] = ()
) -> Callable[[Command], Command]:
    """They arrive in the command's `**flags`. A list's flag may be repeated, unless it is named in `once`."""

    def add(command: Command) -> Command:
        own = [each for each in inspect.signature(command).parameters.values() if each.kind != each.VAR_KEYWORD]
        fields = {name: field for name, field in kind.model_fields.items() if name not in {each.name for each in own}}
        parameters = own + [_flag(name, field, name not in once) for name, field in fields.items()]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        return command

    return add


def fields_of_flags(kind: type[BaseModel], flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, checked, as JSON's values."""
    given = {name: value for name, value in flags.items() if value is not None}
    for name in given:
        if takes_json(kind.model_fields[name]):
            try:
                given[name] = json.loads(given[name])
            except ValueError as error:
                raise LetterpressError(f"--{name.replace('_', '-')} is not JSON: {error}") from None
    return validate(kind, given, from_text=True).model_dump(mode="json", exclude_unset=True, by_alias=True)


def takes_json(field: FieldInfo) -> bool:
    kinds = [get_origin(part) or part for part in _parts(field.annotation)]
    return any(isinstance(kind, type) and issubclass(kind, dict | BaseModel) for kind in kinds)


def _flag(name: str, field: FieldInfo, may_repeat: bool) -> inspect.Parameter:
    parts = list(_parts(field.annotation))
    choices = [str(choice) for part in parts if get_origin(part) is Literal for choice in get_args(part)]
    repeats = may_repeat and not takes_json(field) and any(get_origin(part) is list for part in parts)
    has_default = not field.default_factory and field.default not in (None, [])
    help_text = f"{field.description}{' May be repeated.' * repeats}{f'  [default: {field.default}]' * has_default}"
    names = [f"--{name.replace('_', '-')}", *([f"-{name}"] if len(name) == 1 else [])]
    if bool in parts:
        kind: Any = bool
        option = typer.Option(f"{names[0]}/--no-{names[0][2:]}", help=help_text, show_default=False)
    else:
        kind = list[str] if repeats else str
        option = typer.Option(
            *names, help=help_text, metavar="JSON" if takes_json(field) else "|".join(choices) or "VALUE"
        )
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _parts(annotation: Any) -> Iterator[Any]:
    """A type, and those that it is made of."""
    yield annotation
    for argument in get_args(annotation) if get_origin(annotation) is not Literal else ():
        yield from _parts(argument)
