"""OpenAI's requests and replies."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, model_validator

from letterpress.service.core.parameters import MOST_SAMPLES, Fields, List, MaxTokens, Text, WritingParameters

MOST_MESSAGES, MOST_PARTS = 2048, 256
MOST_TOP_LOGPROBS = 20


def only(*neutral: Any) -> AfterValidator:
    """An option that we do not implement may be null, or have a value that changes nothing."""

    def check(value: Any) -> Any:
        if value is not None and value not in neutral:
            raise ValueError("this server does not implement the option; leave it out")
        return value

    return AfterValidator(check)


NEUTRAL = Field(description="Not implemented: accepted only at its neutral value.")
Zero = Annotated[Any, only(0), NEUTRAL]
One = Annotated[Any, only(1), NEUTRAL]
Off = Annotated[Any, only(False), NEUTRAL]
Empty = Annotated[Any, only("", [], {}), NEUTRAL]
NoTools = Annotated[Any, only("none", "auto"), NEUTRAL]
PlainText = Annotated[Any, only({"type": "text"}), NEUTRAL]
OnlyText = Annotated[Any, only(["text"]), NEUTRAL]
Automatic = Annotated[Any, only("auto", "default"), NEUTRAL]
TopLogprobs = Annotated[int | None, Field(ge=0, le=MOST_TOP_LOGPROBS)]


class StreamOptions(Fields):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: Off = None


class SharedOptions(WritingParameters):
    @model_validator(mode="before")
    @classmethod
    def _take_defaults_for_nulls(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None or name not in cls.model_fields}
        if isinstance(stop := given.get("stop"), str | list):  # lm-evaluation-harness sends empty ones
            given["stop"] = [each for each in stop if each != ""] if isinstance(stop, list) else stop or None
        return given

    stream: bool | None = None
    stream_options: StreamOptions | None = None
    user: str | None = Field(None, description="A label for the caller's own use.")
    ignore_eos: bool | None = None
    frequency_penalty: Zero = None
    presence_penalty: Zero = None
    repetition_penalty: One = None
    logit_bias: Empty = None


class CompletionRequest(SharedOptions):
    prompt: (
        Text
        | List[int]
        | Annotated[List[Text], Field(max_length=MOST_SAMPLES)]
        | Annotated[List[List[int]], Field(max_length=MOST_SAMPLES)]
    ) = ""
    max_tokens: MaxTokens = 16
    echo: bool | None = None
    logprobs: TopLogprobs = None
    best_of: int | None = Field(None, description="Accepted when it equals n.")
    suffix: Empty = None


class TextPart(Fields):
    type: Literal["text"]
    text: str


class Message(Fields):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Annotated[List[TextPart], Field(max_length=MOST_PARTS)] | None = None
    name: str | None = None
    # The SDK's own reply objects carry these when they are sent back as history.
    refusal: Empty = None
    annotations: Empty = None
    audio: Empty = None
    tool_calls: Empty = None
    function_call: Empty = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content or ())


class ChatRequest(SharedOptions):
    messages: List[Message] = Field(min_length=1, max_length=MOST_MESSAGES)
    max_completion_tokens: MaxTokens | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs = None
    tools: Empty = None
    functions: Empty = None
    tool_choice: NoTools = None
    function_call: NoTools = None
    parallel_tool_calls: bool | None = Field(None, description="Without tools, either value is neutral.")
    response_format: PlainText = None
    modalities: OnlyText = None
    service_tier: Automatic = None
    reasoning_effort: Empty = None
    prediction: Empty = None
    audio: Empty = None
    store: Off = None
    metadata: Empty = None


class TotalUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Choice(BaseModel):
    index: int
    finish_reason: Literal["length", "stop"]
    logprobs: dict[str, Any] | None


class TextChoice(Choice):
    text: str


class ChatChoice(Choice):
    message: Message


class Reply(BaseModel):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    usage: TotalUsage


class CompletionReply(Reply):
    choices: list[TextChoice]


class ChatReply(Reply):
    choices: list[ChatChoice]
