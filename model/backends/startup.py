"""Choosing a backend, warming it up, and checking it against the definition."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from model import sampling
from model.backends import passes
from model.backends.base import Backend, Row
from model.backends.cpu.backend import KernelBackend
from model.backends.cpu.forward import run
from model.backends.reference import reference_scores
from model.config import Architecture, BackendChoice, Device
from model.errors import LetterpressError
from model.folder import Model
from model.hardware import choose_device, prepare
from model.native.compiler import compile_cache
from model.native.vectors import padded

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
    shape, chosen = model.architecture, choose_device("cpu" if kind == "kernel" else device)
    tokens = [(7 * index + 1) % shape.vocabulary_size for index in range(min(CHECKED_TOKENS, shape.window))]
    backend: Backend
    with ThreadPoolExecutor(1) as pool, compile_cache(cache_folder, ENTRIES):
        if kind != "torch" and chosen == "cpu":
            expected = pool.submit(reference_scores, shape, dict(model.tensors), tokens)
            backend = KernelBackend(shape, model.tensors, slots, threads)
        else:
            from model.backends.pytorch import TorchBackend

            expected = pool.submit(reference_scores, shape, model.tensors, tokens)
            expected.result()  # before the threads are set, since it sets them too
            backend = TorchBackend(shape, model.tensors, slots, threads, prepare(chosen, threads))
        model.tensors.clear()
        sampling.warm_up()
        check_backend(backend, tokens, expected.result)
    return backend


def check_backend(backend: Backend, tokens: list[int], reference: Callable[[], np.ndarray]) -> None:
    """Score the text in one pass, then its last token through the cache, and refuse numbers that are off."""
    for cached in (0, len(tokens) - 1):
        row = Row(0, tokens, cached, cached, True, 1, sampling.Sampling(), np.empty(0, np.float32), -1)
        scores, expected = backend.advance([row])[0].scores, reference()[cached:]
        assert scores is not None
        error = np.abs(scores[:, : expected.shape[1]] - expected).max()
        if not error <= TOLERANCE * max(1, np.abs(expected).max()):
            raise LetterpressError(
                f"the {backend.name} backend on {backend.device} is off by {error:.2g} from the model's definition, "
                "so it will not serve; try another --backend or --device"
            )
