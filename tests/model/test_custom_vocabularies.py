"""Vocabularies that are only an encode and a decode. Their own code gives the right tokens and the right text."""

import dataclasses
import random
import re
from collections import Counter
from pathlib import Path

import pytest
import torch

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.vocabulary import live_tokenizer, tokenizer_for
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.tokenizers.spelling import UnknownLetters
from tests.harness import random_model
from tests.model.vocabularies import CORPUS

TEXT = " ".join(CORPUS[:3])
PROMPTS = ["The quick brown fox", *CORPUS[:3]]


class Table:
    """Tokens in a list. `split` and `join` are the owner's rules, and `wrap` is what encode does with the ids."""

    def __init__(self, split, join="".join, names=(), first_id=0, wrap=list):
        tokens = [*names, *sorted({token for text in (TEXT, *PROMPTS) for token in split(text)})]
        self.itos = dict(enumerate(tokens, first_id))
        self.stoi = {name: token for token, name in self.itos.items()}
        self.split, self.join, self.wrap, self.size = split, join, wrap, first_id + len(tokens)

    def encode(self, text):
        return self.wrap([self.stoi[name] for name in self.split(text)])

    def decode(self, ids):
        return self.join([self.itos[token] for token in ids])


class BytePairs:
    def __init__(self, errors="replace", first_space=""):
        self.bytes, self.merges = [bytes([byte]) for byte in range(256)], []
        self.errors, self.first_space, self.size = errors, first_space, 296
        while len(self.bytes) < self.size:
            ids = self.encode(TEXT + " 日本 語語 😀😁 ééà" * 2)
            (left, right), _ = Counter(zip(ids, ids[1:], strict=False)).most_common(1)[0]
            self.merges.append((left, right))
            self.bytes.append(self.bytes[left] + self.bytes[right])

    def encode(self, text):
        ids = (self.first_space + text).encode().decode("latin-1")
        for token, (left, right) in enumerate(self.merges, 256):
            ids = ids.replace(chr(left) + chr(right), chr(token))
        return list(map(ord, ids))

    def decode(self, ids):
        return b"".join(self.bytes[token] for token in ids).decode(errors=self.errors).removeprefix(self.first_space)


def words_and_marks(text):
    return re.findall(r"\w+|[^\w\s]", text)


def marked_halves(text):
    return [part for word in text.split() for part in ([word[:2] + "@@", word[2:]] if word[2:] else [word])]


def tidy(words):
    return re.sub(r"([($]) ", r"\1", re.sub(r" ([,.?!;)])", r"\1", " ".join(words)))


VOCABULARIES = {
    "letters": (lambda: Table(list), "letter"),
    "letters in a tensor": (lambda: Table(list, wrap=lambda ids: torch.tensor([ids], dtype=torch.int64)), "letter"),
    "lower case letters": (lambda: Table(lambda text: list(text.lower())), "letter"),
    "letters after a start token": (lambda: Table(list, names=["<s>"], wrap=lambda ids: [0, *ids]), "letter"),
    "two start tokens": (lambda: Table(list, names=["<s>", "[EN]"], wrap=lambda ids: [0, 1, *ids]), "letter"),
    "ids that do not decode": (lambda: Table(list, first_id=3), "letter"),
    "a decoder that strips": (lambda: Table(list, lambda letters: "".join(letters).strip()), "letter"),
    "words": (lambda: Table(str.split, " ".join), "word"),
    "empty words": (lambda: Table(lambda text: text.split(" "), " ".join), "word"),
    "spaces as words": (lambda: Table(lambda text: re.split(r"([,.\s])", text)), "subword"),
    "words with tidy marks": (lambda: Table(words_and_marks, tidy), "word"),
    "halves of words": (lambda: Table(marked_halves, lambda parts: " ".join(parts).replace("@@ ", "")), "word"),
    "byte pairs": (BytePairs, "subword"),
    "byte pairs after a space": (lambda: BytePairs(first_space=" "), "subword"),
    "byte pairs that ignore errors": (lambda: BytePairs("ignore"), "subword"),
}


def written(tokenizer, context, tokens, generator):
    """The sample's text, with its tokens handed over a few at a time."""
    reader, utf8 = tokenizer.piece_reader(context), b""
    while tokens:
        count = generator.randint(1, 5)
        utf8 += b"".join(reader(tokens[:count], len(tokens) <= count))
        tokens = tokens[count:]
    return utf8.decode(errors="replace")


@pytest.mark.parametrize("name", VOCABULARIES)
def test_the_owners_tokens_and_the_owners_text(name):
    make, unit = VOCABULARIES[name]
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
    theirs = VOCABULARIES[name][0]()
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
