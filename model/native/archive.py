"""Machine code that is kept between runs, as a zip archive with a member for each compiled function.

Numba's own cache must be writable and trusts damaged files. It is also tied to the CPU's name and the sources' path.
"""

import contextlib
import io
import pickle
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from numba.core import serialize, sigutils
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from letterpress.model.storage.files import write_atomically


class Archive:
    """An archive is false while it is empty."""

    def __init__(self) -> None:
        self._members: dict[str, bytes] = {}
        self.has_changed = False  # since it was read

    def __bool__(self) -> bool:
        return bool(self._members)

    def __getitem__(self, function_name: str) -> dict[Any, Any]:
        """A function's machine code, by the types of its arguments."""
        return pickle.loads(self._members[function_name]) if function_name in self._members else {}

    def __setitem__(self, function_name: str, overloads: dict[Any, Any]) -> None:
        self._members[function_name], self.has_changed = serialize.dumps(overloads), True

    @classmethod
    def read(cls, path: Path) -> Self:
        """A file that is missing or damaged gives an empty archive."""
        archive = cls()
        with contextlib.suppress(OSError):
            archive.add(path.read_bytes())
        archive.has_changed = False
        return archive

    def write(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, self.to_bytes())

    def add(self, content: bytes) -> None:
        """Take in what `to_bytes` gave, unless it is damaged in one of the many ways that zipfile reports."""
        with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(content)) as packed:
            self._members |= {name: packed.read(name) for name in packed.namelist()}
            self.has_changed = True

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        with zipfile.ZipFile(content, "w") as packed:
            for name, member in self._members.items():
                packed.writestr(name, member)
        return content.getvalue()

    @contextlib.contextmanager
    def as_cache_of(self, functions: Sequence[Any]) -> Iterator[None]:
        """Inside, these functions load their machine code from the archive, and add to it what they must compile."""
        rtsys.initialize(cpu_target.target_context)  # loading needs no more of Numba's slow start than this
        for function in functions:
            function._cache = _FunctionCache(self, f"{function.__module__}.{function.__qualname__}")
        try:
            yield
        finally:
            for function in functions:
                function._cache = NullCache()


class _FunctionCache(NullCache):
    def __init__(self, archive: Archive, function_name: str) -> None:
        self._archive, self._name = archive, function_name

    def load_overload(self, signature: Any, context: Any) -> Any:
        parts = self._archive[self._name].get(_argument_types(signature))
        return CompileResult._rebuild(context, *parts) if parts else None

    def save_overload(self, signature: Any, result: Any) -> None:
        assert not result.library.has_dynamic_globals, f"{self._name} holds an address of this process"
        # The last part is each callee's environment, which only code that uses Python's objects needs. It loads slowly.
        *parts, _environments = result._reduce()
        self._archive[self._name] |= {_argument_types(signature): (*parts, ())}


def _argument_types(signature: Any) -> tuple[Any, ...]:
    return tuple(sigutils.normalize_signature(signature)[0])
