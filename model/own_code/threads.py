"""How many calls of an owner's code run at once, and on how many of torch's threads.

A thread count can change the last digit of a sum, so the count must not follow the load where it does that.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from letterpress.model.own_code.calling import OwnCode

MAX_CALLS_AT_ONCE = 4  # more would mostly wait for Python's lock
MIN_THREADED_WORK = 20_000_000  # parameters times the window; a smaller model's call is quickest on one thread

_setting = threading.Lock()


class CallThreads:
    def __init__(self, code: OwnCode, window: int, threads: int) -> None:
        # Only a copy can be copied again for each call. In a 16-bit model a last digit changes the text, so such a
        # model keeps the thread count of its owner's loop.
        can_divide = code.is_copy and code.device.type == "cpu" and all(each.itemsize >= 4 for each in code.parameters)
        is_small = code.parameter_count * window < MIN_THREADED_WORK
        self.calls_at_once = min(threads, MAX_CALLS_AT_ONCE) if can_divide else 1
        self._usual = 1 if can_divide and is_small else min(threads, torch.get_num_threads())
        self._divided = min(threads // self.calls_at_once, self._usual)
        self._keeps_bits_when_divided: dict[int, bool] = {}  # by the text's length

    def call(self, code: OwnCode, text: np.ndarray, is_alone: bool) -> Tensor:
        """Calls that overlap divide the threads, but only for lengths at which that is seen to leave the bits alone.

        This changes torch's thread count for the calling thread, which must therefore be one of ours.
        """
        if is_alone or self._divided == self._usual:
            return _call_on(self._usual, code, text)
        if (keeps_bits := self._keeps_bits_when_divided.get(len(text))) is not None:
            return _call_on(self._divided if keeps_bits else self._usual, code, text)
        logits = _call_on(self._usual, code, text).clone()
        self._keeps_bits_when_divided[len(text)] = torch.equal(logits, _call_on(self._divided, code, text))
        return logits


def _call_on(threads: int, code: OwnCode, text: np.ndarray) -> Tensor:
    """Each thread has its own count, but setting it also sets the default for new threads, so that is put back."""
    if torch.get_num_threads() != threads:
        with _setting:
            default = _on_a_new_thread(torch.get_num_threads)
            torch.set_num_threads(threads)
            _on_a_new_thread(torch.set_num_threads, default)
    return code.logits(text)


def _on_a_new_thread(function: Callable[..., Any], *arguments: Any) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()
