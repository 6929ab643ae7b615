"""One text on its way through the model: what is computed of it, what comes next, and where it ends."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from letterpress.model.backends.base import Backend, Result, Row, TokenKind, Trace
from letterpress.model.sampling.sampler import Sampler
from letterpress.model.window import Window
from letterpress.service.engine.output import Output

FinishReason = Literal["length", "stop"]
# Takes the logits after some consecutive positions, and the tokens that followed them (one fewer at a text's end).
type Observer = Callable[[np.ndarray, list[int]], None]


class Sequence:
    """Token indices count from the first window that is needed; what lies before it is dropped.

    Between steps, its slot of the KV cache holds tokens[start:computed].
    """

    max_tokens = 0
    sampler: Sampler | None = None
    output: Output | None = None

    def __init__(
        self,
        backend: Backend,
        window: Window,
        context: list[int],
        observer: Observer | None = None,
        scored: int = 1,
        trace: Trace | None = None,
    ) -> None:
        """`observer` sees the logits after the last `scored` tokens of the context, and after each generated one.

        A subclass that generates sets `max_tokens`, `sampler` and `output` first.
        """
        self.window, self.context, self.trace, self._observer = window, context, trace, observer
        self.tokens = context[window.start(len(context) - scored + 1) :]
        self.prompt_length = length = len(self.tokens)
        self.slot: int | None = None
        self.start = self.computed = self.generated = 0
        self.so_far = "", 0  # its text and `generated` as one value, for other threads to read
        self.finish_reason: FinishReason | None = "length" if self.output and not self.max_tokens else None
        self._next_scored = length - scored
        self._end = length + self.max_tokens - 1 if self.max_tokens else length  # the last token is never read

        # Each cost is the mean over the sequence, since attention grows along it.
        kind: TokenKind = "decode" if self.output else "score"
        self.max_cached = min(self._end, window.size)  # the most positions that its slot will hold
        self._splits_passes = backend.splits_passes
        self._prefill_cost = backend.token_cost("prefill", self.max_cached / 2)
        self._scored_cost = backend.token_cost(kind, (self._next_scored + self.max_cached) / 2)

    @property
    def text(self) -> str:
        return self.so_far[0]

    @property
    def cached(self) -> int:
        return self.computed - self.start

    @property
    def cached_tokens(self) -> list[int]:
        return self.tokens[self.start : self.computed]

    @property
    def reusable(self) -> int:
        """How many tokens of the window a cache can spare it. The later ones' logits are needed."""
        return self._next_scored - self.start

    @property
    def next_pass_cost(self) -> float:
        """The cost of coming to its next logits."""
        return (self._next_scored - self.computed) * self._prefill_cost + self._scored_cost

    @property
    def remaining(self) -> float:
        """The cost of finishing it, unless it stops early."""
        return 0.0 if self.finish_reason else self._cost_until(self._end)

    def take_slot(self, slot: int | None, cached: int) -> None:
        """The slot holds so many tokens of its window."""
        self.slot, self.computed = slot, self.start + cached

    def plan_row(self, allowance: float, pass_cost: float) -> Row:
        """As much of its work as the allowance pays for, and at least one token.

        `pass_cost` is its part of each forward pass after the first.
        """
        assert self.slot is not None
        start, length, output = self.start, len(self.tokens), self.output
        reach = min(self._reach(allowance, pass_cost if output else 0), self._end)
        if not self._splits_passes:
            reach = max(reach, min(start + self.window.size, length))
        return Row(
            slot=self.slot,
            tokens=self.tokens[start:reach],
            cached=self.computed - start,
            first_scored=min(self._next_scored, reach) - start,
            keep_logits=self._observer is not None,
            stride=self.window.stride,
            steps=reach + 1 - length if output and reach >= length else 0,
            sampler=self.sampler,
            trace=self.trace,
            spare_steps=self._end - reach,
        )

    def cost_of(self, row: Row, result: Result) -> float:
        """What the row took. Ask before it is recorded."""
        return self._cost_until(self.start + len(row.tokens) + max(len(result.tokens) - 1, 0))

    def record(self, row: Row, result: Result) -> int:
        """Returns how many tokens it has gained."""
        first_scored, output, gained = self._next_scored, self.output, 0
        ran_to = computed = self.start + len(row.tokens)
        if output and result.tokens:
            gained = output.add(result.tokens, result.ended, is_last=ran_to + len(result.tokens) - 1 == self._end)
            self.tokens += result.tokens[:gained]
            self.generated += gained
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
        if output:
            self.so_far = self.text + output.take(final=finished), self.generated
        if finished:  # set last, since other threads take it to mean that the text is whole
            self.finish_reason = "stop" if stopped else "length"
        return gained

    def _cost_until(self, reach: int) -> float:
        """The cost of computing the tokens before this index, with the windows that are computed again."""
        positions = self.window.cost(self.computed - self.start, reach - self.start)
        scored = max(reach - self._next_scored, 0)
        return (positions - scored) * self._prefill_cost + scored * self._scored_cost

    def _reach(self, allowance: float, pass_cost: float) -> int:
        """The index up to which the allowance computes its tokens. Past the window, that is in whole strides."""
        window, first_pass = self.window, self.next_pass_cost
        if allowance < first_pass:
            return min(self.computed + int(allowance / self._prefill_cost) + 1, self._next_scored + 1)
        allowance, token_cost = allowance - first_pass, self._scored_cost + pass_cost
        within_window = self.start + window.size - self._next_scored - 1
        if allowance <= within_window * token_cost:
            return self._next_scored + 1 + int(allowance / token_cost)
        move_cost = window.move_cost * self._prefill_cost + window.stride * token_cost
        return self.start + window.size + int((allowance - within_window * token_cost) / move_cost) * window.stride

    def _follow_window(self, last_pass: int, next_pass: int) -> None:
        """Each is the length of the text that such a pass reads."""
        self.start = self.window.start(next_pass)
        if self.start != self.window.start(last_pass):
            self.computed = self.start  # what is cached belongs to another window
