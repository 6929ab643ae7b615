"""The threads that join a call's own to make a team. Every model in the process shares them."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from letterpress.model.backends.cpu.team import Team

Task = Callable[[Team], bool]
_libc = ctypes.PyDLL(None)  # which keeps the GIL, for a call that takes nanoseconds


class _Helper:
    def __init__(self) -> None:
        self.inbox: SimpleQueue[tuple[Task, Team]] = SimpleQueue()
        self._cores: set[int] = set()
        self._thread = threading.Thread(target=self._serve, name="kernel-helper", daemon=True)
        self._thread.start()

    def keep_to(self, cores: set[int]) -> None:
        if cores and cores != self._cores and self._thread.native_id:
            with contextlib.suppress(OSError):  # a sandbox may forbid it
                os.sched_setaffinity(self._thread.native_id, cores)
            self._cores = cores

    def _serve(self) -> None:
        while True:
            task, member = self.inbox.get()
            task(member)
            del task  # it holds a model's memory


class _Helpers:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # threads do not survive a fork

    def _forget(self) -> None:
        self._busy = threading.Lock()
        self._helpers: list[_Helper] = []

    def run(self, task: Task, members: int) -> bool:
        """Run `task` on this thread and on `members` - 1 others. False if another call has them, or if it says so."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            while len(self._helpers) < members - 1:
                self._helpers.append(_Helper())
            helpers, cores = self._helpers[: members - 1], _other_cores()
            for helper in helpers:
                helper.keep_to(cores)
            return _lead(task, helpers)
        finally:
            self._busy.release()


def _other_cores() -> set[int]:
    """Linux likes to wake a thread on its waker's core, where the two would take turns for milliseconds."""
    return os.sched_getaffinity(0) - {_libc.sched_getcpu()} if hasattr(os, "sched_getaffinity") else set()


def _lead(task: Task, helpers: list[_Helper]) -> bool:
    """Helpers wait for their leader for ever, so a Ctrl-C must not come between calling them and joining them."""
    leader, *others = Team.of(1 + len(helpers))
    calls = map(SimpleQueue.put, [helper.inbox for helper in helpers], [(task, member) for member in others])
    try:
        list(calls)
        return task(leader)
    except KeyboardInterrupt:
        if not leader.has_arrived():
            list(calls)
            task(leader)
        raise


HELPERS = _Helpers()
