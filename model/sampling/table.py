"""A table of states that says what may be written, and the compiled code that follows it.

The table's moves are bytes, so its size does not depend on the vocabulary's. At each step the tokens are walked
through it in sorted order, where neighbours share most of their way.
"""

import os
from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.native.addresses import SPAN, array_in
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import LANES, splat, store
from letterpress.model.sampling.patterns.protocol import BYTES, DEAD, FREE, NEVER

TABLE_STATE = np.dtype(
    [
        ("distance", "i4"),  # tokens that are sure to be enough to finish: 0 where the text may end, or NEVER
        ("is_last", "?"),  # nothing can follow
    ],
    align=True,
)
SORTED_TOKEN = np.dtype(
    [
        ("token", "i4"),
        ("shared", "i4"),  # bytes in common with the one before
        ("offset", "i4"),  # of its bytes
        ("length", "i4"),
    ],
    align=True,
)
# The part of a sampler's state that follows a table. Without one, it is all zeros.
CURSOR_FIELDS = [
    ("table_state", "i8"),
    ("transitions", SPAN),
    ("table_states", SPAN),
    ("sorted_tokens", SPAN),
    ("ranks", SPAN),
    ("utf8", SPAN),
    ("path", SPAN),  # uint16 scratch: the state after each byte of a token
]
Cursor = Any  # a record with those fields


class SortedTokens:
    """A vocabulary in the order of its bytes, without the tokens that end a sample."""

    def __init__(self, pieces: Sequence[bytes], end_tokens: Collection[int] = ()) -> None:
        order = sorted(set(range(len(pieces))) - set(end_tokens), key=pieces.__getitem__)
        self.pieces = [pieces[token] for token in order]
        self.utf8 = np.frombuffer(b"".join(self.pieces), np.uint8)
        self.tokens = np.zeros(len(order), SORTED_TOKEN)
        self.tokens["token"] = order
        self.tokens["shared"][1:] = [len(os.path.commonprefix(pair)) for pair in pairwise(self.pieces)]
        self.tokens["length"] = list(map(len, self.pieces))
        self.tokens["offset"][1:] = np.cumsum(self.tokens["length"])[:-1]
        self.ranks = np.zeros(len(pieces), np.int32)  # each token's index in `tokens`
        self.ranks[order] = range(len(order))
        self.longest = int(self.tokens["length"].max(initial=0))


class StateTable(NamedTuple):
    vocabulary: SortedTokens
    transitions: np.ndarray  # uint16 [state, byte]
    states: np.ndarray  # TABLE_STATE
    start: int
    closes_in_time: bool = False  # near `max_tokens`, allow only tokens after which the text can still be finished

    @property
    def nbytes(self) -> int:
        """Without the vocabulary, which all tables share."""
        return self.transitions.nbytes + self.states.nbytes

    def allows(self, beginning: bytes) -> bool:
        """Whether a text that begins so can be finished."""
        state = self.start
        for byte in beginning:
            state = self.transitions[state, byte]
        return self.states[state]["distance"] != NEVER

    def behind(self, prefix: bytes) -> "StateTable":
        """The same texts after `prefix`, which the first token must cover whole."""
        first = len(self.states)
        chain = np.full((len(prefix), BYTES), DEAD, np.uint16)
        chain[range(len(prefix)), list(prefix)] = [*range(first + 1, first + len(prefix)), self.start]
        states = np.zeros(len(prefix), TABLE_STATE)
        states["distance"] = NEVER  # so no token may stop there
        return self._replace(
            transitions=np.concatenate([self.transitions, chain]),
            states=np.concatenate([self.states, states], dtype=TABLE_STATE),
            start=first,
        )


@compiled
def fill_mask(cursor: Cursor, end_tokens: np.ndarray, tokens_left: int, mask: np.ndarray) -> None:
    """0 for each token that may come next, and minus infinity for the others.

    If the text can be finished in `tokens_left`, only tokens that keep it so may come.
    """
    states, tokens = array_in(cursor.table_states, TABLE_STATE), array_in(cursor.sorted_tokens, SORTED_TOKEN)
    transitions, utf8 = array_in(cursor.transitions, np.uint16), array_in(cursor.utf8, np.uint8)
    path, distance = array_in(cursor.path, np.uint16), states[cursor.table_state].distance

    for at in range(0, len(mask), LANES):
        store(mask, at, splat(-np.inf))
    if distance == 0:
        for token in end_tokens:
            mask[token] = 0

    too_far = tokens_left if 0 < distance <= tokens_left else NEVER
    path[0], depth = cursor.table_state, 0  # path[: depth + 1] is the way of the token before, until it died
    for index in range(len(tokens)):
        entry = tokens[index]
        if entry.shared > depth:  # it holds the byte that killed the one before
            continue
        depth = entry.shared
        state = np.int64(path[depth])
        while depth < entry.length:
            state = np.int64(transitions[state * BYTES + utf8[entry.offset + depth]])
            if state == DEAD:
                break
            depth += 1
            path[depth] = state
        if states[state].distance < too_far:
            mask[entry.token] = 0


@inlined
def constrains(cursor: Cursor) -> bool:
    return cursor.table_state > FREE


@inlined
def follow(cursor: Cursor, token: int) -> bool:
    """Move past a token, and say whether nothing can follow it."""
    entry = array_in(cursor.sorted_tokens, SORTED_TOKEN)[array_in(cursor.ranks, np.int32)[token]]
    transitions, utf8 = array_in(cursor.transitions, np.uint16), array_in(cursor.utf8, np.uint8)
    for at in range(entry.offset, entry.offset + entry.length):
        cursor.table_state = transitions[cursor.table_state * BYTES + utf8[at]]
    return array_in(cursor.table_states, TABLE_STATE)[cursor.table_state].is_last
