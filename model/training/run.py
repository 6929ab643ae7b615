"""A training run and its folder: evaluating, saving and resuming."""

import io
import math
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.sampler import Sampling, draw_one
from letterpress.model.storage.files import make_folder, write_atomically
from letterpress.model.storage.folder import Model, check_vacant, write_model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.training import corpus
from letterpress.model.training.curve import draw_curve
from letterpress.model.training.evaluation import token_losses
from letterpress.model.training.recipe import PRESETS, Preset, Recipe, make_recipe
from letterpress.model.training.trainer import Trainer

STATE, CURVE = "training.pt", "loss.png"
EVALUATIONS = 20
SECONDS_BETWEEN_SAVES = 30
MOST_VALIDATION_TOKENS = 1 << 17
SAMPLE_LENGTH = 60


class Point(NamedTuple):
    step: int
    training_loss: float
    validation_loss: float


class Run:
    def __init__(
        self,
        text: str,
        folder: Path,
        preset: Preset | None,
        chosen: dict[str, Any],
        device: torch.device,
        origin: dict[str, Any],
        resume: bool = False,
        replace: bool = False,
    ) -> None:
        """`chosen` holds the recipe's options that the user gave."""
        self._folder, self._origin = folder, origin | {"corpus_sha256": corpus.digest(text)}
        saved = self._read_state(preset, chosen) if resume else None
        if not saved and not replace:
            if (folder / STATE).exists():
                raise LetterpressError(
                    f"{folder} holds a training run; go on with --resume, or start anew with --force"
                )
            check_vacant(folder)

        lines = (saved["options"] if saved else chosen).get("lines", False)
        text = "\n".join(corpus.lines_of(text)) if lines else text
        letters = sorted(set(text))
        recipe = (
            Recipe.from_options(saved["options"] | chosen) if saved else make_recipe(text, len(letters), preset, chosen)
        )
        newline = letters.index("\n") if lines else None
        self.tokenizer = LetterTokenizer(letters, newline, newline)

        window = recipe.architecture.window
        training, validation = corpus.split(text, lines)
        self._validation = corpus.spread(corpus.rows_of(validation, self.tokenizer, window), MOST_VALIDATION_TOKENS)
        self.trainer = Trainer(recipe, corpus.rows_of(training, self.tokenizer, window, step=1), device)
        self.history: list[Point] = []
        self.kept: Point | None = None
        self._recent_losses: list[float] = []
        if saved:
            self.trainer.load_state_dict(saved["trainer"])
            self.history, self._recent_losses = [Point(*point) for point in saved["history"]], saved["recent_losses"]
            self.kept = self._to_keep() if self.history else None
            self._origin = saved["origin"] | {"resumed_by": origin["command"]}
        make_folder(folder)

    def steps(self) -> Iterator[float]:
        """Train to the end, and yield each step's loss."""
        trainer, total, saved_at = self.trainer, self.trainer.recipe.steps, time.monotonic()
        while trainer.steps_done < total:
            loss = trainer.step()
            if not math.isfinite(loss):
                raise LetterpressError(f"the loss became {loss} at step {trainer.steps_done}; try a lower --rate")
            self._recent_losses.append(loss)
            evaluating = (total - trainer.steps_done) % max(10, total // EVALUATIONS) == 0
            if evaluating:
                self._evaluate()
            if evaluating or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES:
                self.save_state()
                saved_at = time.monotonic()
            yield loss

    def _evaluate(self) -> None:
        trainer, recipe = self.trainer, self.trainer.recipe
        loss = token_losses(trainer.average, self._validation).nanmean().item()
        self.history.append(Point(trainer.steps_done, float(np.mean(self._recent_losses)), loss))
        self._recent_losses = []
        self.kept = self._to_keep()
        if self.kept is self.history[-1]:
            facts = {"validation_loss": round(loss, 4), "step": trainer.steps_done, "recipe": recipe.options()}
            facts |= {
                "torch": str(torch.__version__),
                "bfloat16": trainer.in_bfloat16,
                "threads": torch.get_num_threads(),
            }
            model = Model(recipe.architecture, self.tokenizer, trainer.average.tensors(), self._origin | facts)
            write_model(model, self._folder, replace=True)
        write_atomically(self._folder / CURVE, draw_curve(self.history, self.kept.step))

    def _to_keep(self) -> Point:
        if self.trainer.recipe.keep == "last":
            return self.history[-1]
        return min(self.history, key=lambda point: point.validation_loss)

    def sample(self) -> str:
        gpt, size = self.trainer.average, len(self.tokenizer.letters)
        tokens, mask = self.tokenizer.context([]), token_mask(size)
        scores = np.zeros_like(mask)
        for index in range(SAMPLE_LENGTH):
            window = torch.tensor([tokens[-gpt.shape.window :]], device=gpt.head.weight.device)
            scores[:size] = gpt(window)[0, -1].cpu().numpy()
            tokens.append(draw_one(scores, mask, Sampling(0.8), self.trainer.steps_done * SAMPLE_LENGTH + index)[0])
            if tokens[-1] == self.tokenizer.end:
                break
        return self.tokenizer.decode(tokens).strip()

    def save_state(self) -> None:
        state = {"options": self.trainer.recipe.options(), "origin": self._origin, "trainer": self.trainer.state_dict()}
        state |= {"history": [*map(tuple, self.history)], "recent_losses": self._recent_losses}  # type: ignore[dict-item]
        content = io.BytesIO()
        torch.save(state, content)
        write_atomically(self._folder / STATE, content.getvalue())

    def _read_state(self, preset: Preset | None, chosen: dict[str, Any]) -> dict[str, Any]:
        path = self._folder / STATE
        if not path.exists():
            raise LetterpressError(f"there is no run to resume: {path} does not exist")
        try:
            saved = torch.load(path, map_location="cpu", weights_only=True)
            options, digest, done = saved["options"], saved["origin"]["corpus_sha256"], saved["trainer"]["steps_done"]
        except Exception as error:
            raise LetterpressError(f"{path} is damaged; start anew with --force") from error
        if digest != self._origin["corpus_sha256"]:
            raise LetterpressError(f"the run in {self._folder} was started on another text")
        if preset and preset != saved["origin"].get("preset") and PRESETS[preset].items() - options.items():
            raise LetterpressError(f"the run in {self._folder} was not started with --preset {preset}")
        for name, value in chosen.items():
            if name != "steps" and value != options[name]:
                raise LetterpressError(
                    f"the run was started with {name} {options[name]}; --resume can change only --steps"
                )
        if chosen.get("steps", done) < done:
            raise LetterpressError(f"the run has taken {done:,} steps already; --steps cannot be fewer")
        return saved
