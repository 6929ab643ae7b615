"""The model's steps, under the names that `model/gpt.py` gives them. Each thread of a group runs this code."""

import numpy as np

from letterpress.model.backends.cpu.attention import attend, project, store_kv
from letterpress.model.backends.cpu.layers import activate, apply_gate, copy_columns, embed, linear, normalise
from letterpress.model.backends.cpu.memory import KEY, QUERY, VALUE, KVCache, Scratch
from letterpress.model.backends.cpu.products import ADD, SET
from letterpress.model.backends.cpu.thread_group import (
    Portion,
    ThreadGroup,
    barrier,
    is_contended,
    join_columns,
    portion_for,
)
from letterpress.model.backends.cpu.weights import Weights
from letterpress.model.backends.passes import COUNT, FIRST_SCORED, Batch, Work, conclude_pass, plan_pass
from letterpress.model.native.clock import nanoseconds
from letterpress.model.native.compiler import compiled, constant, entry_without_gil

FIRST_INDEX = constant(0)


@compiled
def forward(weights: Weights, cache: KVCache, work: Work, batch: Batch, scratch: Scratch, group: ThreadGroup) -> None:
    """Run one forward pass over the batch, and leave the logits in `scratch`.

    Where norms follow the residual sums, `hidden` holds each sum, and `normed` is what the next half adds to.
    """
    hidden, mixed, gate, expanded, rank = scratch.hidden, scratch.mixed, scratch.gate, scratch.expanded, group.rank
    normed, scales, rounded = scratch.normed[rank], scratch.row_scales[rank], scratch.rounded[rank]
    state = normed if weights.norms_follow_sums else hidden
    ends, blocks, first_scored = weights.ends[0], len(weights.blocks), batch.bounds[FIRST_SCORED]
    portion = portion_for(batch, FIRST_INDEX, weights.width, group)

    embed(ends.token_table, weights.position_table, weights.width, batch, hidden, portion)
    join_columns(portion, group)
    for block_index in range(blocks):
        block = weights.blocks[block_index]

        # hidden += attention(norm(hidden))
        normalise(hidden, block.norm_into_attention, normed, scales, portion)
        trace_lengths(state, block_index, work, batch, portion)
        project(weights, block_index, KEY, block.key, batch, scratch, rank, portion)
        project(weights, block_index, VALUE, block.value, batch, scratch, rank, portion)
        store_kv(scratch.projected, cache, block_index, batch, portion)
        if block_index == blocks - 1 and first_scored > 0:  # unscored tokens need only their keys and values
            barrier(group)
            portion = portion_for(batch, first_scored, weights.width, group)
            normalise(hidden, block.norm_into_attention, normed, scales, portion)
        project(weights, block_index, QUERY, block.query, batch, scratch, rank, portion)
        if portion.parts == 1 or weights.heads.keys < weights.heads.queries:  # other threads wrote keys
            barrier(group)
        attend(weights.heads, cache, block_index, work, batch, scratch, rank, portion)
        join_columns(portion, group)
        if weights.norms_follow_sums:
            copy_columns(normed, hidden, block.attention_output.vectors, portion)
        linear(mixed, block.attention_output, hidden, ADD, rounded, portion)
        join_columns(portion, group)

        # hidden += mlp(norm(hidden))
        normalise(hidden, block.norm_into_mlp, normed, scales, portion)
        linear(normed, block.mlp_expand, expanded, SET, rounded, portion)
        if block.mlp_gate.vectors:
            linear(normed, block.mlp_gate, gate, SET, rounded, portion)
            apply_gate(gate, expanded, block.mlp_expand.vectors, weights.activation, portion)
        else:
            activate(expanded, block.mlp_expand.vectors, weights.activation, portion)
        join_columns(portion, group)
        if weights.norms_follow_sums:
            copy_columns(normed, hidden, block.mlp_contract.vectors, portion)
        linear(expanded, block.mlp_contract, hidden, ADD, rounded, portion)
        join_columns(portion, group)

    if weights.norms_follow_sums:
        normalise(hidden, ends.norm_out_of_blocks, normed, scales, portion)
    trace_lengths(state, blocks, work, batch, portion)

    # logits = head(final_norm(hidden))
    normalise(state, ends.final_norm, normed, scales, portion)
    scored = Portion(portion.first - first_scored, portion.last - first_scored, portion.part, portion.parts)
    linear(normed[first_scored:], ends.head, scratch.logits, SET, rounded, scored)
    barrier(group)


@compiled
def trace_lengths(hidden: np.ndarray, stage: int, work: Work, batch: Batch, portion: Portion) -> None:
    """Record the length of each traced token's vector, before block `stage`."""
    if work.traced_row >= 0 and portion.part == 0:
        for index in range(portion.first, portion.last):
            if batch.positions[index].row == work.traced_row:
                squares = 0.0
                for number in hidden[index]:
                    squares += number * number
                work.trace.lengths[stage, batch.positions[index].position] = np.sqrt(squares)


@entry_without_gil
def run(weights: Weights, cache: KVCache, work: Work, batch: Batch, scratch: Scratch, group: ThreadGroup) -> bool:
    """Run passes until the work is done. A contended group gives up early, and its leader returns False."""
    since, finished = nanoseconds(), True
    while True:
        if group.rank == 0:
            if is_contended(group, since):
                batch.bounds[COUNT], finished = 0, False
            else:
                plan_pass(work, batch)
        barrier(group)
        if batch.bounds[COUNT] == 0:
            barrier(group)  # the next call must not plan before every thread has seen the end
            return finished
        forward(weights, cache, work, batch, scratch, group)
        conclude_pass(work, batch, scratch.logits, scratch.sampler_space[group.rank], group.rank, group.size)
        barrier(group)
