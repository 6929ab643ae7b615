"""One training step, and the state that it changes."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from letterpress.model.gpt import GPT, attend_to_the_past
from letterpress.model.hardware import has_bfloat16_instructions
from letterpress.model.storage.model import Model
from letterpress.model.training.lessons import Lesson
from letterpress.model.training.optimizer import make_optimizers
from letterpress.model.training.recipe import Recipe
from letterpress.model.training.rows import PADDING, inputs_and_targets

WARM_UP_STEPS = 50
DECAYING_SHARE = 0.7  # of the steps, over which the rate falls to zero
AVERAGED_SHARE = 0.05  # of the steps: the memory of the weights' moving average
LONGEST_UNFUSED = 512  # positions; the attention weights of a longer row take too much memory


class Trainer:
    """A step's randomness comes from the seed and the step's number alone, so a resumed run repeats an unbroken one."""

    def __init__(self, recipe: Recipe, start: Model, device: torch.device) -> None:
        self.recipe, self._device = recipe, device
        self._is_space = torch.tensor([piece == b" " for piece in start.tokenizer.pieces], device=device)
        self.steps_done = 0
        self.gpt = copy.deepcopy(GPT.from_tensors(start.architecture, start.tensors)).to(device).requires_grad_()
        self.average = copy.deepcopy(self.gpt).requires_grad_(False)  # what is evaluated and saved
        self._optimizers = make_optimizers(self.gpt, recipe.rate, recipe.weight_decay)
        self._full_rates = [[group["lr"] for group in each.param_groups] for each in self._optimizers]
        self._row_random, self._mask_random = torch.Generator(), torch.Generator(device)
        self.in_bfloat16 = _has_bfloat16(device)

    def step(self, lesson: Lesson) -> float:
        """Learn from a random batch of the lesson's rows, and return its loss."""
        seed = hash((self.recipe.seed, self.steps_done)) & 0xFFFFFFFF
        self._row_random.manual_seed(seed)
        self._mask_random.manual_seed(seed ^ 0x9E3779B9)
        chosen = torch.randint(len(lesson.rows), (self.recipe.batch,), generator=self._row_random)

        self.gpt.zero_grad()
        batch, batch_loss = lesson.rows[chosen], 0.0
        for indices in batch.passes(self.gpt.shape):
            loss = self._loss(lesson, chosen[indices]) * (batch[indices].target_count / batch.target_count)
            loss.backward()
            batch_loss += loss.item()
        nn.utils.clip_grad_norm_(self.gpt.parameters(), 1.0, foreach=True)
        self._update_weights()
        self._update_average()
        self.steps_done += 1
        return batch_loss

    def _loss(self, lesson: Lesson, chosen: Tensor) -> Tensor:
        inputs, targets = inputs_and_targets(lesson.rows[chosen].padded(), self._device)
        if self.recipe.noise:
            inputs = self._with_noise(inputs, stand_ins=targets[targets != PADDING])
        if lesson.probabilities is not None:
            targets = lesson.probabilities[chosen].to(self._device)
        if self.recipe.double_spaces:
            inputs, targets = self._with_double_spaces(inputs, targets)
        positions = torch.arange(inputs.shape[1], device=self._device)
        unfused = self.in_bfloat16 and self._device.type == "cpu" and len(positions) <= LONGEST_UNFUSED
        attend = _attend_by_products if unfused else attend_to_the_past
        with self._mixed_precision():
            logits = self.gpt.logits(self.gpt.hidden_states(inputs, positions, attend, self._dropout)[-1])
        return functional.cross_entropy(logits.float().flatten(0, 1), targets.flatten(0, 1))

    def _with_noise(self, inputs: Tensor, stand_ins: Tensor) -> Tensor:
        """The stand-ins are the batch's own letters, so they have the text's frequencies."""
        picks = torch.randint(len(stand_ins), inputs.shape, generator=self._mask_random, device=self._device)
        swapped = torch.rand(inputs.shape, generator=self._mask_random, device=self._device) < self.recipe.noise
        return torch.where(swapped, stand_ins[picks], inputs)

    def _with_double_spaces(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Both spaces have the next word as their target, so the model learns to read two and still writes one."""
        chance = torch.rand(inputs.shape, generator=self._mask_random, device=self._device)
        copies = 1 + (self._is_space[inputs] & (chance < self.recipe.double_spaces))
        places = torch.arange(inputs.shape[1], device=self._device)
        sources = torch.stack([places.repeat_interleave(counts)[: len(places)] for counts in copies])
        rows = torch.arange(len(inputs), device=self._device)[:, None]
        return inputs[rows, sources], targets[rows, sources]

    def _dropout(self, vectors: Tensor) -> Tensor:
        """From one random byte a value, which on a CPU is several times faster than torch's own."""
        dropped = round(256 * self.recipe.dropout)  # of a byte's 256 values
        if not dropped:
            return vectors
        words = torch.empty(vectors.numel() // 8 + 1, dtype=torch.int64, device=self._device)
        words.random_(-(2**63), None, generator=self._mask_random)
        kept = words.view(torch.uint8)[: vectors.numel()].view(vectors.shape) >= dropped
        return vectors * kept.to(vectors.dtype).mul_(256 / (256 - dropped))

    def _update_weights(self) -> None:
        warming_up = (self.steps_done + 1) / WARM_UP_STEPS
        decaying = (self.recipe.steps - self.steps_done) / (DECAYING_SHARE * self.recipe.steps)
        for optimizer, full_rates in zip(self._optimizers, self._full_rates, strict=True):
            for group, full_rate in zip(optimizer.param_groups, full_rates, strict=True):
                group["lr"] = full_rate * min(warming_up, 1, decaying)
            with self._mixed_precision():
                optimizer.step()

    def _update_average(self) -> None:
        steps_remembered = max(1, min(self.steps_done + 1, AVERAGED_SHARE * self.recipe.steps))
        for average, weight in zip(self.average.parameters(), self.gpt.parameters(), strict=True):
            average.lerp_(weight.detach(), 1 / steps_remembered)

    def _mixed_precision(self) -> torch.autocast:
        return torch.autocast(self._device.type, torch.bfloat16, enabled=self.in_bfloat16)

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def _parts(self) -> list[Any]:
        return [self.gpt, self.average, *self._optimizers]


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return has_bfloat16_instructions()


def _attend_by_products(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`attend_to_the_past`, spelt out. In bfloat16 on a CPU this is over twice as fast as the fused form."""
    _, heads, time, head_size = query.shape
    if (group := heads // key.shape[1]) > 1:
        key, value = key.repeat_interleave(group, dim=1), value.repeat_interleave(group, dim=1)
    future = query.new_full((time, time), -torch.inf).triu(1)
    scores = torch.baddbmm(future, query.flatten(0, 1), key.flatten(0, 1).mT, alpha=head_size**-0.5)
    return (scores.softmax(-1) @ value.flatten(0, 1)).view(query.shape)
