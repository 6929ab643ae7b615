"""How functions are compiled, and how the machine code is kept between runs."""

import contextlib
import hashlib
import io
import logging
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np

from letterpress.model.storage.files import write_atomically

COMPILED_SOURCES = ("native/**/*.py", "backends/**/*.py", "sampling/**/*.py", "config.py", "window.py")

Function = TypeVar("Function", bound=Callable[..., Any])


def constant(value: int | bool) -> Any:
    """An argument for compiled functions. Numba would compile a function anew for each plain literal."""
    return np.array(value)[()]


def _jit(function: Function, **options: bool) -> Function:
    # No fastmath: a sum is never reordered, which keeps the bits the same on every path.
    # No runtime: nothing allocates, and threads do not fight over shared arrays' reference counts.
    return numba.njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=True, **options)(function)


def compiled(function: Function) -> Function:
    """For functions that only compiled code calls."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """The same, for the small ones inside hot loops."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def entry(function: Function) -> Function:
    """For short functions that Python calls too."""
    return _jit(function)


def entry_without_gil(function: Function) -> Function:
    return _jit(function, nogil=True)


@contextlib.contextmanager
def compile_cache(folder: Path, entries: Sequence[Any]) -> Iterator[None]:
    """Inside, the first call of each entry loads its machine code from `folder`, or compiles and leaves it there.

    Numba's own cache must be writable, trusts damaged files and misses changes to a callee's source.
    So it works on a private copy of a zip archive, which has checksums and is named after the sources.
    """
    paths = [path for pattern in COMPILED_SOURCES for path in sorted(Path(__file__).parents[1].glob(pattern))]
    sources = b"".join(path.read_bytes() for path in paths)
    version = hashlib.sha256(sources + f"{__file__} {numba.config.BOUNDSCHECK}".encode()).hexdigest()
    archive = folder / f"kernel-{version[:16]}.zip"
    with contextlib.ExitStack() as cleanup:
        private = None
        with _tolerating("there is no temporary folder, so the compile cache is not used"):
            private = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="letterpress-")))
        if private is None:
            yield
            return
        try:
            with zipfile.ZipFile(archive) as packed:
                packed.extractall(private)
        except Exception:  # missing or damaged, in one of the many ways that zipfile reports
            shutil.rmtree(private)
            logging.getLogger(__name__).info("compiling for this CPU; later starts reuse the result")
        numba.config.CACHE_DIR = str(private)
        for function in entries:
            function.enable_caching()
        yield
        if any(function.stats.cache_misses for function in entries):
            with _tolerating("the compile cache could not be written, so the next start compiles too"):
                _pack(private, archive)


def _pack(private: Path, archive: Path) -> None:
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as packed:
        for path in private.rglob("*.nb[ic]"):
            packed.write(path, path.relative_to(private))
    archive.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(archive, content.getvalue())


@contextlib.contextmanager
def _tolerating(consequence: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        logging.getLogger(__name__).warning("%s: %s", consequence, error)
