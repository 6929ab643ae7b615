"""Float64 arithmetic that gives the same bits on every CPU.

IEEE 754 fixes the results of +, -, *, / and the square root, and of nothing else. NumPy, BLAS and the C library choose
the order of a sum, and their code for a logarithm or a sine, by the CPU. So these functions use only the fixed five.
"""

import decimal
import math

import numpy as np

from letterpress.model.native.compiler import compiled, entry

LN_2 = 0.6931471805599453
FRACTION_BITS = 52
SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
# Their sum is pi / 2. The first is short, so that its product with a count of quarter turns is exact.
QUARTER_TURN, QUARTER_TURN_REST = float.fromhex("0x1.921fb54p+0"), float.fromhex("0x1.10b4611a62633p-30")
# Taylor's series in the square of the argument, the highest power first.
ATANH_SERIES = tuple(1 / (2 * term + 1) for term in reversed(range(11)))
SINE_SERIES = [(-1) ** term / math.factorial(2 * term + 1) for term in reversed(range(9))]
COSINE_SERIES = [(-1) ** term / math.factorial(2 * term) for term in reversed(range(9))]
ROWS_AT_ONCE = 256  # of a matrix that may have to be copied


@compiled
def log(number: float) -> float:
    """The natural logarithm of a positive, normal number, within a few units in the last place."""
    bits = np.float64(number).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> FRACTION_BITS
    near_one = np.int64(bits - (exponent << FRACTION_BITS)).view(np.float64)
    ratio, series = (near_one - 1) / (near_one + 1), 0.0
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return exponent * LN_2 + 2 * ratio * series


def power(base: float, exponent: float) -> float:
    digits = decimal.Context(prec=30, rounding=decimal.ROUND_HALF_EVEN, traps=[])
    return float(digits.power(decimal.Decimal.from_float(base), decimal.Decimal.from_float(exponent)))


def cosines_and_sines(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    quarter_turns = np.rint(angles / (math.pi / 2))
    rest = angles - quarter_turns * QUARTER_TURN - quarter_turns * QUARTER_TURN_REST
    cosines, sines = np.polyval(COSINE_SERIES, rest * rest), rest * np.polyval(SINE_SERIES, rest * rest)
    quadrants, in_each_quadrant = (quarter_turns % 4).astype(int), [cosines, -sines, -cosines, sines]
    return quadrants.choose(in_each_quadrant), (quadrants - 1).choose(in_each_quadrant, mode="wrap")


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, with each sum taken in order."""
    out = np.zeros((len(left), right.shape[1]))
    _add_product(_plain(left, np.float64), _plain(right, np.float64), out)
    return out


def column_moments(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of each column of a float32 matrix, and the mean of its squares."""
    sums, squares = np.zeros((2, matrix.shape[1]))
    for first in range(0, len(matrix), ROWS_AT_ONCE):
        _add_rows(_plain(matrix[first : first + ROWS_AT_ONCE], np.float32), sums, squares)
    return sums / len(matrix), squares / len(matrix)


def warm_up() -> None:
    """Compile the entries, or load their machine code."""
    matrix = np.zeros((2, 2), np.float32)
    product(matrix, matrix)
    column_moments(matrix)


def _plain(array: np.ndarray, dtype: type) -> np.ndarray:
    """Numba would compile anew for an array of any other layout, or for one that is read-only."""
    return np.require(array, dtype, ("C_CONTIGUOUS", "ALIGNED", "WRITEABLE", "ENSUREARRAY"))


@entry
def _add_product(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(left)):
        for step in range(len(right)):
            factor = left[row, step]
            for column in range(out.shape[1]):
                out[row, column] += factor * right[step, column]


@entry
def _add_rows(matrix: np.ndarray, sums: np.ndarray, squares: np.ndarray) -> None:
    for row in range(len(matrix)):
        for column in range(len(sums)):
            number = np.float64(matrix[row, column])
            sums[column] += number
            squares[column] += number * number


ENTRIES = (_add_product, _add_rows)
