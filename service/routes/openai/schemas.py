"""OpenAI's requests and replies."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from letterpress.service.core.parameters import MAX_SAMPLES, MaxTokens, SamplingParameters, example
from letterpress.service.core.results import PromptChanges
from letterpress.service.validation import Fields, List, Text

MAX_MESSAGES, MAX_PARTS = 2048, 256
MAX_TOP_LOGPROBS = 20


def only(*neutral: Any) -> AfterValidator:
    """An option that we do not implement may be null, or have a value that changes nothing."""

    def check(value: Any) -> Any:
        if value is not None and value not in neutral:
            raise ValueError("this server does not implement the option; leave it out")
        return value

    return AfterValidator(check)


NEUTRAL = Field(description="Not implemented: accepted only at its neutral value.")
Null = Annotated[Any, only(), NEUTRAL]
Empty = Annotated[Any, only("", [], {}), NEUTRAL]
NoTool = Annotated[Any, only("none", "auto"), NEUTRAL]
Inert = Annotated[Any, Field(description="Accepted with any value, since it cannot change the text.")]
Tools = Annotated[Any, Field(description='Accepted where the choice among them is "none".')]
TopLogprobs = Annotated[int | None, Field(ge=0, le=MAX_TOP_LOGPROBS)]


class StreamOptions(Fields):
    include_usage: bool | None = None
    continuous_usage_stats: bool | None = None
    include_obfuscation: Inert = None


class SharedOptions(SamplingParameters):
    @model_validator(mode="before")
    @classmethod
    def _read_other_servers_spellings(cls, given: Any) -> Any:
        """A null stands for the default, as does vLLM's top_k of -1. lm-evaluation-harness sends empty stop strings."""
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None or name not in cls.model_fields}
        if given.get("top_k") == -1:
            del given["top_k"]
        if isinstance(stop := given.get("stop"), str | list):
            given["stop"] = [each for each in stop if each != ""] if isinstance(stop, list) else stop or None
        return given

    stream: bool | None = None
    stream_options: StreamOptions | None = None
    ignore_eos: bool | None = Field(None, description="Accepted for a model with no end token.")
    user: Inert = None


class CompletionRequest(SharedOptions):
    model_config = example(model="shakespeare", prompt="ROMEO:", max_tokens=45, seed=2)

    prompt: (
        Text
        | List[int]
        | Annotated[List[Text], Field(max_length=MAX_SAMPLES)]
        | Annotated[List[List[int]], Field(max_length=MAX_SAMPLES)]
    ) = ""
    max_tokens: MaxTokens = 16
    echo: bool | None = None
    logprobs: TopLogprobs = None
    best_of: int | None = Field(None, description="Accepted when it equals n.")
    suffix: Empty = None


class TextPart(Fields):
    type: Literal["text"]
    text: Text
    prompt_cache_breakpoint: Inert = None


class RefusalPart(Fields):
    type: Literal["refusal"]
    text: Text = Field(alias="refusal")


def _check_is_text(part: Any) -> Any:
    """Pydantic's own message would echo the type, however long."""
    if isinstance(part, dict) and part.get("type") not in ("text", "refusal"):
        raise ValueError('the model reads only parts of the type "text"')
    return part


Part = Annotated[TextPart | RefusalPart, Field(discriminator="type"), BeforeValidator(_check_is_text)]


class Message(Fields):
    """Only its role and its text reach the model. The rest is what the SDK's replies carry when they are sent back."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"]
    content: Text | Annotated[List[Part], Field(max_length=MAX_PARTS)] | None = None
    name: Inert = None
    id: Inert = None
    parsed: Inert = None
    refusal: Inert = None
    annotations: Inert = None
    audio: Inert = None
    tool_calls: Inert = None
    tool_call_id: Inert = None
    function_call: Inert = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content or ())


class ChatRequest(SharedOptions):
    model_config = example(model="shakespeare", messages=[{"role": "user", "content": "ROMEO:"}], max_tokens=45, seed=2)

    messages: List[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: MaxTokens | None = None
    logprobs: bool | None = None
    top_logprobs: TopLogprobs = None

    tools: Tools = None
    tool_choice: NoTool = None
    functions: Tools = None
    function_call: NoTool = None
    modalities: Annotated[Any, only(["text"]), NEUTRAL] = None
    reasoning_effort: Annotated[Any, only("none"), NEUTRAL] = None
    verbosity: Annotated[Any, only("medium"), NEUTRAL] = None
    audio: Empty = None
    moderation: Null = None
    web_search_options: Null = None

    metadata: Inert = None
    parallel_tool_calls: Inert = None
    prediction: Inert = None
    prompt_cache_key: Inert = None
    prompt_cache_options: Inert = None
    prompt_cache_retention: Inert = None
    safety_identifier: Inert = None
    service_tier: Inert = None
    store: Inert = None

    @property
    def max_tokens_field(self) -> str:
        return "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"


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


class Answer(BaseModel):
    role: Literal["assistant"]
    content: str


class ChatChoice(Choice):
    message: Answer


class Reply(BaseModel):
    id: str
    object: str
    created: int
    model: str
    system_fingerprint: str
    usage: TotalUsage
    prompt_changes: PromptChanges | None = Field(
        None, description="Only where the model read other text than was sent."
    )


class CompletionReply(Reply):
    choices: list[TextChoice]


class ChatReply(Reply):
    choices: list[ChatChoice]
