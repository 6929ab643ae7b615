"""The interface between the engine and whatever computes the model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from letterpress.model.config import Precision
from letterpress.model.sampling.sampler import Sampler

# A token of a prompt whose logits are not needed; one whose logits are; a token that is generated.
TokenKind = Literal["prefill", "score", "decode"]


class Trace(NamedTuple):
    """Arrays that a backend fills with what happens inside the model."""

    attention: np.ndarray  # [block, head, query, key]
    lengths: np.ndarray  # [block + 1, position]


class Row(NamedTuple):
    """One sequence's part in a step: prefill `tokens`, then decode up to `steps` more.

    The window moves by `stride` wherever the text outgrows it, and the slot is then computed anew.
    """

    slot: int  # of the KV cache
    tokens: list[int]  # from the window's start
    cached: int  # how many of them the slot holds
    first_scored: int  # logits are computed after this token and each later one; len(tokens) for none
    keep_logits: bool = False  # return those logits
    stride: int = 1
    steps: int = 0
    sampler: Sampler | None = None  # needed where there are steps
    trace: Trace | None = None  # for at most one row of a call, whose tokens are all scored and fit the window
    spare_steps: int = 0  # that it may take beyond `steps`, if drafts make them cheap enough to fit in the same time
    draft: Sequence[int] = ()  # guesses at its next tokens, fewer than `steps`; it stops after the first wrong one


class Result(NamedTuple):
    tokens: list[int]
    logits: np.ndarray | None  # [scored positions, padded vocabulary]
    ended: bool = False  # the sampler ended the text at the last of `tokens`
    overflowed: bool = False  # a position's logits were not finite, so the rest of this result means nothing
    error: str | None = None  # why the model failed on this row alone; the rest then means nothing either
    drafted: int = 0  # tokens that were guessed
    accepted: int = 0  # those of them that `tokens` begins with


class Backend(ABC):
    """A backend with no KV cache needs only `advance` and `token_cost`.

    Costs are counted in tokens. One token is the work of the model's blocks on one position, without attention.
    """

    name: str
    device: str
    precision: Precision = "float32"
    weight_bytes = 0
    draft_bytes = 0  # what `start_drafting` adds to them; 0 for a backend that has no use for a draft
    workers = 1  # calls of `advance` that may run at once, on different slots; a lone worker gets every thread
    is_small = False  # a pass is so quick that Python's work for each row rivals it

    splits_passes = True  # a window's tokens may be divided among steps, since a KV cache keeps the earlier ones

    step_budget: float  # the tokens that one thread computes in a step, which should last a few milliseconds
    pass_cost = 0.0  # of each further forward pass in a step, however many rows share it
    min_token_seconds = 0.0  # what a token would take on a fast machine, until the engine has measured this one

    def __init__(self, window: int, vocabulary_size: int, slots: int, threads: int) -> None:
        self.window, self.vocabulary_size, self.slots, self.threads = window, vocabulary_size, slots, threads

    @property
    def is_drafting(self) -> bool:
        return False

    @abstractmethod
    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        """Run the rows. Each may take fewer steps than it asks for, but one that asks for any takes at least one.

        `all_threads` says that no other worker is busy, so every thread may help.
        """

    @abstractmethod
    def token_cost(self, kind: TokenKind, context: float) -> float:
        """The cost of a token that follows so many others in its window. It is above zero."""

    def kv_bytes(self, positions: int) -> int:
        """The memory that a slot takes once it has held so many positions."""
        return 0

    def copy(self, source: int, target: int, count: int, held: int = 0) -> None:  # noqa: B027
        """Make slot `target` hold the first `count` positions of slot `source`. It has `held` of them already."""

    def clear(self, slot: int) -> None:  # noqa: B027
        """Give a slot's memory back."""

    def start_drafting(self, tensors: Mapping[str, np.ndarray]) -> None:  # noqa: B027
        """Make a cheap copy of the model's tensors, which guesses tokens wherever that is faster. No text changes."""

    def stop_drafting(self) -> None:  # noqa: B027
        """Give that copy's memory back."""
