import pytest
from hypothesis import given
from hypothesis import strategies as st

from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.spelling import UnknownLetters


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
