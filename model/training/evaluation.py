"""How well a model predicts a text."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.model.training.rows import PADDING, Rows, inputs_and_targets, tokens_per_pass

NATS_OF_AN_OVERFLOW = 100

type Forward = Callable[[GPT, Tensor], Tensor]  # tokens -> logits


class Loss(NamedTuple):
    nats_per_letter: float
    letters: int


@torch.no_grad()
def token_losses(gpt: GPT, padded: Tensor, forward: Forward = GPT.forward, most_tokens: int | None = None) -> Tensor:
    """The nats of each of padded[:, 1:], and NaN for padding. A pass reads up to `most_tokens`."""
    losses = []
    for batch in padded.split(max(1, (most_tokens or tokens_per_pass(gpt.shape)) // (padded.shape[1] - 1))):
        inputs, targets = inputs_and_targets(batch, gpt.head.weight.device)
        nats = functional.cross_entropy(forward(gpt, inputs).flatten(0, 1), targets.flatten(), reduction="none")
        losses.append(nats.view(targets.shape).nan_to_num(NATS_OF_AN_OVERFLOW, NATS_OF_AN_OVERFLOW).cpu().double())
    return torch.cat(losses).masked_fill(padded[:, 1:] == PADDING, torch.nan)


def loss_on_rows(gpt: GPT, tokenizer: Tokenizer, rows: Rows, overlap: int = 0) -> Loss:
    """Each row but the first begins with `overlap` targets that the row before it has scored."""
    letters_of = torch.tensor([letters_begun(piece) for piece in tokenizer.pieces])
    nats, letters = 0.0, 0
    for indices in rows.passes(gpt.shape):
        padded = rows[indices].padded()
        losses = token_losses(gpt, padded)
        losses[indices > 0, :overlap] = torch.nan
        nats += losses.nansum().item()
        letters += int(letters_of[padded[:, 1:][~losses.isnan()]].sum())
    return Loss(nats / max(1, letters), letters)


def loss_on_text(gpt: GPT, tokenizer: Tokenizer, text: str, stride: int | None = None) -> Loss:
    """Over windows that do not overlap, or that move by `stride`."""
    window = gpt.shape.window
    if stride and tokenizer.reads_lines:
        raise LetterpressError("--stride is for running text, and this model reads one line at a time")
    if stride and stride > window:
        raise LetterpressError(f"--stride must be at most the model's window of {window}")
    rows = Rows.of(text, tokenizer, window, stride)
    if rows.target_count < 1 or not text.strip():
        raise LetterpressError("there is too little text to score; give more, or use --whole")
    return loss_on_rows(gpt, tokenizer, rows, overlap=window - stride if stride else 0)
