"""The vocabularies that a checkpoint may have been trained with."""

import io
import json
import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.convert import MOST_PADDING
from letterpress.model.importing.hugging_face.files import HubFiles
from letterpress.model.importing.hugging_face.tokenizer import read_tokenizer
from letterpress.model.importing.reading.checkpoint import check_is_real
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.subwords import END_OF_TEXT, SubwordTokenizer
from letterpress.model.training.corpus import lines_of, read_text

VOCABULARY_KEYS = ("itos", "stoi", "char", "vocab", "letters", "idx", "encod", "decod", "c2i", "i2c", "to_i")
VOCABULARY_ADVICE = "give --corpus with the very text that it was trained on, or --vocab with its meta.pkl"
GPT2_SIZES = (50257, 50304)  # nanoGPT pads the table to a multiple of 64


class Reading(NamedTuple):
    """A vocabulary, and the corpus as a model with that vocabulary would have seen it."""

    tokenizer: Tokenizer
    text: str
    source: str
    is_guess: bool = False  # made from the corpus, which may be the wrong one


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("not plain data")


def readings(size: int, records: list[tuple[str, Any]], corpus: list[Path], vocab: Path | None) -> list[Reading]:
    """Those that have `size` tokens, the more usual first. One that reads lines has a start token."""
    text = read_text(corpus)
    given = _read_vocabulary(vocab) if vocab else _letters_in(records)
    if isinstance(given, Tokenizer) or (given is None and size in GPT2_SIZES):
        tokenizer = given or read_tokenizer(HubFiles("openai-community/gpt2"), size)
        if not 0 <= size - len(tokenizer.pieces) < MOST_PADDING:
            raise LetterpressError(f"{vocab} has {len(tokenizer.pieces):,} tokens, but the model has {size:,}")
        return [Reading(tokenizer, text, f"subwords, from {vocab or 'GPT-2'}")]
    if given is not None:
        source = str(vocab) if vocab else "the checkpoint"
        options = [(given, False, text), (["\n", *given[1:]], True, text), (["\n", *given], True, text)]
    elif corpus:
        source, options = "the corpus", list(_from_corpus(corpus, text))
    else:
        raise LetterpressError(f"the checkpoint does not record its vocabulary; {VOCABULARY_ADVICE}")

    fitting = [option for option in options if len(option[0]) == len(set(option[0])) == size]
    if not fitting:
        raise LetterpressError(
            f"{source} has {len(options[0][0]):,} distinct letters, but the model has {size:,}; {VOCABULARY_ADVICE}"
        )
    found: dict[tuple[tuple[str, ...], bool], Reading] = {}
    for letters, lines, seen in fitting:
        if all(len(letter) == 1 for letter in letters):
            tokenizer = LetterTokenizer(letters, *((0, 0) if lines else ()))
            reading = Reading(tokenizer, seen, f"{size} letters, from {source}", is_guess=given is None)
            found.setdefault((tuple(letters), lines), reading)
    if not found:
        odd = next(letter for letter in fitting[0][0] if len(letter) != 1)
        raise LetterpressError(f"{source} holds the token {odd[:40]!r}; only single letters and GPT-2's subwords work")
    return list(found.values())


def _from_corpus(corpus: list[Path], clean: str) -> Iterator[tuple[list[str], bool, str]]:
    """Training code may have kept the BOM or the carriage returns, or lowered the case."""
    raw = "".join(path.read_bytes().decode() for path in corpus)
    for text in dict.fromkeys([clean, raw.replace("\r\n", "\n").replace("\r", "\n"), raw, clean.lower()]):
        yield sorted(set(text)), False, text
        yield ["\n", *sorted(set("".join(lines_of(text))))], True, text


def _read_vocabulary(path: Path) -> list[str] | Tokenizer:
    try:
        if check_is_real(path).startswith(b"\x80"):
            content = _PlainData(io.BytesIO(path.read_bytes())).load()
        elif path.suffix.lower() == ".json":
            content = json.loads(path.read_bytes())
        else:
            return sorted(set(read_text([path])))
    except (LetterpressError, OSError):
        raise
    except Exception:
        raise LetterpressError(
            f"{path} is damaged, or holds more than plain data; save the letters as a JSON list"
        ) from None
    if isinstance(content, dict) and isinstance(content.get("model"), dict):
        return SubwordTokenizer(
            content, None, [token["id"] for token in content["added_tokens"] if token["content"] == END_OF_TEXT]
        )
    entries = [*content.items()] if isinstance(content, dict) else []
    entries += [("vocab", item) for item in content] if isinstance(content, list | tuple) and len(content) < 4 else []
    letters = _letters(content) or _letters_in([(str(key).lower(), value) for key, value in entries])
    if letters is None:
        raise LetterpressError(f"{path} holds no vocabulary: neither a list of letters nor a stoi or itos map")
    return letters


def _letters_in(records: list[tuple[str, Any]]) -> list[str] | None:
    """A map says each letter's id outright, so it wins over a list."""
    named = [value for key, value in records if any(hint in key for hint in VOCABULARY_KEYS)]
    plausible = [value for value in named if not isinstance(value, str) or len(set(value)) == len(value) > 16]
    return next(filter(None, map(_letters, sorted(plausible, key=lambda value: not isinstance(value, dict)))), None)


def _letters(value: Any) -> list[str] | None:
    """The tokens in id order, from a string, a list, or a map in either direction."""
    if isinstance(value, dict) and value:
        pairs = (
            value.items()
            if all(isinstance(item, str) for item in value.values())
            else zip(value.values(), value, strict=True)
        )
        by_id = {str(token): letter for token, letter in pairs}
        first = 0 if "0" in by_id else 1  # makemore leaves 0 for the start token
        value = [by_id.get(str(token)) for token in range(first, first + len(value))]
    if isinstance(value, str | list | tuple) and len(value) > 1 and all(isinstance(letter, str) for letter in value):
        return list(value)
    return None
