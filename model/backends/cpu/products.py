"""Matrix products, blocked for the registers.

Every output is summed in depth order. So its bits do not depend on the tile that computes it, on the other rows of
the batch or on the thread.
"""

import numpy as np

from letterpress.model.backends.cpu.tiles import SUMS, TILE_ROWS, float32_tile, int8_tile
from letterpress.model.native.compiler import Linked, constant, inlined
from letterpress.model.native.vectors import LANES

VECTOR_BYTES = 4 * LANES
WIDEST_FULL_TILE = SUMS // TILE_ROWS
SET, ADD = constant(False), constant(True)
ABSENT = constant(0)  # in place of an address

Corner = tuple[int, int]  # a matrix within an array: its address, and the bytes from one row or panel to the next


@inlined
def corner(array: np.ndarray, row: int, column: int) -> Corner:
    return np.intp(array.ctypes.data) + row * array.strides[0] + 4 * column, array.strides[0]  # type: ignore[return-value]


@inlined
def multiply(
    left: Corner, right: Corner, scales: int, bias: int, out: Corner, add: bool, rows: int, depth: int, vectors: int
) -> None:
    """out[rows, 16 * vectors] = (or +=) bias + left[rows, depth] @ right[vectors, depth, 16].

    `scales` and `bias` are addresses. With scales, both sides are in int8. Without, the bias may be ABSENT too.
    """
    _call_product(left[0], left[1], right[0], right[1], scales, bias, out[0], out[1], add, rows, depth, vectors)


@Linked
def tiled_product(
    left: int,
    left_stride: int,
    right: int,
    right_stride: int,
    scales: int,
    bias: int,
    out: int,
    out_stride: int,
    add: int,
    rows: int,
    depth: int,
    vectors: int,
) -> None:
    tiles = (rows + TILE_ROWS - 1) // TILE_ROWS
    widest = 4 if 4 * rows <= SUMS else 2 if 2 * rows <= SUMS else 1
    widest = max(widest, WIDEST_FULL_TILE)
    vector = 0
    while vector < vectors:
        width = min(widest, 4 if vectors - vector >= 4 else 2 if vectors - vector >= 2 else 1)
        panels, skipped = right + vector * right_stride, vector * VECTOR_BYTES
        row = 0
        for tile in range(tiles):
            height = min(TILE_ROWS, rows - row)
            if TILE_ROWS < rows - row < TILE_ROWS + 3:
                height = 4  # two middling tiles are faster than a full one and a sliver
            # While these panels serve one tile after another, the next ones are on their way from memory.
            ahead = panels + (width + min(2 * tile, width - 1)) * right_stride
            operands = (
                depth,
                (left + row * left_stride, left_stride),
                (panels, right_stride),
                scales + skipped,
                bias + skipped if bias else ABSENT,
                (out + row * out_stride + skipped, out_stride),
                add != 0,
                (ahead, right_stride),
            )
            if scales:
                int8_tile(height, width, operands)
            else:
                float32_tile(height, width, operands)
            row += height
        vector += width


_call_product = tiled_product.call
