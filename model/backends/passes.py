"""A call's rows as arrays, and their division into passes over the weights. Every backend runs

while plan_pass(work, batch):
    logits = the model's forward pass over batch
    conclude_pass(work, batch, logits, ...)
"""

from array import array
from collections.abc import Sequence
from operator import eq
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable

from letterpress.model.backends.base import Result, Row, Trace
from letterpress.model.native.addresses import record_at
from letterpress.model.native.clock import nanoseconds
from letterpress.model.native.compiler import entry, inlined
from letterpress.model.native.vectors import LANES, load, padded, store
from letterpress.model.sampling.distribution import are_finite
from letterpress.model.sampling.step import STATE, draw_token, note_token
from letterpress.model.sampling.stops import may_complete_a_stop
from letterpress.model.window import window_start

register_jitable(window_start)

# A row whose grammar has taken this long stops early, so that it holds up no other. Its tokens are the same either way.
MAX_GRAMMAR_NANOSECONDS = 2_000_000


class Progress(NamedTuple):
    """How far a row has come. Token indices count from the start of `Row.tokens`."""

    slot: int
    stride: int
    sampler: int  # the address of its state; 0 for a row that generates nothing
    tokens_offset: int  # token i is work.tokens[tokens_offset + i]
    logits_offset: int  # the logits after it go to work.logits[logits_offset + i]
    keep_logits: int
    given: int  # tokens at the start
    length: int  # tokens so far, with those of a draft that is yet to be checked
    end: int  # the row is finished when tokens[:end] are computed; the last one generated is not
    computed: int  # the slot holds tokens[start:computed]
    next_scored: int
    start: int = 0  # of the window
    ended: int = False
    overflowed: int = False
    grammar_nanoseconds: int = 0


PROGRESS = np.dtype([(name, "i8") for name in Progress._fields], align=True)
# One position of a pass.
POSITION = np.dtype([("token", "i8"), ("position", "i8"), ("slot", "i8"), ("row", "i8")], align=True)
FIRST_SCORED, COUNT = range(2)


class Work(NamedTuple):
    window: int
    vocabulary_size: int
    rows: np.ndarray  # PROGRESS
    tokens: np.ndarray  # each row's tokens, with room for those to come
    logits: np.ndarray  # [kept positions, padded vocabulary]
    traced_row: int  # -1 for none
    trace: Trace


class Batch(NamedTuple):
    """The positions of one pass. Those whose logits are needed come last."""

    positions: np.ndarray  # POSITION, as many as a pass can hold
    bounds: np.ndarray  # [FIRST_SCORED, COUNT], of the positions

    @classmethod
    def holding(cls, capacity: int) -> "Batch":
        return cls(np.zeros(capacity, POSITION), np.zeros(2, np.int64))


class Packer:
    """Turns rows into `Work`, and finished work into results."""

    def __init__(self, window: int, vocabulary_size: int, slots: int, blocks: int = 0, heads: int = 0) -> None:
        """A backend that fills traces says how many blocks and heads they have."""
        self._window, self._vocabulary_size, self._slots = window, vocabulary_size, slots
        self._blocks, self._heads = blocks, heads
        self._no_trace = Trace(np.zeros((0, 0, 0, 0), np.float32), np.zeros((0, 0), np.float32))
        self._known = frozenset(range(vocabulary_size))

    def pack(self, rows: Sequence[Row]) -> Work:
        """The rows must outlive the work, which points to their samplers."""
        tokens, progress, kept = array("i"), [], 0
        traced_row, trace = -1, self._no_trace
        for index, row in enumerate(rows):
            if not self._is_in_range(row):
                raise ValueError("a row is out of range")
            length = len(row.tokens)
            end = length + row.steps - 1 if row.steps else length
            progress.append(
                Progress(
                    slot=row.slot,
                    stride=row.stride,
                    sampler=row.sampler.address if row.sampler and row.steps else 0,
                    tokens_offset=len(tokens),
                    logits_offset=kept - row.first_scored,
                    keep_logits=row.keep_logits,
                    given=length,
                    length=length + len(row.draft),
                    end=end,
                    computed=row.cached,
                    next_scored=row.first_scored,
                )
            )
            tokens.fromlist(row.tokens)
            tokens.extend(row.draft)
            tokens.frombytes(bytes(tokens.itemsize * row.steps))
            if row.keep_logits:
                kept += end - row.first_scored
            if row.trace is not None:
                traced_row, trace = index, row.trace
        return Work(
            window=self._window,
            vocabulary_size=self._vocabulary_size,
            rows=np.fromiter(progress, PROGRESS, len(progress)),
            tokens=np.frombuffer(tokens, np.int32),
            logits=np.empty((kept, padded(self._vocabulary_size)), np.float32),
            traced_row=traced_row,
            trace=trace,
        )

    def _is_in_range(self, row: Row) -> bool:
        """Compiled code does not check an index, so this does."""
        sampler = row.sampler
        can_generate = not row.steps or (
            sampler is not None
            and 0 < row.steps <= sampler.tokens_left
            and sampler.highest_token < self._vocabulary_size
            and row.first_scored < len(row.tokens)
        )
        return (
            can_generate
            and 0 <= row.slot < self._slots
            and 0 <= row.cached <= row.first_scored <= len(row.tokens)
            and 1 <= row.stride <= self._window
            and self._known.issuperset(row.tokens)
            and (not row.draft or (len(row.draft) < row.steps and self._known.issuperset(row.draft)))
            and (row.trace is None or self._fits(row.trace, row))
        )

    def _fits(self, trace: Trace, row: Row) -> bool:
        positions = trace.lengths.shape[-1]
        return (
            trace.attention.shape == (self._blocks, self._heads, positions, positions)
            and trace.lengths.shape == (self._blocks + 1, positions)
            and all(array.dtype == np.float32 and array.flags.c_contiguous for array in trace)
            and len(row.tokens) + max(row.steps - 1, 0) <= positions
        )

    def results(self, rows: Sequence[Row], work: Work) -> list[Result]:
        numbers = work.rows.view(np.int64).reshape(-1, len(Progress._fields)).tolist()  # quicker than by field
        results = []
        for row, progress in zip(rows, map(Progress._make, numbers), strict=True):
            generated, logits, error = [], None, None
            if row.sampler and row.steps:
                offset = progress.tokens_offset
                generated = work.tokens[offset + progress.given : offset + progress.length].tolist()
                row.sampler.tokens_left -= len(generated)
                if progress.ended and row.sampler.error:
                    error = f"the pattern or schema {row.sampler.error}"
            if row.keep_logits:
                offset = progress.logits_offset
                logits = work.logits[offset + row.first_scored : offset + progress.end]
            accepted = sum(map(eq, generated, row.draft)) if row.draft else 0
            ended, overflowed = progress.ended != 0, progress.overflowed != 0
            results.append(Result(generated, logits, ended, overflowed, error, len(row.draft), accepted))
        return results


@entry
def plan_pass(work: Work, batch: Batch) -> int:
    """Fill the batch with positions that are ready to be computed, and return their count."""
    count = 0
    for scored in (False, True):
        batch.bounds[FIRST_SCORED] = count
        room = len(batch.positions)
        for index in range(len(work.rows)):
            row = work.rows[index]
            if row.computed == row.end or row.overflowed:
                continue
            start = window_start(min(row.next_scored + 1, row.end), work.window, row.stride)
            if start != row.start:
                row.start = row.computed = start
            stop = min(row.length, row.end, start + work.window, row.computed + room)
            room -= stop - row.computed
            for at in range(row.next_scored, stop) if scored else range(row.computed, min(row.next_scored, stop)):
                item = batch.positions[count]
                item.token, item.position = work.tokens[row.tokens_offset + at], at - start
                item.slot, item.row = row.slot, index
                count += 1
            if scored:
                row.computed, row.next_scored = stop, max(row.next_scored, stop)
    batch.bounds[COUNT] = count
    return count


@entry
def conclude_pass(work: Work, batch: Batch, logits: np.ndarray, weights: np.ndarray, rank: int, threads: int) -> None:
    """Keep the logits that were asked for, and draw each row's next token. Threads take turns by `rank`.

    `logits` is [the batch's scored positions, padded vocabulary], and is overwritten. `weights` is scratch space.
    """
    first, turn, previous_row = batch.bounds[FIRST_SCORED], -1, -1
    for index in range(batch.bounds[COUNT] - first):
        item = batch.positions[first + index]
        row = work.rows[item.row]
        at = row.start + item.position
        turn += at < row.given or item.row != previous_row  # one thread takes a draft's positions, in their order
        previous_row = item.row
        if turn % threads != rank or at >= row.end:
            continue
        if row.keep_logits:
            for token in range(0, len(weights), LANES):
                store(work.logits[row.logits_offset + at], token, load(logits[index], token))
        if not are_finite(logits[index]):
            row.overflowed = True
        elif row.sampler and at + 1 >= row.given:
            _draw_next(work, row, at + 1, logits[index], weights)


@inlined
def _draw_next(work: Work, row: Any, at: int, logits: np.ndarray, weights: np.ndarray) -> None:
    """Draw the row's token `at`. If a draft has another one there, the row ends, since what follows rests on that."""
    state = record_at(row.sampler, STATE)
    began = nanoseconds() if state.cursor else 0
    token, _ = draw_token(state, logits, work.vocabulary_size, weights)
    is_rejected = at < row.length and work.tokens[row.tokens_offset + at] != token
    work.tokens[row.tokens_offset + at] = token
    row.length = max(row.length, at + 1)
    row.ended = note_token(state, token)
    if began:
        row.grammar_nanoseconds += nanoseconds() - began
    pauses = may_complete_a_stop(state, token) or row.grammar_nanoseconds > MAX_GRAMMAR_NANOSECONDS
    if row.ended or is_rejected or pauses:
        row.end = row.computed = at
        row.length = at + 1
