"""One training step, and the state that it changes."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from letterpress.model.gpt import GPT, attend_to_the_past
from letterpress.model.training.corpus import PADDING, inputs_and_targets
from letterpress.model.training.optimizer import make_optimizers
from letterpress.model.training.recipe import Recipe

WARM_UP_STEPS = 50
DECAYING_SHARE = 0.7  # of the steps, over which the rate falls to zero
AVERAGED_SHARE = 0.05  # of the steps: the memory of the weights' moving average


class Trainer:
    """A step's randomness comes from the seed and the step's number alone, so a resumed run repeats an unbroken one."""

    def __init__(self, recipe: Recipe, rows: Tensor, device: torch.device) -> None:
        self.recipe, self._rows, self._device = recipe, rows, device
        self.steps_done = 0
        self.gpt = _initialised(recipe).to(device)
        self.average = copy.deepcopy(self.gpt).requires_grad_(False)  # what is evaluated and saved
        self._optimizers = make_optimizers(self.gpt, recipe.rate, recipe.weight_decay)
        self._full_rates = [[group["lr"] for group in each.param_groups] for each in self._optimizers]
        self._chooser, self._masker = torch.Generator(), torch.Generator(device)
        self.in_bfloat16 = _has_bfloat16(device)

    def step(self) -> float:
        recipe, step = self.recipe, self.steps_done
        pace = min((step + 1) / WARM_UP_STEPS, 1, (recipe.steps - step) / (DECAYING_SHARE * recipe.steps))
        inputs, targets = self._batch()
        positions = torch.arange(inputs.shape[1], device=self._device)
        attend = _attend_by_products if self.in_bfloat16 and self._device.type == "cpu" else attend_to_the_past
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.in_bfloat16):
            scores = self.gpt.logits(self.gpt.hidden_states(inputs, positions, attend, self._dropout)[-1])
        loss = functional.cross_entropy(scores.float().flatten(0, 1), targets.flatten())

        self.gpt.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.gpt.parameters(), 1.0, foreach=True)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self.in_bfloat16), torch.no_grad():
            for optimizer, rates in zip(self._optimizers, self._full_rates, strict=True):
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate * pace
                optimizer.step()
            newest = min(1, max(1 / (step + 1), 1 / (AVERAGED_SHARE * recipe.steps)))
            for average, weight in zip(self.average.parameters(), self.gpt.parameters(), strict=True):
                average.lerp_(weight, newest)
        self.steps_done += 1
        return loss.item()

    def _batch(self) -> tuple[Tensor, Tensor]:
        seed = hash((self.recipe.seed, self.steps_done)) & 0xFFFFFFFF
        self._chooser.manual_seed(seed)
        self._masker.manual_seed(seed ^ 0x9E3779B9)
        rows = self._rows[torch.randint(len(self._rows), (self.recipe.batch,), generator=self._chooser)]
        inputs, targets = inputs_and_targets(rows, self._device)
        if self.recipe.noise:  # the stand-ins are the batch's own letters, so they have the text's frequencies
            letters = targets[targets != PADDING]
            stand_ins = letters[torch.randint(len(letters), inputs.shape, generator=self._masker, device=self._device)]
            swapped = torch.rand(inputs.shape, generator=self._masker, device=self._device) < self.recipe.noise
            inputs = torch.where(swapped, stand_ins, inputs)
        return inputs, targets

    def _dropout(self, vectors: Tensor) -> Tensor:
        """From one random byte a value, which on a CPU is several times faster than torch's own."""
        if not (dropped := round(256 * self.recipe.dropout)):
            return vectors
        words = torch.empty(vectors.numel() // 8 + 1, dtype=torch.int64, device=self._device)
        random_bytes = words.random_(-(2**63), None, generator=self._masker).view(torch.uint8)[: vectors.numel()]
        return vectors * (random_bytes.view(vectors.shape) >= dropped).to(vectors.dtype).mul_(256 / (256 - dropped))

    def state_dict(self) -> dict[str, Any]:
        return {"steps_done": self.steps_done, "parts": [part.state_dict() for part in self._parts()]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        for part, saved in zip(self._parts(), state["parts"], strict=True):
            part.load_state_dict(saved)

    def _parts(self) -> list[Any]:
        return [self.gpt, self.average, *self._optimizers]


def _initialised(recipe: Recipe) -> GPT:
    gpt, generator = GPT(recipe.architecture), torch.Generator().manual_seed(recipe.seed)
    for name, parameter in gpt.named_parameters():
        if parameter.ndim == 2:
            nn.init.normal_(parameter, 0, 0.02, generator)
        elif name.endswith("bias"):
            nn.init.zeros_(parameter)
    return gpt


def _has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def _attend_by_products(block: int, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`attend_to_the_past`, spelt out. In bfloat16 on a CPU this is over twice as fast as the fused form."""
    future = query.new_full((query.shape[2],) * 2, -torch.inf).triu(1)
    scores = torch.baddbmm(future, query.flatten(0, 1), key.flatten(0, 1).mT, alpha=query.shape[3] ** -0.5)
    return (scores.softmax(-1) @ value.flatten(0, 1)).view(query.shape)
