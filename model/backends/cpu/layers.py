"""The model's layers apart from attention, each over one thread's share of a pass."""

import math

import numpy as np

from letterpress.model.backends.cpu.memory import GELU, RELU, Linear, Weights
from letterpress.model.backends.cpu.products import corner, multiply
from letterpress.model.backends.cpu.team import Share, my_slice
from letterpress.model.backends.passes import Batch
from letterpress.model.config import NORM_EPSILON
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import (
    LANES,
    Vector,
    exp2,
    fma,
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


@compiled
def embed(weights: Weights, batch: Batch, hidden: np.ndarray, share: Share) -> None:
    first, last = my_slice(weights.position_table.shape[1] // LANES, share)
    for line in range(share.first, share.last):
        place, vector = batch.positions[line], hidden[line]
        panel, lane = weights.token_table[place.token // LANES], np.uint64(place.token % LANES)
        position = weights.position_table[place.position]
        for column in range(np.uint64(first * LANES), np.uint64(min(last * LANES, weights.width))):
            vector[column] = panel[column, lane] + position[column]


@compiled
def normalise(
    hidden: np.ndarray, norm: np.ndarray, width: int, normed: np.ndarray, scales: np.ndarray, share: Share
) -> None:
    """LayerNorm, in three sweeps so that the CPU overlaps one row's sums with the next's."""
    gain, shift = norm[0], norm[1]
    for line in range(share.first, share.last):
        total = splat(0)
        for at in range(0, width, LANES):
            total = total + load(hidden[line], at)
        scales[line] = lane_sum(total) / np.float32(width)
    for line in range(share.first, share.last):
        mean, squares = scales[line], splat(0)
        for at in range(0, width, LANES):
            centred = load_up_to(hidden[line], at, width, mean) - mean
            store(normed[line], at, centred)
            squares = fma(centred, centred, squares)
        scales[line] = np.float32(1) / np.sqrt(lane_sum(squares) / np.float32(width) + np.float32(NORM_EPSILON))
    for line in range(share.first, share.last):
        scale = scales[line]
        for at in range(0, width, LANES):
            store(normed[line], at, fma(load(normed[line], at) * scale, load(gain, at), load(shift, at)))


@inlined
def linear_columns(
    inputs: np.ndarray, layers: Linear, layer: int, out: np.ndarray, add: bool, share: Share, first: int, last: int
) -> None:
    """The output vectors `first` to `last` of a linear layer."""
    panels = layers.panels[layer]
    multiply(
        corner(inputs, share.first, 0),
        corner(panels, first, 0),
        corner(layers.bias, layer, first * LANES)[0],
        corner(out, share.first, first * LANES),
        add,
        share.last - share.first,
        panels.shape[1],
        last - first,
    )


@compiled
def linear(inputs: np.ndarray, layers: Linear, layer: int, out: np.ndarray, add: bool, share: Share) -> None:
    first, last = my_slice(layers.panels.shape[1], share)
    linear_columns(inputs, layers, layer, out, add, share, first, last)


@compiled
def activate(expanded: np.ndarray, vectors: int, activation: int, share: Share) -> None:
    first, last = my_slice(vectors, share)
    for line in range(share.first, share.last):
        values = expanded[line]
        for at in range(first * LANES, last * LANES, LANES):
            x = load(values, at)
            store(
                values, at, maximum(x, 0) if activation == RELU else _gelu(x) if activation == GELU else _gelu_tanh(x)
            )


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
    exponent = x * fma(x * x, 0.044715 * TANH_SCALE, TANH_SCALE)
    return x / (1 + exp2(minimum(exponent, 60.0)))
