"""An int8 product, against what its way of rounding must cost."""

import numpy as np
import pytest

from letterpress.model.backends.cpu import int8, layers, packing, products, thread_group, weights
from letterpress.model.config import Architecture
from letterpress.model.native.compiler import entry
from letterpress.model.native.pages import Arena

ROWS, DEPTH, OUTPUTS = 13, 176, 112  # so that tiles of several sizes run, and the last group is short


@pytest.fixture(scope="module")
def product():
    """Returns inputs @ matrix.T, and the bytes that the inputs were rounded to."""
    products.tiled_product.link()
    linear = entry(layers.linear.py_func)

    def multiply(inputs, matrix):
        layer, arena = np.zeros(1, weights.LINEAR), Arena(1 << 16)
        packer = packing._WeightPacker(Architecture(1, 1, 1, 1, 1), {}, "int8", arena)
        packer._linear(layer[0], (matrix, np.zeros(OUTPUTS)))
        out, rounded = (np.zeros((ROWS, width), np.float32) for width in (OUTPUTS, int8.rounded_row_words(DEPTH)))
        linear(inputs, layer[0], out, False, rounded, thread_group.Portion(0, ROWS, 0, 1))
        return out, rounded.view(np.int8)[:, :DEPTH].astype(int)

    return multiply


@pytest.fixture
def operands():
    generator = np.random.default_rng(0)
    return [generator.normal(size=(lines, DEPTH)).astype(np.float32) for lines in (ROWS, OUTPUTS)]


def step_sizes(inputs, matrix):
    """The distance between two levels, for each input and for each weight."""
    factors = np.mean(matrix.astype(float) ** 2, axis=0) ** 0.25
    pairs = (inputs * factors).reshape(ROWS, -1, 2)
    sizes = np.maximum(np.abs(pairs).max(axis=2), np.abs(pairs.sum(axis=2))).repeat(2, axis=1)
    for group in (sizes[:, :128], sizes[:, 128:]):
        group[:] = group.max(axis=1, keepdims=True)
    return sizes / 127 / factors, np.abs(matrix / factors).max(axis=1, keepdims=True) / 127 * factors


def test_the_error_is_that_of_rounding_each_number_to_its_nearest_level(product, operands):
    inputs, matrix = operands
    input_steps, weight_steps = step_sizes(inputs, matrix)
    variances = (input_steps**2 @ (matrix**2).T + inputs**2 @ (weight_steps**2).T) / 12
    errors = (product(inputs, matrix)[0] - inputs.astype(float) @ matrix.T) / np.sqrt(variances)
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(1, abs=0.05)
    assert np.abs(errors).max() < 4.5


def test_two_neighbours_times_any_weights_fit_in_16_bits(product, operands):
    inputs, matrix = operands
    inputs[0], inputs[1], inputs[2], matrix[:] = 1, -1, np.resize([1, -1], DEPTH), 1
    out, levels = product(inputs, matrix)
    pairs = levels.reshape(ROWS, -1, 2)
    assert max(np.abs(pairs.clip(min=0).sum(axis=2)).max(), np.abs(pairs.clip(max=0).sum(axis=2)).max()) * 255 < 2**15
    assert np.abs(levels[2]).min() == 127  # opposite signs need no room
    np.testing.assert_allclose(out[:3], (inputs @ matrix.T)[:3], rtol=1 / 126)
