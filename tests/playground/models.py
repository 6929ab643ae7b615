"""Tiny random models of each kind. A bias on their logits decides what they tend to write."""

import json

import numpy as np
import tokenizers

from letterpress.model.config import Architecture
from letterpress.model.storage.folder import write_model
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.subwords import SubwordTokenizer
from letterpress.model.tokenizers.words import WordTokenizer, word_definition
from tests.harness import ODD

KNOWN_NAMES = ["a", "e", "m", "n", "an", "am", "me", "emma"]


def names_model(folder, favoured=None):
    return _write(folder, LetterTokenizer("\naemn", 0, 0), favoured or {}, known_lines=KnownLines.of(KNOWN_NAMES))


def emoji_model(folder):
    """Bytes, a few words and a joiner. Its window is more than /inspect takes.

    An emoji takes several tokens, and as in GPT-2 the first of them also holds the space before it.
    """
    library = tokenizers.ByteLevelBPETokenizer()
    texts = ["a sword and a shield", "\u200d"] * 9 + [" 🙏", " 🚀", " 👩"]
    library.train_from_iterator(texts, 300, special_tokens=["<|end|>"])
    tokenizer = SubwordTokenizer(json.loads(library.to_str()), ends=[0])
    favoured = {" sword": 9, " shield": 9, "\u200d": 9, "<|end|>": 7}
    return _write(folder, tokenizer, favoured, {"window": 512, "blocks": 2, "heads": 16, "width": 32})


def words_model(folder):
    return _write(folder, WordTokenizer(word_definition(["the", "cat", "sat", "on", "mat", "."])), {})


def _write(folder, tokenizer, favoured, shape=ODD, **facts):
    architecture, generator = Architecture(len(tokenizer.pieces), **shape), np.random.default_rng(1)
    sizes = architecture.tensor_shapes()
    tensors = {name: generator.normal(0, 0.4, size).astype(np.float32) for name, size in sizes.items()}
    for text, bias in favoured.items():
        tensors["head.bias"][tokenizer.pieces.index(text.encode())] = bias
    write_model(Model(architecture, tokenizer, tensors, **facts), folder)
    return folder
