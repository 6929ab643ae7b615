"""A chat's messages, and the form in which chat templates read them."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from letterpress.service.http.responses import Json
from letterpress.service.routes.openai.options import Inert, of_type
from letterpress.service.validation import Fields, List, Text

MAX_MESSAGES, MAX_PARTS = 2048, 256
ROLES = {"developer": "system", "function": "tool"}  # as chat templates know them


class TextPart(Fields):
    type: Literal["text", "input_text", "output_text"]
    text: Text
    annotations: Inert = None
    logprobs: Inert = None
    parsed: Inert = None
    prompt_cache_breakpoint: Inert = None


class RefusalPart(Fields):
    type: Literal["refusal"]
    text: Text = Field(alias="refusal")


def _check_is_text(part: Any) -> Any:
    """Pydantic's own message would echo the type, however long."""
    if isinstance(part, dict) and part.get("type") not in ("text", "input_text", "output_text", "refusal"):
        raise ValueError('the model reads only parts of the type "text"')
    return part


Part = Annotated[TextPart | RefusalPart, Field(discriminator="type"), BeforeValidator(_check_is_text)]
Content = Text | Annotated[List[Part], Field(max_length=MAX_PARTS)]


class FunctionCall(Fields):
    name: Text
    arguments: Text
    parsed_arguments: Inert = None

    def for_template(self) -> Json:
        """Templates expect the arguments as an object. Those of a call that was cut off stay a string."""
        try:
            return {"name": self.name, "arguments": from_json(self.arguments)}
        except ValueError:
            return {"name": self.name, "arguments": self.arguments}


class ToolCall(Fields):
    id: Text
    type: Literal["function"] = "function"
    function: FunctionCall
    index: Inert = None


ToolCalls = List[Annotated[ToolCall, of_type("function", remedy="send only calls of functions")]]


class Message(Fields):
    """The inert fields are what the SDK's replies carry when they are sent back."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Content | None = None
    name: Text | None = None
    tool_calls: ToolCalls | None = None
    tool_call_id: Text | None = None
    id: Inert = None
    parsed: Inert = None
    refusal: Inert = None
    annotations: Inert = None
    audio: Inert = None
    function_call: Inert = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content or ())

    def for_template(self) -> Json:
        calls = [
            {"id": call.id, "type": "function", "function": call.function.for_template()}
            for call in self.tool_calls or ()
        ]
        optional = {"name": self.name, "tool_calls": calls, "tool_call_id": self.tool_call_id}
        given = {field: value for field, value in optional.items() if value}
        return {"role": ROLES.get(self.role, self.role), "content": self.text} | given
