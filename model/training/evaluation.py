"""How well a model predicts a text."""

import torch
from torch import Tensor
from torch.nn import functional

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.tokenizers.base import Tokenizer, letters_begun
from letterpress.model.training.corpus import PADDING, inputs_and_targets, rows_of

SCORES_PER_BATCH = 1 << 24
TOKENS_PER_BATCH = 1 << 11


@torch.no_grad()
def token_losses(gpt: GPT, rows: Tensor) -> Tensor:
    """The nats of each of rows[:, 1:], and NaN for padding."""
    tokens_per_batch = min(TOKENS_PER_BATCH, SCORES_PER_BATCH // gpt.shape.vocabulary_size)
    losses = torch.zeros(len(rows), rows.shape[1] - 1, dtype=torch.float64)
    size = max(1, tokens_per_batch // rows.shape[1])
    for batch, out in zip(rows.split(size), losses.split(size), strict=True):
        inputs, targets = inputs_and_targets(batch, gpt.head.weight.device)
        nats = functional.cross_entropy(gpt(inputs).flatten(0, 1), targets.flatten(), reduction="none")
        out[:, : targets.shape[1]] = nats.view(targets.shape).nan_to_num(100).cpu()
    return losses.masked_fill(rows[:, 1:] == PADDING, torch.nan)


def nats_per_letter(gpt: GPT, tokenizer: Tokenizer, text: str, stride: int | None = None) -> tuple[float, int]:
    """The loss and the count of letters behind it, over windows that do not overlap or that move by `stride`."""
    window = gpt.shape.window
    if stride and tokenizer.start is not None:
        raise LetterpressError("--stride is for running text, and this model reads one line at a time")
    if stride and stride > window:
        raise LetterpressError(f"--stride must be at most the model's window of {window}")
    if len(tokenizer.encode(text[:1000])) < 2 or not text.strip():
        raise LetterpressError("there is too little text to score; give more, or use --whole")
    rows = rows_of(text, tokenizer, window, stride)
    losses = token_losses(gpt, rows)
    losses[1:, : window - (stride or window)] = torch.nan  # an earlier window has scored these
    lengths = torch.tensor([letters_begun(piece) for piece in tokenizer.pieces])
    letters = int(lengths[rows[:, 1:][~losses.isnan()]].sum())
    return losses.nansum().item() / letters, letters
