"""A fused multiply-add for x86 CPUs that have none. It is slow, but it gives the bits that other CPUs give."""

from typing import Any

from llvmlite import ir

NAME = "letterpress_fma"


def emulated_fma(module: Any, floats: Any) -> Any:
    """The module's function of three vectors of `floats`, which is defined when it is first asked for.

    The product of two floats is exact in a double. The sum is then "rounded to odd": cut off, and given a last bit of 1
    if it was inexact. Rounding that to a float is the same as rounding the exact sum (Boldo and Melquiond, 2008).
    """
    if NAME in module.globals:
        return module.globals[NAME]
    function = ir.Function(module, ir.FunctionType(floats, [floats] * 3), NAME)
    function.linkage = "linkonce_odr"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    doubles, integers = (ir.VectorType(element, floats.count) for element in (ir.DoubleType(), ir.IntType(64)))

    left, right, addend = (builder.fpext(argument, doubles) for argument in function.args)
    product = builder.fmul(left, right)
    total = builder.fadd(product, addend)
    addend_in_total = builder.fsub(total, product)  # Knuth's two-sum finds what the sum lost
    product_in_total = builder.fsub(total, addend_in_total)
    error = builder.fadd(builder.fsub(product, product_in_total), builder.fsub(addend, addend_in_total))

    direction = builder.fmul(error, total)
    went_too_far, is_inexact = (builder.fcmp_ordered(test, direction, doubles(None)) for test in ("<", "!="))
    cut_off = builder.add(builder.bitcast(total, integers), builder.sext(went_too_far, integers))
    odd = builder.or_(cut_off, builder.zext(is_inexact, integers))
    builder.ret(builder.fptrunc(builder.bitcast(odd, doubles), floats))
    return function
