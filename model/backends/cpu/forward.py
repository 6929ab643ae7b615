"""The model's steps, under the names that `model/gpt.py` gives them. Every member of a team runs this code."""

import numpy as np

from letterpress.model.backends.cpu.attention import attend, project, remember
from letterpress.model.backends.cpu.layers import activate, apply_gate, copy_columns, embed, linear, normalise
from letterpress.model.backends.cpu.memory import KEY, QUERY, VALUE, KVCache, Scratch
from letterpress.model.backends.cpu.products import ADD, SET
from letterpress.model.backends.cpu.team import (
    Portion,
    Team,
    barrier,
    is_hindered,
    join_columns,
    my_portion,
    nanoseconds,
)
from letterpress.model.backends.cpu.weights import Weights
from letterpress.model.backends.passes import Batch, Work, conclude_pass, plan_pass
from letterpress.model.native.compiler import compiled, constant, entry_without_gil

FIRST_LINE = constant(0)


@compiled
def forward(weights: Weights, cache: KVCache, work: Work, batch: Batch, scratch: Scratch, team: Team) -> None:
    """Where norms follow the residual sums, `hidden` holds each sum, and `normed` is what the next half adds to."""
    hidden, mixed, gate, expanded, rank = scratch.hidden, scratch.mixed, scratch.gate, scratch.expanded, team.rank
    normed, scales, rounded = scratch.normed[rank], scratch.row_scales[rank], scratch.rounded[rank]
    state = normed if weights.norms_follow_sums else hidden
    ends, blocks, first_scored = weights.ends[0], len(weights.blocks), batch.bounds[0]
    mine = my_portion(batch, FIRST_LINE, weights.width, team)

    embed(ends.token_table, weights.position_table, weights.width, batch, hidden, mine)
    join_columns(mine, team)
    for index in range(blocks):
        block = weights.blocks[index]

        # hidden += attention(norm(hidden))
        normalise(hidden, block.norm_into_attention, normed, scales, mine)
        trace_lengths(state, index, work, batch, mine)
        project(weights, index, KEY, block.key, batch, scratch, rank, mine)
        project(weights, index, VALUE, block.value, batch, scratch, rank, mine)
        remember(scratch.projected, cache, index, batch, mine)
        if index == blocks - 1 and first_scored > 0:  # of the unscored positions, nothing more is needed
            barrier(team)
            mine = my_portion(batch, first_scored, weights.width, team)
            normalise(hidden, block.norm_into_attention, normed, scales, mine)
        project(weights, index, QUERY, block.query, batch, scratch, rank, mine)
        if mine.parts == 1 or weights.heads.keys < weights.heads.queries:  # others wrote keys that I will read
            barrier(team)
        attend(weights.heads, cache, index, work, batch, scratch, rank, mine)
        join_columns(mine, team)
        if weights.norms_follow_sums:
            copy_columns(normed, hidden, block.attention_output.vectors, mine)
        linear(mixed, block.attention_output, hidden, ADD, rounded, mine)
        join_columns(mine, team)

        # hidden += mlp(norm(hidden))
        normalise(hidden, block.norm_into_mlp, normed, scales, mine)
        linear(normed, block.mlp_expand, expanded, SET, rounded, mine)
        if block.mlp_gate.vectors:
            linear(normed, block.mlp_gate, gate, SET, rounded, mine)
            apply_gate(gate, expanded, block.mlp_expand.vectors, weights.activation, mine)
        else:
            activate(expanded, block.mlp_expand.vectors, weights.activation, mine)
        join_columns(mine, team)
        if weights.norms_follow_sums:
            copy_columns(normed, hidden, block.mlp_contract.vectors, mine)
        linear(expanded, block.mlp_contract, hidden, ADD, rounded, mine)
        join_columns(mine, team)

    if weights.norms_follow_sums:
        normalise(hidden, ends.norm_out_of_blocks, normed, scales, mine)
    trace_lengths(state, blocks, work, batch, mine)

    # logits = head(final_norm(hidden))
    normalise(state, ends.final_norm, normed, scales, mine)
    scored = Portion(mine.first - first_scored, mine.last - first_scored, mine.part, mine.parts)
    linear(normed[first_scored:], ends.head, scratch.logits, SET, rounded, scored)
    barrier(team)


@compiled
def trace_lengths(hidden: np.ndarray, stage: int, work: Work, batch: Batch, mine: Portion) -> None:
    if work.traced_row >= 0 and mine.part == 0:
        for line in range(mine.first, mine.last):
            if batch.positions[line].row == work.traced_row:
                squares = 0.0
                for number in hidden[line]:
                    squares += number * number
                work.trace.lengths[stage, batch.positions[line].position] = np.sqrt(squares)


@entry_without_gil
def run(weights: Weights, cache: KVCache, work: Work, batch: Batch, scratch: Scratch, team: Team) -> bool:
    """Run passes until the work is done. A team that is hindered gives up early, and its leader returns False."""
    since, finished = nanoseconds(), True
    while True:
        if team.rank == 0:
            if is_hindered(team, since):
                batch.bounds[1], finished = 0, False
            else:
                plan_pass(work, batch)
        barrier(team)
        if batch.bounds[1] == 0:
            barrier(team)  # nobody may plan anew before all have seen the end
            return finished
        forward(weights, cache, work, batch, scratch, team)
        conclude_pass(work, batch, scratch.logits, scratch.sampler_space[team.rank], team.rank, team.members)
        barrier(team)
