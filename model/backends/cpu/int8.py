"""The int8 precision: rounding weights at load, and inputs on the way.

A matrix is kept as whole numbers * its output's scale * its column's factor + its column's mean. A row of inputs is
multiplied by the factors, and gets a scale for each group of its channels. The sums within a group are exact, and no
scale depends on another row. So the bits do not depend on the batch, or on which instruction runs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from letterpress.model.backends.cpu.dot_products import ZERO
from letterpress.model.native.compiler import compiled
from letterpress.model.native.portable import column_moments
from letterpress.model.native.vectors import (
    INTEGERS,
    LANES,
    ROUNDER,
    VECTOR,
    fma,
    lane_maximum,
    lane_sum,
    load,
    magnitude,
    maximum,
    splat,
    swap_pairs,
)

MAX_LEVEL = 127
WORD_CHANNELS = 4  # bytes in 32 bits
GROUP = 128  # channels; GPT-2 and its kin have a few huge ones, which would drown a whole row under one scale
NEARLY_CONSTANT = 0.94  # the mean's share of a column's squares, where the mean is four standard deviations
ROUNDER_BITS = int(np.float32(ROUNDER).view(np.int32))


def column_means_and_factors(matrix: np.ndarray, take_means: bool) -> tuple[np.ndarray, np.ndarray]:
    """Choose a mean and a factor for each column, so that both the rest of the matrix and its inputs round well.

    A model meets its huge channels with small weights, and factors share that imbalance between the two sides.
    GPT-2's head meets them with weights that are the same for every token. Such a column's mean is kept exact.
    """
    means, squares = column_moments(matrix)
    means *= take_means & (means * means > NEARLY_CONSTANT * squares)
    deviations = np.sqrt(np.maximum(squares - means * means, 1e-12 * squares + 1e-40))
    return means.astype(np.float32), np.sqrt(deviations).astype(np.float32)


def quantise(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[outputs, depth] floats -> bytes and each output's scale, such that matrix ≈ int8(bytes - ZERO) * scale."""
    scales = np.abs(matrix).max(axis=1) / np.float32(MAX_LEVEL)
    steps = matrix / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
    return np.rint(steps, out=steps).astype(np.int8).view(np.uint8) + np.uint8(ZERO), scales


def rounded_row_words(depth: int) -> int:
    """The length of what `round_rows` makes of a row."""
    return depth // WORD_CHANNELS + 2 * -(-depth // GROUP)


@compiled
def round_rows(inputs: np.ndarray, first: int, last: int, factors: np.ndarray, rounded: np.ndarray) -> None:
    """Each row becomes its words of bytes, then each group's scale, then each group's integer that undoes ZERO.

    A scale covers the sum of each pair of neighbours too. So two bytes add up to at most 128 after rounding, and their
    products with two weights fit in 16 bits. Only some CPUs need that, but all round alike so that their bits agree.
    """
    depth = len(factors)
    words, groups = depth // WORD_CHANNELS, (depth + GROUP - 1) // GROUP
    for row in range(first, last):  # two sweeps, so that the CPU overlaps one group's division with the next's
        for group in range(groups):
            size = splat(1e-30)
            for at in range(group * GROUP, min((group + 1) * GROUP, depth), LANES):
                numbers = load(inputs[row], at) * load(factors, at)
                size = maximum(maximum(magnitude(numbers), magnitude(numbers + swap_pairs(numbers))), size)
            rounded[row, words + group] = lane_maximum(size) * np.float32(1 / MAX_LEVEL)
    for row in range(first, last):
        for group in range(groups):
            inverse, steps = np.float32(1) / rounded[row, words + group], splat(0)
            for at in range(group * GROUP, min((group + 1) * GROUP, depth), LANES):
                shifted = fma(load(inputs[row], at) * load(factors, at), inverse, ROUNDER)
                _store_low_bytes(rounded[row], at // WORD_CHANNELS, shifted)
                steps = steps + (shifted - ROUNDER)
            total = lane_sum(steps)
            rounded[row, words + group] += total * np.float32(0)  # so a NaN among the inputs reaches every output
            whole = np.float32(total + np.float32(ROUNDER)).view(np.int32) - ROUNDER_BITS
            rounded[row, words + groups + group] = np.int32(-ZERO * whole).view(np.float32)


@intrinsic
def _store_low_bytes(typer: Any, words: Any, at: Any, vector: Any) -> Any:
    """Store the whole numbers that adding ROUNDER left in a vector, as bytes."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(words)(context, builder, values[0])
        narrow = ir.VectorType(ir.IntType(8), LANES)
        target = builder.bitcast(builder.gep(array.data, [values[1]]), narrow.as_pointer())
        builder.store(builder.trunc(builder.bitcast(values[2], INTEGERS), narrow), target, align=4)

    return types.void(words, types.intp, VECTOR), generate
