"""How well a model predicts a text."""

import torch
from torch import Tensor
from torch.nn import functional

from model.gpt import GPT
from model.training.corpus import PADDING, inputs_and_targets

SCORES_PER_BATCH = 1 << 24
TOKENS_PER_BATCH = 1 << 11


@torch.no_grad()
def mean_loss(gpt: GPT, rows: Tensor, context: int = 0) -> float:
    """Nats per token. In every row but the first, the first `context` predictions do not count."""
    tokens_per_batch = min(TOKENS_PER_BATCH, SCORES_PER_BATCH // gpt.shape.vocabulary_size)
    total, count = 0.0, 0
    for index, batch in enumerate(rows.split(max(1, tokens_per_batch // rows.shape[1]))):
        inputs, targets = inputs_and_targets(batch, gpt.head.weight.device)
        targets[0 if index else 1 :, :context] = PADDING
        total += functional.cross_entropy(gpt(inputs).flatten(0, 1), targets.flatten(), reduction="sum").item()
        count += int((targets != PADDING).sum())
    return total / count
