"""Tables of states against Python's re and a JSON Schema validator, and samples that follow them."""

import json
import re
import string
from decimal import Decimal
from itertools import product
from types import SimpleNamespace

import jsonschema
import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from letterpress.model.backends.base import Row
from letterpress.model.sampling import constraints
from letterpress.model.sampling.constraints import Constraints, TableMaker
from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.patterns.__main__ import answer
from letterpress.model.sampling.patterns.json_schema import schema_to_pattern
from letterpress.model.sampling.patterns.numbers import bounded_number
from letterpress.model.sampling.patterns.protocol import PatternError
from letterpress.model.sampling.sampler import Sampler, Sampling, draw_one
from letterpress.model.storage.folder import read_model
from tests.harness import random_model
from tests.model.test_sampling import SIZE, start


def vocabulary(pieces, end=None):
    pieces = [piece.encode() if isinstance(piece, str) else piece for piece in pieces]
    return SimpleNamespace(pieces=pieces, start=None, ends=() if end is None else (end,), special=())


# Each has as many tokens as the odd model.
LETTERS = vocabulary("abAé1 \n" + "cdefghijklmnopq.", end=22)
LONGER = ["é", "ab", "aba", "ba", "bb", " a", b"a\xc3", "11", "A1", "ca", "cadd"]
SUBWORDS = vocabulary([*"abA1 \n", b"\xc3", b"\xa9", *LONGER, *"cad$"], end=22)  # with a twice
WORDS = vocabulary(["ab", "ba", "aab", "é1", " A", "\n", "11", *[f" {letter}" for letter in "cdefghijklmnopqr"]])
BYTES = vocabulary([*[bytes([byte]) for byte in range(256)], '":', '",', "true", '"}', "<end>"], end=260)

ATOMS = [*"abAé1 .", "\\n", r"\d", r"\w", r"\W", r"\s", "[ab]", "[^a]", "[^\\d\\s]", "[A-b]", "z", "[x-z]", "(?:)"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: st.one_of(
        st.lists(inner, min_size=2, max_size=3).map("".join),
        st.lists(inner, min_size=2, max_size=3).map(lambda options: f"({'|'.join(options)})"),
        st.builds("(?:{}){}".format, inner, st.sampled_from(["*", "+", "?", "*?", "{2}", "{,2}", "{1,3}?"])),
        st.builds("(?{}:{})".format, st.sampled_from("isa"), inner),
    ),
    max_leaves=6,
)
BANNED = st.lists(st.text("abé", min_size=1, max_size=3), max_size=3).map(tuple)
TEXTS = ["".join(letters) for length in range(5) for letters in product("abAé1 \n", repeat=length)]


@pytest.fixture(scope="module")
def backend(odd_folder):
    return start(read_model(odd_folder), "kernel")


@pytest.fixture(scope="module")
def byte_backend(tmp_path_factory):
    letters = [chr(0x100 + token) for token in range(len(BYTES.pieces))]
    return start(read_model(random_model(tmp_path_factory.mktemp("bytes") / "model", letters)), "kernel")


def make(tokenizer, **rules):
    """In this process, which is quicker."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(constraints, "_ask", answer)
        return TableMaker(tokenizer).make(Constraints(**rules))


def accepts(table, text):
    state = table.start
    for byte in text.encode():
        state = table.transitions[state, byte]
    return table.states[state]["distance"] == 0


def write(backend, tokenizer, table, seed, count=30, **settings):
    sampling = Sampling(3.0, end_tokens=tokenizer.ends, table=table, **settings)
    (result,) = backend.advance([Row(0, [1], 0, 0, steps=count, sampler=Sampler(sampling, seed, count))])
    return b"".join([tokenizer.pieces[token] for token in result.tokens if token not in tokenizer.ends]), result


@given(pattern=PATTERNS, banned=BANNED)
@example("a|ab", ())
@example("^(a$|b)$", ())
@example(r"\Aa+?b??\Z", ("aab", "ab", "aaaa"))
@example("(?ix) a b # two letters", ())
def test_a_table_accepts_what_fullmatch_does(pattern, banned):
    expected = [text for text in TEXTS if re.fullmatch(pattern, text) and not any(each in text for each in banned)]
    try:
        table = make(LETTERS, pattern=pattern, banned=banned)
    except PatternError:
        assert expected in ([], [""])
    else:
        assert [text for text in TEXTS if accepts(table, text)] == expected


@pytest.mark.parametrize("tokenizer", [LETTERS, SUBWORDS, WORDS], ids=["letters", "subwords", "words"])
@settings(max_examples=30)
@given(pattern=PATTERNS, banned=BANNED)
@example("aa?b(ba|a)", ())
@example("(ab|ba){1,3}(é1|11)", ("bb",))
def test_a_sample_matches_or_can_still_be_finished(backend, tokenizer, pattern, banned):
    try:
        table = make(tokenizer, pattern=pattern, banned=banned)
    except PatternError:
        assume(False)
    for seed in range(8):
        utf8, result = write(backend, tokenizer, table, seed)
        text = utf8.decode(errors="replace")
        assert not any(each in text for each in banned)
        assert re.fullmatch(pattern, text) if result.ended else len(result.tokens) == 30 and table.allows(utf8)


def test_exactly_the_tokens_that_can_finish_may_come_first():
    def first(tokenizer, pattern):
        sampling = Sampling(end_tokens=tokenizer.ends, table=make(tokenizer, pattern=pattern))
        return [tokenizer.pieces[token] for token in draw_one(np.zeros(32, np.float32), SIZE, sampling, 0).candidates]

    assert first(SUBWORDS, "(aé|abz)?") == [b"a", b"a\xc3", b"a", b"$"]
    assert first(WORDS, "ab1|ba11|aab") == [b"ba", b"aab"]  # no token writes one 1


def test_a_sample_ends_when_nothing_can_follow(backend):
    text, result = write(backend, LETTERS, make(LETTERS, pattern="ab(z|a{3})"), 0, min_tokens=9)
    assert (text, len(result.tokens), result.ended) == (b"abaaa", 5, True)


def test_the_allowed_letters_count_when_looking_ahead(backend):
    table = make(LETTERS, pattern="aé|bb", allowed=(0, 1))
    assert {write(backend, LETTERS, table, seed, mask=token_mask(SIZE, [0, 1]))[0] for seed in range(9)} == {b"bb"}


@pytest.mark.parametrize("tokenizer", [LETTERS, SUBWORDS], ids=["letters", "subwords"])
@pytest.mark.parametrize("rules", [{"pattern": r"[\s\S]*"}, {"pattern": "(?s)a.*|[^a].*|"}, {"banned": ("z",)}])
def test_what_forbids_nothing_changes_no_bit(backend, tokenizer, rules):
    table = make(tokenizer, **rules)
    for seed in range(10):
        assert write(backend, tokenizer, table, seed) == write(backend, tokenizer, None, seed)


def test_healing_covers_the_prompts_end_with_one_token(backend):
    maker, ids = TableMaker(SUBWORDS), SUBWORDS.pieces.index
    prompt = [ids(b"c"), ids(b"b"), ids(b"a"), ids(b"b")]
    assert maker.unfinished_tokens(prompt, maker.anything) == 2
    assert maker.unfinished_tokens(prompt, make(SUBWORDS, pattern="1")) == 0
    firsts = {write(backend, SUBWORDS, maker.anything.behind(b"ab"), seed, count=1)[0] for seed in range(20)}
    assert firsts == {b"ab", b"aba"}
    assert write(backend, SUBWORDS, make(SUBWORDS, pattern="1c").behind(b"ab"), 0)[0] == b"ab1c"


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"pattern": "a("}, "not a valid regular expression: missing"),
        ({"pattern": "(?=a)a"}, "lookahead"),
        ({"pattern": r"(a)\1"}, "backreference"),
        ({"pattern": r"\ba"}, r"\\b"),
        ({"pattern": "a^b"}, "away from its ends"),
        ({"pattern": "(" * 3000 + ")" * 3000}, "nested too deeply"),
        ({"pattern": "K[2-9]"}, r"lacks 'K', '\[2-9\]'"),
        ({"pattern": ""}, "leaves nothing"),
        ({"pattern": "ab?", "banned": ("a",)}, "without a banned string"),
        ({"pattern": "[ab]*a[ab]{40}"}, "too large"),
        ({"pattern": "a{4000000000}"}, "too large"),
        ({"schema": '{"type": "object"}'}, "lacks '{'"),
    ],
)
def test_the_process_refuses_by_cause(rules, cause):
    with pytest.raises(PatternError, match=cause):
        TableMaker(LETTERS).make(Constraints(**rules))


def test_a_long_but_plain_pattern_is_not_too_large():
    table = TableMaker(BYTES).make(Constraints(pattern="a.{40}"))
    assert accepts(table, "a" + "🙏" * 40)
    assert table.nbytes < 300_000


def an_object(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


TREE = an_object(leaf={"type": "boolean"}, kids={"type": "array", "items": {"$ref": "#"}})
SCHEMAS = [
    {"type": "object"},
    TREE,
    an_object(**{'a"\\é': {"enum": ['x"', 1.5, None]}, "b": {}, "c": {"type": ["string", "null"], "maxLength": 3}}),
    an_object(age={"type": "integer", "minimum": 0, "maximum": 120}, p={"type": "number", "exclusiveMinimum": 0.125}),
    an_object(either={"type": "string", "pattern": "^(a|b.)$"}, anything={"type": "string", "pattern": r"\S+"}),
    an_object(**{name: {"type": "string", "format": name} for name in ("date", "date-time", "time", "uuid")}),
    an_object(**{name: {"type": "string", "format": name} for name in ("email", "uri")}),
    an_object(link={"type": "string", "format": "uri", "minLength": 1, "maxLength": 2083}, it={"const": {'"': [1e30]}}),
    {
        "$defs": {"a/b": {"const": 1}},
        "properties": {"x": {"allOf": [{"$ref": "#/$defs/a~1b"}]}},
        "required": ["x", "y"],
    },
    an_object(pair={"type": "array", "prefixItems": [{"type": "null"}, {"oneOf": [{"const": 1}, False]}]}),
    an_object(few={"type": "array", "items": {"type": "integer"}, "minItems": 2, "maxItems": 3}, none=an_object()),
]


@pytest.mark.parametrize("schema", SCHEMAS)
def test_a_random_model_writes_valid_json_in_time(byte_backend, schema):
    table = make(BYTES, schema=json.dumps(schema))
    validator = jsonschema.Draft202012Validator(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)
    for seed in range(12):
        count = table.fewest_tokens + 5 * seed
        text, result = write(byte_backend, BYTES, table, seed, count)
        assert result.ended
        validator.validate(json.loads(text))


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"type": "integer", "multipleOf": 3}, "multipleOf"),
        ({"type": "array", "uniqueItems": True}, "uniqueItems"),
        ({"type": "string", "format": "colour"}, "format 'colour'"),
        ({"type": "string", "pattern": "a", "minLength": 3}, "pattern and minLength"),
        ({"type": "string", "pattern": "("}, "whose pattern is not a valid"),
        ({"$ref": "other.json#/a"}, "not inside it"),
        ({"allOf": [{"type": "string"}, {"type": "null"}]}, "type twice"),
        ({"type": "integer", "minimum": 2, "maximum": 1}, "no JSON"),
        (an_object(again={"$ref": "#"}), "no JSON"),
        ({"type": "text"}, "malformed"),
        ({"properties": {"a": 5}}, "malformed"),
        ({"type": "number", "minimum": "few"}, "malformed"),
    ],
)
def test_a_keyword_is_kept_or_refused_by_name(schema, cause):
    with pytest.raises(PatternError, match=cause):
        make(BYTES, schema=json.dumps(schema))


ODD_STRINGS = ["#/items", "1/0", "\ud800", "\U0010ffff7"]
KEYWORDS = ["type", "properties", "required", "items", "anyOf", "$ref", "enum", "pattern", "minimum", "minLength"]
VALUES = ["object", "array", "string", "integer", "#", *ODD_STRINGS, 0, 2, 1e30, None, True]
NONSENSE = st.recursive(
    st.sampled_from(VALUES),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS + ODD_STRINGS), inner),
    max_leaves=6,
)


@pytest.mark.filterwarnings("ignore:Possible nested set")
@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(KEYWORDS), NONSENSE, max_size=3))
def test_a_nonsensical_schema_gives_a_pattern_or_one_line(schema):
    try:
        pattern = schema_to_pattern(json.dumps(schema), string.printable)
    except PatternError as error:
        assert len(str(error).encode().splitlines()) == 1
    else:
        assert re.compile(pattern).fullmatch("") is None


@given(low=st.integers(-1200, 1200), span=st.integers(0, 1200), scale=st.sampled_from([1, 10]), open_ends=st.booleans())
def test_bounded_numbers_are_exactly_those_in_range(low, span, scale, open_ends):
    low, high = Decimal(low) / scale, Decimal(low + span) / scale
    names = ("exclusiveMinimum", "exclusiveMaximum") if open_ends else ("minimum", "maximum")
    pattern = re.compile(bounded_number(dict(zip(names, (low, high), strict=True)), is_integer=scale == 1) or "x")
    for number in [Decimal(step) / scale for step in range(-1300, 2500)]:
        assert bool(pattern.fullmatch(str(number))) == (low < number < high if open_ends else low <= number <= high)
