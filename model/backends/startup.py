"""Choosing a backend, warming it up, and checking it against the definition."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from letterpress.model.backends import passes
from letterpress.model.backends.base import Backend, Row
from letterpress.model.backends.cpu.backend import KernelBackend
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.reference import reference_logits
from letterpress.model.config import Architecture, BackendChoice, Device
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import choose_device, prepare
from letterpress.model.native.compiler import compile_cache
from letterpress.model.native.vectors import padded
from letterpress.model.sampling import sampler
from letterpress.model.storage.folder import Model

ENTRIES = (run, passes.plan_pass, passes.conclude_pass, *sampler.ENTRIES)
CHECKED_TOKENS = 24
TOLERANCE = 1e-4  # of the largest score, or absolute where logits are under 1


def slot_bytes(shape: Architecture) -> int:
    return 2 * 4 * shape.blocks * shape.heads * padded(shape.head_size) * padded(shape.window)


def start_backend(
    model: Model, kind: BackendChoice, device: Device, slots: int, threads: int, cache_folder: Path
) -> Backend:
    if kind == "kernel" and device == "cuda":
        raise LetterpressError("the kernel backend runs on a CPU only; use --backend torch with --device cuda")
    shape, chosen = model.architecture, choose_device("cpu" if kind == "kernel" else device)
    tokens = [(7 * index + 1) % shape.vocabulary_size for index in range(min(CHECKED_TOKENS, shape.window))]
    backend: Backend
    with ThreadPoolExecutor(1) as pool, compile_cache(cache_folder, ENTRIES):
        if kind != "torch" and chosen == "cpu":
            expected = pool.submit(reference_logits, shape, model.tensors, tokens)
            backend = KernelBackend(shape, model.tensors, slots, threads)
        else:
            from letterpress.model.backends.pytorch import TorchBackend

            expected = pool.submit(reference_logits, shape, model.tensors, tokens)
            expected.result()  # before the threads are set, since it sets them too
            backend = TorchBackend(shape, model.tensors, slots, threads, prepare(chosen, threads))
        sampler.warm_up()
        check_backend(backend, tokens, expected.result)
    return backend


def check_backend(backend: Backend, tokens: list[int], reference: Callable[[], np.ndarray]) -> None:
    """Score the text in one pass, then its last token through the cache, and refuse numbers that are off."""
    for cached in (0, len(tokens) - 1):
        row = Row(slot=0, tokens=tokens, cached=cached, first_scored=cached, keep_logits=True)
        logits, expected = backend.advance([row])[0].logits, reference()[cached:]
        assert logits is not None
        error = np.abs(logits[:, : expected.shape[1]] - expected).max()
        if not error <= TOLERANCE * max(1, np.abs(expected).max()):
            raise LetterpressError(
                f"the {backend.name} backend on {backend.device} is off by {error:.2g} from the model's definition, "
                "so it will not serve; try another --backend or --device"
            )
