"""How to call a model that is the user's own code, and how to read what it returns."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from letterpress.model.errors import LetterpressError


def read_logits(output: Any, length: int) -> Tensor:
    """The logits in a model's result for one text of `length` tokens, as [length, width] or [1, width] for the last."""
    logits = output.get("logits") if isinstance(output, Mapping) else getattr(output, "logits", output)
    if isinstance(logits, tuple | list) and logits:
        logits = logits[0]
    if isinstance(logits, np.ndarray):
        logits = torch.tensor(logits)
    if not isinstance(logits, Tensor) or not logits.is_floating_point() or not logits.ndim or not logits.numel():
        raise LetterpressError(
            f"model(tokens) must give logits, and gave a {type(output).__name__} with none. They may be a tensor of "
            'floats, the first of a tuple, or the "logits" of a dict or an object'
        )
    logits = logits.reshape(-1, logits.shape[-1])
    if len(logits) not in (1, length):
        raise LetterpressError(
            f"model(tokens) gave {len(logits)} rows of logits for {length} tokens; if it cuts its input short, "
            f"give window={len(logits)}"
        )
    return logits


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside the wrappers that torch.compile and data-parallel training add."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    return unwrapped(original) if (original := getattr(module, "_orig_mod", None)) is not None else module


def device_of(module: nn.Module) -> torch.device:
    return next(module.parameters(), torch.empty(0)).device


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Turn dropout and gradients off, and afterwards put the module's modes and torch's random numbers back."""
    device = device_of(module)
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        stack.enter_context(torch.random.fork_rng(devices=[device] if device.type == "cuda" else []))
        for part in module.modules():
            stack.callback(setattr, part, "training", part.training)
        module.eval()
        yield


def summary(error: BaseException) -> str:
    """An exception's class and the start of its message."""
    first_line = str(error).partition("\n")[0]
    return f"{type(error).__name__}: {first_line[:200]}"
