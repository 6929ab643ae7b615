"""Matrix products, blocked for the registers.

Every output is one chain of multiply-adds in depth order. So its bits do not depend on the tile
that computes it, on the other rows of the batch or on the thread.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import FLOATS, LANES, emit_fma, emit_prefetch, emit_splat

VECTOR_BYTES = 4 * LANES
_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
# The sums of a tile stay in registers: 24 vectors with AVX-512, and 6 with AVX2 or NEON.
SUMS = 24 if "+avx512f" in _FEATURES else 6
TILE_ROWS = 6
TILE_VECTORS = (4, 2, 1)
WIDEST_FULL_TILE = SUMS // TILE_ROWS

Corner = tuple[int, int]  # a matrix within an array: its address, and the bytes from one row or panel to the next


def to_panels(matrix: np.ndarray, panels: np.ndarray) -> None:
    """[outputs, depth] -> [outputs / 16, depth, 16], the form of every product's right side."""
    outputs, depth = matrix.shape
    whole = outputs // LANES
    panels[:whole] = matrix[: whole * LANES].reshape(whole, LANES, depth).transpose(0, 2, 1)
    panels[whole:, :, : outputs % LANES] = matrix[whole * LANES :].T


@inlined
def corner(array: np.ndarray, row: int, column: int) -> Corner:
    return np.intp(array.ctypes.data) + row * array.strides[0] + 4 * column, array.strides[0]  # type: ignore[return-value]


@compiled
def multiply(
    left: Corner, right: Corner, bias: int, out: Corner, add: bool, rows: int, depth: int, vectors: int
) -> None:
    """out[rows, 16 * vectors] = (or +=) bias + left[rows, depth] @ right[vectors, depth, 16].

    `bias` is an address, or 0 for none.
    """
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    widest = 4 if 4 * rows <= SUMS else 2 if 2 * rows <= SUMS else 1
    widest = max(widest, WIDEST_FULL_TILE)
    vector = 0
    while vector < vectors:
        width = min(widest, 4 if vectors - vector >= 4 else 2 if vectors - vector >= 2 else 1)
        panels = right[0] + vector * right[1]
        row = 0
        for tile in range(tiles):
            height = min(TILE_ROWS, rows - row)
            if TILE_ROWS < rows - row < TILE_ROWS + 3:
                height = 4  # two middling tiles are faster than a full one and a sliver
            # While these panels serve one tile after another, the next ones are on their way from memory.
            ahead = panels + (width + min(2 * tile, width - 1)) * right[1]
            _tile(
                height,
                width,
                depth,
                (left[0] + row * left[1], left[1]),
                (panels, right[1]),
                bias + vector * VECTOR_BYTES if bias else 0,
                (out[0] + row * out[1] + vector * VECTOR_BYTES, out[1]),
                add,
                ahead,
            )
            row += height
        vector += width


@intrinsic
def _tile(
    typer: Any, height: Any, width: Any, depth: Any, left: Any, right: Any, bias: Any, out: Any, add: Any, ahead: Any
) -> Any:
    """Jump to the unrolled loop for a tile of `height` rows by `width` vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        height, width, *operands = values
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(height, height.type(8)), width), done)
        for rows in range(1, TILE_ROWS + 1):
            for vectors in (vectors for vectors in TILE_VECTORS if rows * vectors <= SUMS):
                case = builder.append_basic_block()
                switch.add_case(height.type(8 * rows + vectors), case)
                builder.position_at_end(case)
                _emit_tile(builder, rows, vectors, *operands)
                builder.branch(done)
        builder.position_at_end(done)

    number, pair = types.intp, types.UniTuple(types.intp, 2)
    return types.void(number, number, number, pair, pair, number, pair, types.boolean, number), generate


def _emit_tile(
    builder: Any, rows: int, vectors: int, depth: Any, left: Any, right: Any, bias: Any, out: Any, add: Any, ahead: Any
) -> None:
    number = depth.type

    def lines(matrix: Any, count: int, element: Any) -> list[Any]:
        address, stride = matrix
        starts = (builder.add(address, builder.mul(stride, number(line))) for line in range(count))
        return [builder.inttoptr(start, element.as_pointer()) for start in starts]

    def read(pointer: Any, index: Any) -> Any:
        return builder.load(builder.gep(pointer, [index]), align=4)

    left_rows = lines(cgutils.unpack_tuple(builder, left), rows, ir.FloatType())
    panels = lines(cgutils.unpack_tuple(builder, right), vectors, FLOATS)
    next_panels = lines((ahead, builder.extract_value(right, 1)), min(vectors, 2), FLOATS)
    out_rows = lines(cgutils.unpack_tuple(builder, out), rows, FLOATS)
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, FLOATS(None)) for cell in cells}

    with builder.if_then(builder.icmp_unsigned("!=", bias, number(0))):
        for row, vector in cells:
            builder.store(read(builder.inttoptr(bias, FLOATS.as_pointer()), number(vector)), sums[row, vector])

    with cgutils.for_range(builder, depth) as step:
        columns = [read(panel, step.index) for panel in panels]
        for row in range(rows):
            factor = emit_splat(builder, read(left_rows[row], step.index))
            for vector, column in enumerate(columns):
                builder.store(emit_fma(builder, factor, column, builder.load(sums[row, vector])), sums[row, vector])
        for panel in next_panels if rows > 2 else ():
            emit_prefetch(builder, builder.gep(panel, [step.index]))

    with builder.if_then(add):
        for row, vector in cells:
            total = builder.fadd(read(out_rows[row], number(vector)), builder.load(sums[row, vector]))
            builder.store(total, sums[row, vector])
    for row, vector in cells:
        builder.store(builder.load(sums[row, vector]), builder.gep(out_rows[row], [number(vector)]), align=4)
