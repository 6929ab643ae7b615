"""The steps that get a grammar ready. They work on its own matcher, before anything else can see it."""

from collections.abc import Sequence

import numpy as np

from letterpress.model.sampling.grammar import entries
from letterpress.model.sampling.grammar.banned import START, banned_transitions
from letterpress.model.sampling.grammar.cursor import Cursor, Grammar
from letterpress.model.sampling.grammar.ending import (
    MAX_WORK,
    search,
)
from letterpress.model.sampling.grammar.errors import GrammarError, NothingToWrite
from letterpress.model.sampling.grammar.matcher import Matcher, error_of
from letterpress.model.sampling.grammar.state import CURSOR, NO_LIMIT, QUOTINGS
from letterpress.model.sampling.grammar.vocabulary import MAX_PIECE_BYTES, NO_TOKEN, PLAIN, Vocabulary

MAX_EXAMPLE_BYTES = 16_384
MAX_REHEARSAL_STEPS, MAX_JSON_REHEARSAL_STEPS, MAX_REHEARSAL_TRIES = 128, 8, 16_384
MAX_CHECKED_TOKENS = 512  # that may come first; each is checked for an ending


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
    entries.clear_banned(cursor.memory, cursor.arrays["mask"], True)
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
    length, tokens = entries.find_example(cursor.memory, ids)
    _check(cursor)
    if length < 0 and cursor.state["work_left"] <= 0:
        raise GrammarError("is too large, or cannot be met: a long search found no text that fits it")
    if length < 0:
        raise NothingToWrite
    return _with_example(grammar, ids[:length])._replace(shortest_json=tokens if cursor.state["is_json"] else 0)


def rehearsed(grammar: Grammar) -> Grammar:
    """The same grammar with the mask of its first token, which makes it ready to be shared."""
    vocabulary, needs_ending = grammar.vocabulary, "moves" in grammar.arrays
    cursor = _own_cursor(grammar)
    if grammar.matcher:
        basic = np.array(vocabulary.basic_tokens, np.int64)
        steps = MAX_JSON_REHEARSAL_STEPS if grammar.shortest_json else MAX_REHEARSAL_STEPS
        entries.rehearse(cursor.memory, basic, min(MAX_REHEARSAL_TRIES // (len(basic) + 1), steps))
    entries.fill_mask(cursor.memory)
    _check(cursor)
    tokens = vocabulary.tokens_in(cursor.arrays["mask"])
    if needs_ending and not grammar.shortest_json and len(tokens) <= MAX_CHECKED_TOKENS:  # /next-letter lists them
        tokens = possible_tokens(cursor, tokens, len(tokens))
    if not len(tokens):
        raise NothingToWrite
    return grammar.changed(mask=vocabulary.mask_of(tokens), can_end=bool(cursor.state["can_end"]))


def possible_tokens(cursor: Cursor, tokens: Sequence[int] | np.ndarray, with_endings: int) -> np.ndarray:
    """Those of the tokens that may come next. The first `with_endings` of them are sure to be accepted."""
    kept = np.array(tokens, np.int64)
    entries.keep_possible(cursor.memory, kept, with_endings)
    _check(cursor)
    return kept[kept != NO_TOKEN]


def can_begin(grammar: Grammar, texts: Sequence[str]) -> list[bool]:
    """For each short text, whether the grammar lets a sample begin with it. The empty one stands for the end."""
    cursor, spellings = Cursor(grammar), [grammar.vocabulary.ids_of(text.encode()[:MAX_PIECE_BYTES]) for text in texts]
    return [entries.can_take(cursor.memory, ids) if len(ids) else grammar.can_end for ids in spellings]


def warm_up() -> None:
    """Call each compiled step once, so that no request waits for Numba."""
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
