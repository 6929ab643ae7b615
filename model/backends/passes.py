"""A call's rows as arrays, and their division into passes over the weights. Every backend runs

while plan_pass(work, batch):
    logits = the model's forward pass over batch
    conclude_pass(work, batch, logits, ...)
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from letterpress.model.backends.base import Result, Row, Trace
from letterpress.model.config import Architecture
from letterpress.model.native.compiler import entry
from letterpress.model.native.vectors import LANES, load, store
from letterpress.model.sampling.distribution import pick, token_mask, weigh
from letterpress.model.sampling.sampler import Sampling
from letterpress.model.window import window_start

register_jitable(window_start)

# A row's progress. Token indices count from the start of `Row.tokens`.
PROGRESS = np.dtype(
    [
        ("slot", "i8"),
        ("offset", "i8"),  # of its tokens and draws in the flat arrays
        ("length", "i8"),  # tokens so far
        ("given", "i8"),  # tokens at the start
        ("writes", "i8"),
        ("end", "i8"),  # the row is finished when tokens[:end] are computed; the last one written is not
        ("start", "i8"),  # of the window
        ("computed", "i8"),  # the slot holds tokens[start:computed]
        ("next_scored", "i8"),
        ("logits_offset", "i8"),  # token i's logits go to work.logits[i + logits_offset]
        ("keep_logits", "i8"),
        ("stride", "i8"),
        ("end_token", "i8"),
        ("mask", "i8"),
        ("top_k", "i8"),
        ("temperature", "f8"),
        ("top_p", "f8"),
    ],
    align=True,
)
# One position of a pass.
POSITION = np.dtype([("token", "i8"), ("position", "i8"), ("slot", "i8"), ("row", "i8")], align=True)


class Work(NamedTuple):
    window: int
    rows: np.ndarray  # PROGRESS
    tokens: np.ndarray  # each row's tokens, with room for those to come
    draws: np.ndarray  # beside the tokens that they decide
    masks: np.ndarray  # [masks, padded vocabulary]; the first allows every token
    logits: np.ndarray  # [kept positions, padded vocabulary]
    traced_row: int  # -1 for none
    trace: Trace


class Batch(NamedTuple):
    """The positions of one pass. Those whose logits are needed come last."""

    positions: np.ndarray  # POSITION, as many as a pass can hold
    bounds: np.ndarray  # [the first scored position, the count of positions]

    @classmethod
    def holding(cls, capacity: int) -> "Batch":
        return cls(np.zeros(capacity, POSITION), np.zeros(2, np.int64))


class Packer:
    """Turns rows into `Work`, and finished work into results."""

    def __init__(self, shape: Architecture) -> None:
        self._window = shape.window
        self._masks = token_mask(shape.vocabulary_size)[None]
        self._no_trace = Trace(np.zeros((0, 0, 0, 0), np.float32), np.zeros((0, 0), np.float32))
        self._known = frozenset(range(shape.vocabulary_size))

    def pack(self, rows: Sequence[Row], slots: int) -> Work:
        """Also checks the rows, because compiled code does not check an index."""
        size = sum([len(row.tokens) + row.steps for row in rows])
        tokens, draws = np.empty(size, np.int32), np.empty(size, np.float32)
        progress, masks, offset, kept = [], [self._masks[0]], 0, 0
        traced_row, trace = -1, self._no_trace
        for index, row in enumerate(rows):
            slot, given, cached, first_scored, keep_logits, stride, steps, sampler, row_trace = row
            length = len(given)
            if not (
                0 <= slot < slots
                and 0 <= cached <= first_scored <= length - (steps > 0)
                and 1 <= stride <= self._window
                and self._known.issuperset(given)
            ):
                raise ValueError("a row is out of range")
            end = length + max(steps - 1, 0)
            tokens[offset : offset + length] = given
            if sampler:
                draws[offset + length : offset + length + steps] = sampler.draws[:steps]
            temperature, top_k, top_p, mask, end_tokens = sampler.sampling if sampler else Sampling()
            end_token = end_tokens[0] if end_tokens else -1
            if mask is not None:
                masks.append(mask)
            if row_trace is not None:
                traced_row, trace = index, row_trace
            progress.append(
                (slot, offset, length, length, steps > 0, end, 0, cached, first_scored, kept - first_scored)
                + (keep_logits, stride, end_token, 0 if mask is None else len(masks) - 1, top_k, temperature, top_p)
            )
            offset += length + steps
            kept += (end - first_scored) * keep_logits
        all_masks = np.stack(masks) if len(masks) > 1 else self._masks
        logits = np.empty((kept, all_masks.shape[1]), np.float32)
        return Work(self._window, np.array(progress, PROGRESS), tokens, draws, all_masks, logits, traced_row, trace)

    def results(self, rows: Sequence[Row], work: Work) -> list[Result]:
        results = []
        for row, progress in zip(rows, work.rows.tolist(), strict=True):
            _, offset, length, given, _, end, _, _, _, logits_offset = progress[:10]
            written = work.tokens[offset + given : offset + length].tolist()
            kept = work.logits[logits_offset + row.first_scored : logits_offset + end] if row.keep_logits else None
            ended = False
            if row.sampler and written:
                row.sampler.draws = row.sampler.draws[len(written) :]
                ended = written[-1] in row.sampler.sampling.end_tokens
            results.append(Result(written, kept, ended))
        return results


@entry
def plan_pass(work: Work, batch: Batch) -> int:
    """Fill the batch with positions that are ready to be computed, and return their count."""
    count = 0
    for scored in (False, True):
        batch.bounds[0] = count
        room = len(batch.positions)
        for index in range(len(work.rows)):
            row = work.rows[index]
            if row.computed == row.end:
                continue
            start = window_start(min(row.next_scored + 1, row.end), work.window, row.stride)
            if start != row.start:
                row.start = row.computed = start
            stop = min(row.length, row.end, start + work.window, row.computed + room)
            room -= stop - row.computed
            for at in range(row.next_scored, stop) if scored else range(row.computed, min(row.next_scored, stop)):
                place = batch.positions[count]
                place.token, place.position = work.tokens[row.offset + at], at - start
                place.slot, place.row = row.slot, index
                count += 1
            if scored:
                row.computed, row.next_scored = stop, max(row.next_scored, stop)
    batch.bounds[1] = count
    return count


@entry
def conclude_pass(work: Work, batch: Batch, logits: np.ndarray, weights: np.ndarray, rank: int, members: int) -> None:
    """Keep the logits that were asked for, and write each row's next token. Threads take turns by `rank`.

    `logits` has a line for each scored position of the batch, and `weights` is scratch as long as one line.
    """
    first = batch.bounds[0]
    for line in range(rank, batch.bounds[1] - first, members):
        place = batch.positions[first + line]
        row = work.rows[place.row]
        at = row.start + place.position
        if row.keep_logits:
            for token in range(0, len(weights), LANES):
                store(work.logits[row.logits_offset + at], token, load(logits[line], token))
        if at + 1 >= row.given and row.writes:
            total = weigh(logits[line], work.masks[row.mask], row.temperature, row.top_k, row.top_p, weights)
            token = pick(weights, total, work.draws[row.offset + at + 1])
            work.tokens[row.offset + at + 1] = token
            row.length = at + 2
            if token == row.end_token:
                row.end = at + 1
