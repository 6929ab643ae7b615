"""The vocabularies that a model may have been trained with."""

import contextlib
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.importing.foreign_tokenizers.converting import (
    as_custom,
    convert,
    from_tokenizer_json,
    is_sentencepiece,
)
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.importing.hugging_face.tokenizer import read_tokenizer
from letterpress.model.importing.reading.checkpoint import Records
from letterpress.model.importing.reading.tokens import NO_TOKEN, Tokens, read_vocabulary, recorded_tokens, tokens_of
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.custom.codec import Codec, functions_of
from letterpress.model.tokenizers.letters import LetterTokenizer, are_letters
from letterpress.model.tokenizers.words import from_definition, word_definition
from letterpress.model.training.corpus import lines_of, read_text

VOCABULARY_ADVICE = "give --corpus with the very text that it was trained on, or --vocab with its meta.pkl"
LINES_NEED_LETTERS = "lines=True needs a vocabulary of letters, with no newline but at id 0"
FILES_BESIDE = ("meta.pkl", "tokenizer.json", "vocab.json", "vocab.pkl", "stoi.json", "itos.json")
ROUND_SIZE = 64
MAX_PADDING = 1024  # rows of the token table beyond a tokenizer.json's; more would mean another model's file
GPT2, GPT2_SIZES = "openai-community/gpt2", (50257, 50304)  # nanoGPT pads the table to a round size


class Reading(NamedTuple):
    """A vocabulary, and the corpus as a model with that vocabulary would have seen it."""

    tokenizer: Tokenizer
    text: str
    source: str
    is_guess: bool = False  # made from the corpus, which may be the wrong one


def readings(size: int, records: Records, corpus: list[Path], vocab: Path | None, beside: Path) -> list[Reading]:
    """Those that fit a token table of `size` rows, the more usual first. `beside` is the checkpoint's folder."""
    text = read_text(corpus)
    if stated := read_vocabulary(vocab) if vocab else recorded_tokens(records):
        source = str(vocab) if vocab else "the checkpoint"
        return [Reading(tokenizer, text, source) for tokenizer in _fitting(stated, size, source)]

    found = [*_from_files(beside, size, text), *_from_corpus(corpus, size, text)]
    if not found and size in GPT2_SIZES:
        return [Reading(_gpt2_tokenizer(size), text, "GPT-2")]
    if not found and corpus:
        raise LetterpressError(
            f"the corpus has {len(set(text)):,} distinct letters, but the model has {size:,}; {VOCABULARY_ADVICE}"
        )
    if not found:
        raise LetterpressError(f"the checkpoint does not record its vocabulary; {VOCABULARY_ADVICE}")
    distinct: dict[tuple[Any, ...], Reading] = {}
    for reading in found:
        distinct.setdefault((reading.tokenizer.reads_lines, *reading.tokenizer.pieces), reading)
    return list(distinct.values())


def tokenizer_for(vocabulary: Any, size: int, lines: bool | None, model: Any = None) -> Tokenizer:
    """A tokenizer that a folder can keep, for what `export` is given and a `model` with `size` logits."""
    if converted := convert(vocabulary, size, model):
        if lines:
            raise LetterpressError(LINES_NEED_LETTERS)
        return converted
    tokens = tokens_of(vocabulary)
    if tokens is None and functions_of(vocabulary):
        raise DoesNotFit("the vocabulary is code, with its own encode and decode, and a folder holds no code")
    if tokens is None:
        raise LetterpressError(
            "the vocabulary must be a string, a list of strings, a stoi or itos dict with no id missing, or a "
            "tokenizer of tokenizers, transformers, tiktoken or SentencePiece. "
            "letterpress.load also takes any object with encode and decode"
        )
    if lines is None:
        lines = tokens[0] == NO_TOKEN
    for tokenizer in _fitting(tokens, size, "the vocabulary"):
        if tokenizer.reads_lines == lines:
            return tokenizer
    if lines:
        raise LetterpressError(LINES_NEED_LETTERS)
    raise LetterpressError(
        f"the vocabulary has {size - 1:,} tokens, but the model has {size:,}; "
        "if id 0 starts and ends each sample, as in makemore, give lines=True"
    )


def live_tokenizer(vocabulary: Any, size: int, lines: bool | None = None, model: Any = None) -> Tokenizer:
    """A tokenizer for what `load` is given. Where a folder could keep none, it calls the vocabulary's own code."""
    functions = functions_of(vocabulary)
    if functions is None:
        return tokenizer_for(vocabulary, size, lines, model)
    with contextlib.suppress(DoesNotFit):
        converted = convert(vocabulary, size, model)
        # Between two splits that are equally likely, SentencePiece chooses by a rounding that only it can repeat.
        if converted and not is_sentencepiece(vocabulary) and not lines:
            return converted
    custom = as_custom(vocabulary, Codec(*functions, size), model)
    letters = custom.letters or []
    if lines is None:  # as in a stoi whose ids begin at 1
        lines = bool(letters) and custom.undecodable == {0} and "\n" not in letters
    if lines and not letters:
        raise LetterpressError(LINES_NEED_LETTERS)
    return tokenizer_for([NO_TOKEN, *letters[1:]], size, lines) if lines else custom


def _fitting(tokens: Tokens, size: int, source: str) -> list[Tokenizer]:
    """The tokenizers that these tokens may stand for, in a table of `size` rows. Running text comes before lines."""
    found: list[Tokenizer]
    if isinstance(tokens, dict):
        tokenizer = from_tokenizer_json(tokens)
        count, found = len(tokenizer.pieces), [tokenizer] if 0 <= size - len(tokenizer.pieces) < MAX_PADDING else []
    else:
        if len(set(tokens)) < len(tokens):
            raise LetterpressError(f"{source} holds a token twice; give each token once, in the order of their ids")
        count, found = len(tokens), list(_from_list(tokens, size))
    if not found:
        raise LetterpressError(f"{source} has {count:,} tokens, but the model has {size:,}; give its own vocabulary")
    return found


def _from_list(tokens: list[str], size: int) -> Iterator[Tokenizer]:
    # A table may be padded to a round size, for speed. Any other gap means another vocabulary.
    is_padded = size % ROUND_SIZE == 0 and 0 < size - len(tokens) < ROUND_SIZE
    if tokens[0] != NO_TOKEN and (len(tokens) == size or is_padded):
        yield LetterTokenizer(tokens) if are_letters(tokens) else from_definition(word_definition(tokens), None, [])
    # In a list of lines, id 0 starts and ends each. Whatever the owner called it, we call it a newline.
    letters = tokens[1:] if len(tokens) == size else tokens
    if len(letters) == size - 1 and are_letters(letters) and "\n" not in letters:
        yield LetterTokenizer.of_lines(["\n", *letters])


def _gpt2_tokenizer(size: int) -> Tokenizer:
    from letterpress.model.importing.hugging_face.hub import HubModel  # other vocabularies need no HTTP client

    return read_tokenizer(FolderFiles(HubModel(GPT2, with_weights=False).folder()), size)


def _from_files(folder: Path, size: int, text: str) -> Iterator[Reading]:
    for path in (folder / name for name in FILES_BESIDE):
        with contextlib.suppress(LetterpressError, OSError):  # nobody said that it is this model's
            for tokenizer in _fitting(read_vocabulary(path), size, str(path)):
                yield Reading(tokenizer, text, str(path))


def _from_corpus(corpus: list[Path], size: int, clean: str) -> Iterator[Reading]:
    """Training code may have kept the BOM or the carriage returns, lowered the case, or composed the accents."""
    raw = "".join(path.read_bytes().decode() for path in corpus)
    with_bom = raw.replace("\r\n", "\n").replace("\r", "\n")
    for text in dict.fromkeys([clean, with_bom, raw, clean.lower(), unicodedata.normalize("NFC", clean)]):
        letters, letters_of_lines = sorted(set(text)), sorted(set("".join(lines_of(text))))
        words = sorted(set(text.split()))
        if len(letters) == size:
            yield Reading(LetterTokenizer(letters), text, "the corpus", is_guess=True)
        if len(letters_of_lines) == size - 1:
            yield Reading(LetterTokenizer.of_lines(["\n", *letters_of_lines]), text, "the corpus", is_guess=True)
        if len(words) == size and not are_letters(words):
            yield Reading(from_definition(word_definition(words), None, []), text, "the corpus", is_guess=True)
