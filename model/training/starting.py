"""The model that a run starts from: random weights, or another model with room for the new text."""

import dataclasses

import numpy as np
import torch
from torch import nn

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.training.recipe import Recipe

MAX_SUBWORD_PARAMETERS = 30_000_000  # beyond this, a CPU takes hours over a small text
INITIAL_DEVIATION = 0.02


def untrained(text: str, recipe: Recipe) -> Model:
    gpt, generator = GPT(recipe.architecture), torch.Generator().manual_seed(recipe.seed)
    for name, parameter in gpt.named_parameters():
        if parameter.ndim == 2:
            nn.init.normal_(parameter, 0, INITIAL_DEVIATION, generator)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    letters = sorted(set(text))
    tokenizer = LetterTokenizer.of_lines(letters) if recipe.lines else LetterTokenizer(letters)
    known_lines = KnownLines.of(text.split("\n")) if recipe.lines else None
    return Model(recipe.architecture, tokenizer, gpt.tensors(), known_lines=known_lines)


def tokenizer_for(text: str, source: Model, lines: bool) -> Tokenizer:
    """The source's tokens keep their ids. A letter model gets the letters that it lacks, after its own."""
    tokenizer, parameters = source.tokenizer, source.architecture.parameters
    if tokenizer.letters is not None:
        letters = tokenizer.letters + sorted(set(text).difference(tokenizer.letters))
        return LetterTokenizer.of_lines(letters) if lines else LetterTokenizer(letters, tokenizer.start, tokenizer.end)
    if parameters > MAX_SUBWORD_PARAMETERS:
        raise LetterpressError(
            f"{source.name} is a {tokenizer.unit} model of {parameters:,} parameters, and --from takes one of at most "
            f"{MAX_SUBWORD_PARAMETERS:,}; fine-tune it with transformers, and serve the folder that it saves"
        )
    if lines:
        raise LetterpressError(f"--lines is for letter models, and {source.name} is a {tokenizer.unit} model")
    return tokenizer


def adapted(text: str, source: Model, tokenizer: Tokenizer, recipe: Recipe) -> Model:
    """A copy of `source` with the recipe's vocabulary and window."""
    known_lines = KnownLines.of(text.split("\n")) if recipe.lines else None
    if known_lines and source.known_lines:
        known_lines = KnownLines(np.union1d(known_lines.digests, source.known_lines.digests))
    tensors = _grown_tensors(source, recipe.architecture, np.random.default_rng(recipe.seed))
    return dataclasses.replace(
        source,
        architecture=recipe.architecture,
        tokenizer=tokenizer,
        tensors=tensors,
        known_lines=known_lines,
        verification=None,
        padding_ids=0,
    )


def _grown_tensors(source: Model, shape: Architecture, random: np.random.Generator) -> dict[str, np.ndarray]:
    """A new letter or position is drawn like the old ones. Near their mean, new letters are slow to move apart."""
    tensors = {}
    for name, (rows, *columns) in shape.tensor_shapes().items():
        old = source.tensors[name]
        new = random.normal(old.mean(axis=0), old.std(axis=0), (rows - len(old), *columns))
        tensors[name] = np.concatenate([old, new], dtype=np.float32)
    return tensors
