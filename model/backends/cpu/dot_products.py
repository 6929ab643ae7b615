"""How each instruction set multiplies bytes: in every lane, four weights by four inputs, added to a 32-bit sum.

All of them are exact for inputs from `int8.round_rows`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir

from letterpress.model.native.instruction_sets import CHOSEN, IS_X86
from letterpress.model.native.vectors import LANES, call

ZERO = 128 if IS_X86 else 0  # a weight is stored as this much more, since x86 multiplies unsigned bytes by signed ones


def _integers(bits: int, like: Any) -> Any:
    """The type of vector that divides a register of words into integers of so many bits."""
    return ir.VectorType(ir.IntType(bits), like.type.count * 32 // bits)


def _as_bytes(builder: Any, *registers: Any) -> list[Any]:
    return [builder.bitcast(register, _integers(8, register)) for register in registers]


def _with_vnni(instruction: str, builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    return call(builder, f"llvm.x86.{instruction}", sums.type, sums, weights, inputs)


def _through_16_bits(multiply: str, add_pairs: str, builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    """The first instruction adds each two products in 16 bits, which is why a pair of inputs is limited."""
    shorts = _integers(16, sums)
    pairs = call(builder, f"llvm.x86.{multiply}", shorts, *_as_bytes(builder, weights, inputs))
    return builder.add(sums, call(builder, f"llvm.x86.{add_pairs}", sums.type, pairs, shorts([1] * shorts.count)))


def _with_sdot(builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    return call(builder, "llvm.aarch64.neon.sdot.v4i32.v16i8", sums.type, sums, *_as_bytes(builder, weights, inputs))


def _with_plain_arithmetic(builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    def add_neighbours(vector: Any) -> Any:
        return builder.add(*(_pick(builder, vector, vector, range(first, vector.type.count, 2)) for first in (0, 1)))

    shorts, words = (
        ir.VectorType(ir.IntType(16), 4 * sums.type.count),
        ir.VectorType(ir.IntType(32), 2 * sums.type.count),
    )
    products = builder.mul(*(builder.sext(each, shorts) for each in _as_bytes(builder, weights, inputs)))
    return builder.add(sums, add_neighbours(builder.sext(add_neighbours(products), words)))


# For each instruction set: the lanes of a register, and what emits the product for one register.
DOTS: dict[str, tuple[int, Callable[..., Any]]] = {
    "avx512-vnni": (16, partial(_with_vnni, "avx512.vpdpbusd.512")),
    "avx512": (16, partial(_through_16_bits, "avx512.pmaddubs.w.512", "avx512.pmaddw.d.512")),
    "avx2-vnni": (8, partial(_with_vnni, "avx512.vpdpbusd.256")),
    "avx2": (8, partial(_through_16_bits, "avx2.pmadd.ub.sw", "avx2.pmadd.wd")),
    "sse4": (4, partial(_through_16_bits, "ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd")),
    "neon-dotprod": (4, _with_sdot),
    "neon": (4, _with_plain_arithmetic),
    "generic": (4, _with_plain_arithmetic),
}


def emit_dot(builder: Any, weights: Any, inputs: Any, sums: Any) -> Any:
    """sums + the dot product of the two words in each of 16 lanes, one register at a time."""
    lanes, emit = DOTS[CHOSEN.name]
    parts = [
        emit(builder, *(_pick(builder, each, each, range(first, first + lanes)) for each in (weights, inputs, sums)))
        for first in range(0, LANES, lanes)
    ]
    while len(parts) > 1:
        halves = zip(parts[::2], parts[1::2], strict=True)
        parts = [_pick(builder, low, high, range(2 * low.type.count)) for low, high in halves]
    return parts[0]


def _pick(builder: Any, low: Any, high: Any, lanes: range) -> Any:
    """Some lanes of two vectors that are laid end to end."""
    return builder.shuffle_vector(low, high, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))
