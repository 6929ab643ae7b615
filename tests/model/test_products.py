"""int8 products with each instruction that a CPU may have. Each set of features needs a process of its own."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from letterpress.model.backends.cpu import int8, layers, packing, products, thread_group, weights
from letterpress.model.config import Architecture
from letterpress.model.native.compiler import CPU_FEATURES, entry
from letterpress.model.native.pages import Arena

ROWS, DEPTH, OUTPUTS = 13, 176, 112  # so that tiles of several sizes run, and the last group is short
AVX2 = "+avx,+avx2,+fma"
FEATURES = {
    "AVX-VNNI": f"{AVX2},+avxvnni",
    "AVX-512 without VNNI": f"{AVX2},+avx512f,+avx512bw",
    "AVX2": AVX2,
    "no dot product": "+avx,+fma",
}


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


@pytest.fixture(scope="module")
def children():
    """They compile side by side."""

    def run(features):
        environment = os.environ | {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features}
        return subprocess.run([sys.executable, "-P", __file__], env=environment, capture_output=True)

    runnable = {name: each for name, each in FEATURES.items() if set(each.split(",")) <= set(CPU_FEATURES)}
    with ThreadPoolExecutor() as pool:
        return dict(zip(runnable, pool.map(run, runnable.values()), strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("name", FEATURES)
def test_every_instruction_gives_the_same_bits(name, native, children):
    if name not in children:
        pytest.skip("this CPU cannot run it")
    assert children[name].stdout == native.tobytes(), children[name].stderr.decode()


if __name__ == "__main__":
    sys.stdout.buffer.write(product().tobytes())
