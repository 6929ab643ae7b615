"""The threads that join a call's own to make a team. Every model in the process shares them."""

import os
import threading
from collections.abc import Callable
from queue import SimpleQueue

from letterpress.model.backends.cpu.team import Team

Task = Callable[[Team], bool]


class _Helpers:
    def __init__(self) -> None:
        self._forget()
        os.register_at_fork(after_in_child=self._forget)  # threads do not survive a fork

    def _forget(self) -> None:
        self._busy = threading.Lock()
        self._inboxes: list[SimpleQueue[tuple[Task, Team]]] = []

    def run(self, task: Task, members: int) -> bool:
        """Run `task` on this thread and on `members` - 1 others. False if another call has them, or if it says so."""
        if not self._busy.acquire(blocking=False):
            return False
        try:
            while len(self._inboxes) < members - 1:
                inbox: SimpleQueue[tuple[Task, Team]] = SimpleQueue()
                threading.Thread(target=_help, args=(inbox,), name="kernel-helper", daemon=True).start()
                self._inboxes.append(inbox)
            return self._lead(task, *Team.of(members))
        finally:
            self._busy.release()

    def _lead(self, task: Task, leader: Team, *others: Team) -> bool:
        """Helpers wait for their leader for ever, so a Ctrl-C must not come between calling them and joining them."""
        calls = map(SimpleQueue.put, self._inboxes, [(task, member) for member in others])
        try:
            list(calls)
            return task(leader)
        except KeyboardInterrupt:
            if not leader.has_arrived():
                list(calls)
                task(leader)
            raise


def _help(inbox: SimpleQueue[tuple[Task, Team]]) -> None:
    while True:
        task, member = inbox.get()
        task(member)
        del task  # it holds a model's memory


HELPERS = _Helpers()
