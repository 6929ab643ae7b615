"""Giving memory back to the system."""

import ctypes
import mmap

import numpy as np

_libc = ctypes.CDLL(None)


def give_back(array: np.ndarray) -> None:
    """Release the whole pages inside a contiguous array. What they held is lost, and they come back when written."""
    first = -(-array.ctypes.data // mmap.PAGESIZE) * mmap.PAGESIZE
    last = (array.ctypes.data + array.nbytes) // mmap.PAGESIZE * mmap.PAGESIZE
    if last > first:
        _libc.madvise(ctypes.c_void_p(first), ctypes.c_size_t(last - first), mmap.MADV_DONTNEED)
