"""One text on its way through the model: its window, its draws and its end."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from letterpress.model.backends.base import Result, Row, Trace
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.window import window_start
from letterpress.service.engine.stopping import Output

STEPS_WITH_STOPS = 16  # in a burst; tokens past a stop are wasted

# Takes the logits after some consecutive positions, and the tokens that followed them (one fewer at a text's end).
Observer = Callable[[np.ndarray, list[int]], None]


class Recipe(NamedTuple):
    """What the samples of one request share."""

    tokenizer: Tokenizer
    window: int
    stride: int = 1
    max_tokens: int = 0
    sampling: Sampling = Sampling()
    stops: tuple[bytes, ...] = ()
    has_children: bool = False  # other sequences will name these as their parent

    def visible(self, context: list[int]) -> list[int]:
        return context[window_start(len(context), self.window, self.stride) :]


class Sequence:
    """Positions count from the first window that is needed; what lies before it is dropped.

    Between bursts, the slot (if there is one) holds the keys and values of tokens[start:computed].
    """

    def __init__(
        self,
        recipe: Recipe,
        context: list[int],
        seed: int = 0,
        observer: Observer | None = None,
        scored: int = 1,
        trace: Trace | None = None,
        parent: "Sequence | None" = None,
    ) -> None:
        """`observer` sees the logits after the last `scored` tokens of the context, and then those of each step.

        `parent` is a finished sequence that begins with context[:-1]. Its slot is copied if it is still intact.
        """
        self.recipe, self.observer, self.trace = recipe, observer, trace
        dropped = window_start(len(context) - scored + 1, recipe.window, recipe.stride)
        self.tokens = context[dropped:]
        self.given = len(self.tokens)
        self.parent = None if dropped else parent
        self.slot: int | None = None
        self.start = self.computed = 0
        self.text, self.finish_reason = "", ""
        self._next_scored = self.given - scored
        self._end = self.given + max(recipe.max_tokens - 1, 0)  # the last token written is never read
        self._sampler = Sampler(recipe.sampling._replace(end_tokens=recipe.tokenizer.ends), seed, recipe.max_tokens)
        self._output = Output(recipe.tokenizer, recipe.stops)
        if not recipe.max_tokens and not observer and not trace:
            self.finish_reason = "length"

    @property
    def written(self) -> int:
        return len(self.tokens) - self.given

    @property
    def next_pass(self) -> int:
        """The positions to compute before the next logits."""
        return self._next_scored + 1 - self.computed

    @property
    def remaining(self) -> int:
        """The positions still to compute, recomputed windows included."""
        window, stride = self.recipe.window, self.recipe.stride
        last_start = window_start(self._end, window, stride)
        return self._end - self.computed + (last_start - self.start) // stride * (window - stride)

    def row(self, positions: int, passes: int) -> Row:
        """As much of the work as fits into so many positions and passes."""
        assert self.slot is not None
        tokenizer, window, stride, max_tokens, sampling, stops, _ = self.recipe
        start, length = self.start, len(self.tokens)
        reach = min(start + window, self.computed + positions)
        reach += (self.computed + positions - reach) // window * stride  # each move costs a window
        reach = min(reach, self._end, length - 1 + (min(passes, STEPS_WITH_STOPS) if stops else passes))
        steps = max(0, reach - length + 1) if max_tokens else 0
        return Row(
            self.slot,
            self.tokens[start:reach],
            self.computed - start,
            min(self._next_scored, reach) - start,
            self.observer is not None,
            stride,
            steps,
            self._sampler,
            self.trace,
        )

    def record(self, row: Row, result: Result) -> None:
        self.computed = self.start + len(row.tokens)
        if result.tokens:
            self.tokens += result.tokens[: self._output.add(result.tokens)]
            self.computed = len(self.tokens) - 1
        first, self._next_scored = self._next_scored, max(self._next_scored, self.computed)
        if self.observer and result.logits is not None and self.computed > first:
            self.observer(result.logits[: self.computed - first], self.tokens[first + 1 : self.computed + 1])

        finished = self._output.stopped or self.computed == self._end
        start = window_start(self._next_scored + (not finished), self.recipe.window, self.recipe.stride)
        if start != window_start(max(first + 1, self.computed), self.recipe.window, self.recipe.stride):
            self.computed = start  # the window has moved, so every cached key and value is stale
        self.start = start
        self.text += self._output.take(finished)
        if finished:
            self.finish_reason = "stop" if self._output.stopped else "length"

    def lose_slot(self) -> None:
        self.slot, self.computed = None, self.start
