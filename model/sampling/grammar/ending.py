"""The search for an ending: a text that finishes the grammar, has no banned string, and fits into the tokens left.

llguidance knows what may come next, but not whether this model can finish from there, nor how soon. So where that is
in doubt, a cursor always holds an ending, and accepts a token only if it finds one for after it. The last ending
nearly always serves, whole or in part. Otherwise a depth-first search adds moves until a part of it does.
"""

import numpy as np

from letterpress.model.native.addresses import array_in, call_at, record_at
from letterpress.model.native.compiler import Linked, compiled, constant, inlined
from letterpress.model.sampling.grammar.matcher import consume_tokens, rollback
from letterpress.model.sampling.grammar.state import (
    BANNED,
    CURSOR,
    FRAME,
    NO_LIMIT,
    OUTSIDE,
    QUOTE,
    QUOTINGS,
    CursorState,
    byte_of,
    copy_ids,
    count_allowed,
    read,
    spell,
)

# Work is counted in the bytes that are shown to llguidance. A millisecond holds about 5,000.
MAX_WORK, WORK_PER_TOKEN = 100_000, 5_000
NOT_FOUND, TOO_LONG = -1, -2
UNALIGNED, ZERO, ANY_LENGTH = constant(-1), constant(0), constant(NO_LIMIT)
PATIENCE = 40  # basic pieces in a row, after which the search takes them in turns to get out of a loop
MAX_ALTERNATIVES = 8  # that `shorten` tries in one place


@inlined
def find_ending(cursor: CursorState, context: int, aligned: int, min_length: int, max_tokens: int) -> int:
    """Put an ending into the draft, and return its length, or a negative number. The matcher stays where it is.

    The matcher has moved past the draft's first `aligned` ids since the cursor's ending was found, unless UNALIGNED.
    """
    call_at(cursor.search, (cursor.address, context, aligned, min_length, max_tokens))
    return cursor.found


@Linked
def search(address: int, context: int, aligned: int, min_length: int, max_tokens: int) -> None:
    """`find_ending` calls this through its address, so that it is compiled once and not into every caller."""
    cursor = record_at(address, CURSOR)
    ending = array_in(cursor.ending, np.uint32)[: cursor.ending_length + 1]
    frames, draft = array_in(cursor.frames, FRAME), array_in(cursor.draft, np.uint32)
    if aligned >= 0:  # these two cost no work, so that the ending's own first token is always accepted
        follows_ending = aligned < len(ending)
        for index in range(min(aligned, len(ending))):
            follows_ending &= draft[index] == ending[index]
        for start in (min(aligned, cursor.ending_length), 0):
            if (follows_ending and start == aligned) or count_allowed(cursor, ending[start:]) == len(ending) - start:
                cursor.found = _finish_draft(cursor, context, ZERO, ending[start:], max_tokens)
                if cursor.found != NOT_FOUND:
                    return

    depth, found, length = ZERO, NOT_FOUND, ZERO
    frames[0].context, frames[0].length, frames[0].tried, frames[0].run = context, 0, 0, 0
    while found == NOT_FOUND and depth >= 0 and cursor.work_left > 0:
        frame = frames[depth]
        if length > frame.length:
            rollback(cursor.matcher, length - frame.length)
        length = frame.length
        array_in(cursor.by_byte, np.uint16).fill(0)
        if frame.tried == 0:
            found = _splice(cursor, frame.context, length, min_length, max_tokens)
        if found == NOT_FOUND:
            turn = frames[depth - 1].move + 1 if frame.run >= PATIENCE else 0
            start, stop, after = _next_move(cursor, frame, turn)
            move = array_in(cursor.moves, np.uint32)[start:stop]
            if after == BANNED:
                depth -= 1
            else:
                consume_tokens(cursor.matcher, move.ctypes.data, len(move))
                copy_ids(move, draft[length:])
                length, depth = length + len(move), depth + 1
                frames[depth].context, frames[depth].length, frames[depth].tried = after, length, 0
                frames[depth].run = frame.run + 1 if frame.move >= 0 else 0
    rollback(cursor.matcher, length)
    cursor.found = found


@inlined
def add_work(cursor: CursorState, work: int) -> None:
    """Allow more work. What goes unused is saved up, to a limit."""
    cursor.work_left = min(max(cursor.work_left, 0) + work, MAX_WORK)


@inlined
def keep_ending(cursor: CursorState, length: int) -> None:
    """Make the draft the cursor's ending."""
    copy_ids(array_in(cursor.draft, np.uint32)[: length + 1], array_in(cursor.ending, np.uint32))
    cursor.ending_length = length


@compiled
def shorten(cursor: CursorState, text: np.ndarray) -> int:
    """Follow the cursor's ending, and take each other move that leads to a shorter one.

    This fills `text` with the result, and returns its length. The cursor's ending is used up.
    """
    ending, draft = array_in(cursor.ending, np.uint32), array_in(cursor.draft, np.uint32)
    frames = array_in(cursor.frames, FRAME)
    place, length = frames[len(frames) - 1], 0  # a frame that no search reaches
    place.context, place.length = cursor.context, 0
    while cursor.ending_length:
        closes_string = place.context % QUOTINGS != OUTSIDE and byte_of(cursor, ending[0]) == QUOTE
        place.tried = 0
        for _ in range(0 if closes_string else MAX_ALTERNATIVES):
            array_in(cursor.by_byte, np.uint16).fill(0)
            start, stop, after = _next_move(cursor, place, ZERO)
            move = array_in(cursor.moves, np.uint32)[start:stop]
            if after == BANNED:
                break
            if len(move) == 1 and move[0] == ending[0]:
                continue
            consume_tokens(cursor.matcher, move.ctypes.data, len(move))
            found = find_ending(cursor, after, UNALIGNED, ZERO, ANY_LENGTH)
            rollback(cursor.matcher, len(move))
            if found >= 0 and len(move) + found < cursor.ending_length:
                copy_ids(move, ending)
                copy_ids(draft[: found + 1], ending[len(move) :])
                cursor.ending_length = len(move) + found
        consume_tokens(cursor.matcher, ending.ctypes.data, 1)
        place.context = read(cursor, place.context, ending[:1])
        text[length], length = ending[0], length + 1
        copy_ids(ending[1 : cursor.ending_length + 1], ending)
        cursor.ending_length -= 1
    rollback(cursor.matcher, length)
    return length


@compiled
def _next_move(cursor: CursorState, frame: CursorState, turn: int) -> tuple[int, int, int]:
    """Where the frame's next possible move stands in `moves`, and the context after it, or BANNED if there is none.

    Hints come first. Then come the basic pieces, of which the plain ones begin at `turn` and wrap around.
    """
    moves, offsets = array_in(cursor.moves, np.uint32), array_in(cursor.move_offsets, np.int64)
    is_outside = frame.context % QUOTINGS == OUTSIDE
    first_hint, hints = (0, cursor.outer_hints) if is_outside else (cursor.outer_hints, cursor.inner_hints)
    first_piece = cursor.outer_hints + cursor.inner_hints
    pieces = len(offsets) - 1 - first_piece
    plain = cursor.plain_pieces
    while frame.tried < hints + pieces and cursor.work_left > 0:
        piece = frame.tried - hints
        frame.move = (turn + piece) % plain if 0 <= piece < plain else piece  # negative for a hint
        index = first_piece + frame.move if piece >= 0 else first_hint + frame.tried
        frame.tried += 1
        move = moves[offsets[index] : offsets[index + 1]]
        if _probe(cursor, move):
            if frame.length + len(move) >= cursor.draft.length:
                cursor.work_left = 0  # it is caught in a loop, or the ending is too long to hold
                break
            after = read(cursor, frame.context, move)
            if after != BANNED:
                return offsets[index], offsets[index + 1], after
    return 0, 0, BANNED


@compiled
def _splice(cursor: CursorState, context: int, length: int, min_length: int, max_tokens: int) -> int:
    """Finish the draft with the shortest part that serves of the last ending, or else of a pattern's example."""
    ending = array_in(cursor.ending, np.uint32)[: cursor.ending_length + 1]
    for text in (ending, array_in(cursor.example, np.uint32)[: 0 if cursor.is_json else NO_LIMIT]):
        for start in range(len(text) - 1 - max(min_length - length, 0), -1, -1):
            if cursor.work_left > 0 and _probe(cursor, text[start:]):
                found = _finish_draft(cursor, context, length, text[start:], max_tokens)
                if found != NOT_FOUND:
                    return found
    return NOT_FOUND


@compiled
def _finish_draft(cursor: CursorState, context: int, length: int, rest: np.ndarray, max_tokens: int) -> int:
    """`rest` finishes the grammar after the draft's first `length` ids. Check what llguidance does not know."""
    draft, total = array_in(cursor.draft, np.uint32), length + len(rest) - 1
    if total >= len(draft) or read(cursor, context, rest[:-1]) == BANNED:
        return NOT_FOUND
    copy_ids(rest, draft[length:])
    needs_spelling = total > max_tokens
    for token in draft[:total]:
        needs_spelling |= token >= cursor.token_count  # the model has no token for this byte alone
    count = spell(cursor, draft[:total])[0] if needs_spelling else total
    return NOT_FOUND if count == NO_LIMIT else TOO_LONG if count > max_tokens else total


@compiled
def _probe(cursor: CursorState, ids: np.ndarray) -> bool:
    """Whether these ids may come next. `by_byte` marks the first bytes that have been refused in this place."""
    refused = array_in(cursor.by_byte, np.uint16)
    is_end = ids[0] == cursor.end
    if not is_end and refused[byte_of(cursor, ids[0])]:
        return False
    valid = count_allowed(cursor, ids)
    cursor.work_left = cursor.work_left - valid - 1 if valid >= 0 else 0
    if valid == 0 and not is_end:
        refused[byte_of(cursor, ids[0])] = True
    return valid == len(ids)
