"""A model on a serving backend, whose KV cache writes samples four times as fast as torch does on a CPU."""

from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import torch

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.startup import Launcher
from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.model.storage.model import Model
from letterpress.model.window import largest_stride

SLOTS = 16  # samples at a time; more of them outgrow a CPU's caches


class Machine(NamedTuple):
    """What to compute on."""

    device: torch.device
    kernel_cache: Path


class Writer:
    def __init__(self, model: Model, machine: Machine) -> None:
        self._stride = largest_stride(model.architecture.window)
        with Launcher(
            kind="auto",
            device="cpu" if machine.device.type == "cpu" else "auto",
            precision="float32",
            threads=torch.get_num_threads(),
            cache_folder=machine.kernel_cache,
        ) as launcher:
            self._backend = launcher.start(model, SLOTS)

    def write(
        self, prompts: Sequence[list[int]], count: int, sampling: Sampling, first_seed: int, keep_logits: bool = False
    ) -> list[Result]:
        """Up to `count` tokens after each prompt. The logits that are kept begin after the prompt's first token."""
        rows = [
            Row(
                slot=index % SLOTS,
                tokens=list(prompt),
                cached=0,
                first_scored=0 if keep_logits else len(prompt) - 1,
                keep_logits=keep_logits,
                stride=self._stride,
                steps=count,
                sampler=Sampler(sampling, first_seed + index, count) if count else None,
            )
            for index, prompt in enumerate(prompts)
        ]
        return [result for batch in batched(rows, SLOTS) for result in self._backend.advance(batch)]
