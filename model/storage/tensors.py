"""Tensors that are read when they are asked for, so that a backend's own copy is the only one in memory."""

import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from letterpress.model.errors import LetterpressError


class LazyTensors(Mapping[str, np.ndarray]):
    """Every look-up calls the tensor's reader anew. Nothing is kept."""

    def __init__(self, readers: Mapping[str, Callable[[], np.ndarray]]) -> None:
        self.readers = readers

    def __getitem__(self, name: str) -> np.ndarray:
        return self.readers[name]()

    def __contains__(self, name: object) -> bool:
        return name in self.readers

    def __iter__(self) -> Iterator[str]:
        return iter(self.readers)

    def __len__(self) -> int:
        return len(self.readers)


class SafetensorsFile:
    """An open safetensors file. Renaming another file over it changes nothing, and overwriting it is an error."""

    def __init__(self, path: Path) -> None:
        # The library does not show its descriptor, and reports a file that may not be read as a missing one.
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened_as = self._size_and_time()
        try:
            # By default it maps the file, and every page that was read would then count as the process's memory.
            self._file = safe_open(path, framework="numpy", backend="pread")
        except SafetensorError:
            raise LetterpressError(f"{path} is truncated or damaged; copy or download it again") from None
        self.metadata: dict[str, str] = self._file.metadata() or {}

    @property
    def tensors(self) -> LazyTensors:
        return LazyTensors({name: partial(self._read, name) for name in self._file.offset_keys()})

    def was_replaced(self) -> bool:
        """Whether the path has come to name another file since this one was opened."""
        return not os.path.samestat(os.fstat(self._descriptor), self._path.stat())

    def _read(self, name: str) -> np.ndarray:
        stored_type = self._file.get_slice(name).get_dtype()
        if stored_type == "BF16":
            load_bfloat16()
        try:
            tensor = self._file.get_tensor(name)
        except SafetensorError as error:
            raise LetterpressError(f"cannot read {self._path}: {error}") from None
        except (AttributeError, TypeError):  # numpy has no such type
            raise LetterpressError(f"the tensor {name} in {self._path} is {stored_type}; save plain floats") from None
        finally:
            if self._size_and_time() != self._opened_as:
                raise LetterpressError(f"{self._path} was overwritten while it was read; load the model again")
        return tensor.astype(np.float32) if stored_type == "BF16" else tensor

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def load_bfloat16() -> type:
    """Teach numpy bfloat16, and return that type. The import takes 6 MB, so it waits for a file that needs it."""
    from ml_dtypes import bfloat16

    return bfloat16


def is_finite(tensor: np.ndarray) -> bool:
    """With no temporary of the tensor's size: a NaN anywhere makes both extremes NaN."""
    return math.isfinite(tensor.min()) and math.isfinite(tensor.max())
