"""Arrays that compiled code finds by their address, so that nothing is copied or converted for a call.

Whoever hands out an address keeps the array alive, and answers for its type.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SPAN = np.dtype([("address", "i8"), ("length", "i8")], align=True)  # all zeros is an empty array


def span_of(array: np.ndarray) -> tuple[int, int]:
    assert array.flags.c_contiguous
    return array.ctypes.data, array.size


@intrinsic
def array_in(typer: Any, span: Any, dtype: Any) -> Any:
    """The array that a SPAN record points to. numba.carray needs the runtime, which our code does without."""
    array_type = types.Array(dtype.dtype, 1, "C")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address, length = (
            context.get_getattr(span, name)(context, builder, span, values[0], name) for name in ("address", "length")
        )
        item_type = context.get_data_type(array_type.dtype)
        item_size = length.type(context.get_abi_sizeof(item_type))
        array = context.make_array(array_type)(context, builder)
        data = builder.inttoptr(address, item_type.as_pointer())
        context.populate_array(array, data=data, shape=[length], strides=[item_size], itemsize=item_size, meminfo=None)
        return array._getvalue()

    return array_type(span, dtype), generate


@intrinsic
def record_at(typer: Any, address: Any, dtype: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(dtype.dtype))

    return dtype.dtype(types.intp, dtype), generate


@intrinsic
def call_at(typer: Any, address: Any, integers: Any) -> Any:
    """Call the `Linked` function at an address with a tuple of integers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arguments = cgutils.unpack_tuple(builder, values[1])
        function_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(builder.inttoptr(values[0], function_type.as_pointer()), arguments)
        return context.get_dummy_value()

    return types.void(types.intp, types.UniTuple(types.intp, len(integers))), generate
