"""The steps that get a grammar ready. They work on its own matcher, before anything else can see it."""

from collections.abc import Sequence

import numpy as np

from letterpress.model.native.addresses import array_in
from letterpress.model.native.compiler import entry_without_gil
from letterpress.model.sampling.grammar.banned import START, banned_transitions
from letterpress.model.sampling.grammar.cursor import Cursor, Grammar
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
from letterpress.model.sampling.grammar.errors import GrammarError, NothingToWrite
from letterpress.model.sampling.grammar.following import (
    NOT_EMPTY,
    STAY,
    draft_token,
    look_ahead,
    remove_banned,
    try_draft,
)
from letterpress.model.sampling.grammar.matcher import Matcher, consume_tokens, error_of, rollback
from letterpress.model.sampling.grammar.state import CURSOR, NO_LIMIT, QUOTINGS, copy_ids, count_allowed, spell
from letterpress.model.sampling.grammar.vocabulary import MAX_PIECE_BYTES, NO_TOKEN, PLAIN, Vocabulary

MAX_EXAMPLE_BYTES, MAX_EXAMPLE_WORK = 16_384, 5 * MAX_WORK
MAX_REHEARSAL_STEPS, MAX_JSON_REHEARSAL_STEPS, MAX_REHEARSAL_TRIES = 128, 8, 16_384
MAX_CHECKED_TOKENS = 512  # that may come first; each is checked for an ending
SCRAMBLER = 0x9E3779B1


def any_text(vocabulary: Vocabulary) -> Grammar:
    """The grammar that allows every token that writes text."""
    mask = vocabulary.mask_of(vocabulary.sorted_tokens)
    shared = {name: getattr(vocabulary, name) for name in ("nodes", "utf8", "offsets", "byte_ids", "end")}
    start = Grammar(vocabulary, np.zeros(1, CURSOR), {}).changed(**shared).start  # their memory is the vocabulary's
    return Grammar(vocabulary, start, {}).changed(
        token_count=len(vocabulary.pieces),
        text_mask=mask,
        mask=mask,
        can_end=True,
        context=START * QUOTINGS,
        tokens_left=NO_LIMIT,
        work_left=MAX_WORK,
    )


def without_strings(grammar: Grammar, banned: Sequence[str]) -> Grammar:
    """The same grammar, in whose texts none of the strings appears."""
    grammar = grammar.changed(banned=banned_transitions([text.encode() for text in banned]))
    cursor = Cursor(grammar)
    _remove_banned(cursor.memory, cursor.arrays["mask"], True)
    return grammar.changed(text_mask=cursor.arrays["mask"])


def with_ending(
    grammar: Grammar,
    outer: Sequence[str] = (),
    inner: Sequence[str] = (),
    words: Sequence[str] = (),
    example: bytes = b"",
) -> Grammar:
    """The same grammar, with a short whole text as its first ending. The other arguments help the search.

    `outer` and `inner` are tried first, outside and inside JSON's strings. `words` take turns with the plain pieces.
    """
    vocabulary = grammar.vocabulary
    outer_moves, inner_moves, word_moves = map(vocabulary.writable, (outer, inner, words))
    plain = [*vocabulary.basic_pieces[: len(PLAIN)], *word_moves]
    moves = [*outer_moves, *inner_moves, *plain, *vocabulary.basic_pieces[len(PLAIN) :]]
    if not plain:
        raise NothingToWrite
    grammar = grammar.changed(
        moves=vocabulary.ids_of(b"".join(moves)),
        move_offsets=np.cumsum([0, *map(len, moves)], dtype=np.int64),
        outer_hints=len(outer_moves),
        inner_hints=len(inner_moves),
        plain_pieces=len(plain),
        search=search.link(),
    )
    cursor = _own_cursor(_with_example(grammar, vocabulary.ids_of(example)), MAX_EXAMPLE_BYTES)
    ids = np.empty(cursor.arrays["draft"].size, np.uint32)
    length, tokens = _find_example(cursor.memory, ids)
    _check(cursor)
    if length < 0 and cursor.state["work_left"] <= 0:
        raise GrammarError("is too large, or cannot be met: a long search found no text that fits it")
    if length < 0:
        raise NothingToWrite
    return _with_example(grammar, ids[:length])._replace(min_tokens=tokens if cursor.state["is_json"] else 0)


def rehearsed(grammar: Grammar) -> Grammar:
    """The same grammar with the mask of its first token, which makes it ready to be shared."""
    vocabulary, needs_ending = grammar.vocabulary, "moves" in grammar.arrays
    cursor = _own_cursor(grammar)
    if grammar.matcher:
        basic = np.array(vocabulary.basic_tokens, np.int64)
        steps = MAX_JSON_REHEARSAL_STEPS if grammar.min_tokens else MAX_REHEARSAL_STEPS
        _rehearse(cursor.memory, basic, min(MAX_REHEARSAL_TRIES // (len(basic) + 1), steps))
    _look_ahead(cursor.memory)
    _check(cursor)
    tokens = vocabulary.tokens_in(cursor.arrays["mask"])
    if needs_ending and not grammar.min_tokens and len(tokens) <= MAX_CHECKED_TOKENS:  # /next-letter lists them
        tokens = possible_tokens(cursor, tokens, len(tokens))
    if not len(tokens):
        raise NothingToWrite
    return grammar.changed(mask=vocabulary.mask_of(tokens), can_end=bool(cursor.state["can_end"]))


def possible_tokens(cursor: Cursor, tokens: Sequence[int] | np.ndarray, with_endings: int) -> np.ndarray:
    """Those of the tokens that may come next. The first `with_endings` of them are sure to be accepted."""
    kept = np.array(tokens, np.int64)
    _keep_possible(cursor.memory, kept, with_endings)
    _check(cursor)
    return kept[kept != NO_TOKEN]


def can_begin(grammar: Grammar, texts: Sequence[str]) -> list[bool]:
    """For each short text, whether the grammar lets a sample begin with it. The empty one stands for the end."""
    cursor, spellings = Cursor(grammar), [grammar.vocabulary.ids_of(text.encode()[:MAX_PIECE_BYTES]) for text in texts]
    return [_can_begin(cursor.memory, ids) if len(ids) else grammar.can_end for ids in spellings]


def warm_up() -> None:
    """Have everything here compiled."""
    vocabulary = Vocabulary([b"a"], excluded=())
    matcher = Matcher(vocabulary.matcher_tokens, {"lark_grammar": 'start: "a"'})
    grammar = without_strings(any_text(vocabulary), ["b"]).following(matcher)
    can_begin(rehearsed(with_ending(grammar)), ["a"])


def _with_example(grammar: Grammar, ids: np.ndarray) -> Grammar:
    return grammar.changed(example=np.append(ids, np.uint32(grammar.vocabulary.end)), ending_length=len(ids))


def _own_cursor(grammar: Grammar, capacity: int = 0) -> Cursor:
    """A cursor that moves the grammar's own matcher, and no clone."""
    cursor = Cursor(grammar, capacity=capacity)
    cursor.state["matcher"] = cursor.state["prototype"]
    return cursor


def _check(cursor: Cursor) -> None:
    if cursor.state["matcher"] and (error := error_of(int(cursor.state["matcher"]))):
        raise error


@entry_without_gil
def _find_example(memory: np.ndarray, example: np.ndarray) -> tuple[int, int]:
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
def _rehearse(memory: np.ndarray, tokens: np.ndarray, steps: int) -> None:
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
def _remove_banned(memory: np.ndarray, mask: np.ndarray, looks_inside: bool) -> None:
    remove_banned(memory[0], mask, looks_inside)


@entry_without_gil
def _look_ahead(memory: np.ndarray) -> None:
    look_ahead(memory[0])


@entry_without_gil
def _keep_possible(memory: np.ndarray, tokens: np.ndarray, with_endings: int) -> None:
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
def _can_begin(memory: np.ndarray, ids: np.ndarray) -> bool:
    cursor = memory[0]
    add_work(cursor, WORK_PER_TOKEN)
    copy_ids(ids, array_in(cursor.draft, np.uint32))
    return try_draft(cursor, len(ids), STAY)


ENTRIES = (search.entry, _find_example, _rehearse, _remove_banned, _look_ahead, _keep_possible, _can_begin)
