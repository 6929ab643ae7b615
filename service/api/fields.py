"""Fields that several routes share."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from letterpress.service.settings import Unknown

MOST_SAMPLES, MOST_STOPS, LONGEST_STOP = 128, 16, 256

# JSON does not tell 20.0 from 20, and sliders send the former. Strings and booleans stay refused.
WHOLE = BeforeValidator(lambda number: int(number) if isinstance(number, float) and number.is_integer() else number)

Temperature = Annotated[float, Field(ge=0, description="0 always takes the likeliest token.")]
TopK = Annotated[
    int | None, Field(ge=0, description="Keep so many of the likeliest tokens; 0 or null keeps all."), WHOLE
]
TopP = Annotated[float, Field(ge=0, le=1, description="Then keep the fewest that have this share of the probability.")]
Seed = Annotated[
    int | None, Field(ge=-(2**63), lt=2**64, description="Random by default. Its low 32 bits count."), WHOLE
]
Samples = Annotated[
    int | None, Field(ge=1, le=MOST_SAMPLES, description="Sample i is what seed + i gives alone."), WHOLE
]
MaxTokens = Annotated[int, Field(ge=0), WHOLE]
Allowed = Annotated[str | list[str] | None, Field(description="The only letters that may be written.")]
StopString = Annotated[str, Field(max_length=LONGEST_STOP)]
Stop = Annotated[
    StopString | Annotated[list[StopString], Field(max_length=MOST_STOPS)] | None,
    Field(description="Text that ends a sample and is left out of it."),
]


def stop_strings(stop: Stop) -> list[str]:
    return [stop] if isinstance(stop, str) else stop or []


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class TextBody(Body):
    """A request that brings text for the model to read."""

    unknown: Unknown | None = Field(None, description="What to do with letters that the model lacks.")
    stride: int | None = Field(None, ge=1, description="How far the window jumps when the text outgrows it.")


class PromptChanges(BaseModel):
    replaced: dict[str, str] = Field(description="Typed letters that the model lacks, and what stood in for them.")
    skipped: list[str]
    outside_window: int = Field(description="Tokens at the prompt's start that the model could not see.")
