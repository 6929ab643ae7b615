"""letterpress serve"""

import inspect
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from letterpress.service.settings import Settings


def serve(**flags: str | None) -> None:
    """Serve a model over HTTP. Each option is also read from LETTERPRESS_<NAME> and from .env."""
    settings = Settings.read(**flags)
    from letterpress.service.server import serve

    serve(settings)


def _flags() -> dict[str, Any]:
    """A flag for each setting. They are all text here; `Settings` converts and checks them."""
    flags = {}
    for name, field in Settings.model_fields.items():
        has_default = not field.default_factory and field.default not in (None, [])
        choices = "|".join(get_args(field.annotation)) if get_origin(field.annotation) is Literal else "VALUE"
        help_text = f"{field.description}  [default: {field.default}]" if has_default else field.description
        flags[name] = Annotated[
            str | None, typer.Option(f"--{name.replace('_', '-')}", help=help_text, metavar=choices)
        ]
    return flags


serve.__annotations__ = _flags()
serve.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
    [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in serve.__annotations__.items()
    ]
)
