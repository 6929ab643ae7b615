import json
from functools import partial

import pytest
import tokenizers
import transformers
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.errors import LetterpressError
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.spelling import UnknownLetters
from letterpress.model.tokenizers.words import from_definition, word_definition

TEXTS = ["a quick fox, then the other café. there!", "these thin foxes"] * 9


@pytest.mark.parametrize(
    ("letters", "typed", "spelt"),
    [
        ("ab\n", "a\r\nb\ra", "a\nb\na"),
        ("ab\r\n", "a\r\nb", "a\r\nb"),
        ("a ", "a\u00a0\t\u2009a", "a   a"),
        ("a'\"-.", "\u201ca\u2019\u201d\u2013\u2014\u2026", '"a\'"---...'),
        ("e\u00e9", "e\u0301", "\u00e9"),
        ("e\u0301", "\u00e9", "e\u0301"),
        ("e", "\u00c9e\u0301", "ee"),
        ("e\u00e9", "\u00c9", "\u00e9"),
        ("sA", "\u00dfa", "ssA"),
        ("sSoO", "\u017fo", "so"),
        ("iI\u03c3\u03a3\u03bc\u039c", "\u0131\u03c2\u00b5", "i\u03c3\u03bc"),
        ("S", "\u017f", "S"),
        ("\ud55c", "\u1112\u1161\u11ab", "\ud55c"),
        ("a\u2019", "a'", "a\u2019"),
        ("a", "\ufeffa\u200b", "a"),
        ("^]\\-a", "A^]\\-", "a^]\\-"),
    ],
)
def test_typed_letters_take_their_nearest_form(letters, typed, spelt):
    assert LetterTokenizer(letters).spell(typed).text == spelt


def test_unknown_letters_are_named_with_their_places_or_skipped():
    with pytest.raises(UnknownLetters, match="'1' at position 2, '☃' at position 4"):
        LetterTokenizer("a\n").spell("\r\n1a☃1")
    spelling = LetterTokenizer("a\n").spell("\r\n1a☃1", skip_unknown=True)
    assert (spelling.text, spelling.replaced, spelling.skipped) == ("\na", {"\r\n": "\n"}, ["1", "☃"])


@given(letters=st.sets(st.characters(codec="utf-8"), min_size=1), text=st.text())
def test_any_text_comes_out_in_the_vocabulary_and_known_text_is_unchanged(letters, text):
    tokenizer = LetterTokenizer(sorted(letters))
    spelt = tokenizer.spell(text, skip_unknown=True).text
    assert tokenizer.decode(tokenizer.encode(spelt)) == spelt == tokenizer.spell(spelt).text


def test_letters_with_special_tokens():
    tokenizer = LetterTokenizer(["<pad>", "<UNK>", "a", "<"])
    spelling = tokenizer.spell("a?<", skip_unknown=True)
    assert (tokenizer.encode(spelling.text), spelling.replaced) == ([2, 1, 3], {"?": "<UNK>"})
    assert (tokenizer.special, tokenizer.decode([2, 1]), tokenizer.reads_lines) == ({0, 1}, "a<UNK>", False)
    assert LetterTokenizer("\nab", 0, 0).reads_lines


@pytest.mark.parametrize(
    ("words", "text", "tokens"),
    [
        (["<UNK>", "The", "cat,", "sat."], "The  cat,\nthe sat.", ["The", "cat,", "<UNK>", "sat."]),
        (["the", "cat", "isn't", ",", "]", "\n"], "The cat,isn't]\n", ["the", "cat", ",", "isn't", "]", "\n"]),
    ],
)
def test_a_list_of_words_shows_how_text_is_split(words, text, tokens):
    tokenizer = from_definition(word_definition(words), None, [])
    ids = tokenizer.encode(tokenizer.spell(text).text)
    assert (tokenizer.unit, [words[token] for token in ids]) == ("word", tokens)
    assert tokenizer.decode(ids) == " " + " ".join(tokens)


def test_unknown_words_are_reported_named_or_skipped():
    assert from_definition(word_definition(["<unk>", "to"]), None, []).spell("to go").replaced == {"go": "<unk>"}
    tokenizer = from_definition(word_definition(["to", "be"]), None, [])
    with pytest.raises(UnknownLetters, match="'gö' at position 3"):
        tokenizer.spell("to gö be gö")
    spelling = tokenizer.spell("to gö be gö", skip_unknown=True)
    assert (tokenizer.encode(spelling.text), spelling.skipped) == ([0, 1], ["gö"])
    with pytest.raises(LetterpressError, match="parts of words"):
        word_definition(["a", "e ", "th"])


def plain_bpe():
    library = tokenizers.Tokenizer(tokenizers.models.BPE())
    library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    library.train_from_iterator(TEXTS, tokenizers.trainers.BpeTrainer(vocab_size=40, show_progress=False))
    return library


def trained(kind):
    library = kind()
    library.train_from_iterator(
        TEXTS, vocab_size=300 if kind is tokenizers.ByteLevelBPETokenizer else 45, show_progress=False
    )
    return tokenizers.Tokenizer.from_str(library.to_str())


def byte_fallback():
    names = ["<unk>", "▁", "a", "▁a", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary, steps = {name: token for token, name in enumerate(names)}, tokenizers.decoders
    library = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [("▁", "a")], byte_fallback=True))
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    library.decoder = steps.Sequence([steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)])
    return library


@pytest.mark.parametrize(
    "make",
    [
        plain_bpe,
        byte_fallback,
        partial(trained, tokenizers.ByteLevelBPETokenizer),
        partial(trained, tokenizers.CharBPETokenizer),
        partial(trained, tokenizers.BertWordPieceTokenizer),
        partial(trained, tokenizers.SentencePieceBPETokenizer),
        partial(trained, tokenizers.SentencePieceUnigramTokenizer),
    ],
)
def test_pieces_add_up_to_what_any_tokenizer_decodes(make):
    library = make()
    tokenizer = from_definition(json.loads(library.to_str()), None, [])
    ids = library.encode(TEXTS[0], add_special_tokens=False).ids
    assert tokenizer.encode(TEXTS[0]) == ids
    assert tokenizer.decode(ids).strip() == library.decode(ids, skip_special_tokens=False)


def test_a_tokenizer_drops_no_letter_in_silence():
    with pytest.raises(UnknownLetters, match="'7' at position 4"):
        from_definition(json.loads(plain_bpe().to_str()), None, []).spell("the 7")


def test_a_chat_template_renders_as_in_transformers():
    source = """{% macro turn(m) %}<{{ m.role ~ '>' }}{{ m['content'] | trim | tojson }}{% endmacro %}
    {% set ns = namespace(count=0) %}
    {% for m in messages if m.role != 'system' %}
        {% set ns.count = ns.count + 1 %}{% filter upper %}{{ loop.index * '#' }}x{% endfilter %}
        {{ turn(m) + eos_token }}
    {% endfor %}{% if add_generation_prompt and not tools %}{{ ns.count ** 2 }}{% endif %}"""
    messages = [{"role": role, "content": " é<b> "} for role in ("system", "user", "assistant", "user")]
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_object=plain_bpe(), eos_token="</s>", chat_template=source)
    expected = theirs.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
    assert ChatTemplate(source, {"eos_token": "</s>"}).render(messages) == expected


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "more work"),
        ("{{ 'a' * 10000000000 }}", "more work"),
        ("{{ 9 ** 999999999 }}", "more work"),
        ("{% set n = namespace(s='a') %}{% for a in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "more work"),
        (
            "{% macro m(n) %}{% if n %}{% call m(n - 1) %}{% endcall %}{% call m(n - 1) %}{% endcall %}{% endif %}"
            "{{ caller and '' }}{% endmacro %}{{ m(60) }}",
            "more work",
        ),
        ("{{ 'a'.ljust(10000000000) }}", "ljust"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_chat_template_is_sandboxed_and_bounded(source, message):
    with pytest.raises(LetterpressError, match=message):
        ChatTemplate(source).render([{"role": "user", "content": "Hello"}])
