"""The distribution that a token is drawn from. Its arrays are padded to whole vectors."""

import math

import numpy as np

from letterpress.model.native.compiler import compiled, entry
from letterpress.model.native.vectors import (
    LANES,
    exp2,
    lane_maximum,
    lane_sum,
    load,
    maximum,
    padded,
    splat,
    store,
    where_less,
)

LOG2_E = math.log2(math.e)


def token_mask(vocabulary_size: int, allowed: list[int] | None = None) -> np.ndarray:
    """0 for a token that may be written, and minus infinity for the others and for the padding."""
    mask = np.full(padded(vocabulary_size), -np.inf, np.float32)
    mask[slice(vocabulary_size) if allowed is None else allowed] = 0
    return mask


def log_softmax(logits: np.ndarray, vocabulary_size: int) -> np.ndarray:
    """[positions, padded vocabulary] logits -> [positions, vocabulary] log-probabilities, in place."""
    _log_softmax(logits, token_mask(vocabulary_size), np.empty(logits.shape[1], np.float32))
    return logits[:, :vocabulary_size]


@entry
def weigh(
    logits: np.ndarray, mask: np.ndarray, temperature: float, top_k: int, top_p: float, weights: np.ndarray
) -> float:
    """Fill `weights` in proportion to each token's probability, and return their sum. The best token weighs 1."""
    highest = splat(-np.inf)
    for at in range(0, len(logits), LANES):
        allowed_logits = load(logits, at) + load(mask, at)
        store(weights, at, allowed_logits)
        highest = maximum(highest, allowed_logits)
    best = lane_maximum(highest)

    if temperature == 0:
        winner = 0
        while weights[winner] != best and winner < len(weights) - 1:
            winner += 1
        for at in range(0, len(logits), LANES):
            store(weights, at, splat(0))
        weights[winner] = 1
        return 1.0

    sharpness = min(max(LOG2_E / temperature, 1e-30), 1e30)  # beyond these, float32 sees no difference
    lowest = _cutoff(logits, mask, weights, False, top_k) if top_k else -np.inf
    total = 0.0
    for at in range(0, len(logits), LANES):
        allowed_logits = load(weights, at)
        weight = where_less(allowed_logits, lowest, 0, exp2((allowed_logits - best) * sharpness))
        store(weights, at, weight)
        total += lane_sum(weight)

    if top_p < 1:
        lowest = _cutoff(logits, mask, weights, True, max(top_p * total, 0.5))
        total = 0.0
        for at in range(0, len(logits), LANES):
            weight = where_less(load(logits, at), lowest, 0, load(weights, at))
            store(weights, at, weight)
            total += lane_sum(weight)
    return total


@compiled
def _cutoff(logits: np.ndarray, mask: np.ndarray, weights: np.ndarray, by_weight: bool, wanted: float) -> float:
    """The highest score such that the tokens that reach it count, or weigh, `wanted` or more.

    It bisects over float32's bit patterns, so it needs no sort and no memory, and ties stay.
    """
    low, high = -0x7F7FFFFF, 0x7F7FFFFF  # the finite floats, in order
    while low < high:
        middle = (low + high + 1) >> 1
        candidate, reached = _nth_float(middle), splat(0)
        for at in range(0, len(logits), LANES):
            amount = load(weights, at) if by_weight else splat(1)
            reached = reached + where_less(load(logits, at) + load(mask, at), candidate, 0, amount)
        if lane_sum(reached) >= wanted:
            low = middle
        else:
            high = middle - 1
    return _nth_float(low)


@compiled
def _nth_float(rank: int) -> float:
    size = np.int32(abs(rank)).view(np.float32)
    return size if rank >= 0 else -size  # type: ignore[return-value]


@entry
def pick(weights: np.ndarray, total: float, draw: float) -> int:
    """The first token whose running total of probabilities reaches `draw`. One of weight zero never wins."""
    wanted, before, running, first = draw * total, 0.0, 0.0, 0
    for at in range(0, len(weights), LANES):  # find the vector, then the lane
        weight = lane_sum(load(weights, at))
        if weight > 0:
            first, before = at, running
            running += weight
            if running >= wanted:
                break
    chosen, running = first, before
    for token in range(first, first + LANES):
        if weights[token] > 0:
            chosen = token
            running += weights[token]
            if running >= wanted:
                break
    return chosen


@entry
def _log_softmax(logits: np.ndarray, mask: np.ndarray, weights: np.ndarray) -> None:
    for index in range(len(logits)):
        line, highest = logits[index], splat(-np.inf)
        log_total = np.log(weigh(line, mask, 1.0, np.int64(0), 1.0, weights))  # type: ignore[arg-type]
        for at in range(0, len(line), LANES):
            highest = maximum(highest, load(line, at) + load(mask, at))
        best = lane_maximum(highest)
        for at in range(0, len(line), LANES):
            store(line, at, load(line, at) - best - log_total)


ENTRIES = (weigh, pick, _log_softmax)
