"""A training run: its steps, and evaluating and saving between them."""

import dataclasses
import math
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.model import Model
from letterpress.model.training import corpus
from letterpress.model.training.curve import draw_curve
from letterpress.model.training.evaluation import loss_on_rows
from letterpress.model.training.lessons import Lesson, Teachers
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import Rows
from letterpress.model.training.run_folder import RunFolder
from letterpress.model.training.trainer import Trainer
from letterpress.model.training.writer import Machine

EVALUATIONS, FEWEST_STEPS_BETWEEN_EVALUATIONS = 20, 10
SECONDS_BETWEEN_SAVES = 30
MAX_VALIDATION_TOKENS = 1 << 17
SAMPLE_LETTERS, SAMPLE_TEMPERATURE = 60, 0.8


class Point(NamedTuple):
    step: int
    training_loss: float  # NaN at step 0
    validation_loss: float


class Run:
    def __init__(
        self,
        text: str,
        recipe: Recipe,
        start: Model,
        teachers: Sequence[Model],
        origin: dict[str, Any],
        folder: RunFolder,
        machine: Machine,
    ) -> None:
        """The saved model is `start` with new weights and with `origin`."""
        self.recipe, self.folder, self._start, self._origin = recipe, folder, start, origin
        tokenizer, window = start.tokenizer, recipe.architecture.window
        training, validation = corpus.split(tokenizer.spell(text).text, recipe.lines)
        self._rows = Rows.of(training, tokenizer, window, step=1)
        self._validation = Rows.of(validation, tokenizer, window).spread(MAX_VALIDATION_TOKENS)
        if min(self._rows.target_count, self._validation.target_count) < 1:
            raise LetterpressError(f"the text's last tenth has under two {tokenizer.unit}s to validate on; give more")
        self._teachers = Teachers(teachers, start, self._rows, recipe, machine) if teachers else None
        self.trainer = Trainer(recipe, start, machine.device)
        self.history: list[Point] = []
        self._recent_losses: list[float] = []

    def begin(self) -> None:
        """Save at once, so that a folder that cannot be written costs no training."""
        self.folder.create()
        if self.recipe.source:
            self._evaluate()  # the loss to beat
        self.save_state()

    def restore(self, state: dict[str, Any]) -> None:
        self.trainer.load_state_dict(state["trainer"])
        self.history = [Point(*point) for point in state["history"]]
        self._recent_losses = state["recent_losses"]
        self.save_state()

    def save_state(self) -> None:
        self.folder.write_state(
            {
                "options": self.recipe.options(),
                "origin": self._origin,
                "trainer": self.trainer.state_dict(),
                "history": [tuple(point) for point in self.history],
                "recent_losses": self._recent_losses,
            }
        )

    def steps(self) -> Iterator[float]:
        """Train to the end, and yield each step's loss."""
        trainer, total, saved_at = self.trainer, self.recipe.steps, time.monotonic()
        steps_between_evaluations = max(FEWEST_STEPS_BETWEEN_EVALUATIONS, total // EVALUATIONS)
        while trainer.steps_done < total:
            lesson = self._teachers.lesson_for(trainer.steps_done) if self._teachers else Lesson(self._rows)
            loss = trainer.step(lesson)
            if not math.isfinite(loss):
                raise LetterpressError(f"the loss became {loss} at step {trainer.steps_done}; try a lower --rate")
            self._recent_losses.append(loss)
            evaluating = (total - trainer.steps_done) % steps_between_evaluations == 0
            if evaluating:
                self._evaluate()
            if evaluating or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                self.save_state()
                saved_at = time.monotonic()
            yield loss
        if self._recent_losses:  # --resume has cut --steps down to those that were taken
            self._evaluate()
            self.save_state()
        self.folder.finish()

    @property
    def kept(self) -> Point:
        """The evaluation whose weights are in the folder."""
        if self.recipe.keep == "last":
            return self.history[-1]
        return min(self.history, key=lambda point: point.validation_loss)

    def _evaluate(self) -> None:
        validation = loss_on_rows(self.trainer.average, self._start.tokenizer, self._validation)
        training_loss = statistics.fmean(self._recent_losses) if self._recent_losses else math.nan
        self.history.append(Point(self.trainer.steps_done, training_loss, validation.nats_per_letter))
        self._recent_losses = []
        if self.kept is self.history[-1]:
            self.folder.write_model(self._model())
        self.folder.write_curve(draw_curve(self.history, self.kept.step))

    def _model(self) -> Model:
        facts = {
            "validation_loss": round(self.kept.validation_loss, 4),
            "step": self.kept.step,
            "recipe": self.recipe.options(),
            "torch": str(torch.__version__),
            "bfloat16": self.trainer.in_bfloat16,
            "threads": torch.get_num_threads(),
        }
        return dataclasses.replace(self._start, tensors=self.trainer.average.tensors(), origin=self._origin | facts)

    def sample(self) -> str:
        """A few words from the weights as they stand, by the plain loop."""
        gpt, tokenizer = self.trainer.average, self._start.tokenizer
        generator = torch.Generator().manual_seed(self.trainer.steps_done)
        tokens, text = tokenizer.context([]), ""
        for _ in range(SAMPLE_LETTERS):
            visible = torch.tensor([tokens[-gpt.shape.window :]], device=gpt.head.weight.device)
            probabilities = (gpt(visible)[0, -1].cpu() / SAMPLE_TEMPERATURE).nan_to_num().softmax(-1)
            tokens.append(int(torch.multinomial(probabilities, 1, generator=generator)))
            if tokens[-1] in tokenizer.ends or len(text) >= SAMPLE_LETTERS:
                break
            text = tokenizer.decode(tokens[1:])
        return text.strip()
