"""The definition's logits, for checking a backend at start-up.

The kernel needs no torch, whose import alone takes 200 MB. So a child process computes them, for one model after
another, unless this process has torch already.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError
from letterpress.model.native.pages import trim_heap


class Reference:
    def __init__(self) -> None:
        self._child: _Child | None = None
        self._lock = threading.RLock()

    def logits(self, shape: Architecture, tensors: Mapping[str, np.ndarray], tokens: list[int]) -> np.ndarray:
        with self._lock:
            if self._child is None and not _has_exact_torch():
                self._child = _Child()
            if self._child is None:
                with ThreadPoolExecutor(1) as pool:  # a new thread has none of the caller's autocast or default device
                    return pool.submit(_compute, shape, tensors, tokens).result()
            try:
                return self._child.logits(shape, tensors, tokens)
            except BaseException:
                self.close()  # it may hold half a model
                raise

    def close(self) -> None:
        """End the child. A later call starts another."""
        with self._lock:
            if self._child is not None:
                self._child.end()
                self._child = None


def _has_exact_torch() -> bool:
    """Whether torch is loaded here at full precision. A notebook may have lowered it, which is not ours to undo."""
    with contextlib.suppress(KeyError, AttributeError, RuntimeError):  # absent, half imported, or set by parts
        return bool(sys.modules["torch"].get_float32_matmul_precision() == "highest")
    return False


class _Child:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],  # -P: the user's folder may have its own model.py
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,  # a signal to our process group is not meant for it
        )

    def logits(self, shape: Architecture, tensors: Mapping[str, np.ndarray], tokens: list[int]) -> np.ndarray:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None and answers is not None
        with contextlib.suppress(BrokenPipeError):  # it has ended, and its answer says why
            _send((shape, tokens), requests)
            for name in shape.tensor_shapes():
                _send(tensors[name], requests)
        try:
            answer = pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            answer = f"its process ended with status {self._process.wait()}, as it does when memory runs out"
        if isinstance(answer, str):
            raise LetterpressError(f"the start-up check could not run torch: {answer}")
        return answer

    def end(self) -> None:
        self._process.kill()
        with contextlib.suppress(BrokenPipeError), self._process:
            pass  # leaving closes the pipes and waits


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe, protocol=5)  # which does not copy an array first
    pipe.flush()


def _compute(shape: Architecture, tensors: Mapping[str, np.ndarray], tokens: list[int]) -> np.ndarray:
    import torch

    from letterpress.model.gpt import GPT

    return GPT.from_tensors(shape, tensors)(torch.tensor([tokens]))[0].numpy()


def _answer_requests(requests: IO[bytes], answers: IO[bytes]) -> None:
    try:
        import torch

        torch.set_num_threads(1)  # so little work needs no pool of threads
        while True:
            shape, tokens = pickle.load(requests)
            logits = _compute(shape, {name: pickle.load(requests) for name in shape.tensor_shapes()}, tokens)
            trim_heap()  # before our parent makes its own copy of the weights
            _send(logits, answers)
    except Exception as error:
        _send(f"{type(error).__name__}: {error}".partition("\n")[0], answers)


if __name__ == "__main__":
    answer_pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what a library prints must not pass for an answer
    _answer_requests(sys.stdin.buffer, answer_pipe)
