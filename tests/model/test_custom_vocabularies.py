"""Vocabularies that are only an encode and a decode. Their own code gives the right tokens and the right text."""

import dataclasses
import random
import re
from pathlib import Path

import pytest
import torch

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.vocabulary import live_tokenizer, tokenizer_for
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.tokenizers.spelling import UnknownLetters
from tests.harness import random_model
from tests.model.vocabularies import CUSTOM, PROMPTS, BytePairs, Table, tidy, words_and_marks


def written(tokenizer, context, tokens, generator):
    """The sample's text, with its tokens handed over a few at a time."""
    reader, utf8 = tokenizer.piece_reader(context), b""
    while tokens:
        count = generator.randint(1, 5)
        utf8 += b"".join(reader(tokens[:count], len(tokens) <= count))
        tokens = tokens[count:]
    return utf8.decode(errors="replace")


@pytest.mark.parametrize("name", CUSTOM)
def test_the_owners_tokens_and_the_owners_text(name):
    make, unit = CUSTOM[name]
    theirs, generator = make(), random.Random(1)
    ours = live_tokenizer(theirs, theirs.size + 7)
    assert (ours.unit, len(ours.pieces)) == (unit, theirs.size)
    for prompt in PROMPTS:
        context = ours.context(ours.encode(prompt))
        assert ours.spell(prompt).text == prompt
        assert context == torch.as_tensor(theirs.encode(prompt)).flatten().tolist()
        for length in (1, 2, 3, 5, 8, 13, 400):
            tokens = generator.choices(list(getattr(theirs, "itos", range(theirs.size))), k=length)
            expected = theirs.decode(context + tokens)[len(theirs.decode(context)) :]
            assert written(ours, context, tokens, generator) == expected


@pytest.mark.parametrize("errors", ["replace", "strict"])
def test_tokens_that_hold_parts_of_characters_get_their_bytes(errors):
    theirs = BytePairs(errors)
    ours, never_in_utf8 = live_tokenizer(theirs, theirs.size), {0xC0, 0xC1, *range(0xF5, 0x100)}
    assert {token for token, piece in enumerate(ours.pieces) if piece != theirs.bytes[token]} == never_in_utf8


def test_an_id_that_does_not_decode_writes_nothing():
    theirs = Table(words_and_marks, tidy, first_id=2)
    ours, (the, fox) = live_tokenizer(theirs, theirs.size), theirs.encode("the fox")
    assert (written(ours, [the], [0, fox, 1, the], random.Random(0)), ours.special) == (" fox the", {0, 1})


def test_start_and_end_tokens_that_encode_adds():
    def join(words):
        return " ".join(word for word in words if word[0] != "<")

    theirs = Table(str.split, join, names=["<s>", "</s>"], wrap=lambda ids: [0, *ids, 1])
    ours = live_tokenizer((theirs.encode, theirs.decode), theirs.size)
    assert (ours.start, ours.ends, ours.context(ours.encode("the fox"))) == (0, (1,), theirs.encode("the fox")[:-1])
    assert written(ours, ours.context([]), theirs.encode("the fox")[1:], random.Random(0)) == "the fox"


def test_letters_that_encode_refuses_are_respelt_named_or_skipped():
    theirs = Table(list)
    ours = live_tokenizer(theirs, theirs.size)
    assert ours.spell("Zoe’s").text == "zoe's"
    with pytest.raises(UnknownLetters, match="'☃' at position 4"):
        ours.spell("the ☃")
    assert ours.spell("th☃e", skip_unknown=True).text == "the"


@pytest.mark.parametrize(
    ("name", "kept", "unknown"),
    [
        ("words", "the fox", "zebra,"),
        ("empty words", "the fox", "zebra,"),
        ("words with tidy marks", "the, fox", "zebra"),
        ("spaces as words", "the , fox", "zebra"),
    ],
)
def test_words_that_encode_refuses_are_named_or_skipped(name, kept, unknown):
    theirs = CUSTOM[name][0]()
    if name == "empty words":
        del theirs.stoi[""]  # so the gap that a skipped word leaves is refused too
    ours = live_tokenizer(theirs, theirs.size)
    with pytest.raises(UnknownLetters, match=f"'{unknown}' at position 4"):
        ours.spell("the zebra, fox")
    spelling = ours.spell("the zebra, fox", skip_unknown=True)
    assert (ours.encode(spelling.text), spelling.skipped) == (theirs.encode(kept), [unknown])


def test_letters_whose_ids_begin_at_1_are_lines():
    theirs = Table(lambda text: re.findall("[a-z]", text), first_id=1)
    ours = live_tokenizer(theirs, theirs.size)
    assert (ours.reads_lines, ours.context(ours.encode("emma"))) == (True, [0, *theirs.encode("emma")])
    assert not live_tokenizer(theirs, theirs.size, lines=False).reads_lines


def test_an_id_beyond_the_models_never_reaches_it():
    ours = live_tokenizer((lambda text: list(map(ord, text)), lambda ids: "".join(map(chr, ids))), 128)
    assert ours.spell("café").text == "cafe"
    with pytest.raises(LetterpressError, match="gave the id 233 to a model of 128"):
        ours.encode("café")


def test_code_is_not_stored_and_code_that_fails_is_quoted():
    theirs = Table(list)
    with pytest.raises(DoesNotFit, match="a folder holds no code"):
        tokenizer_for(theirs, theirs.size, None)
    model = read_model(random_model(Path("letters"), letters=list(theirs.stoi)))
    with pytest.raises(LetterpressError, match="a folder holds no code"):
        write_model(dataclasses.replace(model, tokenizer=live_tokenizer(theirs, theirs.size)), Path("mine"))
    with pytest.raises(
        LetterpressError, match="decode failed .AttributeError: 'list' object has no attribute 'tolist'"
    ):
        live_tokenizer((theirs.encode, lambda ids: theirs.decode(ids.tolist())), theirs.size)
    with pytest.raises(LetterpressError, match="encode failed .TypeError"):
        live_tokenizer((lambda text, bos: [], theirs.decode), theirs.size)
