"""The fields that all of OpenAI's requests share, and the ways in which an option is accepted or refused."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from letterpress.service.core.parameters import SamplingParameters
from letterpress.service.validation import MAX_ECHO_LENGTH, Fields

MAX_TOP_LOGPROBS = 20


def only(*neutral: Any, cause: str = "this server does not implement the option; leave it out") -> AfterValidator:
    """An option that we do not implement may be null, or have a value that changes nothing."""

    def check(value: Any) -> Any:
        if value is not None and value not in neutral:
            raise ValueError(cause)
        return value

    return AfterValidator(check)


def of_type(*known: str, remedy: str) -> BeforeValidator:
    """An object of another `type` is refused by that name, before its fields are. The first type is the default."""

    def check(given: Any) -> Any:
        if isinstance(given, dict) and given.setdefault("type", known[0]) not in known:
            raise ValueError(f"the type {given['type']!a:.{MAX_ECHO_LENGTH}} is not implemented; {remedy}")
        return given

    return BeforeValidator(check)


NEUTRAL = Field(description="Not implemented: accepted only at its neutral value.")
Null = Annotated[Any, only(), NEUTRAL]
Empty = Annotated[Any, only("", [], {}), NEUTRAL]
Verbosity = Annotated[Any, only("medium"), NEUTRAL]
Inert = Annotated[Any, Field(description="Accepted with any value, since it cannot change the text.")]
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
