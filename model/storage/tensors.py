"""Tensors that are read when they are asked for, so that a backend's own copy is the only one in memory."""

import json
import math
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from letterpress.model.errors import LetterpressError

# numpy has no bfloat16, so the safetensors library needs torch to read it. It is read here as 16-bit words.
STORED_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": "<u2",
    "I64": "<i8",
    "I32": "<i4",
    "I8": "i1",
    "U64": "<u8",
    "U8": "u1",
    "BOOL": "?",
}
LARGEST_HEADER = 1 << 24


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
    """It stays open, so a file that is renamed over it changes nothing. One that is overwritten is an error."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._opened_as = self._size_and_time()
        try:
            self._read_header()
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            raise LetterpressError(f"{path} is truncated or damaged; copy or download it again") from None

    @property
    def tensors(self) -> LazyTensors:
        return LazyTensors({name: partial(self._read, name) for name in self._entries})

    def _read_header(self) -> None:
        header_size = int.from_bytes(os.pread(self._descriptor, 8, 0), "little")
        self._entries: dict[str, Any] = json.loads(os.pread(self._descriptor, min(header_size, LARGEST_HEADER), 8))
        self.metadata: dict[str, str] = dict(self._entries.pop("__metadata__", None) or {})
        self._data_start = 8 + header_size
        for name, entry in self._entries.items():
            if entry["dtype"] not in STORED_TYPES:
                raise LetterpressError(f"the tensor {name} in {self._path} is {entry['dtype']}; save plain floats")
            begin, end = entry["data_offsets"]
            if not all(isinstance(number, int) and number >= 0 for number in (begin, *entry["shape"])):
                raise ValueError(name)
            size = math.prod(entry["shape"]) * np.dtype(STORED_TYPES[entry["dtype"]]).itemsize
            if end - begin != size or self._data_start + end > self._opened_as[0]:
                raise ValueError(name)

    def _read(self, name: str) -> np.ndarray:
        entry = self._entries[name]
        tensor = np.empty(entry["shape"], STORED_TYPES[entry["dtype"]])
        unread, offset = tensor.reshape(-1).view(np.uint8).data, self._data_start + entry["data_offsets"][0]
        while unread and (count := os.preadv(self._descriptor, [unread], offset)):
            unread, offset = unread[count:], offset + count
        if unread or self._size_and_time() != self._opened_as:
            raise LetterpressError(f"{self._path} was overwritten while it was read; load the model again")
        return from_bfloat16(tensor) if entry["dtype"] == "BF16" else tensor

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns


def from_bfloat16(words: np.ndarray) -> np.ndarray:
    """A bfloat16 is the high half of a float32."""
    widened = words.astype(np.uint32)
    widened <<= 16
    return widened.view(np.float32)


def is_finite(tensor: np.ndarray) -> bool:
    """With no temporary of the tensor's size: a NaN anywhere makes both extremes NaN."""
    return math.isfinite(tensor.min()) and math.isfinite(tensor.max())
