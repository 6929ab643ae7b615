"""A SIMD vector of 16 floats, as a Numba type.

Arithmetic and the functions below work lane by lane, and a plain number stands for
16 copies of itself. LLVM maps a vector onto one AVX-512 register, two of AVX2 or four of NEON.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from letterpress.model.native.compiler import inlined
from letterpress.model.native.emulation import emulated_fma
from letterpress.model.native.instruction_sets import CHOSEN, IS_ARM, IS_X86

LANES = 16
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(ir.IntType(32), LANES)
HALVES = ir.VectorType(ir.IntType(16), LANES)  # float16; or bfloat16, which is the upper half of a float32
ROUNDER = 1.5 * 2**23  # add it to a float, and the sum's low bits hold that float, rounded to a whole number
type Vector = Any


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, FLOATS)


VECTOR = _VectorType("Vector")


def padded(count: int) -> int:
    """`count` floats, rounded up to whole vectors."""
    return -(-count // LANES) * LANES


# LLVM building blocks.


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def emit_splat(builder: Any, number: Any) -> Any:
    first = builder.insert_element(ir.VectorType(number.type, LANES)(ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, INTEGERS([0] * LANES))


def emit_fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend, rounded once."""
    if IS_X86 and "fma" not in CHOSEN.features:
        return builder.call(emulated_fma(builder.module, FLOATS), (left, right, addend))
    return call(builder, f"llvm.fma.v{LANES}f32", FLOATS, left, right, addend)


def _emit_from_bfloat16(builder: Any, halves: Any) -> Any:
    return builder.bitcast(builder.shl(builder.zext(halves, INTEGERS), INTEGERS([16] * LANES)), FLOATS)


def emit_from_float16(builder: Any, halves: Any) -> Any:
    """Widen finite numbers. A CPU with no instruction for that moves their bits, and then corrects the exponent."""
    if IS_ARM or "f16c" in CHOSEN.features:
        return builder.fpext(builder.bitcast(halves, ir.VectorType(ir.HalfType(), LANES)), FLOATS)
    moved = builder.shl(builder.sext(halves, INTEGERS), INTEGERS([13] * LANES))
    bits = builder.and_(moved, INTEGERS([~(0b111 << 28)] * LANES))  # without the copies of the sign
    return builder.fmul(builder.bitcast(bits, FLOATS), FLOATS([2.0 ** (127 - 15)] * LANES))


def emit_prefetch(builder: Any, pointer: Any, for_writing: bool = False) -> None:
    into_level_2, as_data = 2, 1
    options = map(ir.IntType(32), (int(for_writing), into_level_2, as_data))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, cgutils.voidptr_t), *options)


def _operation(emit: Callable[..., Any], result: Any = VECTOR) -> Any:
    """An intrinsic of one to four vectors or numbers. `emit` takes the builder and that many LLVM vectors."""

    def typed(*kinds: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            def as_vector(value: Any, kind: Any) -> Any:
                return (
                    value if kind == VECTOR else emit_splat(builder, context.cast(builder, value, kind, types.float32))
                )

            return emit(builder, *map(as_vector, values, signature.args))

        return result(*kinds), generate

    by_arity: list[Callable[..., Any]] = [
        lambda typer, a: typed(a),
        lambda typer, a, b: typed(a, b),
        lambda typer, a, b, c: typed(a, b, c),
        lambda typer, a, b, c, d: typed(a, b, c, d),
    ]
    return intrinsic(by_arity[emit.__code__.co_argcount - 2])


def _fold(combine: Callable[..., Any]) -> Any:
    """Combine a vector's lanes by halves, in a fixed order."""

    def emit(builder: Any, vector: Any) -> Any:
        for half in (8, 4, 2, 1):
            vector = combine(builder, vector, _emit_swap(builder, vector, half))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return _operation(emit, types.float32)


def _emit_swap(builder: Any, vector: Any, distance: int) -> Any:
    return builder.shuffle_vector(vector, vector, INTEGERS([lane ^ distance for lane in range(LANES)]))


def _emit_maximum(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _emit_add_to_exponent(builder: Any, number: Any, low_bits: Any) -> Any:
    exponent = builder.shl(builder.bitcast(low_bits, INTEGERS), INTEGERS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(number, INTEGERS), exponent), FLOATS)


def _emit_round_to_bfloat16(builder: Any, vector: Any) -> Any:
    bits = builder.add(builder.bitcast(vector, INTEGERS), INTEGERS([1 << 15] * LANES))
    return builder.bitcast(builder.and_(bits, INTEGERS([-1 << 16] * LANES)), FLOATS)


def _element(context: Any, builder: Any, kind: Any, array: Any, element: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, element.as_pointer()), [index])


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, values[0])
    if context.enable_boundscheck:
        for index in (values[1], builder.add(values[1], values[1].type(LANES - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    return builder.bitcast(builder.gep(array.data, [values[1]]), FLOATS.as_pointer())


# What compiled code calls.

splat = _operation(lambda builder, a: a)
fma = _operation(emit_fma)
maximum = _operation(_emit_maximum)
minimum = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
magnitude = _operation(lambda builder, a: call(builder, f"llvm.fabs.v{LANES}f32", FLOATS, a))
# where_less(a, b, then, otherwise)
where_less = _operation(lambda builder, a, b, c, d: builder.select(builder.fcmp_ordered("<", a, b), c, d))
round_to_bfloat16 = _operation(_emit_round_to_bfloat16)
swap_pairs = _operation(lambda builder, a: _emit_swap(builder, a, 1))
lane_sum = _fold(lambda builder, a, b: builder.fadd(a, b))
lane_maximum = _fold(_emit_maximum)
_lane_numbers = _operation(lambda builder, first: builder.fadd(first, FLOATS([float(lane) for lane in range(LANES)])))
_add_to_exponent = _operation(_emit_add_to_exponent)


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    operation = _operation(lambda builder, a, b: getattr(builder, instruction)(a, b))

    @overload(symbol, jit_options={"forceinline": True})
    def choose(a, b):  # type: ignore[no-untyped-def]  # Numba wants the signature of the lambda
        return (lambda a, b: operation(a, b)) if VECTOR in (a, b) else None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")
_define_operator(operator.truediv, "fdiv")


@intrinsic
def load(typer: Any, floats: Any, at: Any) -> Any:
    """Load floats[at : at + 16] from a contiguous array."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, signature, values), align=4)

    return VECTOR(floats, types.intp), generate


@intrinsic
def store(typer: Any, floats: Any, at: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, signature, values), align=4)

    return types.void(floats, types.intp, VECTOR), generate


@intrinsic
def store_bfloat16(typer: Any, words: Any, at: Any, vector: Any) -> Any:
    """Store a vector as 16 bfloat16 numbers. `at` counts in those, which are two to a word."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        halves = builder.trunc(builder.lshr(builder.bitcast(values[2], INTEGERS), INTEGERS([16] * LANES)), HALVES)
        target = _element(context, builder, words, values[0], HALVES.element, values[1])
        builder.store(halves, builder.bitcast(target, HALVES.as_pointer()), align=4)

    return types.void(words, types.intp, VECTOR), generate


def _widener(emit: Callable[[Any, Any], Any]) -> Any:
    """An intrinsic that makes a float of one number's 16 bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(emit(builder, emit_splat(builder, values[0])), ir.IntType(32)(0))

    return intrinsic(lambda typer, bits: (types.float32(types.uint16), generate))


from_bfloat16, from_float16 = _widener(_emit_from_bfloat16), _widener(emit_from_float16)


def _column_copier(element: Any) -> Any:
    """panel.flat[at :: 16][:16] = floats[start : start + 16], where the panel holds each float's upper `element`.

    The floats are copied one by one, because a scatter instruction is far slower.
    """
    parts = 32 // element.width

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        panel, at, floats, start = values
        target = _element(context, builder, signature.args[0], panel, element, at)
        source = _element(context, builder, signature.args[2], floats, element, builder.mul(start, start.type(parts)))
        for lane in range(LANES):
            number = builder.load(builder.gep(source, [at.type((lane + 1) * parts - 1)]))  # little-endian
            builder.store(number, builder.gep(target, [at.type(lane * LANES)]))

    return intrinsic(
        lambda typer, panel, at, floats, start: (types.void(panel, types.intp, floats, types.intp), generate)
    )


copy_to_column, copy_to_bfloat16_column = _column_copier(INTEGERS.element), _column_copier(HALVES.element)


@intrinsic
def will_write(typer: Any, floats: Any, at: Any) -> Any:
    """Prefetch the cache line of floats.flat[at] for writing. The index may be out of range."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = context.make_array(floats)(context, builder, values[0])
        emit_prefetch(builder, builder.gep(array.data, [values[1]]), for_writing=True)

    return types.void(floats, types.intp), generate


@inlined
def load_up_to(floats: np.ndarray, at: int, end: int, filler: float) -> Vector:
    """Load a vector, with `filler` in place of floats[end:]."""
    return where_less(_lane_numbers(0), end - at, load(floats, at), filler)


@inlined
def exp2(x: Vector) -> Vector:
    """2 ** x for x up to 100, within 2e-7 of its value. Below -100 it is zero, which keeps slow denormals away."""
    shifted = x + ROUNDER
    rest = x - (shifted - ROUNDER)
    power = fma(fma(rest, 0.00132647423, 0.00967151798), rest, 0.0555073376)
    power = fma(fma(fma(power, rest, 0.24022242), rest, 0.693146978), rest, 1.0)
    return where_less(x, -100.0, 0.0, _add_to_exponent(power, shifted))
