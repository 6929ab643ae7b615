"""One text on its way through the model: what is computed of it, what comes next, and where it ends."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from letterpress.model.backends.base import Result, Row, Trace
from letterpress.model.sampling.sampler import Sampler
from letterpress.model.window import Window
from letterpress.service.engine.output import Output

STEPS_WITH_STOPS = 16  # in a burst; tokens past a stop string are wasted

FinishReason = Literal["length", "stop"]
# Takes the logits after some consecutive positions, and the tokens that followed them (one fewer at a text's end).
Observer = Callable[[np.ndarray, list[int]], None]


class Decoding(NamedTuple):
    """How a sequence goes on after its prompt."""

    max_tokens: int
    sampler: Sampler
    output: Output


def cost_of(window: Window, length: int, scored: int = 1, max_tokens: int = 0) -> int:
    """The positions that a sequence would compute, with nothing cached. It needs no sequence to exist."""
    dropped = window.start(length - scored + 1)
    return window.cost(0, length - dropped + max(max_tokens - 1, 0))


class TokenSequence:
    """Indices count from the first window that is needed; what lies before it is dropped.

    Between bursts, its slot of the KV cache holds tokens[start:computed].
    """

    def __init__(
        self,
        window: Window,
        context: list[int],
        decoding: Decoding | None = None,
        observer: Observer | None = None,
        scored: int = 1,
        trace: Trace | None = None,
    ) -> None:
        """`observer` sees the logits after the last `scored` tokens of the context, and then those of each step."""
        self.window, self.context, self.trace = window, context, trace
        self._observer = observer
        self._sampler = decoding.sampler if decoding else None
        self._output = decoding.output if decoding else None
        self.tokens = context[window.start(len(context) - scored + 1) :]
        self.prompt_length = len(self.tokens)
        self.start = self.computed = self.written = 0
        self.so_far = "", 0  # its text and `written` as one value, for other threads to read
        self.finish_reason: FinishReason | None = None
        self._next_scored = self.prompt_length - scored
        self._end = self.prompt_length + (decoding.max_tokens - 1 if decoding else 0)  # the last token is never read
        self.remaining = window.cost(0, self._end)  # positions, recomputed windows included, unless it stops early
        if decoding and not decoding.max_tokens:
            self.finish_reason = "length"

    @property
    def text(self) -> str:
        return self.so_far[0]

    @property
    def next_pass(self) -> int:
        """The positions to compute before the next logits."""
        return self._next_scored + 1 - self.computed

    @property
    def most_cached(self) -> int:
        """The most positions that its slot will hold."""
        return min(self._end - self.start, self.window.size)

    @property
    def visible_tokens(self) -> list[int]:
        return self.tokens[self.start :]

    @property
    def cached_tokens(self) -> list[int]:
        return self.tokens[self.start : self.computed]

    @property
    def reusable(self) -> int:
        """How many tokens of the window a cache can spare it. The later ones' logits are needed."""
        return self._next_scored - self.start

    def set_cached(self, count: int) -> None:
        """It has got, or lost, a slot that holds so many tokens of its window."""
        self.remaining += self.computed - self.start - count
        self.computed = self.start + count

    def plan_row(self, slot: int, positions: int, passes: int) -> Row:
        """As much of the work as fits into so many positions and passes over the weights."""
        start, length, output = self.start, len(self.tokens), self._output
        if output and output.stops:
            passes = min(passes, STEPS_WITH_STOPS)
        cached = self.computed - start
        reach = min(start + self.window.reach(cached, positions), length + passes - 1, self._end)
        return Row(
            slot=slot,
            tokens=self.tokens[start:reach],
            cached=cached,
            first_scored=min(self._next_scored, reach) - start,
            keep_logits=self._observer is not None,
            stride=self.window.stride,
            steps=reach + 1 - length if output and reach >= length else 0,
            sampler=self._sampler,
            trace=self.trace,
        )

    def record(self, row: Row, result: Result) -> int:
        """Returns how many tokens it has gained."""
        first_scored, output, gained = self._next_scored, self._output, 0
        ran_to = computed = self.start + len(row.tokens)
        if output and result.tokens:
            gained = output.add(result.tokens, result.ended)
            self.tokens += result.tokens[:gained]
            self.written += gained
            ran_to, computed = ran_to + len(result.tokens) - 1, computed + gained - 1
        self.computed = computed
        if computed > first_scored:
            self._next_scored = computed
            if self._observer and result.logits is not None:
                self._observer(result.logits[: computed - first_scored], self.tokens[first_scored + 1 : computed + 1])

        stopped = output is not None and output.stopped
        finished = stopped or computed == self._end
        if self._end > self.window.size:
            self._follow_window(last_pass=max(first_scored + 1, ran_to), next_pass=self._next_scored + (not finished))
        self.remaining = self.window.cost(self.computed - self.start, self._end - self.start)
        if output:
            self.so_far = self.text + output.take(final=finished), self.written
        if finished:  # set last, since other threads take it to mean that the text is whole
            self.finish_reason = "stop" if stopped else "length"
        return gained

    def _follow_window(self, last_pass: int, next_pass: int) -> None:
        """Each is the length of the text that such a pass reads."""
        self.start = self.window.start(next_pass)
        if self.start != self.window.start(last_pass):
            self.computed = self.start  # what is cached belongs to another window
