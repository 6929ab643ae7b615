"""Rounding as a torch loop does when its logits are 16-bit floats. It decides about one draw in two hundred."""

import numpy as np

from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.sampling.distribution import LARGEST

# Of a float32's fraction, the bits that each type lacks.
DROPPED_BITS = {"float32": 0, "float16": 13, "bfloat16": 16}
FLOAT16 = DROPPED_BITS["float16"]
MIN_NORMAL_FLOAT16, FLOAT16_STEP = 2.0**-14, 2.0**-24  # below the first, a float16 is a multiple of the second


@inlined
def rounded(number: np.float32, dropped_bits: int) -> np.float32:
    """The nearest number of the narrower type, and the even one of two that are equally near."""
    if not dropped_bits:
        return number
    if dropped_bits == FLOAT16 and abs(number) < MIN_NORMAL_FLOAT16:
        return np.float32(np.rint(number / FLOAT16_STEP) * FLOAT16_STEP)
    bits = np.int64(np.float32(number).view(np.uint32))
    bits += (1 << dropped_bits - 1) - 1 + (bits >> dropped_bits & 1)
    return np.uint32(bits >> dropped_bits << dropped_bits).view(np.float32)


@compiled
def divide_and_round(numbers: np.ndarray, divisor: float, dropped_bits: int) -> float:
    """Divide in place as torch would in the narrower type, and return the new sum. A finite number stays finite."""
    total = 0.0
    for index in range(len(numbers)):
        if numbers[index] != -np.inf:
            quotient = rounded(numbers[index] / np.float32(divisor), dropped_bits)
            numbers[index] = min(max(quotient, -LARGEST), LARGEST)
            total += numbers[index]
    return total
