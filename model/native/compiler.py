"""How functions are compiled, and how the machine code is kept between runs."""

import contextlib
import hashlib
import io
import logging
import shutil
import sys
import tempfile
import zipfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from llvmlite import binding

from letterpress.model.storage.files import write_atomically

COMPILED_SOURCES = ("native/**/*.py", "backends/**/*.py", "sampling/**/*.py", "config.py", "window.py")
_CHOSEN_FEATURES = numba.config.CPU_FEATURES
CPU_FEATURES = (binding.get_host_cpu_features().flatten() if _CHOSEN_FEATURES is None else _CHOSEN_FEATURES).split(",")

Function = TypeVar("Function", bound=Callable[..., Any])


def constant(value: int | bool) -> Any:
    """Make a constant to pass to compiled functions. Numba would compile a function anew for each plain literal."""
    return np.array(value)[()]


def _jit(function: Function, no_cfunc_wrapper: bool = True, **options: bool) -> Function:
    # No fastmath: a sum is never reordered, which keeps the bits the same on every path.
    # No runtime: nothing allocates, and threads do not fight over shared arrays' reference counts.
    return numba.njit(error_model="numpy", _nrt=False, no_cfunc_wrapper=no_cfunc_wrapper, **options)(function)


def compiled(function: Function) -> Function:
    """Compile a function that only compiled code calls."""
    return _jit(function, no_cpython_wrapper=True)


def inlined(function: Function) -> Function:
    """Compile a small function of a hot loop into each of its compiled callers."""
    return _jit(function, no_cpython_wrapper=True, forceinline=True)


def entry(function: Function) -> Function:
    """Compile a short function that Python calls too."""
    return _jit(function)


def entry_without_gil(function: Function) -> Function:
    """Compile a long-running function that Python calls, and release the GIL while it runs."""
    return _jit(function, nogil=True)


class Linked:
    """A large function of integers, which compiled code reaches through `call` once `link` has run.

    Numba gives every caller, and every caller's caller, its own copy to optimise. This one is compiled once.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.entry: Any = _jit(function, no_cfunc_wrapper=False, no_cpython_wrapper=True)
        self._signature = numba.void(*[numba.intp] * function.__code__.co_argcount)
        self.call = numba.types.ExternalFunction(f"letterpress_{function.__name__}", self._signature)

    def link(self) -> int:
        """Returns its address, which `call_at` takes."""
        self.entry.compile(self._signature)
        result = self.entry.overloads[self._signature.args]
        address = result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)
        binding.add_symbol(self.call.symbol, address)
        return address


@contextlib.contextmanager
def compile_cache(folder: Path, entries: Sequence[Any], compile_into: Callable[[Path], None]) -> Iterator[None]:
    """Inside, the first call of each entry loads its machine code from `folder`. `compile_into` makes what is missing.

    Numba's own cache must be writable, trusts damaged files and misses changes to a callee's source.
    So it works on a private copy of a zip archive, which has checksums and is named after the sources.
    """
    archive = folder / f"kernel-{_version()}.zip"
    with contextlib.ExitStack() as cleanup:
        private = None
        with _tolerating("there is no temporary folder, so the compile cache is not used"):
            private = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="letterpress-")))
        if private is None:
            yield
            return
        found = _unpack(archive, private)
        if not found:
            logging.getLogger(__name__).info("compiling for this CPU; later starts reuse the result")
            with _tolerating("no process could be started, so this one compiles"):
                compile_into(private)
        with caching_in(private, entries):
            yield
        if not found or any(function.stats.cache_misses for function in entries):
            with _tolerating("the compile cache could not be written, so the next start compiles too"):
                _pack(private, archive)


@contextlib.contextmanager
def caching_in(folder: Path, entries: Sequence[Any]) -> Iterator[None]:
    """Turn on Numba's own cache for these functions alone. Its process-wide setting is put back at once."""
    setting, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        for function in entries:
            function.enable_caching()
    finally:
        numba.config.CACHE_DIR = setting
    try:
        yield
    finally:
        for function in entries:
            function._cache.disable()


def _version() -> str:
    """A hash of everything that the machine code depends on."""
    paths = [path for pattern in COMPILED_SOURCES for path in sorted(Path(__file__).parents[1].glob(pattern))]
    processor = numba.config.CPU_NAME or binding.get_host_cpu_name()
    setting = (__file__, sys.version, numba.__version__, numba.config.BOUNDSCHECK, processor, sorted(CPU_FEATURES))
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths) + repr(setting).encode()).hexdigest()[:16]


def _unpack(archive: Path, private: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as packed:
            packed.extractall(private)
    except Exception:  # missing or damaged, in one of the many ways that zipfile reports
        shutil.rmtree(private)
        private.mkdir(0o700)
        return False
    return True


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
