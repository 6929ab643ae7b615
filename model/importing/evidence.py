"""The loss on the corpus, as evidence about what a checkpoint hides."""

import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from letterpress.model.config import NORM_EPSILON
from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT, Attend, Block, Dropout
from letterpress.model.importing.assembling import Hidden, assemble
from letterpress.model.importing.recognising import Parts
from letterpress.model.importing.vocabulary import VOCABULARY_ADVICE, Reading
from letterpress.model.training.corpus import split
from letterpress.model.training.evaluation import token_losses
from letterpress.model.training.rows import PADDING, Rows

MULTIPLY_ADDS = 2.5e10  # for one trial
FEWEST_TOKENS, MOST_TOKENS = 1024, 16384
MOST_CHECKED = 32768  # tokens, for the check of each letter
MOST_LETTERS_READ = 2_000_000
SMALL_LEAD, CLEAR_LEAD = 0.002, 0.01  # nats a token


class Evidence:
    def __init__(self, parts: Parts, reading: Reading, window: int) -> None:
        self._parts, self.reading, self._window = parts, reading, window
        tokenizer = reading.tokenizer
        text = tokenizer.spell(reading.text[:MOST_LETTERS_READ], skip_unknown=True).text
        if len(text.strip()) < 20:
            raise LetterpressError(
                "the corpus has next to no text in the model's letters; give the one it was trained on"
            )
        parameters = 12 * len(parts.blocks) * parts.token_table.shape[1] ** 2 + parts.token_table.numel()
        tokens = min(max(int(MULTIPLY_ADDS / parameters), FEWEST_TOKENS), MOST_TOKENS)
        # The last tenth is usually held back, and an overfitted model's loss on it is mostly noise.
        trained_on = Rows.of(split(text, lines=False)[0], tokenizer, window, step=max(1, window // 4))
        self._rows = trained_on.spread(tokens).padded()
        self._more_rows = trained_on.spread(min(8 * tokens, MOST_CHECKED)).padded()
        self._rows_of_all = Rows.of(text, tokenizer, window, step=1).spread(tokens).padded()
        self._trials: dict[Hidden, Tensor] = {}

    def losses(self, hidden: Hidden, alter: Callable[[Block], None] | None = None) -> Tensor:
        if alter is None and hidden in self._trials:
            return self._trials[hidden]
        gpt = self._gpt(hidden)
        if alter:
            gpt.apply(lambda module: alter(module) if isinstance(module, Block) else None)
        losses = token_losses(gpt, self._rows)
        losses = losses[~losses.isnan()]
        return losses if alter else self._trials.setdefault(hidden, losses)

    def loss(self, hidden: Hidden) -> float:
        return self.losses(hidden).mean().item()

    def overall_loss(self, hidden: Hidden) -> float:
        return token_losses(self._gpt(hidden), self._rows_of_all).nanmean().item()

    def _gpt(self, hidden: Hidden) -> GPT:
        return GPT.from_tensors(*assemble(self._parts, hidden, len(self.reading.tokenizer.pieces), self._window))

    def beats(self, one: Hidden, other: Hidden, lead: float) -> bool:
        return _is_ahead(self.losses(one), self.losses(other), lead)

    def check(self, hidden: Hidden) -> None:
        """Refuse a model that a design we do not serve fits better, or that does no better than counting letters."""
        targets = self._more_rows[:, 1:][self._more_rows[:, 1:] != PADDING].long()
        counts = targets.bincount()
        by_frequency = -(counts / counts.sum()).log()[targets].double()
        ours, baseline = self.losses(hidden), by_frequency.mean()
        for design, alter in OTHER_DESIGNS.items():
            other = self.losses(hidden, alter)
            if _is_ahead(other, ours, CLEAR_LEAD) and other.mean() < baseline:
                raise LetterpressError(
                    f"the weights fit a model with {design} (loss {other.mean():.3f} against {ours.mean():.3f}), "
                    "which Letterpress does not serve; `letterpress train` makes a plain GPT from the same text"
                )
        if ours.mean() > baseline + 0.1:
            raise LetterpressError(
                f"the loss on the corpus is {ours.mean():.2f}, and letter frequencies alone give {baseline:.2f}: "
                f"the vocabulary is wrong, or the model is untrained or not a plain GPT; {VOCABULARY_ADVICE}"
            )
        if self.reading.is_guess:  # a few wrong letters shift only some ids, and the mean hides that
            losses = token_losses(self._gpt(hidden), self._more_rows)
            excess = targets.bincount(losses[~losses.isnan()] - by_frequency) / counts
            suspects = torch.nonzero((counts >= 10) & (excess > 1)).flatten().tolist()
            if len(suspects) >= 2:
                letters = self.reading.tokenizer.decode(suspects[:12])
                raise LetterpressError(
                    f"the model cannot predict {letters!r}, so the vocabulary is wrong; {VOCABULARY_ADVICE}"
                )


def _is_ahead(losses: Tensor, others: Tensor, lead: float) -> bool:
    """By at least `lead` (less for a text learnt by heart), and by three standard errors of the difference."""
    gain = (others - losses).clamp(-2, 2)  # a few freak tokens should not drown the rest
    return bool(gain.mean() > max(lead * min(1, others.mean().item()), 3 * gain.std().item() / len(gain) ** 0.5))


# Designs with the same tensors as ours.


def _activation(function: Callable[[Tensor], Tensor]) -> Callable[[Block], None]:
    return lambda block: setattr(block, "activate", function)


def _rms_norms(block: Block) -> None:
    def forward(norm: nn.LayerNorm, hidden: Tensor) -> Tensor:
        normed = functional.rms_norm(hidden, norm.normalized_shape, norm.weight, NORM_EPSILON)
        return normed if norm.bias is None else normed + norm.bias

    for norm in (block.attention_norm, block.mlp_norm):
        norm.forward = types.MethodType(forward, norm)  # type: ignore[method-assign]


def _rewired(wire: Callable[[Tensor, Any, Any], Tensor]) -> Callable[[Block], None]:
    """`wire` takes the vectors, a norm and a layer, and gives the vectors after that half of the block."""

    def forward(block: Block, hidden: Tensor, attend: Attend, dropout: Dropout) -> Tensor:
        hidden = wire(hidden, block.attention_norm, lambda normed: block.attention(normed, attend))
        return wire(hidden, block.mlp_norm, block.mlp)

    return lambda block: setattr(block, "forward", types.MethodType(forward, block))


OTHER_DESIGNS = {
    "LayerNorm after each residual sum": _rewired(lambda hidden, norm, layer: norm(hidden + layer(hidden))),
    "LayerNorm on the residual path": _rewired(lambda hidden, norm, layer: norm(hidden) + layer(norm(hidden))),
    "RMSNorm": _rms_norms,
    "the SiLU activation": _activation(functional.silu),
    "the tanh activation": _activation(torch.tanh),
}
