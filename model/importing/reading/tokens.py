"""A vocabulary in any of the forms that people keep one in."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.reading.checkpoint import Records, records_in
from letterpress.model.importing.reading.files import check_is_real, read_json
from letterpress.model.importing.reading.pickles import is_pickle, load_pickle
from letterpress.model.tokenizers.subwords import byte_level_definition
from letterpress.model.training.corpus import read_text

type Tokens = list[str] | dict[str, Any]  # in the order of their ids, or the content of a tokenizer.json
NO_TOKEN = ""  # stands at id 0 where a map leaves that to a start token, as makemore's does
HINTS = re.compile("itos|stoi|char|vocab|letters|idx|encod|decod|c2i|i2c|to_i|word|2id|id2")  # in a vocabulary's name


def read_vocabulary(path: Path) -> Tokens:
    if check_is_real(path).startswith(b"PK\3\4") or is_pickle(path.read_bytes()):
        content = load_pickle(path)
    elif path.suffix.lower() == ".json":
        content = read_json(path)
    else:
        return sorted(set(read_text([path])))
    if isinstance(content, dict) and isinstance(content.get("model"), dict):
        return content
    if path.name == "vocab.json" and path.with_name("merges.txt").exists():
        return byte_level_definition(path, path.with_name("merges.txt"))
    is_bundle = isinstance(content, list | tuple) and len(content) < 4  # such as (stoi, itos)
    records = [("vocab", item) for item in content] if is_bundle else records_in(content)
    tokens = tokens_of(content) or recorded_tokens(records)
    if tokens is None:
        raise LetterpressError(f"{path} holds no vocabulary: neither a list of tokens nor a stoi or itos map")
    return tokens


def recorded_tokens(records: Records) -> list[str] | None:
    """A map says each token's id outright, so it wins over a list."""
    named = [value for key, value in records if HINTS.search(key)]
    plausible = [value for value in named if not isinstance(value, str) or len(set(value)) == len(value) > 16]
    return next(filter(None, map(tokens_of, sorted(plausible, key=lambda value: not isinstance(value, dict)))), None)


def tokens_of(value: Any) -> list[str] | None:
    """From a string, a list, or a map in either direction. None for anything else."""
    if isinstance(value, Mapping) and value:
        is_itos = all(isinstance(item, str) for item in value.values())
        ids, names = (value.keys(), value.values()) if is_itos else (value.values(), value.keys())
        by_id = {"0": NO_TOKEN} | {str(token): name for token, name in zip(ids, names, strict=True)}
        value = [by_id.get(str(token)) for token in range(max(len(by_id), len(value)))]
    if isinstance(value, str | list | tuple) and len(value) > 1 and all(isinstance(name, str) for name in value):
        return list(value)
    return None
