"""The int8 precision: rounding weights at load and inputs on the way, and the instructions that multiply them.

A matrix is kept as (bytes - ZERO) * its output's scale * its column's factor + its column's mean. A row of inputs is
multiplied by the factors, and gets a scale for each group of its channels. The sums within a group are exact, and no
scale depends on another row. So the bits do not depend on the batch, or on which instruction runs.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from letterpress.model.native.compiler import compiled
from letterpress.model.native.instruction_sets import CHOSEN
from letterpress.model.native.vectors import (
    INTEGERS,
    LANES,
    ROUNDER,
    VECTOR,
    call,
    fma,
    lane_maximum,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
)

MAX_LEVEL = 127
ZERO = 128  # a weight is stored as this much more, since VNNI multiplies unsigned bytes by signed ones
GROUP = 128  # channels; GPT-2 and its kin have a few huge ones, which would drown a whole row under one scale
NEARLY_CONSTANT = 0.94  # the mean's share of a column's squares, where the mean is four standard deviations


class Dot(NamedTuple):
    """An instruction that adds `channels` products to each of `lanes` sums."""

    name: str
    lanes: int
    channels: int


DOTS = {
    "avx512vnni": Dot("llvm.x86.avx512.vpdpbusd.512", lanes=16, channels=4),
    "avxvnni": Dot("llvm.x86.avx512.vpdpbusd.256", lanes=8, channels=4),
    "avx512bw": Dot("llvm.x86.avx512.pmaddw.d.512", lanes=16, channels=2),
    "avx2": Dot("llvm.x86.avx2.pmadd.wd", lanes=8, channels=2),
}
PLAIN_MULTIPLY = Dot("", lanes=16, channels=1)
DOT = next((dot for feature, dot in DOTS.items() if feature in CHOSEN.features), PLAIN_MULTIPLY)
WORD_CHANNELS = DOT.channels  # of a row of inputs, in each 32 bits
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))
WEIGHTS = ir.VectorType(ir.IntType(8), LANES * WORD_CHANNELS)  # those that meet one word: [16 outputs, channels]


def column_means_and_factors(matrix: np.ndarray, take_means: bool) -> tuple[np.ndarray, np.ndarray]:
    """Choose a mean and a factor for each column, so that both the rest of the matrix and its inputs round well.

    A model meets its huge channels with small weights, and factors share that imbalance between the two sides.
    GPT-2's head meets them with weights that are the same for every token. Such a column's mean is kept exact.
    """
    means = matrix.mean(axis=0, dtype=np.float64)
    squares = np.einsum("oi,oi->i", matrix, matrix, dtype=np.float64) / len(matrix)
    means *= take_means & (means**2 > NEARLY_CONSTANT * squares)
    factors = np.maximum(squares - means**2, 1e-12 * squares + 1e-40) ** 0.25
    return means.astype(np.float32), factors.astype(np.float32)


def quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, depth] floats -> bytes and each output's scale, such that matrix ≈ (bytes - ZERO) * scale."""
    scales = np.abs(matrix).max(axis=1) / np.float32(MAX_LEVEL)
    steps = matrix / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
    return (np.rint(steps, out=steps) + ZERO).astype(np.uint8), scales


def rounded_row_words(depth: int) -> int:
    """The length of what `round_rows` makes of a row."""
    return depth // WORD_CHANNELS + -(-depth // GROUP) + 1


@compiled
def round_rows(inputs: np.ndarray, first: int, last: int, factors: np.ndarray, rounded: np.ndarray) -> None:
    """Each row becomes its words of integers, then each group's scale, then the term that undoes the weights' ZERO.

    That term also carries a NaN among the inputs on to every output.
    """
    depth = len(factors)
    words, groups = depth // WORD_CHANNELS, (depth + GROUP - 1) // GROUP
    for row in range(first, last):  # two sweeps, so that the CPU overlaps one group's division with the next's
        for group in range(groups):
            size = splat(1e-30)
            for at in range(group * GROUP, min((group + 1) * GROUP, depth), LANES):
                size = maximum(magnitude(load(inputs[row], at) * load(factors, at)), size)
            rounded[row, words + group] = lane_maximum(size) * np.float32(1 / MAX_LEVEL)
    for row in range(first, last):
        total = splat(0)
        for group in range(groups):
            scale = rounded[row, words + group]
            inverse, steps = np.float32(1) / scale, splat(0)
            for at in range(group * GROUP, min((group + 1) * GROUP, depth), LANES):
                shifted = fma(load(inputs[row], at) * load(factors, at), inverse, ROUNDER)
                _store_low_bits(rounded[row], at // WORD_CHANNELS, shifted)
                steps = steps + (shifted - ROUNDER)
            total = fma(steps, scale, total)
        rounded[row, words + groups] = lane_sum(total) * np.float32(-ZERO)


@intrinsic
def _store_low_bits(typer: Any, words: Any, at: Any, vector: Any) -> Any:
    """Store the whole numbers that adding ROUNDER left in a vector, WORD_CHANNELS of them to a word."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(words)(context, builder, values[0])
        numbers = builder.sub(builder.bitcast(values[2], INTEGERS), INTEGERS([ROUNDER_BITS] * LANES))
        narrow = ir.VectorType(ir.IntType(32 // WORD_CHANNELS), LANES)
        target = builder.bitcast(builder.gep(array.data, [values[1]]), narrow.as_pointer())
        builder.store(builder.trunc(numbers, narrow), target, align=4)

    return types.void(words, types.intp, VECTOR), generate


def emit_widen(builder: Any, weights: Any) -> Any:
    """Widen a vector of WEIGHTS to 16 words, like those of the inputs."""
    wide = ir.VectorType(ir.IntType(32 // WORD_CHANNELS), WEIGHTS.count)
    return builder.bitcast(builder.zext(weights, wide), INTEGERS)


def emit_dot(builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    """sums + the dot product of the two words in each lane."""
    if DOT is PLAIN_MULTIPLY:
        return builder.add(sums, builder.mul(weights, inputs))
    register, shorts = ir.VectorType(ir.IntType(32), DOT.lanes), ir.VectorType(ir.IntType(16), 2 * DOT.lanes)

    def one_register(first_lane: int) -> Any:
        lanes = register(list(range(first_lane, first_lane + DOT.lanes)))
        before, *factors = (builder.shuffle_vector(vector, vector, lanes) for vector in (sums, weights, inputs))
        if DOT.channels == 4:
            return call(builder, DOT.name, register, before, *factors)
        return builder.add(before, call(builder, DOT.name, register, *(builder.bitcast(f, shorts) for f in factors)))

    if DOT.lanes == LANES:
        return one_register(0)
    return builder.shuffle_vector(one_register(0), one_register(DOT.lanes), INTEGERS(list(range(LANES))))
