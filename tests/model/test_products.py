"""int8 products with each instruction that a CPU may have. Each set of features needs a process of its own."""

import os
import subprocess
import sys

import numpy as np
import pytest

from letterpress.model.backends.cpu import int8, layers, packing, products, thread_group, weights
from letterpress.model.config import Architecture
from letterpress.model.native.compiler import entry
from letterpress.model.native.instruction_sets import CHOICE_VARIABLE, INSTRUCTION_SETS
from letterpress.model.native.pages import Arena

ROWS, DEPTH, OUTPUTS = 13, 176, 112  # so that tiles of several sizes run, and the last group is short


def operands():
    generator = np.random.default_rng(0)
    inputs, matrix = (generator.uniform(-1, 1, (lines, DEPTH)).astype(np.float32) for lines in (ROWS, OUTPUTS))
    inputs[0], matrix[0] = -1, 1  # the largest sums, which would saturate 16 bits
    return inputs, matrix, generator.normal(size=OUTPUTS).astype(np.float32)


def product():
    inputs, matrix, bias = operands()
    layer, arena = np.zeros(1, weights.LINEAR), Arena(1 << 16)
    packing._WeightPacker(Architecture(1, 1, 1, 1, 1), {}, "int8", arena)._linear(layer[0], (matrix, bias))
    out, rounded = np.zeros((ROWS, OUTPUTS), np.float32), np.zeros((ROWS, int8.rounded_row_words(DEPTH)), np.float32)
    products.tiled_product.link()
    entry(layers.linear.py_func)(inputs, layer[0], out, False, rounded, thread_group.Portion(0, ROWS, 0, 1))
    return out


@pytest.fixture(scope="module")
def native():
    return product()


def test_a_product_is_within_rounding_of_numpys(native):
    inputs, matrix, bias = operands()
    np.testing.assert_allclose(native, inputs @ matrix.T + bias, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("name", INSTRUCTION_SETS)
def test_every_instruction_gives_the_same_bits(name, native):
    if not INSTRUCTION_SETS[name].runs_here() or name == "sse4":
        pytest.skip("this CPU cannot run it, or it has no fused multiply-add")
    child = subprocess.run(
        [sys.executable, "-P", __file__], env=os.environ | {CHOICE_VARIABLE: name}, capture_output=True
    )
    assert child.stdout == native.tobytes(), child.stderr.decode()


if __name__ == "__main__":
    sys.stdout.buffer.write(product().tobytes())
