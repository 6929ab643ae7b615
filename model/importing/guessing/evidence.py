"""The loss on the corpus, as evidence about settings."""

import math

import torch
from torch import Tensor

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.importing.guessing.assembling import Impossible, assemble
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.recognising.parts import Parts
from letterpress.model.importing.vocabulary import Reading
from letterpress.model.training.evaluation import Forward, token_losses
from letterpress.model.training.rows import PADDING, Rows, inputs_and_targets, tokens_per_pass

# A trial reads the first of these samples. Only options that are still close go on to the next.
SAMPLE_TOKENS = (512, 2048, 8192, 24576)  # for a model of a million parameters; fewer for a larger one
FEWEST_TOKENS = 256
LONGEST_ROW = 128
FEWEST_LETTERS, MAX_LETTERS_READ = 20, 2_000_000
HELD_BACK = 0.2
SMALL_LEAD, CLEAR_LEAD, WHOLE_TEXT_LEAD = 0.002, 0.01, 0.025  # nats a token
STANDARD_ERRORS = 3.5


class Evidence:
    def __init__(self, parts: Parts, reading: Reading, window: int) -> None:
        self._parts, self.reading, self._window = parts, reading, min(window, LONGEST_ROW)
        tokenizer = reading.tokenizer
        text = tokenizer.spell(reading.text[:MAX_LETTERS_READ], skip_unknown=True).text
        rows = Rows.of(text, tokenizer, self._window, step=1) if len(text.strip()) >= FEWEST_LETTERS else None
        if rows is None or rows.target_count < 2:
            raise LetterpressError("the corpus has next to no text in the model's tokens; give the one it learnt from")
        # The end of a text is often held back from training, and an overfitted model's loss there is mostly noise.
        trained_rows = len(rows) - int(HELD_BACK * len(rows.tokens))
        if trained_rows > 0 and not tokenizer.reads_lines:
            rows = rows[torch.arange(trained_rows)]

        parameters = 12 * len(parts.blocks) * parts.width**2 + parts.token_table.size
        sizes = [max(FEWEST_TOKENS, int(tokens * min(2, 1e6 / parameters))) for tokens in SAMPLE_TOKENS]
        self._trained_rows, rows = len(rows), rows.spread(sizes[-1])
        rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
        self._rows = rows.padded()
        self._row_counts = [min(len(rows), math.ceil(size * len(rows) / rows.target_count)) for size in sizes]
        self._trials: dict[Settings, Tensor] = {}  # the losses of the rows that each has read

    @property
    def samples(self) -> range:
        """Each begins with the one before."""
        return range(len(SAMPLE_TOKENS))

    def pairs(self, sample: int) -> tuple[Tensor, Tensor]:
        """The token before each one that a sample predicts, and that one, in the order of its losses."""
        inputs, targets = inputs_and_targets(self._rows[: self._row_counts[sample]], torch.device("cpu"))
        return inputs[targets != PADDING], targets[targets != PADDING]

    def losses(self, settings: Settings, sample: int) -> Tensor:
        """Nats, for each token."""
        count = self._row_counts[sample]
        known = self._trials.get(settings, torch.empty(0, self._rows.shape[1] - 1))
        if len(known) < count:
            more = self._row_losses(settings, self._rows[len(known) : count], GPT.forward)
            known = self._trials[settings] = torch.cat([known, more])
        return known[:count][self._rows[:count, 1:] != PADDING]

    def losses_by(self, forward: Forward, settings: Settings, sample: int) -> Tensor:
        """The same, for another way to compute with the same tensors."""
        rows = self._rows[: self._row_counts[sample]]
        return self._row_losses(settings, rows, forward)[rows[:, 1:] != PADDING]

    def loss(self, settings: Settings, sample: int = 0) -> float:
        try:
            return self.losses(settings, sample).mean().item()
        except Impossible:
            return math.inf

    def beats(self, one: Settings, other: Settings, sample: int, lead: float) -> bool:
        is_whole_text = self._row_counts[sample] == self._trained_rows  # then the choice of rows plays no part
        if is_whole_text and self.loss(other, sample) - self.loss(one, sample) > WHOLE_TEXT_LEAD:
            return True
        return is_ahead(self.losses(one, sample), self.losses(other, sample), lead)

    def _row_losses(self, settings: Settings, rows: Tensor, forward: Forward) -> Tensor:
        gpt = GPT.from_tensors(*assemble(self._parts, settings, len(self.reading.tokenizer.pieces), self._window))
        return token_losses(gpt, rows, forward, most_tokens=tokens_per_pass(gpt.shape) // 4)


def is_ahead(losses: Tensor, others: Tensor, lead: float) -> bool:
    """By at least `lead` (less for a text that was learnt by heart), and by more than chance would give."""
    gain = (others - losses).clamp(-2, 2)  # a few freak tokens should not drown the rest
    standard_error = gain.std().item() / len(gain) ** 0.5
    return gain.mean().item() > max(lead * min(1, others.mean().item()), STANDARD_ERRORS * standard_error)
