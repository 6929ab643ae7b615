"""Helper threads join the calling thread to make a thread group. Every model in the process shares them."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from letterpress.model.backends.cpu.thread_group import ThreadGroup

type Task = Callable[[ThreadGroup], bool]
_libc = ctypes.PyDLL(None)  # which keeps the GIL, for a call that takes nanoseconds


class _Helper:
    def __init__(self) -> None:
        self.inbox: SimpleQueue[tuple[Task, ThreadGroup]] = SimpleQueue()
        self._cores: set[int] = set()
        self._thread = threading.Thread(target=self._serve, name="kernel-helper", daemon=True)
        self._thread.start()

    def pin_to(self, cores: set[int]) -> None:
        if cores and cores != self._cores and self._thread.native_id:
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(self._thread.native_id, cores)
            self._cores = cores

    def _serve(self) -> None:
        while True:
            task, group = self.inbox.get()
            task(group)
            del task  # it holds a model's memory


class _Helpers:
    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)  # threads do not survive a fork

    def _reset(self) -> None:
        self._busy = threading.Lock()
        self._helpers: list[_Helper] = []

    def run(self, task: Task, threads: int) -> bool:
        """Run `task` on `threads` threads, this one among them.

        Returns False if another call is using the helpers, or if the task gave up.
        """
        if not self._busy.acquire(blocking=False):
            return False
        try:
            while len(self._helpers) < threads - 1:
                self._helpers.append(_Helper())
            helpers, cores = self._helpers[: threads - 1], _other_cores()
            for helper in helpers:
                helper.pin_to(cores)
            return _lead(task, helpers)
        finally:
            self._busy.release()


def _other_cores() -> set[int]:
    """The cores that this thread is not on. Linux tends to wake a thread on its waker's core, where both stall."""
    return os.sched_getaffinity(0) - {_libc.sched_getcpu()} if hasattr(os, "sched_getaffinity") else set()


def _lead(task: Task, helpers: list[_Helper]) -> bool:
    """Hand the task to the helpers, and run it here as their leader.

    Helpers wait for their leader for ever, so the leader joins them even if a Ctrl-C comes in between.
    """
    leader, *others = ThreadGroup.of(1 + len(helpers))
    calls = map(SimpleQueue.put, [helper.inbox for helper in helpers], [(task, view) for view in others])
    try:
        list(calls)
        return task(leader)
    except KeyboardInterrupt:
        if not leader.has_arrived():
            list(calls)
            task(leader)
        raise


HELPERS = _Helpers()
