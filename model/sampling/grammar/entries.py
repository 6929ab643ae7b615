"""The compiled steps of getting a grammar ready. Each takes a cursor's memory, and runs without the GIL."""

import numpy as np

from letterpress.model.native.addresses import array_in
from letterpress.model.native.compiler import entry_without_gil
from letterpress.model.sampling.grammar.ending import (
    ANY_LENGTH,
    MAX_WORK,
    UNALIGNED,
    WORK_PER_TOKEN,
    add_work,
    find_ending,
    keep_ending,
    search,
    shorten,
)
from letterpress.model.sampling.grammar.following import (
    NOT_EMPTY,
    STAY,
    draft_token,
    look_ahead,
    remove_banned,
    try_draft,
)
from letterpress.model.sampling.grammar.matcher import consume_tokens, rollback
from letterpress.model.sampling.grammar.state import copy_ids, count_allowed, spell
from letterpress.model.sampling.grammar.vocabulary import NO_TOKEN

MAX_EXAMPLE_WORK = 5 * MAX_WORK
SCRAMBLER = 0x9E3779B1


@entry_without_gil
def find_example(memory: np.ndarray, example: np.ndarray) -> tuple[int, int]:
    """Fill `example` with the ids of a short whole text. Returns their count, negative if none, and its tokens."""
    cursor = memory[0]
    cursor.work_left = MAX_EXAMPLE_WORK
    length = find_ending(cursor, cursor.context, UNALIGNED, NOT_EMPTY, ANY_LENGTH)
    if length < 0:
        return length, 0
    keep_ending(cursor, length)
    cursor.work_left = MAX_WORK if cursor.is_json else 0  # only JSON has to be finished in time
    length = shorten(cursor, example)
    return length, spell(cursor, example[:length])[0]


@entry_without_gil
def rehearse(memory: np.ndarray, tokens: np.ndarray, steps: int) -> None:
    """At each step try all these tokens, and take an arbitrary one. Then go back to the start.

    llguidance builds its states as it meets them, so now the clones have the common ones from the start. Only a mask
    renews its fuel, and none is asked for here. So a pattern that is costly to follow fails now, and at little cost.
    """
    cursor, consumed = memory[0], 0
    draft = array_in(cursor.draft, np.uint32)
    for step in range(steps):
        taken = NO_TOKEN
        for index in range(len(tokens)):
            token = tokens[(step * SCRAMBLER + index) % len(tokens)]
            length = draft_token(cursor, token)
            if count_allowed(cursor, draft[:length]) == length:
                taken = token
        if taken == NO_TOKEN:
            break
        length = draft_token(cursor, taken)
        consume_tokens(cursor.matcher, draft.ctypes.data, length)
        consumed += length
    rollback(cursor.matcher, consumed)


@entry_without_gil
def clear_banned(memory: np.ndarray, mask: np.ndarray, looks_inside: bool) -> None:
    remove_banned(memory[0], mask, looks_inside)


@entry_without_gil
def fill_mask(memory: np.ndarray) -> None:
    look_ahead(memory[0])


@entry_without_gil
def keep_possible(memory: np.ndarray, tokens: np.ndarray, with_endings: int) -> None:
    """Replace with NO_TOKEN each token that may not come next. Look for endings until so many have one."""
    cursor, kept = memory[0], 0
    for index in range(len(tokens)):
        if kept == with_endings:
            cursor.moves.length = 0
        add_work(cursor, MAX_EXAMPLE_WORK // len(tokens))
        if try_draft(cursor, draft_token(cursor, tokens[index]), STAY):
            kept += 1
        else:
            tokens[index] = NO_TOKEN


@entry_without_gil
def can_take(memory: np.ndarray, ids: np.ndarray) -> bool:
    """Whether the text can be finished after these ids."""
    cursor = memory[0]
    add_work(cursor, WORK_PER_TOKEN)
    copy_ids(ids, array_in(cursor.draft, np.uint32))
    return try_draft(cursor, len(ids), STAY)


ENTRIES = (search.entry, find_example, rehearse, clear_banned, fill_mask, keep_possible, can_take)
