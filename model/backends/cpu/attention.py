"""Causal attention through the cache. When a pass is divided by columns, a thread keeps to its own heads."""

import numpy as np

from letterpress.model.backends.cpu.layers import linear_columns
from letterpress.model.backends.cpu.memory import KEY, QUERY, VALUE, Cache, Scratch, Weights
from letterpress.model.backends.cpu.products import TILE_ROWS, corner, multiply
from letterpress.model.backends.cpu.team import Share, my_slice
from letterpress.model.backends.passes import Batch, Work
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import (
    LANES,
    copy_to_column,
    exp2,
    fma,
    lane_maximum,
    lane_sum,
    load,
    load_up_to,
    maximum,
    splat,
    store,
    will_write,
)


@compiled
def project(weights: Weights, block: int, part: int, batch: Batch, scratch: Scratch, rank: int, share: Share) -> None:
    """The query, key or value of each position."""
    out, head_vectors = scratch.projected[part], (weights.head_size + LANES - 1) // LANES
    first, last = my_slice(weights.heads, share)
    first, last = first * head_vectors, last * head_vectors
    if block > 0 or not len(weights.first_tables):
        linear_columns(scratch.normed[rank], weights.query_key_value, 3 * block + part, out, False, share, first, last)
        return
    table = weights.first_tables[part]
    for line in range(share.first, share.last):
        place, scale = batch.positions[line], scratch.norm_scale[rank, line]
        position, token = table[1 + place.position], table[1 + len(weights.position_table) + place.token]
        for at in range(first * LANES, last * LANES, LANES):
            store(out[line], at, fma(load(position, at) + load(token, at), scale, load(table[0], at)))


@compiled
def remember(projected: np.ndarray, cache: Cache, block: int, batch: Batch, share: Share) -> None:
    """Put the keys and values into the cache."""
    heads, _, head_floats, _ = cache.keys.shape[2:]
    first_head, last_head = my_slice(heads, share)
    for line in range(share.first, share.last):
        place, key, value = batch.positions[line], projected[KEY, line], projected[VALUE, line]
        keys, values = cache.keys[place.slot, block], cache.values[place.slot, block]
        panel, lane = divmod(place.position, LANES)
        for head in range(first_head, last_head):
            for at in range(0, head_floats, LANES):
                key_panel, value_panel = keys[head, panel], values[head, at // LANES]
                copy_to_column(key_panel, at * LANES + lane, key, head * head_floats + at)
                store(value_panel, place.position * LANES, load(value, head * head_floats + at))
                will_write(key_panel, (head_floats + at + lane) * LANES)
                will_write(value_panel, (place.position + LANES) * LANES)


@compiled
def attend(
    head_size: int, cache: Cache, block: int, work: Work, batch: Batch, scratch: Scratch, rank: int, share: Share
) -> None:
    """mixed = softmax(query @ keys) @ values, a tile of one text's consecutive positions at a time."""
    head_vectors = cache.values.shape[3]
    first_head, last_head = my_slice(cache.keys.shape[2], share)
    queries, shares, scales = scratch.projected[QUERY], scratch.shares[rank], scratch.norm_scale[rank]
    for head in range(first_head, last_head):
        column = head * head_vectors * LANES
        line = share.first
        while line < share.last:
            place, rows = batch.positions[line], 1
            while rows < min(TILE_ROWS, share.last - line) and batch.positions[line + rows].row == place.row:
                rows += 1
            seen = place.position + rows  # by the tile's last row; the others give the extra positions no share
            vectors = (seen + LANES - 1) // LANES
            keys, values = cache.keys[place.slot, block, head], cache.values[place.slot, block, head]

            query, mixed = corner(queries, line, column), corner(scratch.mixed, line, column)
            multiply(query, corner(keys, 0, 0), 0, corner(shares, 0, 0), False, rows, head_size, vectors)
            _softmax(shares, rows, place.position + 1, vectors, scales)
            multiply(corner(shares, 0, 0), corner(values, 0, 0), 0, mixed, False, rows, seen, head_vectors)
            for row in range(rows):
                for at in range(column, column + head_vectors * LANES, LANES):
                    store(scratch.mixed[line + row], at, load(scratch.mixed[line + row], at) * scales[row])

            if place.row == work.traced_row:
                for row in range(rows):
                    for key in range(seen):
                        work.trace.attention[block, head, place.position + row, key] = shares[row, key] * scales[row]
            line += rows


@inlined
def _softmax(shares: np.ndarray, rows: int, seen: int, vectors: int, scales: np.ndarray) -> None:
    """In place, in base 2, leaving the division to `scales`. Row r sees `seen` + r keys."""
    for row in range(rows):
        highest = splat(-np.inf)
        for at in range(0, vectors * LANES, LANES):
            highest = maximum(highest, load_up_to(shares[row], at, seen + row, -np.inf))
        scales[row] = lane_maximum(highest)
    for row in range(rows):
        best, total = scales[row], splat(0)
        for at in range(0, vectors * LANES, LANES):
            weight = exp2(load_up_to(shares[row], at, seen + row, -np.inf) - best)
            store(shares[row], at, weight)
            total = total + weight
        scales[row] = np.float32(1) / lane_sum(total)
