"""The one sampler. Its arrays are padded to whole vectors."""

import math
from typing import NamedTuple

import numpy as np

from model.native.compiler import compiled, entry
from model.native.vectors import LANES, exp2, lane_maximum, lane_sum, load, maximum, padded, splat, store, where_less

LOG2_E = math.log2(math.e)


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    mask: np.ndarray | None = None  # from `token_mask`; None allows every token


def token_mask(vocabulary_size: int, allowed: list[int] | None = None) -> np.ndarray:
    """0 for a token that may be written, and minus infinity for the others and for the padding."""
    mask = np.full(padded(vocabulary_size), -np.inf, np.float32)
    mask[slice(vocabulary_size) if allowed is None else allowed] = 0
    return mask


def uniform_draws(seed: int, count: int) -> np.ndarray:
    """The values of torch.rand(count, generator=torch.Generator().manual_seed(seed))."""
    draws = np.empty(count, np.float32)
    if count:
        _fill_draws(seed & 0xFFFFFFFF, draws)
    return draws


def draw_one(scores: np.ndarray, mask: np.ndarray, sampling: Sampling, seed: int) -> tuple[int, np.ndarray]:
    """The first token that a seed gives, and the probabilities that it was drawn from."""
    weights = np.empty_like(scores)
    total = weigh(scores, mask, sampling.temperature, sampling.top_k, sampling.top_p, weights)
    return pick(weights, total, float(uniform_draws(seed, 1)[0])), weights.astype(np.float64) / total


def log_softmax(scores: np.ndarray, vocabulary_size: int) -> np.ndarray:
    """[positions, padded vocabulary] scores -> [positions, vocabulary] log-probabilities, in place."""
    _log_softmax(scores, token_mask(vocabulary_size), np.empty(scores.shape[1], np.float32))
    return scores[:, :vocabulary_size]


def warm_up() -> None:
    """Have everything here compiled."""
    scores = np.zeros((1, LANES), np.float32)
    draw_one(scores[0], token_mask(1), Sampling(), 0)
    log_softmax(scores, 1)


@entry
def _fill_draws(seed: int, draws: np.ndarray) -> None:
    np.random.seed(seed)  # Numba's own Mersenne Twister, one a thread
    for index in range(len(draws)):
        draws[index] = np.random.randint(0, 1 << 24) / (1 << 24)


@entry
def weigh(
    scores: np.ndarray, mask: np.ndarray, temperature: float, top_k: int, top_p: float, weights: np.ndarray
) -> float:
    """Fill `weights` in proportion to each token's probability, and return their sum. The best token weighs 1."""
    highest = splat(-np.inf)
    for at in range(0, len(scores), LANES):
        allowed_scores = load(scores, at) + load(mask, at)
        store(weights, at, allowed_scores)
        highest = maximum(highest, allowed_scores)
    best = lane_maximum(highest)

    if temperature == 0:
        winner = 0
        while weights[winner] != best and winner < len(weights) - 1:
            winner += 1
        for at in range(0, len(scores), LANES):
            store(weights, at, splat(0))
        weights[winner] = 1
        return 1.0

    sharpness = min(max(LOG2_E / temperature, 1e-30), 1e30)  # beyond these, float32 sees no difference
    lowest = _cutoff(scores, mask, weights, False, top_k) if top_k else -np.inf
    total = 0.0
    for at in range(0, len(scores), LANES):
        allowed_scores = load(weights, at)
        weight = where_less(allowed_scores, lowest, 0, exp2((allowed_scores - best) * sharpness))
        store(weights, at, weight)
        total += lane_sum(weight)

    if top_p < 1:
        lowest = _cutoff(scores, mask, weights, True, max(top_p * total, 0.5))
        total = 0.0
        for at in range(0, len(scores), LANES):
            weight = where_less(load(scores, at), lowest, 0, load(weights, at))
            store(weights, at, weight)
            total += lane_sum(weight)
    return total


@compiled
def _cutoff(scores: np.ndarray, mask: np.ndarray, weights: np.ndarray, by_weight: bool, wanted: float) -> float:
    """The highest score such that the tokens that reach it count, or weigh, `wanted` or more.

    It bisects over float32's bit patterns, so it needs no sort and no memory, and ties stay.
    """
    low, high = -0x7F7FFFFF, 0x7F7FFFFF  # the finite floats, in order
    while low < high:
        middle = (low + high + 1) >> 1
        candidate, reached = _nth_float(middle), splat(0)
        for at in range(0, len(scores), LANES):
            amount = load(weights, at) if by_weight else splat(1)
            reached = reached + where_less(load(scores, at) + load(mask, at), candidate, 0, amount)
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
def _log_softmax(scores: np.ndarray, mask: np.ndarray, weights: np.ndarray) -> None:
    for index in range(len(scores)):
        line, highest = scores[index], splat(-np.inf)
        log_total = np.log(weigh(line, mask, 1.0, np.int64(0), 1.0, weights))  # type: ignore[arg-type]
        for at in range(0, len(line), LANES):
            highest = maximum(highest, load(line, at) + load(mask, at))
        best = lane_maximum(highest)
        for at in range(0, len(line), LANES):
            store(line, at, load(line, at) - best - log_total)


ENTRIES = (_fill_draws, weigh, pick, _log_softmax)
