"""Causal attention through the KV cache. When a pass is divided by columns, a thread keeps to its own heads."""

import numpy as np

from letterpress.model.backends.cpu.layers import Record, linear_columns, normalise_columns
from letterpress.model.backends.cpu.memory import KEY, QUERY, VALUE, KVCache, Scratch
from letterpress.model.backends.cpu.products import ABSENT, BFLOAT16, FLOAT32, SET, Right, corner, multiply
from letterpress.model.backends.cpu.thread_group import Portion, column_slice
from letterpress.model.backends.cpu.tiles import TILE_ROWS
from letterpress.model.backends.cpu.weights import NO_NORM, Heads, Weights
from letterpress.model.backends.passes import Batch, Work
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import (
    LANES,
    copy_to_bfloat16_column,
    copy_to_column,
    exp2,
    fma,
    lane_maximum,
    lane_sum,
    load,
    load_up_to,
    magnitude,
    maximum,
    round_to_bfloat16,
    splat,
    store,
    store_bfloat16,
    swap_pairs,
    where_less,
    will_write,
)


@compiled
def project(
    weights: Weights, block: int, part: int, layer: Record, batch: Batch, scratch: Scratch, rank: int, portion: Portion
) -> None:
    """Compute each token's query, key or value, as `part` says."""
    out, heads = scratch.projected[part], weights.heads
    first_head, last_head = column_slice(heads.queries if part == QUERY else heads.keys, portion)
    first, last = first_head * heads.vectors, last_head * heads.vectors
    if block == 0 and len(weights.first_tables):
        table, window = weights.first_tables[part], len(weights.position_table)
        for index in range(portion.first, portion.last):
            entry, scale = batch.positions[index], scratch.row_scales[rank, index]
            position, token = table[1 + entry.position], table[1 + window + entry.token]
            for at in range(first * LANES, last * LANES, LANES):
                store(out[index], at, fma(load(position, at) + load(token, at), scale, load(table[0], at)))
    else:
        linear_columns(scratch.normed[rank], layer, out, SET, scratch.rounded[rank], portion, first, last)
    if part == VALUE:
        return
    norm = weights.blocks[block].query_norm if part == QUERY else weights.blocks[block].key_norm
    if norm.kind != NO_NORM:
        for head in range(first_head, last_head):
            normalise_columns(out, norm, out, scratch.row_scales[rank], portion, head * heads.vectors * LANES)
    if len(weights.rotary_table):
        for index in range(portion.first, portion.last):
            _rotate(out[index], weights.rotary_table[batch.positions[index].position], first_head, last_head)


@inlined
def _rotate(vector: np.ndarray, turn: np.ndarray, first_head: int, last_head: int) -> None:
    cosines, signed_sines = turn[0], turn[1]
    for head in range(first_head, last_head):
        for channel in range(0, len(cosines), LANES):
            at = head * len(cosines) + channel
            pairs = load(vector, at)
            store(vector, at, fma(pairs, load(cosines, channel), swap_pairs(pairs) * load(signed_sines, channel)))


@compiled
def store_kv(projected: np.ndarray, cache: KVCache, block: int, batch: Batch, portion: Portion) -> None:
    """Put the keys and values into the KV cache.

    A value that overflowed is stored as 0, and its key as NaN. A key reaches only the positions that may see it,
    but a value is multiplied by 0 for the others, and a NaN there would spoil a prefix that other texts reuse.
    """
    heads, _, head_floats, words = cache.keys.shape[2:]
    first_head, last_head = column_slice(heads, portion)
    for index in range(portion.first, portion.last):
        key, value = projected[KEY, index], projected[VALUE, index]
        for at in range(first_head * head_floats, last_head * head_floats, LANES):
            keys, values = load(key, at), load(value, at)
            if words < LANES:
                keys, values = round_to_bfloat16(keys), round_to_bfloat16(values)
            store(key, at, fma(values, 0, keys))
            store(value, at, where_less(magnitude(values), np.inf, values, 0))
    for head in range(first_head, last_head):
        for index in range(portion.first, portion.last):
            entry, key, value = batch.positions[index], projected[KEY, index], projected[VALUE, index]
            if index + 1 < portion.last:
                _expect_write(cache, block, head, entry, batch.positions[index + 1])
            panel, lane = divmod(entry.position, LANES)
            key_panel = cache.keys[entry.slot, block, head, panel]
            value_row = cache.values[entry.slot, block, head, entry.position]
            for at in range(0, head_floats, LANES):
                column = head * head_floats + at
                if words < LANES:
                    copy_to_bfloat16_column(key_panel, at * LANES + lane, key, column)
                    store_bfloat16(value_row, at, load(value, column))
                else:
                    copy_to_column(key_panel, at * LANES + lane, key, column)
                    store(value_row, at, load(value, column))


@inlined
def _expect_write(cache: KVCache, block: int, head: int, entry: Record, following: Record) -> None:
    """Prefetch where the following token's key and value go. A key touches every cache line of its panel."""
    if following.slot != entry.slot or following.position % LANES == 0:
        panel = cache.keys[following.slot, block, head, following.position // LANES]
        for at in range(0, panel.size, LANES):
            will_write(panel, at)
    row = cache.values[following.slot, block, head, following.position]
    for at in range(0, len(row), LANES):
        will_write(row, at)


@compiled
def attend(
    heads: Heads, cache: KVCache, block: int, work: Work, batch: Batch, scratch: Scratch, rank: int, portion: Portion
) -> None:
    """mixed = softmax(query @ keys) @ values, a tile of one sequence's consecutive positions at a time."""
    first_head, last_head = column_slice(heads.queries, portion)
    queries, scores, scales = scratch.projected[QUERY], scratch.scores[rank], scratch.row_scales[rank]
    for head in range(first_head, last_head):
        column, key_head = head * heads.vectors * LANES, head * heads.keys // heads.queries
        index = portion.first
        while index < portion.last:
            entry, rows = batch.positions[index], 1
            while rows < min(TILE_ROWS, portion.last - index) and batch.positions[index + rows].row == entry.row:
                rows += 1
            seen = entry.position + rows  # by the tile's last row; the others give the extra positions no weight
            vectors = (seen + LANES - 1) // LANES
            following = batch.positions[min(index + rows, portion.last - 1)]
            keys, values = _cached_matrices(cache, block, key_head, entry.slot, following.slot)

            tile = corner(scores, 0, 0)
            multiply(corner(queries, index, column), keys, tile, SET, rows, heads.size, vectors)
            _softmax(scores, rows, entry.position + 1, vectors, scales)
            multiply(tile, values, corner(scratch.mixed, index, column), SET, rows, seen, heads.vectors)
            for row in range(rows):
                for at in range(column, column + heads.vectors * LANES, LANES):
                    store(scratch.mixed[index + row], at, load(scratch.mixed[index + row], at) * scales[row])

            if entry.row == work.traced_row:
                for row in range(rows):
                    for key in range(seen):
                        work.trace.attention[block, head, entry.position + row, key] = scores[row, key] * scales[row]
            index += rows


@inlined
def _cached_matrices(cache: KVCache, block: int, head: int, slot: int, next_slot: int) -> tuple[Right, Right]:
    """Describe a head's keys and values as the right sides of two products.

    A batch of many sequences outgrows the CPU's cache, so each product then prefetches the next one's matrix.
    """
    kind = FLOAT32 if cache.keys.shape[5] == LANES else BFLOAT16
    keys, values = corner(cache.keys[slot, block], head, 0)[0], corner(cache.values[slot, block], head, 0)[0]
    after_keys = after_values = 0
    if next_slot != slot:
        after_keys, after_values = values - keys, corner(cache.keys[next_slot, block], head, 0)[0] - values
    panel_bytes, vector_bytes, position_bytes = cache.keys.strides[3], cache.keys.strides[4], cache.values.strides[3]
    return (
        Right(kind, keys, panel_bytes, step_bytes=vector_bytes, scales=ABSENT, bias=ABSENT, ahead=after_keys),
        Right(kind, values, vector_bytes, step_bytes=position_bytes, scales=ABSENT, bias=ABSENT, ahead=after_values),
    )


@inlined
def _softmax(scores: np.ndarray, rows: int, seen: int, vectors: int, scales: np.ndarray) -> None:
    """Take each row's softmax in place and in base 2, but leave its 1 / sum in `scales`.

    Row r sees `seen` + r keys.
    """
    for row in range(rows):
        highest = splat(-np.inf)
        for at in range(0, vectors * LANES, LANES):
            highest = maximum(highest, load_up_to(scores[row], at, seen + row, -np.inf))
        scales[row] = lane_maximum(highest)
    for row in range(rows):
        best, total = scales[row], splat(0)
        for at in range(0, vectors * LANES, LANES):
            weight = exp2(load_up_to(scores[row], at, seen + row, -np.inf) - best)
            store(scores[row], at, weight)
            total = total + weight
        scales[row] = np.float32(1) / lane_sum(total)
