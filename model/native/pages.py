"""Memory straight from the system: it costs nothing until it is written, and goes back when its array is dropped."""

import contextlib
import ctypes
import math
import mmap
import sys

import numpy as np
from numpy.typing import DTypeLike

CACHE_LINE, HUGE_PAGE = 64, 2 << 20
NO_RESERVE = 0x4000 if sys.platform == "linux" else 0  # or Linux refuses a range that is larger than the machine
_libc = ctypes.CDLL(None)


def untouched_zeros(*shape: int, dtype: DTypeLike = np.float32, huge_pages: bool = False) -> np.ndarray:
    """An array of zeros that starts on a page. In small pages, only the parts that are written take memory."""
    size, alignment = math.prod(shape) * np.dtype(dtype).itemsize, HUGE_PAGE if huge_pages else mmap.PAGESIZE
    region = mmap.mmap(-1, size + alignment, mmap.MAP_PRIVATE | NO_RESERVE)
    with contextlib.suppress(AttributeError, OSError):  # not every system has huge pages
        region.madvise(mmap.MADV_HUGEPAGE if huge_pages else mmap.MADV_NOHUGEPAGE)
    memory = np.frombuffer(region, np.uint8)
    skip = -memory.ctypes.data % alignment
    return memory[skip : skip + size].view(dtype).reshape(shape)


class Arena:
    """Keeps many arrays alive, end to end, so that they share huge pages. Reading them then misses the TLB less."""

    def __init__(self, expected_bytes: int) -> None:
        self._chunk_bytes = expected_bytes
        self._chunks: list[np.ndarray] = []
        self._free = np.zeros(0, np.uint8)
        self.used_bytes = 0

    def zeros(self, *shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
        """An array of zeros that starts on a cache line."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        if size > len(self._free):
            huge_pages = self._chunk_bytes >= HUGE_PAGE
            self._free = untouched_zeros(max(size, self._chunk_bytes), dtype=np.uint8, huge_pages=huge_pages)
            self._chunks.append(self._free)
        taken, self._free = self._free[:size], self._free[size + -size % CACHE_LINE :]
        self.used_bytes += size
        return taken.view(dtype).reshape(shape)


def give_back(array: np.ndarray) -> None:
    """Release the whole pages inside a contiguous array. What they held is lost, and they come back when written."""
    first = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    last = (array.ctypes.data + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if last > first:
        _libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), mmap.MADV_DONTNEED)


def trim_heap() -> None:
    """Have glibc return what has been freed. It would keep loading's temporary arrays for good."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)
