"""A cursor's state as compiled code sees it, and the small questions that are asked of it.

Text goes to llguidance as `ids`: one token id for each byte.
"""

from typing import Any

import numpy as np

from letterpress.model.native.addresses import SPAN, array_in
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.sampling.grammar.banned import BYTES, DEAD
from letterpress.model.sampling.grammar.matcher import is_accepting, validate_tokens
from letterpress.model.sampling.grammar.vocabulary import NO_TOKEN, NODE

CURSOR = np.dtype(
    [
        # The vocabulary's:
        ("token_count", "i8"),
        ("end", "i8"),  # the id that stands for the end of the text
        ("nodes", SPAN),
        ("utf8", SPAN),
        ("offsets", SPAN),
        ("byte_ids", SPAN),
        ("text_mask", SPAN),  # the tokens that write text
        # The grammar's:
        ("prototype", "i8"),  # the address of its matcher; 0 without a pattern or a schema
        ("banned", SPAN),  # uint16 [state, byte]; empty if nothing is banned
        ("is_json", "?"),
        ("moves", SPAN),  # the ids of all the moves that `ending.py` builds endings from; empty if none is needed
        ("move_offsets", SPAN),  # int64
        ("outer_hints", "i8"),  # the count of the first moves, which are for outside JSON's strings
        ("inner_hints", "i8"),  # the count of the next ones, which are for inside them; basic pieces follow
        ("plain_pieces", "i8"),  # the count of the first basic pieces, which can take turns
        ("example", SPAN),  # the ids of a short whole text, and `end`
        ("search", "i8"),  # the address of the function that finds endings
        # The sample's:
        ("address", "i8"),  # of this record
        ("found", "i8"),  # that function's result
        ("matcher", "i8"),  # the address of its clone of the prototype, which is made at the first token
        ("has_failed", "?"),
        ("has_text", "?"),  # false after a first token that only repeats the end of the prompt
        ("context", "i8"),  # see `read`
        ("healed", "i8"),  # the bytes of the next token that belong to the prompt
        ("healing_token", "i8"),  # one that covers them, and is sure to be accepted
        ("tokens_left", "i8"),  # in which the text must be finished, or NO_LIMIT
        ("work_left", "i8"),
        ("can_end", "?"),
        ("mask", SPAN),  # uint32, a bit for each token that may come next
        ("ending", SPAN),  # ids that would finish the text, and `end`
        ("ending_length", "i8"),
        ("draft", SPAN),  # ids; this and the rest are scratch
        ("frames", SPAN),  # FRAME
        ("counts", SPAN),  # int32
        ("by_byte", SPAN),  # uint16, an entry for each byte value or for each byte of a token
    ],
    align=True,
)
type CursorState = Any  # a record of that type
# One move of the search for an ending: the context and the draft's length before it, and the moves tried there.
FRAME = np.dtype([("context", "i8"), ("length", "i4"), ("tried", "i4"), ("move", "i4"), ("run", "i4")], align=True)

NO_LIMIT = 2**30  # tokens; also the count for a text that no tokens spell
BANNED = -1  # the context after a banned string
OUTSIDE, INSIDE, ESCAPED, QUOTINGS = 0, 1, 2, 4  # where the text stands with regard to JSON's strings
QUOTE, BACKSLASH = b'"\\'


@inlined
def byte_of(cursor: CursorState, token: int) -> int:
    return array_in(cursor.utf8, np.uint8)[array_in(cursor.offsets, np.int64)[token]]


@compiled
def count_allowed(cursor: CursorState, ids: np.ndarray) -> int:
    """How many of these ids the pattern or the schema lets come next; negative once the matcher has failed."""
    if ids[0] == cursor.end:  # a matcher that has stopped validates nothing, not even this
        return is_accepting(cursor.matcher) & 1
    return validate_tokens(cursor.matcher, ids.ctypes.data, len(ids))


@compiled
def read(cursor: CursorState, context: int, ids: np.ndarray) -> int:
    """The context after more text, or BANNED. A context is the banned strings' state * QUOTINGS + the quoting."""
    transitions = array_in(cursor.banned, np.uint16)
    state, quoting = context // QUOTINGS, context % QUOTINGS
    for token in ids:
        byte = byte_of(cursor, token)
        if len(transitions):
            state = transitions[state * BYTES + byte]
            if state == DEAD:
                return BANNED
        if quoting == ESCAPED:
            quoting = INSIDE
        elif byte == QUOTE:
            quoting = INSIDE if quoting == OUTSIDE else OUTSIDE
        elif byte == BACKSLASH:
            quoting = ESCAPED
    return state * QUOTINGS + quoting


@compiled
def spell(cursor: CursorState, ids: np.ndarray) -> tuple[int, int]:
    """The fewest of the model's tokens that spell a text, or NO_LIMIT, and the first of those tokens."""
    nodes, counts = array_in(cursor.nodes, NODE), array_in(cursor.counts, np.int32)
    counts[len(ids)], first_token = 0, NO_TOKEN
    for start in range(len(ids) - 1, -1, -1):
        counts[start], index, stop = NO_LIMIT, 0, len(nodes)
        while index < stop:
            node = nodes[index]
            after = start + node.depth + 1
            if after > len(ids) or node.byte != byte_of(cursor, ids[after - 1]):
                index = node.subtree_end
                continue
            if node.token != NO_TOKEN and counts[after] + 1 <= counts[start]:
                counts[start], first_token = counts[after] + 1, node.token
            index += 1
            if index < node.subtree_end:  # a node without children may have a twin beside it, which has them
                stop = node.subtree_end
    return counts[0], first_token


@inlined
def copy_ids(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]
