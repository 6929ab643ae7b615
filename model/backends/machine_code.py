"""Loads all compiled code, once in a process. Run as a program, this compiles it and prints the archive.

Compiling takes 200 MB that a process never gives back, so a child does it.
"""

import contextlib
import functools
import hashlib
import logging
import os
import pickle
import subprocess
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from letterpress.model.backends import passes
from letterpress.model.backends.base import Row
from letterpress.model.backends.cpu.backend import KernelBackend
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.cpu.products import tiled_product
from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.native import portable
from letterpress.model.native.archive import Archive
from letterpress.model.native.instruction_sets import CHOICE_VARIABLE, CHOSEN, INSTRUCTION_SETS
from letterpress.model.sampling import sampler
from letterpress.model.storage.cache import READY_MADE

ENTRIES: tuple[Any, ...] = (
    run,
    tiled_product.entry,
    passes.plan_pass,
    passes.conclude_pass,
    *sampler.ENTRIES,
    *portable.ENTRIES,
)
COMPILED_SOURCES = (
    "native/**/*.py",
    "backends/cpu/**/*.py",
    "backends/base.py",
    "backends/passes.py",
    "sampling/**/*.py",
    "config.py",
    "window.py",
)
_lock, _loaded, _log = threading.Lock(), threading.Event(), logging.getLogger(__name__)


def load_machine_code(cache_folder: Path, make_room: Callable[[], None]) -> None:
    """Load the machine code from the cache or from an image's ready-made code, or else compile it.

    `make_room` is called before compiling, so that the compiler's memory does not come on top of another child's.
    """
    with _lock:
        if _loaded.is_set():
            return
        if not CHOSEN.runs_here():
            raise LetterpressError(f"this CPU cannot run the instruction set {CHOSEN.name}; see {CHOICE_VARIABLE}")
        name = _archive_name(CHOSEN.name)
        archive = Archive.read(cache_folder / name) or Archive.read(READY_MADE / name)
        if not archive:
            _log.warning("compiling the kernel for %s, in about half a minute; later starts reuse it", CHOSEN.name)
            make_room()
            with _tolerating("no process could be started, so this one compiles"):
                _compile_in_child(CHOSEN.name, archive, signatures=[])  # what the child fails to do is done below
        with archive.as_cache_of(ENTRIES):
            _call_every_entry()
        if archive.has_changed:
            with _tolerating("the compile cache could not be written, so the next start compiles too"):
                archive.write(cache_folder / name)
        _loaded.set()


def compile_every_set(folder: Path) -> Iterator[str]:
    """Put the machine code for each instruction set of this architecture into the folder, and yield each set's name.

    This CPU need not be able to run them: the code that it does run says which types to compile the others for.
    """
    load_machine_code(folder, make_room=lambda: None)
    signatures = [function.signatures for function in ENTRIES]
    for name in INSTRUCTION_SETS:
        path = folder / _archive_name(name)
        if not (archive := Archive.read(path)):
            if failure := _compile_in_child(name, archive, signatures):
                raise LetterpressError(f"the kernel could not be compiled for {name}: {failure}")
            archive.write(path)
        yield name


@functools.cache
def kernel_name() -> str:
    """A hash of the code that decides the kernel's numbers. It is the same on every CPU, as those numbers are."""
    paths = [path for pattern in COMPILED_SOURCES for path in sorted(Path(__file__).parents[1].glob(pattern))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths) + numba.__version__.encode()).hexdigest()[:16]


def _archive_name(instruction_set: str) -> str:
    """The name holds all that the machine code depends on, and nothing of the machine that compiled it."""
    setting = (kernel_name(), sysconfig.get_config_var("SOABI"), llvmlite.__version__, numba.config.BOUNDSCHECK)
    return f"kernel-{instruction_set}-{hashlib.sha256(repr(setting).encode()).hexdigest()[:16]}.zip"


def _compile_in_child(instruction_set: str, archive: Archive, signatures: list[Any]) -> str | None:
    """Add a child's machine code to the archive, or return why the child failed."""
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        env=os.environ | {CHOICE_VARIABLE: instruction_set},
        input=pickle.dumps(signatures),
        capture_output=True,
    )
    if child.returncode:
        return child.stderr.decode(errors="replace").strip().rpartition("\n")[2] or f"exit status {child.returncode}"
    archive.add(child.stdout)
    return None


def _compile(signatures: list[Any]) -> Archive:
    """Compile each entry for its signatures, and run nothing. With no signatures, calling the entries finds them."""
    archive = Archive()
    with archive.as_cache_of(ENTRIES):
        if not signatures:
            _call_every_entry()
            return archive
        tiled_product.link()
        for function, its_signatures in zip(ENTRIES, signatures, strict=True):
            for signature in its_signatures:
                function.compile(signature)
    return archive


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
    portable.warm_up()


@contextlib.contextmanager
def _tolerating(consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        _log.warning("%s: %s", consequence, error)


if __name__ == "__main__":
    sys.stdout.buffer.write(_compile(pickle.load(sys.stdin.buffer)).to_bytes())
