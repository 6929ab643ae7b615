"""Patterns, banned strings and healing, against Python's re."""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.sampling.grammar.healing import heal
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.folder import read_model
from tests.model.steered import BYTES, accepts, compile_for, first_pieces, generate, vocabulary
from tests.model.test_sampling import SIZE, start

# Each has as many tokens as the odd model.
LETTERS = vocabulary("abAé1 \n" + "cdefghijklmnopq.", end=22)
LONGER = ["é", "ab", "aba", "ba", "bb", " a", b"a\xc3", "11", "A1", "ca", "cadd"]
SUBWORDS = vocabulary([*"abA1 \n", b"\xc3", b"\xa9", *LONGER, *"cad$"], end=22)  # with a twice
WORDS = vocabulary(["ab", "ba", "aab", "é1", " A", "\n", "11", *[f" {letter}" for letter in "cdefghijklmnopqr"]])
STRANGE = vocabulary(["", "a", "a", "ab", "ab", b"\xff", b"\xffa", b"\xa9b", "b" * 300, "b", "é", "", *"A1 \ncdefghi"])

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
TEXTS = ["".join(letters) for length in range(4) for letters in product("abAé1 \n", repeat=length)]


@pytest.fixture(scope="module")
def backend(odd_folder):
    return start(read_model(odd_folder), "kernel")


@settings(max_examples=30)
@given(pattern=PATTERNS, banned=BANNED)
@example("a|ab", ())
@example("^(a$|b)$", ())
@example(r"\Aa+?b??\Z", ("aab", "ab", "aaaa"))
@example("(?ix) a b # two [letters", ())
@example(r"(?P<name>\141)(?#note)\N{LATIN SMALL LETTER B}[]\b\n]", ())
@example(r"(?a)\w(?u:\w)", ())
def test_the_sampler_takes_what_fullmatch_does(pattern, banned):
    expected = [text for text in TEXTS if re.fullmatch(pattern, text) and not any(each in text for each in banned)]
    try:
        grammar = compile_for(LETTERS, pattern=pattern, banned=banned)
    except GrammarError:
        assert expected in ([], [""])
    else:
        assert [text for text in TEXTS if accepts(LETTERS, grammar, text)] == expected


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "pattern",
    [r"\w", r"\W", r"\s", r"\S", r"\D", r"[^\d]", r"(?u)\d", r"(?a)\W", "[[a]", "[a&&b]", "[+--]", r"[\w-]", r"\<", "{"]
    + ["/", r"\/", "(?x)[ ]", r"\é", "."],
)
def test_what_rust_reads_otherwise_keeps_pythons_meaning(pattern):
    grammar = compile_for(BYTES, pattern=pattern)
    for letter in "ab1_ -,[&<{/\n\r\x1c\x85é\u0301\u0663²\u203f\u200d😀":
        assert accepts(BYTES, grammar, letter) == bool(re.fullmatch(pattern, letter)), letter


def test_digits_are_ascii_unless_asked_otherwise():
    for pattern in (r"\d{2}", r"[\d.]{2}", r"[^\D]{2}"):
        grammar = compile_for(BYTES, pattern=pattern)
        assert (accepts(BYTES, grammar, "42"), accepts(BYTES, grammar, "٤٢")) == (True, False)
    assert accepts(BYTES, compile_for(BYTES, pattern=r"(?u)\d{2}"), "٤٢")


@pytest.mark.parametrize("tokenizer", [LETTERS, SUBWORDS, WORDS, STRANGE], ids=["letters", "subwords", "words", "odd"])
@settings(max_examples=30)
@given(pattern=PATTERNS, banned=BANNED)
@example("aa?b(ba|a)", ())
@example("(ab|ba){1,3}(é1|11)", ("bb",))
def test_a_sample_matches_or_can_still_go_on(backend, tokenizer, pattern, banned):
    try:
        grammar = compile_for(tokenizer, pattern=pattern, banned=banned)
    except GrammarError:
        assume(False)
    for seed in range(8):
        utf8, result = generate(backend, tokenizer, grammar, seed)
        text = utf8.decode(errors="replace")
        assert not any(each in text for each in banned)
        assert re.fullmatch(pattern, text) if result.ended else len(result.tokens) == 30


@pytest.mark.parametrize(
    ("tokenizer", "pattern", "banned", "expected"),
    [
        (LETTERS, "a[ab]{2}9|b[ab]", (), {"ba", "bb"}),
        (LETTERS, "1(abc|abd|ac|bca)", ("bc", "bd"), {"1ac"}),
        (LETTERS, "a(bc)?|b(bc|d)?", ("bc",), {"a", "b", "bd"}),
        (WORDS, "11(aba|abab|aabb| Ab|é1)", (), {"11abab", "11é1"}),
        (SUBWORDS, "a(è|é|1è)", (), {"aé"}),
    ],
)
def test_no_sample_meets_a_dead_end_and_every_text_can_come(backend, tokenizer, pattern, banned, expected):
    grammar = compile_for(tokenizer, pattern=pattern, banned=banned)
    samples = [generate(backend, tokenizer, grammar, seed) for seed in range(40)]
    assert {(utf8.decode(), result.ended) for utf8, result in samples} == {(text, True) for text in expected}


def test_hundreds_of_banned_strings_leave_no_dead_end(backend):
    banned = tuple(sorted({"".join(word) for word in np.random.default_rng(0).choice(list("abcde"), (600, 4))}))
    grammar = compile_for(LETTERS, pattern="[a-e]{12}", banned=banned)
    texts = {generate(backend, LETTERS, grammar, seed)[0].decode() for seed in range(50)}
    assert len(banned) > 350
    assert len(texts) > 40
    assert all(len(text) == 12 and not any(each in text for each in banned) for text in texts)


@pytest.mark.parametrize(
    ("pattern", "text"), [(r".*\d{3}\ncab", "ab 111\ncab"), ("a.*deaf|b.*face", "b a face"), (".*ia", "iaaiia")]
)
def test_an_ending_is_found_behind_a_loop(pattern, text):
    assert accepts(LETTERS, compile_for(LETTERS, pattern=pattern, banned=("qq",)), text)


def test_exactly_the_tokens_that_can_finish_may_come_first():
    assert first_pieces(SUBWORDS, compile_for(SUBWORDS, pattern="(aé|abz)?")) == [b"a", b"a\xc3", b"a", b"$"]
    assert first_pieces(WORDS, compile_for(WORDS, pattern="ab1|ba11|aab")) == [b"ba", b"aab"]  # no token writes one 1
    assert first_pieces(LETTERS, compile_for(LETTERS, pattern="abc|bd", banned=("bc",))) == [b"b"]
    assert first_pieces(STRANGE, compile_for(STRANGE, pattern="ab+")) == [b"a", b"a", b"ab", b"ab"]


def test_a_vocabulary_that_lacks_some_bytes_meets_no_dead_end():
    tokenizer = vocabulary([bytes([byte]) for byte in range(256) if byte not in (4, 0xF1)])
    assert first_pieces(tokenizer, compile_for(tokenizer, pattern="a\x04|b\U00040000|c\U00080000")) == [b"c"]


def test_a_sample_ends_when_nothing_can_follow(backend):
    text, result = generate(backend, LETTERS, compile_for(LETTERS, pattern="ab(z|a{3})"), 0, min_tokens=9)
    assert (text, len(result.tokens), result.ended) == (b"abaaa", 5, True)


def test_the_allowed_letters_count_when_looking_ahead(backend):
    grammar, mask = compile_for(LETTERS, pattern="aé|bb", allowed=(0, 1)), token_mask(SIZE, [0, 1])
    assert {generate(backend, LETTERS, grammar, seed, mask=mask)[0] for seed in range(9)} == {b"bb"}


@pytest.mark.parametrize("tokenizer", [LETTERS, SUBWORDS], ids=["letters", "subwords"])
@pytest.mark.parametrize("rules", [{"pattern": r"[\s\S]*"}, {"pattern": "(?s)a.*|[^a].*|"}, {"banned": ("z",)}])
def test_what_forbids_nothing_changes_no_bit(backend, tokenizer, rules):
    grammar = compile_for(tokenizer, **rules)
    for seed in range(10):
        assert generate(backend, tokenizer, grammar, seed) == generate(backend, tokenizer, None, seed)


def test_threads_that_share_a_grammar_get_the_texts_that_they_would_alone():
    rules = {"pattern": "[ab]*a[ab]{9}1", "banned": ("aaa", "bab1")}

    def tokens(grammar, seed):
        sampler, drawn = Sampler(Sampling(grammar=grammar), seed, 50), []
        while len(drawn) < 50 and not (drawn and drawn[-1].ends):
            drawn.append(sampler.draw(np.zeros(32, np.float32), SIZE))
        return drawn

    shared = compile_for(LETTERS, **rules)
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(tokens, [shared] * 24, range(24)))
    assert together == [tokens(compile_for(LETTERS, **rules), seed) for seed in range(24)]


def test_healing_covers_the_prompts_end_with_one_token(backend):
    prompt = [SUBWORDS.pieces.index(piece) for piece in (b"c", b"b", b"a", b"b")]

    def healed(**rules):
        return heal(SUBWORDS, prompt, compile_for(SUBWORDS, **rules), max_tokens=30)

    assert (healed().backed_up, healed(pattern="1"), healed(banned=("a",)).backed_up) == (2, None, 1)
    assert first_pieces(SUBWORDS, healed().grammar) == [b"ab", b"aba"]
    grammar = healed(pattern="a1c|1", banned=("ba",)).grammar  # the prompt's own letters do not count
    assert {generate(backend, SUBWORDS, grammar, seed)[0] for seed in range(30)} == {b"aba1c", b"ab1"}


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"pattern": "a("}, "not a valid regular expression: a . is never closed"),
        ({"pattern": "a)|(b"}, "closes no group"),
        ({"pattern": "a{3,2}"}, "not a valid regular expression: invalid repetition"),
        ({"pattern": "a\\"}, "not a valid regular expression"),
        ({"pattern": "(?=a)a"}, "lookahead"),
        ({"pattern": r"(a)\1"}, "backreference"),
        ({"pattern": "a++"}, "possessive"),
        ({"pattern": r"\ba"}, r"\\b"),
        ({"pattern": "a^b"}, "away from its ends"),
        ({"pattern": "(" * 1000 + ")" * 1000}, "nested too deeply"),
        ({"pattern": "K[2-9]"}, r"lacks 'K', '\[2-9\]'"),
        ({"pattern": ""}, "leaves nothing"),
        ({"pattern": "a*", "allowed": (22,)}, "leaves nothing"),
        ({"schema": "{}", "allowed": (22,)}, "leaves nothing"),
        ({"banned": ("a",), "allowed": (22,)}, "leaves nothing"),
        ({"pattern": "ab?", "banned": ("a",)}, "without a banned string"),
        ({"pattern": "((a{1,100}){1,100}){1,100}"}, "too large"),
        ({"pattern": "a?" * 16_000}, "too large"),
        ({"pattern": "(?i)" + r"[\x00-\U0010ffff]" * 1500}, "too large"),
        ({"pattern": "a{4000000000}", "banned": ("b",)}, "too large"),
        ({"banned": tuple(f"{number:04}{'a' * 200}" for number in range(4096))}, "too large"),
        ({"schema": '{"type": "object"}'}, "lacks '{'"),
    ],
)
def test_refusals_name_the_cause(rules, cause):
    with pytest.raises(GrammarError, match=cause):
        compile_for(LETTERS, **rules)


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*"ab\\[]^-(){},1?*|/#\n\0\ud800", "(?", "(?x)", r"\N{", r"\x", "P<"]), max_size=8))
def test_any_text_gives_a_grammar_or_one_line(parts):
    try:
        assert first_pieces(BYTES, compile_for(BYTES, pattern="".join(parts)))
    except GrammarError as error:
        assert len(str(error).encode().splitlines()) == 1


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        ("a.{40}", "a" + "🙏" * 40),
        (r"\w{3,30}", "naïve_日本"),
        ("(?i)" + "abcdefghij" * 4, "AbCdEfGhIj" * 4),
        ("[ab]*a[ab]{40}", "bba" + "b" * 40),
    ],
)
def test_a_pattern_of_many_states_is_served(pattern, text):
    assert accepts(BYTES, compile_for(BYTES, pattern=pattern), text)
