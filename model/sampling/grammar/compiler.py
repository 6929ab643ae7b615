"""From what a request says may be generated to a `Grammar`, for one model's tokens."""

import contextlib
import re
from typing import NamedTuple

from letterpress.model.sampling.grammar import hints
from letterpress.model.sampling.grammar.cursor import Grammar
from letterpress.model.sampling.grammar.errors import GrammarError, NothingToWrite
from letterpress.model.sampling.grammar.matcher import Matcher
from letterpress.model.sampling.grammar.preparing import any_text, rehearsed, with_ending, without_strings
from letterpress.model.sampling.grammar.regex import literals_and_classes, respell, weight_of
from letterpress.model.sampling.grammar.schema import PreparedSchema
from letterpress.model.sampling.grammar.vocabulary import Vocabulary
from letterpress.model.tokenizers.base import Tokenizer

MAX_EXAMPLES = 16  # of a schema's patterns
MAX_NAMED, MAX_CHECKED = 8, 64  # of the letters and classes that a model may lack
JSON_PUNCTUATION = '{}[]":,'


class Constraints(NamedTuple):
    """All that a grammar depends on, so it is a cache's key too."""

    pattern: str | None = None
    schema: str | None = None  # JSON, in place of a pattern
    banned: tuple[str, ...] = ()
    allowed: tuple[int, ...] | None = None  # the tokens that the sampler's mask lets through


class GrammarCompiler:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._pieces, self._ends = tokenizer.pieces, set(tokenizer.ends)
        self._any_text = any_text(Vocabulary(self._pieces, self._ends))

    def compile(self, constraints: Constraints) -> Grammar:
        """This mostly runs without the GIL, for a few milliseconds. It raises a `GrammarError`."""
        grammar = self._any_text
        if constraints.allowed is not None:
            others = set(range(len(self._pieces))) - set(constraints.allowed)
            grammar = any_text(Vocabulary(self._pieces, self._ends | others))
        if constraints.banned:
            grammar = without_strings(grammar, constraints.banned)
        try:
            if constraints.schema is not None:
                return _for_schema(grammar, constraints.schema)
            if constraints.pattern is not None:
                return _for_pattern(grammar, constraints.pattern)
            return rehearsed(grammar) if constraints.banned else grammar
        except NothingToWrite:
            raise GrammarError(_why_nothing_can_be_written(constraints, grammar.vocabulary)) from None


def _for_pattern(base: Grammar, pattern: str) -> Grammar:
    weight_of(pattern)
    regex, vocabulary = respell(pattern), base.vocabulary
    grammar = _matching(base, f"/{regex}/")
    if "banned" in base.arrays or not vocabulary.spells_freely:  # otherwise llguidance knows every dead end
        example = b""
        with contextlib.suppress(GrammarError):
            example = _example(base, pattern)
        grammar = with_ending(grammar, words=re.findall(r"\w{2,}", pattern)[: hints.MAX_HINTS], example=example)
    grammar = rehearsed(grammar)
    if grammar.can_end and vocabulary.splits_characters and _allows_any_text(base, regex):
        return rehearsed(base)  # even bytes that are not UTF-8, so that no probability changes
    return grammar


def _for_schema(base: Grammar, text: str) -> Grammar:
    schema, tokens = PreparedSchema(text), base.vocabulary.matcher_tokens
    if schema.has_one_of:  # its options must exclude each other as they stand, and not only once they are narrowed
        Matcher(tokens, {"json_schema": schema.root})
    schema.forbid_unnamed_properties()
    grammar = base.following(Matcher(tokens, {"json_schema": schema.root})).changed(is_json=True)

    patterns = [node["pattern"] for node in schema.nodes if "pattern" in node]
    patterns += [pattern for node in schema.nodes for pattern in node.get("patternProperties", ())]
    examples = []
    for pattern in list(dict.fromkeys(patterns))[:MAX_EXAMPLES]:
        with contextlib.suppress(GrammarError):
            examples.append(_example(base, pattern).decode())
    return rehearsed(with_ending(grammar, hints.outside_strings(schema), hints.inside_strings(examples)))


def _matching(base: Grammar, *terms: str) -> Grammar:
    """The texts in the model's alphabet that match all these terms of llguidance's Lark syntax."""
    alphabet = base.vocabulary.alphabet
    lark = f"start: TEXT\nTEXT: {' & '.join([*terms, f'/{alphabet}*/'] if alphabet else terms)}"
    return base.following(Matcher(base.vocabulary.matcher_tokens, {"lark_grammar": lark}))


def _example(base: Grammar, pattern: str) -> bytes:
    """A text that matches. The search cannot see its way out of a loop such as `.*`, so it gets none."""
    return with_ending(_matching(base, f"/{respell(pattern, shortest=True)}/")).example


def _allows_any_text(base: Grammar, regex: str) -> bool:
    try:
        rehearsed(_matching(any_text(base.vocabulary), "/(?s:.*)/", f"~/{regex}/"))
    except GrammarError as error:
        return isinstance(error, NothingToWrite)
    return False


def _why_nothing_can_be_written(constraints: Constraints, vocabulary: Vocabulary) -> str:
    cause, needed = "leaves nothing that this model can write", []
    if constraints.schema is not None:
        needed = [(repr(mark), re.escape(mark)) for mark in JSON_PUNCTUATION]
    elif constraints.pattern is not None:
        atoms = literals_and_classes(constraints.pattern)[:MAX_CHECKED]
        needed = [(repr(atom if atom[0] == "[" or atom[-1].isalnum() else atom[-1]), atom) for atom in atoms]
    if constraints.banned and needed:
        cause += " without a banned string"
    lacking = [name for name, atom in needed if _lacks(vocabulary, atom)]
    return f"{cause}: the model lacks {', '.join(lacking[:MAX_NAMED])}" if lacking else cause


def _lacks(vocabulary: Vocabulary, atom: str) -> bool:
    try:
        rehearsed(_matching(any_text(vocabulary), f"/{respell(atom)}/"))
    except GrammarError:
        return vocabulary.spells_freely
    return False
