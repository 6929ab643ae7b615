"""The model's steps, under the names that `model/gpt.py` gives them. Every member of a team runs this code."""

import numpy as np

from letterpress.model.backends.cpu.attention import attend, project, remember
from letterpress.model.backends.cpu.layers import activate, embed, linear, normalise
from letterpress.model.backends.cpu.memory import KEY, QUERY, VALUE, Cache, Scratch, Weights
from letterpress.model.backends.cpu.team import Share, Team, barrier, is_hindered, join_columns, nanoseconds, share_of
from letterpress.model.backends.passes import Batch, Work, conclude_pass, plan_pass
from letterpress.model.native.compiler import compiled, constant, entry_without_gil

SET, ADD, ZERO = constant(False), constant(True), constant(0)


@compiled
def forward(weights: Weights, cache: Cache, work: Work, batch: Batch, scratch: Scratch, team: Team) -> None:
    hidden, mixed, expanded = scratch.hidden, scratch.mixed, scratch.expanded
    normed, scales = scratch.normed[team.rank], scratch.norm_scale[team.rank]
    width, blocks, first_scored = weights.width, len(weights.mlp_expand.panels), batch.bounds[0]
    mine = share_of(batch, ZERO, width, team)

    embed(weights, batch, hidden, mine)
    join_columns(mine, team)
    for block in range(blocks):
        trace_lengths(hidden, block, work, batch, mine)

        # hidden += attention(attention_norm(hidden))
        normalise(hidden, weights.norms[2 * block], width, normed, scales, mine)
        project(weights, block, KEY, batch, scratch, team.rank, mine)
        project(weights, block, VALUE, batch, scratch, team.rank, mine)
        remember(scratch.projected, cache, block, batch, mine)
        if block == blocks - 1 and first_scored > 0:  # of the unscored positions, nothing more is needed
            barrier(team)
            mine = share_of(batch, first_scored, width, team)
            normalise(hidden, weights.norms[2 * block], width, normed, scales, mine)
        project(weights, block, QUERY, batch, scratch, team.rank, mine)
        if mine.parts == 1:  # other members hold the earlier positions
            barrier(team)
        attend(weights.head_size, cache, block, work, batch, scratch, team.rank, mine)
        join_columns(mine, team)
        linear(mixed, weights.attention_output, block, hidden, ADD, mine)
        join_columns(mine, team)

        # hidden += mlp(mlp_norm(hidden))
        normalise(hidden, weights.norms[2 * block + 1], width, normed, scales, mine)
        linear(normed, weights.mlp_expand, block, expanded, SET, mine)
        activate(expanded, weights.mlp_expand.panels.shape[1], weights.activation, mine)
        join_columns(mine, team)
        linear(expanded, weights.mlp_contract, block, hidden, ADD, mine)
        join_columns(mine, team)

    trace_lengths(hidden, blocks, work, batch, mine)

    # logits = head(final_norm(hidden))
    normalise(hidden, weights.norms[2 * blocks], width, normed, scales, mine)
    scored = Share(mine.first - first_scored, mine.last - first_scored, mine.part, mine.parts)
    linear(normed[first_scored:], weights.head, ZERO, scratch.logits, SET, scored)
    barrier(team)


@compiled
def trace_lengths(hidden: np.ndarray, stage: int, work: Work, batch: Batch, share: Share) -> None:
    if work.traced_row >= 0 and share.part == 0:
        for line in range(share.first, share.last):
            if batch.positions[line].row == work.traced_row:
                squares = 0.0
                for number in hidden[line]:
                    squares += number * number
                work.trace.lengths[stage, batch.positions[line].position] = np.sqrt(squares)


@entry_without_gil
def run(weights: Weights, cache: Cache, work: Work, batch: Batch, scratch: Scratch, team: Team) -> bool:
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
        conclude_pass(work, batch, scratch.logits, scratch.token_weights[team.rank], team.rank, team.members)
        barrier(team)
