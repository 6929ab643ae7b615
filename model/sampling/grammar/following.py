"""How a sample follows its grammar, in compiled code: which tokens may come next, and moving past one."""

import numpy as np

from letterpress.model.native.addresses import array_in
from letterpress.model.native.compiler import compiled, constant, inlined
from letterpress.model.sampling.grammar.banned import BYTES, DEAD, START
from letterpress.model.sampling.grammar.ending import (
    MAX_WORK,
    UNALIGNED,
    WORK_PER_TOKEN,
    ZERO,
    add_work,
    find_ending,
    keep_ending,
)
from letterpress.model.sampling.grammar.matcher import clone, compute_mask, consume_tokens, rollback
from letterpress.model.sampling.grammar.state import BANNED, NO_LIMIT, QUOTINGS, CursorState, count_allowed, read, spell
from letterpress.model.sampling.grammar.vocabulary import NO_TOKEN, NODE

WORD = 32  # bits
NOT_EMPTY, ADVANCE, STAY, NOT_INSIDE = constant(1), constant(True), constant(False), constant(False)


@compiled
def mask_logits(cursor: CursorState, end_tokens: np.ndarray, logits: np.ndarray) -> None:
    """Set the logit of each token that may not come next to minus infinity."""
    mask = array_in(cursor.mask, np.uint32)
    for token in end_tokens:
        if cursor.can_end and token < cursor.token_count:
            mask[token // WORD] |= 1 << token % WORD
    count = min(cursor.token_count, len(logits))
    for first in range(0, count, WORD):
        word, some_logits = mask[first // WORD], logits[first : min(first + WORD, count)]
        if word != 0xFFFFFFFF:
            for bit in range(len(some_logits)):
                some_logits[bit] = some_logits[bit] if word >> bit & 1 else np.float32(-np.inf)
    logits[count:].fill(-np.inf)


@inlined
def accept(cursor: CursorState, token: int) -> bool:
    """Move past a token of the mask, unless the text could then not be finished."""
    return try_draft(cursor, draft_token(cursor, token), ADVANCE)


@inlined
def take_sure_token(cursor: CursorState) -> int:
    """Move past a token that is known to lead to an ending, and return it."""
    if cursor.healed:
        token, cursor.work_left = cursor.healing_token, MAX_WORK
    else:
        token = spell(cursor, array_in(cursor.ending, np.uint32)[: cursor.ending_length])[1]
    cursor.has_failed = not accept(cursor, token)  # llguidance can still reach one of its limits
    return token


@compiled
def try_draft(cursor: CursorState, drafted: int, advances: bool) -> bool:
    """Whether the text can be finished after a token of the draft's first bytes. If so, it may advance past them."""
    ids = array_in(cursor.draft, np.uint32)[:drafted]
    context = read(cursor, cursor.context, ids)
    if context == BANNED:
        return False
    tokens_left = cursor.tokens_left - (len(ids) > 0 and cursor.tokens_left != NO_LIMIT)
    if cursor.prototype and not cursor.matcher:
        cursor.matcher = clone(cursor.prototype)
    if cursor.matcher and len(ids):
        if not advances and count_allowed(cursor, ids) < drafted:  # the mask vouches for a token that is drawn
            return False
        consume_tokens(cursor.matcher, ids.ctypes.data, len(ids))
        length = find_ending(cursor, context, len(ids), ZERO, tokens_left) if cursor.moves.length else 0
        if length < 0 or not advances:
            rollback(cursor.matcher, len(ids))
            return length >= 0
        if cursor.moves.length:
            keep_ending(cursor, length)
    if advances:
        cursor.context, cursor.tokens_left, cursor.healed = context, tokens_left, 0
        cursor.has_text |= drafted > 0
    return True


@compiled
def look_ahead(cursor: CursorState) -> bool:
    """Fill the mask for the next token, and say whether any text can follow."""
    mask, text_mask = array_in(cursor.mask, np.uint32), array_in(cursor.text_mask, np.uint32)
    add_work(cursor, WORK_PER_TOKEN)
    if not cursor.matcher:
        mask.fill(0xFFFFFFFF)
    elif compute_mask(cursor.matcher, mask.ctypes.data, mask.itemsize * len(mask)):
        cursor.has_failed = True
        return False
    cursor.can_end = mask[cursor.end // WORD] >> cursor.end % WORD & 1
    if cursor.banned.length:
        remove_banned(cursor, mask, NOT_INSIDE)
    any_token = 0
    for index in range(len(mask)):
        mask[index] &= text_mask[index]
        any_token |= mask[index]
    if any_token and cursor.moves.length and not cursor.ending_length:  # it may end here, but can it also go on?
        length = find_ending(cursor, cursor.context, UNALIGNED, NOT_EMPTY, cursor.tokens_left)
        if length < 0:
            return False
        keep_ending(cursor, length)
    return any_token != 0


@compiled
def draft_token(cursor: CursorState, token: int) -> int:
    """Put the text that a token adds into the draft, and return its length."""
    offsets, draft = array_in(cursor.offsets, np.int64), array_in(cursor.draft, np.uint32)
    utf8 = array_in(cursor.utf8, np.uint8)[offsets[token] + cursor.healed : offsets[token + 1]]
    for index in range(len(utf8)):
        draft[index] = array_in(cursor.byte_ids, np.uint32)[utf8[index]]
    return len(utf8)


@compiled
def remove_banned(cursor: CursorState, mask: np.ndarray, looks_inside: bool) -> None:
    """Walk the trie of tokens through the banned strings' automaton, and clear the tokens that complete one.

    Without `looks_inside`, it may miss a string that lies wholly inside a token. `text_mask` already lacks those.
    """
    transitions, nodes = array_in(cursor.banned, np.uint16), array_in(cursor.nodes, NODE)
    path = array_in(cursor.by_byte, np.uint16)  # the state after each byte of a token
    path[0], index = cursor.context // QUOTINGS, 0
    while index < len(nodes):
        node = nodes[index]
        state = path[node.depth + 1] = transitions[path[node.depth] * BYTES + node.byte]
        if state == DEAD and node.token != NO_TOKEN:
            mask[node.token // WORD] &= ~(1 << node.token % WORD)
        index = node.subtree_end if state == START and not looks_inside else index + 1
