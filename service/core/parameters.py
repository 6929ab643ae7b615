"""Each request's parameters. The library, the routes, the OpenAPI page and the command line take them from here."""

import re
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from letterpress.model.config import SamplerName
from letterpress.service.validation import WHOLE, Fields, List, Seed, Text, Unknown

MAX_SAMPLES, MAX_STOPS, MAX_STOP_LENGTH = 128, 16, 256
MAX_BANNED, MAX_BIASES, MAX_PATTERN_LENGTH = 4096, 1024, 32_768
DEFAULT_MAX_TOKENS = 200

MaxTokens = Annotated[int, Field(ge=0, description="The most tokens in each sample."), WHOLE]
Temperature = Annotated[float, Field(ge=0, description="0 always takes the likeliest token.")]
StopString = Annotated[str, Field(max_length=MAX_STOP_LENGTH)]
BannedString = Annotated[str, Field(min_length=1, max_length=MAX_STOP_LENGTH)]
Banned = BannedString | Annotated[List[BannedString], Field(max_length=MAX_BANNED)]
Penalty = Annotated[float, Field(ge=-2, le=2)]


def _with_ids_as_text(biases: Any) -> Any:
    """As in JSON, whose keys are strings. The size is checked here, before each entry can raise an error."""
    if not isinstance(biases, dict):
        return biases
    if len(biases) > MAX_BIASES:
        raise ValueError(f"it takes at most {MAX_BIASES:,} tokens")
    if not all(re.fullmatch("[0-9]{1,9}", str(token)) for token in biases):
        raise ValueError("its keys must be token ids, which /tokenize gives")
    return {str(token): amount for token, amount in biases.items()}


LogitBias = Annotated[dict[str | int, Annotated[float, Field(ge=-100, le=100)]], BeforeValidator(_with_ids_as_text)]


def example(**fields: Any) -> ConfigDict:
    """A whole request with text for the OpenAPI page. It skips unknown letters, so that it works on any model."""
    return ConfigDict(json_schema_extra={"examples": [{**fields, "unknown": "skip"}]})


class Parameters(Fields):
    model: str | None = Field(default=None, description="Which model, where there are several; by default the first.")


class TextParameters(Parameters):
    """The fields of every request that brings text for the model to read."""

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
    min_p: float = Field(default=0, ge=0, le=1, description="Then keep those with this share of the likeliest's.")
    seed: Seed | None = Field(default=None, description="By default the server's, or random. Its low 32 bits count.")
    sampler: SamplerName | None = Field(default=None, description="How the seed is spent; by default the model's way.")
    allowed: str | List[str] | None = Field(default=None, description="The only letters that may be written.")
    pattern: Annotated[str, Field(max_length=MAX_PATTERN_LENGTH)] | None = Field(
        default=None, description="A regular expression that the new text must match as a whole."
    )
    banned: Banned | None = Field(default=None, description="Strings that never appear in the new text.")
    min_tokens: Annotated[int, Field(ge=0, lt=2**31), WHOLE] = Field(
        default=0, description="No end token or stop string ends a sample before so many tokens."
    )
    logit_bias: LogitBias | None = Field(default=None, description="From token ids to what is added to their logits.")
    repetition_penalty: float = Field(
        default=1, gt=0, description="Above 1, tokens of the prompt and the new text become less likely."
    )
    frequency_penalty: Penalty = Field(default=0, description="Taken off a token's logit each time that it is written.")
    presence_penalty: Penalty = Field(default=0, description="Taken off a token's logit once it has been written.")


class JsonSchema(Fields):
    schema_: dict[Any, Any] | None = Field(default=None, alias="schema", description="By default any object.")
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(default=None, description="The schema is always kept.")


class ResponseFormat(Fields):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _check_the_schema_goes_with_its_type(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('json_schema must be given with the type "json_schema", and with no other')
        return self


class SamplingParameters(DrawParameters):
    """How samples are generated, whatever form their prompt has."""

    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS
    stop: StopString | Annotated[List[StopString], Field(max_length=MAX_STOPS)] | None = Field(
        default=None, description="Text that ends a sample and is left out of it."
    )
    n: Annotated[int, Field(ge=1, le=MAX_SAMPLES), WHOLE] | None = Field(
        default=None, description="So many samples. The first has the given seed, and each reports its own."
    )
    response_format: ResponseFormat | None = Field(default=None, description="JSON, in OpenAI's terms.")
    novel: bool = Field(default=False, description="Samples differ from each other and from every training line.")
    heal: bool = Field(default=False, description="Write the prompt's unfinished last token again, whole.")

    @property
    def max_tokens_field(self) -> str:
        """The name under which `max_tokens` came."""
        return "max_tokens"


class GenerateParameters(SamplingParameters):
    model_config = example(prompt="ROMEO:", max_tokens=45, seed=2)

    prompt: Text = ""
    temperature: Temperature = 0.8


class NextLetterParameters(DrawParameters):
    model_config = example(prompt="my good lor", top_k=5)

    prompt: Text = ""


class ScoreParameters(TextParameters):
    model_config = example(text="To be, or not to be")

    text: Text


class CompletionParameters(TextParameters):
    prompt: Text = ""
    count: Annotated[int, WHOLE] = Field(default=5, ge=1, le=50, description="So many of the likeliest.")
    banned: Banned | None = Field(default=None, description="Those that are never offered, each written whole.")


class CompleteWordParameters(CompletionParameters):
    model_config = example(prompt="my good lo", count=3)


class CompleteLineParameters(CompletionParameters):
    model_config = example(prompt="ROMEO:\nAy, my good lo", count=3)


class InspectParameters(TextParameters):
    model_config = example(prompt="ROMEO:")

    prompt: Text = ""


class TokenizeParameters(TextParameters):
    model_config = example(prompt="ROMEO:")

    prompt: Text
    add_special_tokens: bool = Field(default=False, description="Put the model's start token first, if it has one.")


class DetokenizeParameters(Parameters):
    model_config = ConfigDict(json_schema_extra={"examples": [{"tokens": [1, 0, 1]}]})  # ids that any model has

    tokens: List[int]
