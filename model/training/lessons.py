"""What a step draws its batch from: the text itself, or what teachers make of it (distillation)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from letterpress.model.backends.base import Result
from letterpress.model.errors import LetterpressError
from letterpress.model.sampling.sampler import Sampling
from letterpress.model.storage.model import Model
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import Rows
from letterpress.model.training.writer import Machine, Writer

LOGITS_PER_LESSON = 1 << 24
USES_PER_ROW = 3  # on average. Teachers take most of a step's time to write and score a row, so it pays to reuse it
WRITTEN_SHARE = 0.75  # of the rows. On the corpus alone, a student learns what its teachers know by heart
PROMPT_SHARE = 0.125  # of a written row is from the corpus


class Lesson(NamedTuple):
    rows: Rows
    probabilities: Tensor | None = None  # [row, position, vocabulary], to learn in place of each next token


class Teachers:
    """A lesson lasts for some steps. It follows from the seed and its number alone, so a resumed run makes it again."""

    def __init__(self, models: Sequence[Model], student: Model, rows: Rows, recipe: Recipe, machine: Machine) -> None:
        for teacher in models:
            _check_fit(teacher, student)
        self._writers = [Writer(model, machine) for model in models]
        self._corpus, self._seed = rows, recipe.seed
        self._time, self._vocabulary_size = int(rows.lengths[0]) - 1, student.architecture.vocabulary_size
        rows_that_fit = LOGITS_PER_LESSON // (self._time * self._vocabulary_size)
        self._steps_per_lesson = min(max(1, rows_that_fit * USES_PER_ROW // recipe.batch), recipe.steps)
        self._rows_per_lesson = max(recipe.batch, self._steps_per_lesson * recipe.batch // USES_PER_ROW)
        self._lessons: dict[int, Lesson] = {}  # the latest, by its number

    def lesson_for(self, step: int) -> Lesson:
        number = step // self._steps_per_lesson
        if number not in self._lessons:
            self._lessons = {number: self._prepare(np.random.default_rng([self._seed, number]))}
        return self._lessons[number]

    def _prepare(self, random: np.random.Generator) -> Lesson:
        chosen = torch.from_numpy(random.integers(len(self._corpus), size=self._rows_per_lesson))
        tokens = self._corpus[chosen].padded()
        logits = torch.zeros(len(tokens), self._time, self._vocabulary_size)
        everything, prompt_length = torch.arange(len(tokens)), max(1, int(PROMPT_SHARE * self._time))
        shares = everything[: int(WRITTEN_SHARE * len(tokens))].tensor_split(len(self._writers))

        # Each teacher goes on from its share of the rows' beginnings. Writing gives its logits as well.
        for writer, share in zip(self._writers, shares, strict=True):
            prompts, count = tokens[share, :prompt_length].tolist(), self._time + 1 - prompt_length
            results = writer.write(prompts, count, Sampling(), int(random.integers(1 << 31)), keep_logits=True)
            for row, result in zip(share, results, strict=True):
                logits[row] += self._logits_of(result)
                tokens[row, prompt_length:] = torch.tensor(result.tokens)
        for writer, share in zip(self._writers, shares, strict=True):
            others = everything[~torch.isin(everything, share)]
            results = writer.write(tokens[others, :-1].tolist(), 0, Sampling(), first_seed=0, keep_logits=True)
            for row, result in zip(others, results, strict=True):
                logits[row] += self._logits_of(result)

        # The mean of logits, and not of probabilities: a letter that one teacher rules out stays unlikely.
        probabilities = logits.div_(len(self._writers)).softmax(-1)
        return Lesson(Rows.of_tokens(tokens.flatten(), length=self._time + 1, step=self._time + 1), probabilities)

    def _logits_of(self, result: Result) -> Tensor:
        if result.overflowed or result.logits is None:
            raise LetterpressError("a teacher's logits overflowed; leave that --teacher out")
        return torch.from_numpy(result.logits[:, : self._vocabulary_size])


def _check_fit(teacher: Model, student: Model) -> None:
    if teacher.tokenizer.pieces != student.tokenizer.pieces:
        raise LetterpressError(
            f"the teacher {teacher.name} has another vocabulary than the new model; "
            "train both on the same text, or start --from the teacher"
        )
    if teacher.architecture.window < student.architecture.window:
        raise LetterpressError(
            f"the teacher {teacher.name} has a window of {teacher.architecture.window}, "
            f"and the new model's is {student.architecture.window}"
        )
