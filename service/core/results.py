"""What each request returns. The routes send these fields as JSON."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field, GetPydanticSchema

from letterpress.service.engine.sequence import FinishReason

Matrix = Annotated[np.ndarray, GetPydanticSchema(lambda _, schema_of: schema_of(list[list[float]]))]
Matrices = Annotated[np.ndarray, GetPydanticSchema(lambda _, schema_of: schema_of(list[list[list[list[float]]]]))]
LimitReached = Annotated[bool, Field(description="The search was cut short, so it may have missed likelier ones.")]


@dataclass
class PromptChanges:
    replaced: Annotated[dict[str, str], Field(description="Typed letters that the model lacks, and their stand-ins.")]
    skipped: list[str]
    outside_window: Annotated[int, Field(description="Tokens at the prompt's start that the model could not see.")]


@dataclass
class Usage:
    prompt_tokens: int
    completion_tokens: int


@dataclass
class Sample:
    text: Annotated[str, Field(description="Only the new text.")]
    finish_reason: FinishReason
    seed: Annotated[int, Field(description="Replays this text.")]


@dataclass
class GenerateResult(Sample):
    """Its text, finish reason and seed are the first sample's. A route sends `samples` only with n."""

    model: str
    usage: Usage
    prompt_changes: PromptChanges
    samples: list[Sample] = field(default_factory=list)


@dataclass
class Candidate:
    letter: str
    probability: float


@dataclass
class NextLetterResult:
    letter: str
    candidates: Annotated[list[Candidate], Field(description="What the letter was drawn from, likeliest first.")]
    seed: int
    model: str
    prompt_changes: PromptChanges


@dataclass
class ScoreResult:
    tokens: list[str]
    logprobs: Annotated[list[float | None], Field(description="In nats. The first is null without a start token.")]
    bits_per_letter: Annotated[float | None, Field(description="Over the scored tokens; null if there are none.")]
    perplexity: Annotated[float | None, Field(description="Per token.")]
    model: str
    prompt_changes: PromptChanges


@dataclass
class Word:
    word: Annotated[str, Field(description="The whole word, with what was typed of it.")]
    probability: float


@dataclass
class CompleteWordResult:
    words: list[Word]
    typed: Annotated[str, Field(description="The unfinished word, as the model spells it.")]
    limit_reached: LimitReached
    model: str
    prompt_changes: PromptChanges


@dataclass
class Line:
    line: Annotated[str, Field(description="The whole line, with what was typed of it and without its line break.")]
    probability: float


@dataclass
class CompleteLineResult:
    lines: list[Line]
    typed: Annotated[str, Field(description="The unfinished line, as the model spells it.")]
    limit_reached: LimitReached
    model: str
    prompt_changes: PromptChanges


@dataclass(eq=False)
class InspectResult:
    tokens: Annotated[list[str], Field(description="What the model read, position by position.")]
    unfinished: Annotated[list[int], Field(description="Positions whose token ends in the middle of a character.")]
    attention: Annotated[Matrices, Field(description="Shares, by [block][head][query][key].")]
    vector_lengths: Annotated[Matrix, Field(description="By [stage][position]: before each block, and after the last.")]
    model: str
    prompt_changes: PromptChanges


@dataclass
class TokenizeResult:
    tokens: list[int]


@dataclass
class DetokenizeResult:
    prompt: str
