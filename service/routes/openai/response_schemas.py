"""The request and the reply of /v1/responses. Its input items become a chat's messages."""

from typing import Annotated, Any, Literal, Self

from pydantic import AliasChoices, BaseModel, Field, model_validator

from letterpress.service.core.parameters import JsonSchema, MaxTokens, ResponseFormat, example
from letterpress.service.core.results import PromptChanges
from letterpress.service.routes.openai.messages import MAX_MESSAGES, Content, FunctionCall, Message, ToolCall
from letterpress.service.routes.openai.options import NEUTRAL, Empty, Inert, Verbosity, of_type, only
from letterpress.service.routes.openai.schemas import ChatOptions
from letterpress.service.validation import Fields, List, Text

NOTHING_STORED = "this server stores nothing; send earlier messages whole in input, as clients do when store is false"
Stored = Annotated[Any, only(cause=NOTHING_STORED), NEUTRAL]


class Item(Fields):
    """The inert fields are what the SDK's output items carry when they are sent back."""

    id: Inert = None
    status: Inert = None


class MessageItem(Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content
    phase: Inert = None


class ToolItem(Item):
    call_id: Text
    caller: Inert = None
    namespace: Inert = None


class CallItem(ToolItem, FunctionCall):
    type: Literal["function_call"]
    async_: Inert = Field(None, validation_alias=AliasChoices("async", "async_"))


class CallOutputItem(ToolItem):
    type: Literal["function_call_output"]
    output: Content
    name: Text | None = None


class ReasoningItem(Item):
    """Another model's reasoning is no part of the chat."""

    type: Literal["reasoning"]
    summary: Inert = None
    content: Inert = None
    encrypted_content: Inert = None


InputItem = Annotated[
    Annotated[MessageItem | CallItem | CallOutputItem | ReasoningItem, Field(discriminator="type")],
    of_type("message", "function_call", "function_call_output", "reasoning", remedy=NOTHING_STORED),
]


class TextFormat(JsonSchema):
    type: Literal["text", "json_object", "json_schema"]

    @model_validator(mode="after")
    def _check_the_schema_goes_with_its_type(self) -> Self:
        if self.schema_ is not None and self.type != "json_schema":
            raise ValueError('a schema needs the type "json_schema"')
        return self


class TextOptions(Fields):
    format: TextFormat | None = None
    verbosity: Verbosity = None


class ResponseRequest(ChatOptions):
    model_config = example(input="ROMEO:", max_output_tokens=45, seed=2)
    prompt_field, format_field = "input", "text.format"

    input: Text | Annotated[List[InputItem], Field(max_length=MAX_MESSAGES)] = []
    instructions: Text | None = Field(None, description="A system message before the input.")
    max_output_tokens: MaxTokens | None = None
    text: TextOptions = TextOptions()
    include: List[str] = Field([], description='Only "message.output_text.logprobs" adds anything.')
    truncation: Literal["auto", "disabled"] | None = Field(
        None, description="Whether the window may move past the input's start. By default, only without a template."
    )

    previous_response_id: Stored = None
    conversation: Stored = None
    prompt: Stored = None
    background: Annotated[Any, only(False, cause="this server stores nothing; wait for the reply"), NEUTRAL] = None
    background_options: Empty = None
    context_management: Empty = None
    n: Annotated[Any, only(1, cause="a response is one sample; /v1/chat/completions gives several"), NEUTRAL] = None
    response_format: Annotated[Any, only(cause="send text.format in its place"), NEUTRAL] = None

    access_programs: Inert = None
    image: Inert = None
    max_tool_calls: Inert = None  # it counts only hosted tools
    reasoning: Inert = None
    storage_routing: Inert = None

    @model_validator(mode="after")
    def _fill_in_the_shared_fields(self) -> Self:
        if self.max_output_tokens is not None:
            self.max_tokens = self.max_output_tokens
        if form := self.text.format:
            self.response_format = ResponseFormat(
                type=form.type, json_schema=form if form.type == "json_schema" else None
            )
        return self

    @property
    def max_tokens_field(self) -> str:
        return "max_tokens" if self.max_output_tokens is None else "max_output_tokens"

    def history(self) -> list[Message]:
        messages = [Message(role="system", content=self.instructions)] if self.instructions else []
        for item in [MessageItem(role="user", content=self.input)] if isinstance(self.input, str) else self.input:
            match item:
                case MessageItem():
                    messages.append(Message(role=item.role, content=item.content))
                case CallOutputItem():
                    messages.append(
                        Message(role="tool", content=item.output, name=item.name, tool_call_id=item.call_id)
                    )
                case CallItem():  # in a chat, an assistant's words and calls are one message
                    if not messages or messages[-1].role != "assistant":
                        messages.append(Message(role="assistant"))
                    messages[-1].tool_calls = [
                        *(messages[-1].tool_calls or ()),
                        ToolCall(id=item.call_id, function=item),
                    ]
        return messages


class ResponseReply(BaseModel, extra="allow"):
    """It also repeats the request's options, as OpenAI's does."""

    id: str
    object: Literal["response"]
    created_at: int
    model: str
    status: Literal["completed", "incomplete"]
    incomplete_details: dict[str, str] | None
    output: list[dict[str, Any]]
    usage: dict[str, Any]
    prompt_changes: PromptChanges | None = Field(
        None, description="Only where the model read other text than was sent."
    )
