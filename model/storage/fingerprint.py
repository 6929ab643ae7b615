"""A short name for a model that is equal for two models that give the same text."""

import dataclasses
import hashlib

from letterpress.model.config import Architecture
from letterpress.model.tokenizers.base import Tokenizer

# Users compare fingerprints across releases, so this list and the way it is written out never change.
FORMAT_1_FIELDS = (
    "vocabulary_size",
    "window",
    "blocks",
    "heads",
    "width",
    "head_size",
    "mlp_width",
    "activation",
    "tied",
    "attention_output",
    "qkv_bias",
    "linear_bias",
    "norm_bias",
    "head_bias",
)


def fingerprint(weights_checksum: str, architecture: Architecture, tokenizer: Tokenizer, padding_ids: int) -> str:
    settings = ", ".join(f"{name}={value!r}" for name, value in _stated_fields(architecture).items())
    tokens = f"{tokenizer.pieces!r}, {tokenizer.start!r}, {tokenizer.end!r}"
    text = f"({weights_checksum!r}, Architecture({settings}), {tokens})"
    beyond_format_1 = {"other_ends": tokenizer.ends[1:], "padding_ids": padding_ids}
    text += "".join(f", {name}={value!r}" for name, value in beyond_format_1.items() if value)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _stated_fields(architecture: Architecture) -> dict[str, object]:
    """Format 1's fields, then any other that is not at its default: adding a field changes no existing model."""
    fields = dataclasses.asdict(architecture)
    first = {name: fields.pop(name) for name in FORMAT_1_FIELDS}
    plain = Architecture(**first)
    return first | {name: value for name, value in sorted(fields.items()) if value != getattr(plain, name)}
