"""What int8 costs: each real model's loss on one text, in both precisions."""

from pathlib import Path

import numpy as np

from benchmarks.report import table
from benchmarks.workloads import DISTILGPT2, SMOLLM2
from letterpress.model.backends.base import Backend, Row
from letterpress.model.backends.startup import Launcher
from letterpress.model.hardware import usable_cores
from letterpress.model.locating import open_model
from letterpress.model.sampling.distribution import log_softmax
from letterpress.model.storage.model import Model
from letterpress.service.settings import Settings

MODELS = ("shakespeare", DISTILGPT2, SMOLLM2)
LETTERS = 20_000  # from the text's end, which training holds out
PIECE = 256  # tokens that are scored together, where the window allows


def losses(text_file: Path) -> str:
    """In nats a token. The KL divergence is the cost to expect on the model's own text, and has far less noise."""
    header = ["Model", "Tokens", "float32", "int8", "Cost", "KL divergence"]
    return table(header, [_line(name, text_file) for name in MODELS])


def pieces_of(model: Model, text_file: Path, letters: int) -> list[list[int]]:
    """The tokens of the text's end. Each piece begins with the last token of the one before."""
    text = text_file.read_text()[-letters:]
    tokens = model.tokenizer.encode(model.tokenizer.spell(text, skip_unknown=True).text)
    length = min(PIECE, model.architecture.window)
    return [tokens[start : start + length + 1] for start in range(0, len(tokens) - 1, length)]


def mean_losses(model: Model, pieces: list[list[int]]) -> np.ndarray:
    """The loss in float32, the loss in int8, and the KL divergence between the two."""
    backends, totals = [], np.zeros(3)
    for precision in ("float32", "int8"):
        with Launcher("kernel", "cpu", precision, usable_cores(), Settings().cache_dir) as launcher:
            backends.append(launcher.start(model, slots=1))
    for piece in pieces:
        exact, rounded = (_logprobs(backend, piece[:-1]) for backend in backends)
        truth = np.arange(len(piece) - 1), piece[1:]
        totals += -exact[truth].sum(), -rounded[truth].sum(), (np.exp(exact) * (exact - rounded)).sum()
    return totals / sum(len(piece) - 1 for piece in pieces)


def _line(name: str, text_file: Path) -> list[str]:
    model = open_model(name)
    pieces = pieces_of(model, text_file, LETTERS)
    tokens = sum(len(piece) - 1 for piece in pieces)
    in_float32, in_int8, divergence = mean_losses(model, pieces)
    figures = (in_float32, in_int8, in_int8 - in_float32, divergence)
    return [name.rpartition("/")[2], f"{tokens:,}", *(f"{figure:.4f}" for figure in figures)]


def _logprobs(backend: Backend, tokens: list[int]) -> np.ndarray:
    (result,) = backend.advance([Row(slot=0, tokens=tokens, cached=0, first_scored=0, keep_logits=True)])
    return log_softmax(result.logits, backend.vocabulary_size)
