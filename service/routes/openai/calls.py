"""A forced call is JSON that fits a schema. This makes that schema, and reads the call from a sample's text.

For one function, the model writes its arguments. For several, it writes {"name": ..., "arguments": ...}.
"""

import re
import secrets
from typing import Any

from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.tools import NAME, Function

OPENING = re.compile(rf'\s*\{{\s*"name"\s*:\s*"({NAME})"\s*,\s*"arguments"\s*:\s*(?=\S)')
NO_ARGUMENTS = {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
ANNOTATIONS = {"title", "description", "$schema"}
HOLDING_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
HOLDING_VALUES = {"const", "enum", "default", "examples"}


def call_schema(functions: list[Function]) -> Json:
    if len(functions) == 1:
        return _arguments_schema(functions[0])
    return {"anyOf": [_named_call_schema(function, f"#/anyOf/{index}") for index, function in enumerate(functions)]}


def _arguments_schema(function: Function) -> Json:
    """Arguments are an object. A function that names none gets none, though its schema may allow any."""
    schema = function.parameters or {}
    if all(keyword in ANNOTATIONS or (keyword, value) in NO_ARGUMENTS.items() for keyword, value in schema.items()):
        return NO_ARGUMENTS
    return schema if "$ref" in schema else {"type": "object"} | schema


def _named_call_schema(function: Function, place: str) -> Json:
    arguments = _moved(_arguments_schema(function), f"{place}/properties/arguments")
    properties = {"name": {"const": function.name}, "arguments": arguments}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _moved(schema: Any, place: str) -> Any:
    """The schema as a part of a larger one. Its references, which began at its own root, now begin at `place`."""
    if isinstance(schema, list):
        return [_moved(each, place) for each in schema]
    if not isinstance(schema, dict):
        return schema
    moved: Json = {}
    for keyword, value in schema.items():
        if keyword == "$ref" and isinstance(value, str):
            moved[keyword] = re.sub("^#(?=/|$)", place, value)
        elif keyword in HOLDING_NAMED_SCHEMAS and isinstance(value, dict):
            moved[keyword] = {name: _moved(each, place) for name, each in value.items()}
        elif keyword not in ("$id", "$schema"):  # these would make it a document of its own again
            moved[keyword] = value if keyword in HOLDING_VALUES else _moved(value, place)
    return moved


class CallReader:
    """Takes one sample's text, whole or piece by piece."""

    def __init__(self, functions: list[Function]) -> None:
        self.id = "call_" + secrets.token_hex(12)
        self._chooses = len(functions) > 1
        self.name = None if self._chooses else functions[0].name  # None until the model has chosen
        self._pending = ""

    def read(self, text: str) -> str:
        """Return what the text adds to the arguments."""
        if not self._chooses:
            return text
        self._pending += text
        if self.name is None:
            if not (opening := OPENING.match(self._pending)):
                return ""
            self.name, self._pending = opening[1], self._pending[opening.end() :]
        arguments = self._pending.rstrip().removesuffix("}").rstrip()  # that brace may close the whole call
        self._pending = self._pending[len(arguments) :]
        return arguments
