"""The requests and replies of /v1/completions and /v1/chat/completions."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, Field, model_validator

from letterpress.service.core.parameters import MAX_SAMPLES, MaxTokens, example
from letterpress.service.core.results import PromptChanges
from letterpress.service.routes.openai.messages import MAX_MESSAGES, Message
from letterpress.service.routes.openai.options import (
    NEUTRAL,
    Empty,
    Inert,
    Null,
    SharedOptions,
    TopLogprobs,
    Verbosity,
    only,
)
from letterpress.service.routes.openai.tools import Function, ToolChoice, Tools, forced_functions
from letterpress.service.validation import List, Text


class CompletionRequest(SharedOptions):
    model_config = example(prompt="ROMEO:", max_tokens=45, seed=2)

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


class ChatOptions(SharedOptions):
    """What /v1/chat/completions and /v1/responses share."""

    prompt_field: ClassVar[str]  # the fields that errors blame
    format_field: ClassVar[str]

    tools: Tools = []
    tool_choice: ToolChoice = Field("auto", description='"auto" gives a plain answer.')
    top_logprobs: TopLogprobs = None
    moderation: Null = None

    metadata: Inert = None
    parallel_tool_calls: Inert = None
    prompt_cache_key: Inert = None
    prompt_cache_options: Inert = None
    prompt_cache_retention: Inert = None
    safety_identifier: Inert = None
    service_tier: Inert = None
    store: Inert = None

    @abstractmethod
    def history(self) -> list[Message]:
        """The messages that the model is to answer."""

    def forced_functions(self) -> list[Function]:
        return forced_functions(self.tools, self.tool_choice)


class ChatRequest(ChatOptions):
    model_config = example(messages=[{"role": "user", "content": "ROMEO:"}], max_tokens=45, seed=2)
    prompt_field, format_field = "messages", "response_format"

    messages: List[Message] = Field(min_length=1, max_length=MAX_MESSAGES)
    max_completion_tokens: MaxTokens | None = None
    logprobs: bool | None = None

    functions: Any = Field(None, description='The older form of tools. Accepted where function_call is "none".')
    function_call: Annotated[Any, only("none", "auto", cause="send tools and tool_choice in its place"), NEUTRAL] = None
    modalities: Annotated[Any, only(["text"]), NEUTRAL] = None
    verbosity: Verbosity = None
    audio: Empty = None
    web_search_options: Null = None

    prediction: Inert = None
    reasoning_effort: Inert = None

    @model_validator(mode="after")
    def _take_the_newer_limit(self) -> Self:
        if self.max_completion_tokens is not None:
            self.max_tokens = self.max_completion_tokens
        return self

    @property
    def max_tokens_field(self) -> str:
        return "max_tokens" if self.max_completion_tokens is None else "max_completion_tokens"

    def history(self) -> list[Message]:
        return self.messages


class TotalUsage(BaseModel):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int


class Choice(BaseModel):
    index: int
    finish_reason: Literal["length", "stop", "tool_calls"]
    logprobs: dict[str, Any] | None


class TextChoice(Choice):
    text: str


class Answer(BaseModel):
    role: Literal["assistant"]
    content: str | None
    tool_calls: list[dict[str, Any]] | None = None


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
