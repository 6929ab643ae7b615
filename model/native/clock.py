"""A clock for compiled code."""

import time
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from letterpress.model.native.vectors import call


@intrinsic
def nanoseconds(typer: Any) -> Any:
    """The monotonic time."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = ir.IntType(64)
        timespec = cgutils.alloca_once(builder, ir.ArrayType(number, 2))
        call(builder, "clock_gettime", ir.IntType(32), ir.IntType(32)(time.CLOCK_MONOTONIC), timespec)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, number(10**9)), rest)

    return types.int64(), generate
