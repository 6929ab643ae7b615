"""A round: the draft's weights write a few tokens for each row, and one pass of the real weights checks them all.

The draft draws with a copy of the sample's random numbers, so it mostly draws what the real sampler will. That sampler
then draws from the real logits as it always does, and the row ends at the first token that differs. A position's bits
do not depend on its batch, so the text is the same whatever was drafted.

The draft reads the real KV cache and writes ahead in it. The check writes over those positions.
"""

import time
from collections.abc import Callable, Sequence

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.drafting.planner import Planner

type Run = Callable[[Sequence[Row]], list[Result]]  # the forward passes, on one set of weights


def advance_with_drafts(rows: Sequence[Row], planner: Planner, run_draft: Run, run_real: Run) -> list[Result]:
    """Run one round if the planner expects it to gain, and otherwise plain passes. Tell it what they took."""
    lengths = planner.draft_lengths(rows)
    began = time.perf_counter()
    checked = rows if lengths is None else _with_drafts(rows, lengths, run_draft)
    drafted = time.perf_counter()
    results = run_real(checked)
    planner.record(checked, results, draft_seconds=drafted - began, real_seconds=time.perf_counter() - drafted)
    return results


def _with_drafts(rows: Sequence[Row], lengths: list[int], run_draft: Run) -> list[Row]:
    """Give each row a draft of up to its length, and the steps that one pass over that draft can take."""
    drafting = [_drafting_row(row, length) for row, length in zip(rows, lengths, strict=True) if length]
    results = iter(run_draft(drafting) if drafting else ())
    drafts = [next(results).tokens if length else [] for length in lengths]
    return [
        row._replace(draft=draft, steps=len(draft) + 1) if row.steps else row
        for row, draft in zip(rows, drafts, strict=True)
    ]


def _drafting_row(row: Row, length: int) -> Row:
    assert row.sampler
    sampler = row.sampler.copy_without_grammar()
    return row._replace(first_scored=len(row.tokens) - 1, keep_logits=False, steps=length, sampler=sampler)
