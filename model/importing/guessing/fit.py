"""Whether even the best settings fit the corpus. A poor fit means another design, or another vocabulary."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from letterpress.model.errors import DoesNotFit, LetterpressError
from letterpress.model.gpt import GPT, Attend, Block, attend_to_the_past, with_rotary_positions
from letterpress.model.importing.guessing.evidence import CLEAR_LEAD, SMALL_LEAD, Evidence, is_ahead
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.vocabulary import VOCABULARY_ADVICE

GAIN_OVER_FREQUENCIES = 0.4  # nats a letter that a trained model gains at least; a bigram table gains about twice this
type Half = Callable[[Tensor], Tensor]  # attention or the MLP


def _as_served(block: Block, hidden: Tensor, attention: Half, mlp: Half) -> Tensor:
    for norm, half in ((block.attention_norm, attention), (block.mlp_norm, mlp)):
        hidden = norm(hidden + half(hidden)) if block.shape.norm_place == "after" else hidden + half(norm(hidden))
    return hidden


def _norms_on_the_residual_path(block: Block, hidden: Tensor, attention: Half, mlp: Half) -> Tensor:
    for norm, half in ((block.attention_norm, attention), (block.mlp_norm, mlp)):
        hidden = norm(hidden) + half(norm(hidden))
    return hidden


def _norms_on_each_output(block: Block, hidden: Tensor, attention: Half, mlp: Half) -> Tensor:
    hidden = hidden + block.attention_norm(attention(hidden))
    return hidden + block.mlp_norm(mlp(hidden))


def _side_by_side(block: Block, hidden: Tensor, attention: Half, mlp: Half) -> Tensor:
    return hidden + attention(block.attention_norm(hidden)) + mlp(block.mlp_norm(hidden))


@dataclass(frozen=True)
class Rival:
    """A design that the kernel lacks, with the same tensors as one that it has."""

    attend: Attend = attend_to_the_past
    wire: Callable[[Block, Tensor, Half, Half], Tensor] = _as_served
    activate: Callable[[Tensor], Tensor] | None = None  # of a plain MLP

    def __call__(self, gpt: GPT, tokens: Tensor) -> Tensor:
        positions, attend = torch.arange(tokens.shape[1]), self.attend
        if gpt.shape.positions == "rotary":
            attend = with_rotary_positions(attend, positions, gpt.shape)
        hidden = gpt.token_table(tokens) + (0 if gpt.position_table is None else gpt.position_table(positions))
        for block in gpt.blocks:
            assert isinstance(block, Block)
            attention = partial(block.attention, attend=attend)
            hidden = self.wire(block, hidden, attention, partial(self._mlp, block))
        return gpt.logits(hidden)

    def _mlp(self, block: Block, inputs: Tensor) -> Tensor:
        if self.activate is None:
            return block.mlp(inputs)
        return block.mlp_contract(self.activate(block.mlp_expand(inputs)))


def _attend_to_all(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return functional.scaled_dot_product_attention(query, key, value, enable_gqa=True)


def _attend_to_itself(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    return value.repeat_interleave(query.shape[1] // value.shape[1], dim=1)


RIVALS = {
    "no causal mask": Rival(attend=_attend_to_all),
    "attention in which a token sees only itself": Rival(attend=_attend_to_itself),
    "norms on the residual path": Rival(wire=_norms_on_the_residual_path),
    "norms on the outputs of attention and the MLP": Rival(wire=_norms_on_each_output),
    "attention and the MLP side by side": Rival(wire=_side_by_side),
    "the tanh activation": Rival(activate=torch.tanh),
    "the squared ReLU": Rival(activate=lambda inputs: inputs.relu().square()),
}


def check_fit(evidence: Evidence, settings: Settings) -> None:
    losses, by_frequency = evidence.losses(settings, sample=1), _frequency_losses(evidence)
    ceiling = by_frequency.mean().item() - _least_gain(evidence, by_frequency.mean().item())
    _check_rivals(evidence, settings, ceiling)
    if losses.mean() > ceiling:
        raise LetterpressError(
            f"no setting fits well: the lowest loss on the corpus is {losses.mean():.2f}, and token frequencies alone "
            f"give {by_frequency.mean():.2f}. The vocabulary is wrong, or the model is barely trained or of a design "
            f"that the kernel lacks; {VOCABULARY_ADVICE}. letterpress.export needs no corpus"
        )
    if evidence.reading.is_guess:
        _check_each_token(evidence, settings, by_frequency)


def _check_rivals(evidence: Evidence, settings: Settings, ceiling: float) -> None:
    """The best rival on a small sample gets a hearing on the largest, if it is anywhere near."""
    first_losses = {design: evidence.losses_by(rival, settings, 1).mean().item() for design, rival in RIVALS.items()}
    design = min(first_losses, key=first_losses.__getitem__)
    if first_losses[design] > evidence.loss(settings, 1) + CLEAR_LEAD:
        return
    largest = evidence.samples[-1]
    theirs, ours = evidence.losses_by(RIVALS[design], settings, largest), evidence.losses(settings, largest)
    if is_ahead(theirs, ours, SMALL_LEAD) and theirs.mean() < ceiling:
        raise DoesNotFit(
            f"the weights fit a model with {design} better than any that the kernel runs (loss {theirs.mean():.3f} "
            f"against {ours.mean():.3f}); letterpress.export can tell for certain"
        )


def _frequency_losses(evidence: Evidence) -> Tensor:
    """What each token of the largest sample costs a model that only counts."""
    _, targets = evidence.pairs(evidence.samples[-1])
    return -(targets.bincount()[targets] / len(targets)).log()


def _least_gain(evidence: Evidence, frequency_loss: float) -> float:
    if evidence.reading.tokenizer.unit != "letter":  # counts from so few of many tokens flatter themselves
        return -0.1
    before, targets = evidence.pairs(evidence.samples[-1])
    _, pair_of, pair_counts = torch.stack([before, targets], dim=1).unique(
        dim=0, return_inverse=True, return_counts=True
    )
    bigram_loss = -(pair_counts[pair_of] / before.bincount()[before]).log().mean().item()
    return min(GAIN_OVER_FREQUENCIES, (frequency_loss - bigram_loss) / 2)


def _check_each_token(evidence: Evidence, settings: Settings, by_frequency: Tensor) -> None:
    """A few wrong letters in a vocabulary shift only some ids, and the mean loss hides that."""
    _, targets = evidence.pairs(evidence.samples[-1])
    counts = targets.bincount()
    excess = targets.bincount(evidence.losses(settings, evidence.samples[-1]) - by_frequency) / counts
    suspects = torch.nonzero((counts >= 10) & (excess > 1)).flatten().tolist()
    if len(suspects) >= 2:
        tokens = evidence.reading.tokenizer.decode(suspects[:12])
        raise LetterpressError(f"the model cannot predict {tokens!r}, so the vocabulary is wrong; {VOCABULARY_ADVICE}")
