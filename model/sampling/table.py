"""A table of states that says what may be written, and the compiled code that follows it.

The table's moves are bytes, so its size does not depend on the vocabulary's. At each step a trie of the tokens is
walked through it.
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
NODE = np.dtype([("token", "u4"), ("depth", "u2"), ("byte", "u1")], align=True)
# The part of a sampler's state that follows a table. Without one, it is all zeros.
CURSOR_FIELDS = [
    ("table_state", "i8"),
    ("transitions", SPAN),
    ("table_states", SPAN),
    ("nodes", SPAN),
    ("offsets", SPAN),
    ("utf8", SPAN),
    ("path", SPAN),  # uint16 scratch: the state after each byte of a token
]
Cursor = Any  # a record with those fields


class TokenTrie:
    """The tokens that write text, as nodes in depth-first order. A node bears the first token at or below it."""

    def __init__(self, pieces: Sequence[bytes], end_tokens: Collection[int] = ()) -> None:
        lengths = np.array(list(map(len, pieces)))
        self.utf8 = np.frombuffer(b"".join(pieces), np.uint8)
        self.offsets = np.cumsum([0, *lengths], dtype=np.int64)  # of each token's bytes, and of their end
        self.longest = int(lengths.max())

        tokens = sorted(set(np.flatnonzero(lengths).tolist()) - set(end_tokens), key=pieces.__getitem__)
        self.sorted_pieces = [pieces[token] for token in tokens]
        shared = [len(os.path.commonprefix(pair)) for pair in pairwise([b"", *self.sorted_pieces])]
        new_nodes = np.maximum(lengths[tokens] - shared, 1)  # a piece that stands twice has its last node twice
        self.nodes = np.zeros(new_nodes.sum(), NODE)
        self.nodes["token"] = np.repeat(tokens, new_nodes)
        self.nodes["depth"] = np.arange(len(self.nodes)) - np.repeat(new_nodes.cumsum() - lengths[tokens], new_nodes)
        self.nodes["byte"] = self.utf8[self.offsets[self.nodes["token"]] + self.nodes["depth"]]


class StateTable(NamedTuple):
    trie: TokenTrie
    transitions: np.ndarray  # uint16 [state, byte]
    states: np.ndarray  # TABLE_STATE
    start: int
    closes_in_time: bool = False  # near `max_tokens`, allow only tokens after which the text can still be finished

    @property
    def nbytes(self) -> int:
        """Without the trie, which all tables share."""
        return self.transitions.nbytes + self.states.nbytes

    @property
    def fewest_tokens(self) -> int:
        """So many are sure to be enough for some text."""
        return int(self.states[self.start]["distance"])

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
    transitions, states = array_in(cursor.transitions, np.uint16), array_in(cursor.table_states, TABLE_STATE)
    nodes, path = array_in(cursor.nodes, NODE), array_in(cursor.path, np.uint16)
    distance = states[cursor.table_state].distance

    for at in range(0, len(mask), LANES):
        store(mask, at, splat(-np.inf))
    if distance == 0:
        for token in end_tokens:
            mask[token] = 0

    too_far = tokens_left if 0 < distance <= tokens_left else NEVER
    path[0], deepest = cursor.table_state, 0
    for index in range(len(nodes)):
        node = nodes[index]
        if node.depth > deepest:  # it lies below a dead node
            continue
        state = transitions[np.uint32(path[node.depth] * BYTES + node.byte)]
        path[np.uint32(node.depth + 1)] = state
        deepest = node.depth + (state != DEAD)
        # A node that no token ends at writes too, which spares a branch. A later node then writes over it.
        mask[node.token] = np.float32(0) if states[state].distance < too_far else np.float32(-np.inf)


@inlined
def constrains(cursor: Cursor) -> bool:
    return cursor.table_state > FREE


@inlined
def follow(cursor: Cursor, token: int) -> bool:
    """Move past a token, and say whether nothing can follow it."""
    offsets = array_in(cursor.offsets, np.int64)
    transitions, utf8 = array_in(cursor.transitions, np.uint16), array_in(cursor.utf8, np.uint8)
    for at in range(offsets[token], offsets[token + 1]):
        cursor.table_state = transitions[cursor.table_state * BYTES + utf8[at]]
    return array_in(cursor.table_states, TABLE_STATE)[cursor.table_state].is_last
