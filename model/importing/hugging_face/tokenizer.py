"""The tokenizer that transformers would build from a model's files, or that it has built."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.importing.hugging_face.tokenizer_classes import DEFAULT_TOKENS, apply_rules, class_with_own_rules
from letterpress.model.tokenizers.chat import ChatTemplate, default_template
from letterpress.model.tokenizers.subwords import (
    END_OF_TEXT,
    SubwordTokenizer,
    byte_level_definition,
    load_library,
    wrapping_tokens,
)
from letterpress.model.tokenizers.words import from_definition

# Those that the tokenizer lacks get their ids in this order.
USUAL_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
ADDED_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def read_tokenizer(files: FolderFiles, table_rows: int, ends: Sequence[int] = ()) -> SubwordTokenizer:
    """`ends` are those that the model's config names. Without a usable one, the tokenizer's own ends a text."""
    options = files.json("tokenizer_config.json")
    if "added_tokens_decoder" not in options:  # older folders keep the names apart
        options |= files.json("special_tokens_map.json")
    if options.get("split_special_tokens"):
        raise LetterpressError("its tokenizer sets split_special_tokens, which Letterpress does not do")
    whole = files.json("tokenizer.json")
    definition = whole or _from_merges(files)
    library = load_library(definition)
    if tokenizer_class := class_with_own_rules(files.json("config.json"), options, definition):
        apply_rules(tokenizer_class, library, options)
        options = DEFAULT_TOKENS[tokenizer_class] | options
    named = _named_tokens(options)
    _add_tokens(library, files, options, named)

    start = wrapping_tokens(library)[0]
    if not whole and options.get("add_bos_token"):  # a tokenizer.json has the last word on this
        start = library.token_to_id(named.get("bos_token", END_OF_TEXT))
    file = files.find("chat_template.jinja")
    template = default_template(file.read_text(encoding="utf-8") if file else options.get("chat_template"), named)
    return _for_table(library, table_rows, start, ends, named, template)


def from_transformers(tokenizer: Any, table_rows: int, ends: Sequence[int] = ()) -> SubwordTokenizer:
    """`ends` are those at which the model's `generate` stops. Without a usable one, the tokenizer's own ends a text."""
    library, named = load_library(json.loads(tokenizer.backend_tokenizer.to_str())), tokenizer.special_tokens_map
    template = default_template(tokenizer.chat_template, named)
    return _for_table(library, table_rows, wrapping_tokens(library)[0], ends, named, template)


def listed_ends(eos_token_id: int | Iterable[int] | None) -> list[int]:
    """transformers records no end token, one, or several."""
    if eos_token_id is None:
        return []
    return list(eos_token_id) if isinstance(eos_token_id, Iterable) else [eos_token_id]


def _for_table(
    library: Any,
    table_rows: int,
    start: int | None,
    ends: Sequence[int],
    named: dict[str, str],
    template: ChatTemplate | None,
) -> SubwordTokenizer:
    definition = json.loads(library.to_str())
    # A pad token is often added without a row in the table. The model can neither read nor write it.
    definition["added_tokens"] = [token for token in definition["added_tokens"] if token["id"] < table_rows]
    known = range(min(table_rows, library.get_vocab_size()))
    own_ends: list[Any] = [library.token_to_id(named.get("eos_token", END_OF_TEXT)), wrapping_tokens(library)[1]]
    usable = [token for token in ends if token in known] or [token for token in own_ends if token in known][:1]
    return from_definition(definition, start, list(dict.fromkeys(usable)), template)


def _from_merges(files: FolderFiles) -> dict[str, Any]:
    vocabulary, merges = files.find("vocab.json"), files.find("merges.txt")
    if not vocabulary or not merges:
        raise LetterpressError("it has no tokenizer.json; save one there with tokenizer.save_pretrained")
    return byte_level_definition(vocabulary, merges)


def _named_tokens(options: dict[str, Any]) -> dict[str, str]:
    """Special tokens by their roles, such as eos_token or image_token. A chat template knows them by these names."""
    roles = {role: options.get(role) for role in (*USUAL_ROLES, *options) if role.endswith("_token")}
    for more in (options.get("model_specific_special_tokens"), options.get("extra_special_tokens")):
        roles |= more if isinstance(more, dict) else {}
    return {role: _content(token) for role, token in roles.items() if token and isinstance(token, str | dict)}


def _add_tokens(library: Any, files: FolderFiles, options: dict[str, Any], named: dict[str, str]) -> None:
    """Add the tokens that the other files list. They are matched whole, wherever they stand."""
    from tokenizers import AddedToken

    extra = options.get("extra_special_tokens")
    unnamed = extra if extra and isinstance(extra, list) else options.get("additional_special_tokens") or []
    special = [*named.values(), *map(_content, unnamed)]
    present = {token.content for token in library.get_added_tokens_decoder().values()}
    listed = options.get("added_tokens_decoder") or {
        token: {"content": content, "special": content in special, "normalized": content not in special}
        for content, token in files.json("added_tokens.json").items()
        if content not in present
    }
    entries = [listed[token] for token in sorted(listed, key=int)]
    present |= {entry["content"] for entry in entries}
    entries += [{"content": name, "special": True} for name in special if name not in present]
    for entry in entries:
        given = {option: entry[option] for option in ADDED_TOKEN_OPTIONS if option in entry}
        library.add_tokens([AddedToken(entry["content"], **given)])


def _content(token: str | dict[str, Any]) -> str:
    return token if isinstance(token, str) else token["content"]
