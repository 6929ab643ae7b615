"""Running out of memory as one line, and before the first step where that can be foreseen."""

import contextlib
import os
from collections.abc import Iterator

import torch

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import memory_limit, resident_bytes
from letterpress.model.training.rows import tokens_per_pass

ADVICE = "try a smaller --width, --blocks, --window or --batch"
BYTES_PER_PARAMETER = 32  # the start, the weights, their average, gradients, momentum, and a saved copy of three


def check_memory(shape: Architecture, batch_tokens: int) -> None:
    """Past a container's limit the process would be killed without a word. The estimate errs on the low side."""
    tokens = max(min(batch_tokens, tokens_per_pass(shape)), shape.window)
    activations = 2 * tokens * shape.blocks * (10 * shape.width + 2 * shape.mlp_width)
    needed = resident_bytes() + BYTES_PER_PARAMETER * shape.parameters + activations
    limit = memory_limit() or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > limit:
        raise LetterpressError(
            f"this run needs at least {needed / 1e6:,.0f} MB of memory, and there are {limit / 1e6:,.0f}; {ADVICE}"
        )


@contextlib.contextmanager
def naming_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:  # on a CPU, torch raises a plain RuntimeError
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
            raise LetterpressError(f"out of memory; {ADVICE}") from error
        raise
