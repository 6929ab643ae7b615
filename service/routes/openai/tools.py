"""Function tools, and which of them a request forces the model to call."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from letterpress.service.errors import InvalidRequest
from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.options import NEUTRAL, Inert, of_type, only
from letterpress.service.validation import Fields, List, Text

MAX_TOOLS = 128
NAME = "[A-Za-z0-9_.:-]{1,128}"  # JSON spells it in one way only
ONLY_FUNCTIONS = 'this server runs no tool itself, and writes calls only for tools of the type "function"'


class Typed(Fields):
    """Chat nests an object's fields under its type's name, and /v1/responses does not. Both forms are read."""

    @model_validator(mode="before")
    @classmethod
    def _lift_nested_fields(cls, given: Any) -> Any:
        kind = given.get("type") if isinstance(given, dict) else None
        if isinstance(kind, str) and isinstance(given.get(kind), dict):
            return {field: value for field, value in given.items() if field != kind} | given[kind]
        return given


class NamedFunction(Typed):
    type: Literal["function"]
    name: Annotated[str, Field(pattern=f"^{NAME}$")]


class Function(NamedFunction):
    """In a chat, all but `type` may stand in an object named `function`."""

    description: Text | None = None
    parameters: dict[Any, Any] | None = Field(None, description="A JSON schema. By default there are no arguments.")
    strict: bool | None = Field(None, description="The schema is always kept.")
    allowed_callers: Annotated[Any, only(["direct"]), NEUTRAL] = None
    defer_loading: Annotated[Any, only(False), NEUTRAL] = None
    async_: Inert = Field(None, alias="async")
    output_schema: Inert = None

    def for_template(self) -> Json:
        """The form that transformers gives a chat template."""
        fields = {"name": self.name, "description": self.description, "parameters": self.parameters}
        return {"type": "function", "function": {field: value for field, value in fields.items() if value is not None}}


Tools = Annotated[List[Annotated[Function, of_type("function", remedy=ONLY_FUNCTIONS)]], Field(max_length=MAX_TOOLS)]


class AllowedTools(Typed):
    type: Literal["allowed_tools"]
    mode: Literal["auto", "required"]
    tools: Tools


ToolChoice = Annotated[
    Annotated[NamedFunction | AllowedTools, Field(discriminator="type")] | Literal["none", "auto", "required"],
    of_type("function", "allowed_tools", remedy=ONLY_FUNCTIONS),
]


def forced_functions(tools: list[Function], choice: str | NamedFunction | AllowedTools) -> list[Function]:
    """The functions of which the model must call one. With none, it gives a plain answer."""
    by_name = {tool.name: tool for tool in tools}
    if len(by_name) < len(tools):
        raise InvalidRequest("tools: two functions have the same name", "tools")
    match choice:
        case "required":
            names = list(by_name)
        case NamedFunction():
            names = [choice.name]
        case AllowedTools(mode="required"):
            names = list(dict.fromkeys(tool.name for tool in choice.tools))
        case _:
            return []
    if not names or not set(names) <= by_name.keys():
        raise InvalidRequest("tool_choice asks for a call of a function that is not in tools", "tool_choice")
    return [by_name[name] for name in names]
