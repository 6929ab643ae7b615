"""Loads all compiled code, once in a process. Run as a program, this compiles it into the folder that it is given.

Compiling takes 200 MB that a process never gives back, so a child does it.
"""

import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

import numpy as np

from letterpress.model.backends import passes
from letterpress.model.backends.base import Row
from letterpress.model.backends.cpu.backend import KernelBackend
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.cpu.products import tiled_product
from letterpress.model.config import Architecture
from letterpress.model.native.compiler import caching_in, compile_cache
from letterpress.model.sampling import sampler

ENTRIES = (run, tiled_product.entry, passes.plan_pass, passes.conclude_pass, *sampler.ENTRIES)
_lock, _loaded = threading.Lock(), threading.Event()


def load_machine_code(cache_folder: Path, make_room: Callable[[], None]) -> None:
    """Load the machine code from the cache, and compile what is missing.

    `make_room` is called before compiling, so that the compiler's memory does not come on top of another child's.
    """

    def compile_in_child(folder: Path) -> None:
        """Compile in a child process. If the child fails, this process compiles what is missing."""
        make_room()
        subprocess.run([sys.executable, "-P", "-m", __name__, folder], stdin=subprocess.DEVNULL, capture_output=True)

    with _lock:
        if not _loaded.is_set():
            with compile_cache(cache_folder, ENTRIES, compile_into=compile_in_child):
                _call_every_entry()
            _loaded.set()


def _call_every_entry() -> None:
    """Call each entry once on a tiny model, since every model and precision gives them the same types."""
    shape = Architecture(vocabulary_size=1, window=1, blocks=1, heads=1, width=1)
    tensors = {name: np.zeros(size, np.float32) for name, size in shape.tensor_shapes().items()}
    KernelBackend(shape, tensors, slots=1, threads=1, precision="float32").advance([Row(0, [0], 0, 0)])
    idle, batch, logits = (
        passes.Packer(shape.window, shape.vocabulary_size, slots=1).pack([]),
        passes.Batch.holding(1),
        np.zeros((0, 0), np.float32),
    )
    passes.plan_pass(idle, batch)
    passes.conclude_pass(idle, batch, logits, logits.ravel(), 0, 1)
    sampler.warm_up()


if __name__ == "__main__":
    with caching_in(Path(sys.argv[1]), ENTRIES):
        _call_every_entry()
