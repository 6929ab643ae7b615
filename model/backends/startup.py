"""Choosing a backend, warming it up, and checking it against the definition."""

from pathlib import Path
from typing import Literal

import numpy as np
import torch

from model import sampling
from model.backends import passes
from model.backends.base import Backend, Row
from model.backends.cpu.backend import KernelBackend
from model.backends.cpu.forward import run
from model.backends.pytorch import TorchBackend
from model.config import Architecture, Device
from model.errors import LetterpressError
from model.folder import Model
from model.gpt import GPT
from model.hardware import prepare
from model.native.compiler import compile_cache
from model.native.vectors import padded

BackendChoice = Literal["auto", "kernel", "torch"]
ENTRIES = (run, passes.plan_pass, passes.conclude_pass, *sampling.ENTRIES)
CHECKED_TOKENS = 24
TOLERANCE = 1e-4  # of the largest score, or absolute where scores are under 1


def slot_bytes(shape: Architecture) -> int:
    return 2 * 4 * shape.blocks * shape.heads * padded(shape.head_size) * padded(shape.window)


def start_backend(
    model: Model, kind: BackendChoice, device: Device, slots: int, threads: int, cache_folder: Path
) -> Backend:
    """The backend takes over the model's tensors, so that they are in memory once."""
    if kind == "kernel" and device == "cuda":
        raise LetterpressError("the kernel backend runs on a CPU only; use --backend torch with --device cuda")
    chosen = prepare("cpu" if kind == "kernel" else device, threads)
    on_kernel = kind != "torch" and chosen.type == "cpu"
    if on_kernel:
        torch.set_num_threads(1)  # torch only checks the kernel, and needs no pool of threads for that

    shape = model.architecture
    tokens = [(7 * index + 1) % shape.vocabulary_size for index in range(min(CHECKED_TOKENS, shape.window))]
    expected = GPT.from_tensors(shape, model.tensors)(torch.tensor([tokens]))[0].numpy()
    backend = (
        KernelBackend(shape, model.tensors, slots, threads)
        if on_kernel
        else TorchBackend(shape, model.tensors, slots, threads, chosen)
    )
    model.tensors.clear()
    with compile_cache(cache_folder, ENTRIES):
        sampling.warm_up()
        check_backend(backend, tokens, expected)
    return backend


def check_backend(backend: Backend, tokens: list[int], expected: np.ndarray) -> None:
    """Score the text in one pass, then its last token through the cache, and refuse numbers that are off."""
    no_draws, last = np.empty(0, np.float32), len(tokens) - 1
    for cached in (0, last):
        scores = backend.advance([Row(0, tokens, cached, cached, True, 1, sampling.Sampling(), no_draws, -1)])[0].scores
        assert scores is not None
        error = np.abs(scores[:, : expected.shape[1]] - expected[cached:]).max()
        if not error <= TOLERANCE * max(1, np.abs(expected).max()):
            raise LetterpressError(
                f"the {backend.name} backend on {backend.device} is off by {error:.2g} from the model's definition, "
                "so it will not serve; try another --backend or --device"
            )
