"""The arithmetic that stands in for the C library's and for a CPU's own, against those."""

import math

import numpy as np
import pytest

from letterpress.model.native import portable, vectors
from letterpress.model.native.compiler import entry
from letterpress.model.native.emulation import emulated_fma
from letterpress.model.native.vectors import FLOATS, LANES, load, store

emulated = vectors._operation(lambda builder, a, b, c: builder.call(emulated_fma(builder.module, FLOATS), (a, b, c)))
native = vectors._operation(lambda builder, a, b, c: vectors.call(builder, "llvm.fma.v16f32", FLOATS, a, b, c))


def test_the_logarithm():
    log = entry(lambda number: portable.log(number))
    generator = np.random.default_rng(0)
    numbers = [*generator.random(2000), *np.exp(generator.uniform(-40, 40, 2000)), *(1 - 2.0 ** -np.arange(1, 54)), 1]
    assert [log(float(number)) for number in numbers] == pytest.approx(list(map(math.log, numbers)), rel=1e-15, abs=0)


def test_cosines_and_sines_of_every_angle_that_a_window_has():
    angles = np.outer(np.arange(1 << 14), [1, 0.7, math.pi / 4, 1e-6])
    cosines, sines = portable.cosines_and_sines(angles)
    np.testing.assert_allclose([cosines, sines], [np.cos(angles), np.sin(angles)], rtol=1e-15, atol=1e-19)


def test_sums_are_taken_in_order_whatever_the_layout():
    matrix = np.random.default_rng(0).normal(size=(37, 300)).astype(np.float32).T
    matrix.flags.writeable = False
    wide = matrix.astype(float)
    assert np.array_equal(portable.column_moments(matrix), [sum(wide) / 300, sum(wide * wide) / 300])
    assert np.array_equal(portable.product(matrix.T, matrix), sum(np.outer(row, row) for row in wide))
    assert [len(function.signatures) for function in portable.ENTRIES] == [1, 1]


def test_the_emulated_multiply_add_rounds_once():
    @entry
    def both_ways(a, b, c, first, second):
        for at in range(0, len(a), LANES):
            store(first, at, emulated(load(a, at), load(b, at), load(c, at)))
            store(second, at, native(load(a, at), load(b, at), load(c, at)))

    generator, count = np.random.default_rng(0), 1 << 16
    any_bits = generator.integers(1 << 32, size=(3, count), dtype=np.uint32).view(np.float32)
    special = generator.choice([0.0, -0.0, 1, -1, np.inf, -np.inf, 1e-45, 3e38], (3, count))
    offsets, signs = generator.integers(1, 200, count) * 2.0**-23, generator.choice([-1, 1], count)
    near_ties = np.array([signs * (1 + offsets), (1 - offsets) * 2.0**-24, generator.uniform(1, 2, count)])
    a, b, c = (np.concatenate(parts, dtype=np.float32) for parts in zip(any_bits, special, near_ties, strict=True))
    first, second = np.zeros((2, len(a)), np.float32)
    both_ways(a, b, c, first, second)
    are_numbers = ~np.isnan(second)
    assert first[are_numbers].tobytes() == second[are_numbers].tobytes()
    assert np.isnan(first[~are_numbers]).all()
    rounded_twice = (a[-count:].astype(float) * b[-count:] + c[-count:]).astype(np.float32)
    assert np.mean(rounded_twice != second[-count:]) > 0.2  # so these cases are hard ones
