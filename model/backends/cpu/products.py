"""Matrix products, blocked for the registers.

Every output is summed in depth order. So its bits do not depend on the tile that computes it, on the other rows of
the batch or on the thread.
"""

from typing import NamedTuple

import numpy as np

from letterpress.model.backends.cpu.int8 import WORD_CHANNELS
from letterpress.model.backends.cpu.tiles import (
    TILE_ROWS,
    WIDEST_TILES,
    bfloat16_tile,
    float16_tile,
    float32_tile,
    int8_tile,
)
from letterpress.model.native.compiler import Linked, constant, inlined
from letterpress.model.native.vectors import LANES

VECTOR_BYTES = 4 * LANES
SET, ADD = constant(False), constant(True)
ABSENT = constant(0)  # in place of an address
FLOAT32, BFLOAT16, FLOAT16, INT8 = map(constant, range(4))

type Corner = tuple[int, int]  # a matrix within an array: its address, and the bytes from one row to the next


class Right(NamedTuple):
    """The right side of a product, in panels of 16 outputs."""

    kind: int  # FLOAT32, BFLOAT16, FLOAT16 or INT8; with INT8, the left side comes from `int8.round_rows`
    address: int
    panel_bytes: int  # from one panel to the next
    step_bytes: int  # from one step of depth to the next
    scales: int  # their address, with INT8
    bias: int  # its address; without INT8 it may be ABSENT
    ahead: int  # the bytes from what is being read to what is prefetched meanwhile; 0 to prefetch nothing


@inlined
def corner(array: np.ndarray, row: int, column: int) -> Corner:
    return np.intp(array.ctypes.data) + row * array.strides[0] + 4 * column, array.strides[0]  # type: ignore[return-value]


@Linked
def tiled_product(
    left: int,
    left_stride: int,
    kind: int,
    right: int,
    panel_bytes: int,
    step_bytes: int,
    scales: int,
    bias: int,
    ahead: int,
    out: int,
    out_stride: int,
    add: int,
    rows: int,
    depth: int,
    vectors: int,
) -> None:
    """The body of `multiply`, with its arguments as plain integers so that it is compiled only once.

    A tile's vectors are spread evenly over the matrix, so each one goes on where it ended in the tile before. Memory
    serves a few long streams much faster than many short ones.
    """
    tiles, widest = (rows + TILE_ROWS - 1) // TILE_ROWS, WIDEST_TILES[min(rows, TILE_ROWS)]
    if not tiles:
        return
    steps = depth // WORD_CHANNELS if kind == INT8 else depth
    # While a panel serves one tile after another, as many bytes are prefetched at an even pace.
    pace = (step_bytes + tiles - 1) // tiles if ahead else 0
    first = 0
    while first < vectors:
        width = min(widest, 4 if vectors - first >= 4 else 2 if vectors - first >= 2 else 1)
        spread = (vectors - first) // width
        for vector in range(first, first + spread):
            skipped, row = vector * VECTOR_BYTES, 0
            for tile in range(tiles):
                height = rows // tiles + (tile < rows % tiles)  # middling tiles are faster than full ones and a sliver
                operands = (
                    depth,
                    (left + row * left_stride, left_stride),
                    (right + vector * panel_bytes, spread * panel_bytes),
                    step_bytes,
                    scales + skipped,
                    bias + skipped if bias else ABSENT,
                    (out + row * out_stride + skipped, out_stride),
                    add != 0,
                    (ahead + tile * steps * pace, pace),
                    spread,
                )
                if kind == INT8:
                    int8_tile(height, width, operands)
                elif kind == BFLOAT16:
                    bfloat16_tile(height, width, operands)
                elif kind == FLOAT16:
                    float16_tile(height, width, operands)
                else:
                    float32_tile(height, width, operands)
                row += height
        first += width * spread


_call_tiled_product = tiled_product.call


@inlined
def multiply(left: Corner, right: Right, out: Corner, add: bool, rows: int, depth: int, vectors: int) -> None:
    """out[rows, 16 * vectors] = (or +=) bias + left[rows, depth] @ right[depth, 16 * vectors]"""
    kind, address, panel_bytes, step_bytes, scales, bias, ahead = right
    _call_tiled_product(
        left[0],
        left[1],
        kind,
        address,
        panel_bytes,
        step_bytes,
        scales,
        bias,
        ahead,
        out[0],
        out[1],
        add,
        rows,
        depth,
        vectors,
    )
