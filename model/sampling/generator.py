"""torch's random numbers on a CPU (MT19937), and the two ways to draw a token with them."""

from typing import Any

import numpy as np

from letterpress.model.native.compiler import compiled, entry, inlined
from letterpress.model.native.portable import log
from letterpress.model.native.vectors import LANES, lane_sum, load
from letterpress.model.sampling.rounding import rounded

WORDS, TWIST_OFFSET = 624, 397
GENERATOR = np.dtype([("words", "u4", WORDS), ("used", "i8")], align=True)
type Generator = Any  # a record of that type

HIGH_BITS = 21  # of a double's 53 random bits, those that come from the first of its two words


@compiled
def seed_generator(generator: Generator, seed: int) -> None:
    """Seed the generator as torch.manual_seed does, which takes the seed's low 32 bits."""
    word = seed
    for index in range(WORDS):
        generator.words[index] = word
        word = (1812433253 * (word ^ (word >> 30)) + index + 1) & 0xFFFFFFFF
    generator.used = WORDS


@compiled
def draw_cumulative(generator: Generator, weights: np.ndarray, total: float) -> int:
    """Draw a token by the inverse of the cumulative distribution, with one number of torch.rand's."""
    _refill_if_used_up(generator)
    uniform = (_temper(generator.words[generator.used]) & 0xFFFFFF) / (1 << 24)
    generator.used += 1
    return pick(weights, total, uniform)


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


@compiled
def draw_multinomial(generator: Generator, weights: np.ndarray, width: int, dropped_bits: int) -> int:
    """Draw a token as torch.multinomial does over `width` probabilities, of which those past `weights` are zero.

    It is a race. Each token in turn takes two words for an exponential number, and the greatest weight / number wins.
    """
    winner, best, first = 0, np.float32(0), 0
    while first < width:
        _refill_if_used_up(generator)
        count = min((WORDS - generator.used) // 2, width - first)
        words, entrants = generator.words[generator.used :], weights[first : first + count]
        if _has_any_weight(entrants) and _count_contenders(words, entrants, best):
            for index in range(len(entrants)):
                if _may_beat(words[2 * index], entrants[index], best):
                    number = rounded(_exponential(words[2 * index], words[2 * index + 1]), dropped_bits)
                    score = rounded(entrants[index] / number, dropped_bits)
                    if score > best:
                        winner, best = first + index, score
        generator.used += 2 * count
        first += count
    return winner


@inlined
def _has_any_weight(weights: np.ndarray) -> bool:
    """After top_k or top_p, most of a large vocabulary has none."""
    bits = np.int32(0)
    for index in range(len(weights)):
        bits = np.int32(bits | np.float32(weights[index]).view(np.int32))
    return bool(bits)


@inlined
def _count_contenders(words: np.ndarray, weights: np.ndarray, best: np.float32) -> int:
    """With no branch in it, this loop is vectorised, and it rules out nearly all of a large vocabulary."""
    count = 0
    for index in range(len(weights)):
        count += _may_beat(words[2 * index], weights[index], best)
    return count


@inlined
def _may_beat(high_word: np.uint32, weight: np.float32, best: np.float32) -> Any:
    """The exponential number is never below its uniform one, so most tokens lose without a logarithm."""
    high = np.int32(_temper(high_word) & ((1 << HIGH_BITS) - 1))
    return weight > best * (np.float32(high) * np.float32(0.98 / (1 << HIGH_BITS)))  # with room for rounding


@inlined
def _exponential(high_word: np.uint32, low_word: np.uint32) -> np.float32:
    high = np.int64(_temper(high_word)) & ((1 << HIGH_BITS) - 1)
    uniform = (high << 32 | np.int64(_temper(low_word))) / (1 << 53)
    return np.float32(0 - log(1 - uniform))  # the difference is exact


@compiled
def _refill_if_used_up(generator: Generator) -> None:
    if generator.used < WORDS:
        return
    words = generator.words
    for index in range(WORDS - TWIST_OFFSET):  # three parts in place of a modulo, so that the loops are vectorised
        words[index] = words[index + TWIST_OFFSET] ^ _twist(words[index], words[index + 1])
    for index in range(WORDS - TWIST_OFFSET, WORDS - 1):
        words[index] = words[index + TWIST_OFFSET - WORDS] ^ _twist(words[index], words[index + 1])
    words[WORDS - 1] = words[TWIST_OFFSET - 1] ^ _twist(words[WORDS - 1], words[0])
    generator.used = 0


@inlined
def _twist(word: np.uint32, following: np.uint32) -> np.uint32:
    joined = np.uint32(word & 0x80000000 | following & 0x7FFFFFFF)
    return np.uint32(joined >> 1 ^ (joined & 1) * 0x9908B0DF)


@inlined
def _temper(word: np.uint32) -> np.uint32:
    word = np.uint32(word ^ word >> 11)
    word = np.uint32(word ^ word << 7 & 0x9D2C5680)
    word = np.uint32(word ^ word << 15 & 0xEFC60000)
    return np.uint32(word ^ word >> 18)
