"""Muon for the blocks' matrices, AdamW for the rest."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from letterpress.model.gpt import GPT


class Muon(torch.optim.Optimizer):
    """Nesterov momentum whose update is made orthogonal (Keller Jordan and others, 2024).

    `torch.optim.Muon` works in bfloat16, which many CPUs only emulate. This one stays in float32
    and treats all matrices of one shape as a batch.
    """

    def __init__(self, matrices: Iterable[Tensor], rate: float, weight_decay: float, momentum: float = 0.95) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        groups = [{"params": group} for group in by_shape.values()]
        super().__init__(groups, {"lr": rate, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            gradients = torch.stack([matrix.grad for matrix in group["params"]])
            velocity = self.state[group["params"][0]].setdefault("velocity", torch.zeros_like(gradients))
            velocity.lerp_(gradients, 1 - group["momentum"])
            updates = orthogonalise(gradients.lerp_(velocity, group["momentum"]))
            rate = group["lr"] * max(1, updates.shape[1] / updates.shape[2]) ** 0.5
            for matrix, update in zip(group["params"], updates, strict=True):
                matrix.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=rate)


def orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def make_optimizers(gpt: GPT, rate: float, weight_decay: float) -> list[torch.optim.Optimizer]:
    """`rate` and `weight_decay` are Muon's. AdamW runs at a fifth of the rate, with no decay."""
    matrices = [parameter for parameter in gpt.blocks.parameters() if parameter.ndim == 2]
    others = [parameter for parameter in gpt.parameters() if all(parameter is not matrix for matrix in matrices)]
    return [
        Muon(matrices, rate, weight_decay),
        torch.optim.AdamW(others, rate / 5, betas=(0.9, 0.99), weight_decay=0, fused=True),
    ]
