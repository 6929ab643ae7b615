"""The distribution that a token is drawn from. Its arrays are padded to whole vectors."""

from collections.abc import Mapping

import numpy as np

from letterpress.model.native.compiler import compiled, constant, entry, inlined
from letterpress.model.native.portable import LN_2, log
from letterpress.model.native.vectors import (
    LANES,
    exp2,
    lane_maximum,
    lane_sum,
    load,
    load_up_to,
    maximum,
    minimum,
    padded,
    splat,
    store,
    where_less,
)

LOG2_E = 1 / LN_2
LARGEST = float(np.finfo(np.float32).max)
BY_COUNT, BY_WEIGHT = constant(False), constant(True)
GROUP = 32  # logits that stand behind one maximum, in the search for top_k


def token_mask(
    vocabulary_size: int, allowed: list[int] | None = None, bias: Mapping[int, float] | None = None
) -> np.ndarray:
    """The mask is added to the logits. It is 0 or the bias for an allowed token, and minus infinity for the rest."""
    mask = np.full(padded(vocabulary_size), -np.inf, np.float32)
    mask[slice(vocabulary_size) if allowed is None else allowed] = 0
    if bias:
        mask[list(bias)] += np.array(list(bias.values()), np.float32)
    return mask


def log_softmax(logits: np.ndarray, vocabulary_size: int) -> np.ndarray:
    """Turn [positions, padded vocabulary] logits into [positions, vocabulary] log-probabilities, in place."""
    _log_softmax(logits, vocabulary_size)
    return logits[:, :vocabulary_size]


@entry
def _log_softmax(logits: np.ndarray, vocabulary_size: int) -> None:
    for index in range(len(logits)):
        line = logits[index]
        mask_padding(line, vocabulary_size)
        best, total = _highest(line), 0.0
        for at in range(0, len(line), LANES):
            total += lane_sum(exp2((load(line, at) - best) * LOG2_E))
        log_total = log(total)
        for at in range(0, len(line), LANES):
            store(line, at, load(line, at) - best - log_total)


@inlined
def mask_padding(logits: np.ndarray, vocabulary_size: int) -> None:
    for at in range(vocabulary_size // LANES * LANES, len(logits), LANES):
        store(logits, at, load_up_to(logits, at, vocabulary_size, -np.inf))


@inlined
def add_mask(logits: np.ndarray, mask: np.ndarray) -> None:
    for at in range(0, len(mask), LANES):
        store(logits, at, load(logits, at) + load(mask, at))


@inlined
def are_finite(logits: np.ndarray) -> bool:
    zeros = splat(0)
    for at in range(0, len(logits), LANES):
        zeros = zeros + load(logits, at) * 0  # NaN for an infinity too
    return lane_sum(zeros) == 0


@inlined
def sharpness_of(temperature: float) -> float:
    """A token weighs 2 ** (its logit * the sharpness)."""
    return min(max(LOG2_E / temperature, 1e-30), 1e30)  # beyond these, float32 sees no difference


@compiled
def weigh(logits: np.ndarray, temperature: float, top_k: int, top_p: float, min_p: float, weights: np.ndarray) -> float:
    """Fill `weights` in proportion to each token's probability, and return their sum. The best token weighs 1.

    The settings apply in the order of the arguments, as in transformers.
    """
    best = _highest(logits)
    if temperature == 0:
        _keep_the_first(logits, best, weights)
        return 1.0

    sharpness = sharpness_of(temperature)
    lowest = _kth_highest(logits, top_k, weights) if top_k else -LARGEST
    total = 0.0
    for at in range(0, len(logits), LANES):
        some_logits = load(logits, at)
        weight = where_less(some_logits, lowest, 0, exp2((some_logits - best) * sharpness))
        store(weights, at, weight)
        total += lane_sum(weight)

    if top_p < 1:
        lowest = _cutoff(logits, weights, BY_WEIGHT, max(top_p * total, 0.5), lowest)
    if top_p < 1 or min_p > 0:
        total = 0.0
        for at in range(0, len(logits), LANES):
            weight = where_less(load(logits, at), lowest, 0, load(weights, at))
            weight = where_less(weight, min_p, 0, weight)
            store(weights, at, weight)
            total += lane_sum(weight)
    return total


@compiled
def order_by_weight(weights: np.ndarray, tokens: np.ndarray) -> int:
    """Fill `tokens` with those that have a weight, the heaviest first and equal ones in order. Returns their count."""
    count = 0
    for token in range(len(tokens)):
        if weights[token] > 0:
            tokens[count] = token
            count += 1
    gap = count
    while gap > 1:  # Shell sort, which needs no memory
        gap = gap // 3 + 1 if gap > 2 else 1
        for place in range(gap, count):
            token = tokens[place]
            while place >= gap and (weights[tokens[place - gap]], token) < (weights[token], tokens[place - gap]):
                tokens[place] = tokens[place - gap]
                place -= gap
            tokens[place] = token
    return count


@inlined
def _highest(logits: np.ndarray) -> float:
    highest = splat(-np.inf)
    for at in range(0, len(logits), LANES):
        highest = maximum(highest, load(logits, at))
    return lane_maximum(highest)


@inlined
def _keep_the_first(logits: np.ndarray, best: float, weights: np.ndarray) -> None:
    winner = 0
    while winner < len(logits) - LANES and lane_maximum(load(logits, winner)) != best:
        winner += LANES
    while winner < len(logits) - 1 and logits[winner] != best:
        winner += 1
    for at in range(0, len(weights), LANES):
        store(weights, at, splat(0))
    weights[winner] = 1


@compiled
def _kth_highest(logits: np.ndarray, k: int, scratch: np.ndarray) -> float:
    """The kth highest of the groups' maxima is a floor that few logits reach, so the search is among those few."""
    group_count = len(logits) // (GROUP * LANES) * LANES
    if group_count < 2 * k:
        return _cutoff(logits, logits, BY_COUNT, float(k), -LARGEST)

    maxima = scratch[:group_count]
    for at in range(0, group_count, LANES):
        store(maxima, at, load(logits, at))
    for first in range(group_count, GROUP * group_count, group_count):
        for at in range(0, group_count, LANES):
            store(maxima, at, maximum(load(maxima, at), load(logits, first + at)))
    floor = _cutoff(maxima, maxima, BY_COUNT, float(k), -LARGEST)

    count = 0
    for at in range(0, len(logits), LANES):
        if lane_maximum(load(logits, at)) >= floor:
            store(scratch, count, load(logits, at))
            count += LANES
    return _cutoff(scratch[:count], scratch[:count], BY_COUNT, float(k), floor)


@compiled
def _cutoff(logits: np.ndarray, weights: np.ndarray, by_weight: bool, wanted: float, floor: float) -> float:
    """The highest logit such that the tokens that reach it count, or weigh, `wanted` or more; else `floor`.

    It bisects over float32's bit patterns, so it needs no sort and no memory, and ties stay.
    Each sweep moves a bound on to the nearest logit, which more than halves the number of sweeps.
    """
    low, high = _rank_of(floor), _rank_of(LARGEST)
    while low < high:
        candidate = _float_of((low + high + 1) >> 1)
        reached, least_above, greatest_below = splat(0), splat(np.inf), splat(-np.inf)
        for at in range(0, len(logits), LANES):
            some_logits = load(logits, at)
            amount = load(weights, at) if by_weight else splat(1)
            reached = reached + where_less(some_logits, candidate, 0, amount)
            least_above = minimum(least_above, where_less(some_logits, candidate, np.inf, some_logits))
            greatest_below = maximum(greatest_below, where_less(some_logits, candidate, some_logits, -np.inf))
        if lane_sum(reached) >= wanted:
            low = _rank_of(-lane_maximum(0 - least_above))
        else:
            high = _rank_of(lane_maximum(greatest_below))
    return _float_of(low)


@inlined
def _rank_of(number: float) -> int:
    """The index of a float32 among all float32s in order, where zero has the index 0."""
    size = np.int64(np.float32(abs(number)).view(np.int32))
    return size if number >= 0 else -size  # type: ignore[return-value]


@inlined
def _float_of(rank: int) -> float:
    size = np.int32(abs(rank)).view(np.float32)
    return size if rank >= 0 else -size  # type: ignore[return-value]


ENTRIES = (_log_softmax,)
