"""The tokenizer that transformers would build from a model's files."""

import json
from collections.abc import Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.tokenizers.chat import ChatTemplate
from letterpress.model.tokenizers.subwords import (
    END_OF_TEXT,
    SubwordTokenizer,
    byte_level_definition,
    load_library,
    wrapping_tokens,
)
from letterpress.model.tokenizers.words import from_definition

NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
ADDED_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer(files: FolderFiles, table_rows: int, ends: Sequence[int] = ()) -> SubwordTokenizer:
    """`ends` are those that the model's config names. Without a usable one, the tokenizer's own ends a text."""
    options = files.json("tokenizer_config.json")
    if "added_tokens_decoder" not in options:  # older folders keep the names apart
        options |= files.json("special_tokens_map.json")
    whole = files.json("tokenizer.json")
    library = load_library(whole or _from_merges(files))
    named = {role: _content(options[role]) for role in NAMED_TOKENS if options.get(role)}
    _add_tokens(library, files, options, named)

    definition = json.loads(library.to_str())
    # A pad token is often added without a row in the table. The model can neither read nor write it.
    definition["added_tokens"] = [token for token in definition["added_tokens"] if token["id"] < table_rows]
    splitter = definition["pre_tokenizer"] or {}
    if splitter.get("type") == "ByteLevel" and options.get("add_prefix_space") is not None:
        splitter["add_prefix_space"] = options["add_prefix_space"]

    start = wrapping_tokens(library)[0]
    if not whole and options.get("add_bos_token"):  # a tokenizer.json has the last word on this
        start = library.token_to_id(named.get("bos_token", END_OF_TEXT))
    known = range(min(table_rows, library.get_vocab_size()))
    own_end = library.token_to_id(named.get("eos_token", END_OF_TEXT))
    usable = [token for token in ends if token in known] or [token for token in [own_end] if token in known]
    return from_definition(definition, start, list(dict.fromkeys(usable)), _chat_template(files, options, named))


def _from_merges(files: FolderFiles) -> dict[str, Any]:
    vocabulary, merges = files.find("vocab.json"), files.find("merges.txt")
    if not vocabulary or not merges:
        raise LetterpressError("it has no tokenizer.json; save one there with tokenizer.save_pretrained")
    return byte_level_definition(vocabulary, merges)


def _add_tokens(library: Any, files: FolderFiles, options: dict[str, Any], named: dict[str, str]) -> None:
    """Those that the other files list and the tokenizer lacks. They are matched whole, wherever they stand."""
    from tokenizers import AddedToken

    extra = options.get("additional_special_tokens") or options.get("extra_special_tokens") or []
    special = [*named.values(), *map(_content, extra.values() if isinstance(extra, dict) else extra)]
    listed = options.get("added_tokens_decoder") or {
        token: {"content": content, "special": content in special, "normalized": content not in special}
        for content, token in files.json("added_tokens.json").items()
    }
    entries = [listed[token] for token in sorted(listed, key=int)]
    entries += [{"content": name, "special": True} for name in special]
    present = {token.content for token in library.get_added_tokens_decoder().values()}
    for entry in entries:
        if entry["content"] not in present:
            present.add(entry["content"])
            given = {option: entry[option] for option in ADDED_TOKEN_OPTIONS if option in entry}
            library.add_tokens([AddedToken(entry["content"], **given)])


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]


def _chat_template(files: FolderFiles, options: dict[str, Any], named: dict[str, str]) -> ChatTemplate | None:
    file = files.find("chat_template.jinja")
    source = file.read_text(encoding="utf-8") if file else options.get("chat_template")
    if isinstance(source, list):
        source = next((each["template"] for each in source if each["name"] == "default"), None)
    return ChatTemplate(source, named) if source else None
