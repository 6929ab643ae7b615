"""The model's layers apart from attention, each over one thread's portion of a pass."""

import math
from typing import Any

import numpy as np

from letterpress.model.backends.cpu.dot_products import ZERO
from letterpress.model.backends.cpu.int8 import WORD_CHANNELS, round_rows
from letterpress.model.backends.cpu.products import (
    BFLOAT16,
    FLOAT32,
    INT8,
    VECTOR_BYTES,
    Right,
    corner,
    multiply,
)
from letterpress.model.backends.cpu.thread_group import Portion, column_slice
from letterpress.model.backends.cpu.weights import GELU, GELU_TANH, LAYER_NORM, NO_NORM, RELU
from letterpress.model.backends.passes import Batch
from letterpress.model.native.addresses import array_in
from letterpress.model.native.compiler import compiled, constant, inlined
from letterpress.model.native.vectors import (
    LANES,
    Vector,
    exp2,
    fma,
    from_bfloat16,
    from_float16,
    lane_sum,
    load,
    load_up_to,
    magnitude,
    maximum,
    minimum,
    splat,
    store,
)
from letterpress.model.sampling.distribution import LOG2_E

TANH_SCALE = -2 * math.sqrt(2 / math.pi) * LOG2_E
FLOAT, HALF, BYTE = np.dtype(np.float32), np.dtype(np.uint16), np.dtype(np.uint8)
FIRST_COLUMN = constant(0)
FEW_ROWS, NEAR_BYTES = 2, 512  # so few rows prefetch so far ahead; more rows have the time to fetch a whole panel

type Record = Any  # of one of the types in weights.py


@compiled
def embed(
    token_table: Record, position_table: np.ndarray, width: int, batch: Batch, hidden: np.ndarray, portion: Portion
) -> None:
    """Set `hidden` to each token's vector plus its position's. Writing the padding too clears any earlier NaN."""
    first, last = column_slice((width + LANES - 1) // LANES, portion)
    for index in range(portion.first, portion.last):
        entry, vector = batch.positions[index], hidden[index]
        for at in range(first * LANES, last * LANES, LANES):
            store(vector, at, load(position_table[entry.position], at) if len(position_table) else splat(0))
        _add_token(token_table, entry.token, vector, first * LANES, min(last * LANES, width))


@inlined
def _add_token(table: Record, token: int, vector: np.ndarray, first: int, last: int) -> None:
    """Add a token's vector, which is one lane of a panel. Unsigned indices spare Numba's test for negative ones."""
    panel, lane = token // LANES * table.depth * LANES, token % LANES
    if table.kind == INT8:
        steps, factors = array_in(table.panels, BYTE), array_in(table.column_factors, FLOAT)
        scale, means = array_in(table.scales, FLOAT)[token], array_in(table.column_means, FLOAT)
        for column in range(first, last):
            word, channel = divmod(column, WORD_CHANNELS)
            step = steps[np.uint64(panel + (word * LANES + lane) * WORD_CHANNELS + channel)]
            vector[np.uint64(column)] += np.float32(np.int8(step - ZERO)) * scale * factors[np.uint64(column)]
        for at in range(first, last if len(means) else first, LANES):
            store(vector, at, load(vector, at) + load(means, at))
    elif table.kind == FLOAT32:
        floats = array_in(table.panels, FLOAT)
        for column in range(first, last):
            vector[np.uint64(column)] += floats[np.uint64(panel + column * LANES + lane)]
    else:
        halves = array_in(table.panels, HALF)
        for column in range(first, last):
            bits = halves[np.uint64(panel + column * LANES + lane)]
            vector[np.uint64(column)] += from_bfloat16(bits) if table.kind == BFLOAT16 else from_float16(bits)


@compiled
def normalise(hidden: np.ndarray, norm: Record, normed: np.ndarray, scales: np.ndarray, portion: Portion) -> None:
    """Apply a norm to whole rows, or copy them where there is no norm."""
    if norm.kind == NO_NORM:
        for index in range(portion.first, portion.last):
            for at in range(0, hidden.shape[1], LANES):
                store(normed[index], at, load(hidden[index], at))
    else:
        normalise_columns(hidden, norm, normed, scales, portion, FIRST_COLUMN)


@compiled
def normalise_columns(
    hidden: np.ndarray, norm: Record, normed: np.ndarray, scales: np.ndarray, portion: Portion, first: int
) -> None:
    """Apply a norm to the columns from `first` on, in place if `normed` is `hidden`.

    It takes three sweeps, so that the CPU overlaps one row's sums with the next's.
    """
    width, gain, shift = norm.width, array_in(norm.gain, FLOAT), array_in(norm.shift, FLOAT)
    for index in range(portion.first, portion.last):
        total = splat(0)
        for at in range(0, width if norm.kind == LAYER_NORM else 0, LANES):
            total = total + load(hidden[index], first + at)
        scales[index] = lane_sum(total) / np.float32(width)
    for index in range(portion.first, portion.last):
        mean, squares = scales[index], splat(0)
        for at in range(0, width, LANES):
            centred = load_up_to(hidden[index], first + at, first + width, mean) - mean
            store(normed[index], first + at, centred)
            squares = fma(centred, centred, squares)
        scales[index] = np.float32(1) / np.sqrt(lane_sum(squares) / np.float32(width) + norm.epsilon)
    for index in range(portion.first, portion.last):
        scale = scales[index]
        for at in range(0, width, LANES):
            scaled = load(normed[index], first + at) * scale
            store(normed[index], first + at, fma(scaled, load(gain, at), load(shift, at)))


@compiled
def copy_columns(source: np.ndarray, target: np.ndarray, vectors: int, portion: Portion) -> None:
    first, last = column_slice(vectors, portion)
    for index in range(portion.first, portion.last):
        for at in range(first * LANES, last * LANES, LANES):
            store(target[index], at, load(source[index], at))


@inlined
def linear(
    inputs: np.ndarray, layer: Record, out: np.ndarray, add: bool, rounded: np.ndarray, portion: Portion
) -> None:
    first, last = column_slice(layer.vectors, portion)
    linear_columns(inputs, layer, out, add, rounded, portion, first, last)


@compiled
def linear_columns(
    inputs: np.ndarray,
    layer: Record,
    out: np.ndarray,
    add: bool,
    rounded: np.ndarray,
    portion: Portion,
    first: int,
    last: int,
) -> None:
    """Compute the output vectors `first` to `last` of a linear layer. An int8 layer uses `rounded` as scratch."""
    left = corner(inputs, portion.first, 0)
    if layer.kind == INT8:
        round_rows(inputs, portion.first, portion.last, array_in(layer.column_factors, FLOAT), rounded)
        left = corner(rounded, portion.first, 0)
    rows, panels = portion.last - portion.first, layer.panels.address + first * layer.panel_bytes
    ahead = NEAR_BYTES if rows <= FEW_ROWS else layer.panel_bytes
    right = Right(
        kind=layer.kind,
        address=panels,
        panel_bytes=layer.panel_bytes,
        step_bytes=layer.step_bytes,
        scales=layer.scales.address + first * VECTOR_BYTES,
        bias=layer.bias.address + first * VECTOR_BYTES,
        ahead=ahead if rows >= layer.rows_to_prefetch else 0,
    )
    multiply(left, right, corner(out, portion.first, first * LANES), add, rows, layer.depth, last - first)
    if layer.column_means.length:
        for index in range(portion.first, portion.last):
            _add_common_part(inputs[index], array_in(layer.column_means, FLOAT), out[index], first, last)


@inlined
def _add_common_part(inputs: np.ndarray, means: np.ndarray, out: np.ndarray, first: int, last: int) -> None:
    """Add the product of the inputs and the columns' means, which is the same for every output."""
    products = splat(0)
    for at in range(0, len(means), LANES):
        products = fma(load(inputs, at), load(means, at), products)
    common = lane_sum(products)
    for at in range(first * LANES, last * LANES, LANES):
        store(out, at, load(out, at) + common)


@compiled
def activate(values: np.ndarray, vectors: int, activation: int, portion: Portion) -> None:
    first, last = column_slice(vectors, portion)
    for index in range(portion.first, portion.last):
        for at in range(first * LANES, last * LANES, LANES):
            store(values[index], at, _activation_of(load(values[index], at), activation))


@compiled
def apply_gate(gate: np.ndarray, values: np.ndarray, vectors: int, activation: int, portion: Portion) -> None:
    first, last = column_slice(vectors, portion)
    for index in range(portion.first, portion.last):
        for at in range(first * LANES, last * LANES, LANES):
            store(values[index], at, _activation_of(load(gate[index], at), activation) * load(values[index], at))


@inlined
def _activation_of(x: Vector, activation: int) -> Vector:
    if activation == RELU:
        return maximum(x, 0)
    if activation == GELU:
        return _gelu(x)
    if activation == GELU_TANH:
        return _gelu_tanh(x)
    return _over_one_plus_exp2(x, x * -LOG2_E)  # SiLU


@inlined
def _gelu(x: Vector) -> Vector:
    """x * Φ(x) = max(x, 0) - |x| * Φ(-|x|), with a polynomial for log2 Φ(-|x|). It is within 1e-7 before rounding."""
    size = minimum(magnitude(x), 6.0)
    tail = fma(fma(fma(size, 3.17728415e-05, -0.000756896792), size, 0.00803690663), size, -0.0533372882)
    tail = fma(fma(fma(tail, size, -0.458834427), size, -1.15117707), size, -0.999996333)
    return fma(0 - size, exp2(tail), maximum(x, 0))


@inlined
def _gelu_tanh(x: Vector) -> Vector:
    """x * (1 + tanh(u)) / 2 = x / (1 + exp(-2u))"""
    return _over_one_plus_exp2(x, x * fma(x * x, 0.044715 * TANH_SCALE, TANH_SCALE))


@inlined
def _over_one_plus_exp2(x: Vector, exponent: Vector) -> Vector:
    return x / (1 + exp2(minimum(exponent, 60.0)))
