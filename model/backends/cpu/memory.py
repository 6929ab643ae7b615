"""What the kernel writes to: the KV cache and the scratch space. Neither takes memory until it is used."""

import math
import mmap
from typing import NamedTuple

import numpy as np

from letterpress.model.backends.cpu.int8 import rounded_row_words
from letterpress.model.backends.cpu.tiles import TILE_ROWS
from letterpress.model.config import Architecture, Precision
from letterpress.model.native.compiler import constant
from letterpress.model.native.pages import give_back, untouched_zeros
from letterpress.model.native.vectors import LANES, padded

QUERY, KEY, VALUE = map(constant, range(3))
WORDS = {"float32": LANES, "int8": LANES // 2}  # for a vector of keys or values; with int8 weights they are bfloat16


class KVCache(NamedTuple):
    """Keys and values, laid out as the right sides of products. Each head fills its memory from the start."""

    keys: np.ndarray  # [slot, block, head, window / 16, head_size, the words of 16 positions]
    values: np.ndarray  # [slot, block, head, window, the words of a head]

    @classmethod
    def of(cls, shape: Architecture, slots: int, precision: Precision) -> "KVCache":
        heads, head_floats, words = (slots, shape.blocks, shape.kv_heads), padded(shape.head_size), WORDS[precision]
        window, value_words = padded(shape.window), head_floats // LANES * words
        if 4 * window * value_words > mmap.PAGESIZE:  # then each head starts on a page of its own
            window += -window % max(LANES, mmap.PAGESIZE // math.gcd(4 * value_words, mmap.PAGESIZE))
        return cls(
            keys=untouched_zeros(*heads, window // LANES, head_floats, words),
            values=untouched_zeros(*heads, window, value_words),
        )

    def slot_bytes(self, positions: int) -> int:
        """The bytes in the pages of a slot that so many positions touch."""
        _, blocks, heads, _, _ = self.values.shape
        head = self.values[0, 0, 0]
        written = head[: padded(positions)].nbytes
        return 2 * blocks * heads * min(written + -written % mmap.PAGESIZE, head.nbytes)

    def copy(self, source: int, target: int, count: int, held: int) -> None:
        panels = slice(held // LANES, padded(count) // LANES)
        self.keys[target, :, :, panels] = self.keys[source, :, :, panels]
        self.values[target, :, :, held:count] = self.values[source, :, :, held:count]

    def clear(self, slot: int) -> None:
        give_back(self.keys[slot])
        give_back(self.values[slot])


class Scratch(NamedTuple):
    """One pass's intermediate values, a row for each token. A `thread` axis gives each thread its own."""

    hidden: np.ndarray
    normed: np.ndarray  # [thread, ...]
    row_scales: np.ndarray  # [thread, position]
    rounded: np.ndarray  # [thread, ...], a linear layer's inputs in int8
    projected: np.ndarray  # [QUERY, KEY or VALUE, ...]
    scores: np.ndarray  # [thread, tile row, window], of attention
    mixed: np.ndarray
    gate: np.ndarray
    expanded: np.ndarray
    logits: np.ndarray  # a row for each scored token
    sampler_space: np.ndarray  # [thread, vocabulary]

    @classmethod
    def of(cls, shape: Architecture, capacity: int, threads: int) -> "Scratch":
        def row_width(floats: int) -> int:
            return padded(floats) | LANES  # an odd count of cache lines, so that rows fall into different cache sets

        attention_width = shape.heads * padded(shape.head_size)
        deepest = padded(max(shape.width, attention_width, shape.mlp_width))
        return cls(
            hidden=untouched_zeros(capacity, row_width(shape.width)),
            normed=untouched_zeros(threads, capacity, row_width(shape.width)),
            row_scales=untouched_zeros(threads, padded(capacity)),
            rounded=untouched_zeros(threads, capacity, row_width(rounded_row_words(deepest))),
            projected=untouched_zeros(3, capacity, row_width(attention_width)),
            scores=untouched_zeros(threads, TILE_ROWS, row_width(shape.window)),
            mixed=untouched_zeros(capacity, row_width(attention_width)),
            gate=untouched_zeros(capacity, row_width(shape.mlp_width)),
            expanded=untouched_zeros(capacity, row_width(shape.mlp_width)),
            logits=untouched_zeros(capacity, padded(shape.vocabulary_size)),
            sampler_space=untouched_zeros(threads, padded(shape.vocabulary_size)),
        )
