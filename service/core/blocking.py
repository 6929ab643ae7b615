"""Running requests on the calling thread, with no event loop. So they also work where one is running already."""

import threading
import types
from collections.abc import Awaitable, Callable, Generator, Iterable
from typing import Any

from letterpress.service.engine.engine import Engine
from letterpress.service.engine.handle import Caller, Chore, Outcome

MOST_AT_ONCE = 64  # requests of one call


class BlockingCaller(Caller):
    """For one call of the library."""

    def __init__(self, engine: Engine) -> None:
        self._engine, self._woken = engine, threading.Event()

    def run(self, request: Awaitable[Outcome]) -> Outcome:
        return self.run_together([request])[0]

    def run_together(self, requests: Iterable[Awaitable[Outcome]]) -> list[Outcome]:
        """Each goes on until it waits for the engine, so they share its bursts."""
        unstarted, outcomes = enumerate(requests), {}
        running: dict[int, Generator[Any, Any, Outcome]] = {}

        def resume(index: int) -> None:
            try:
                next(running[index])
            except StopIteration as finished:
                outcomes[index] = finished.value
                del running[index]

        try:
            while True:
                self._woken.clear()
                for index in list(running):
                    resume(index)
                while len(running) < MOST_AT_ONCE and (entry := next(unstarted, None)):
                    running[entry[0]] = entry[1].__await__()
                    resume(entry[0])
                if not running:
                    return [outcomes[index] for index in range(len(outcomes))]
                self._work_or_sleep()
        finally:
            for steps in running.values():
                steps.close()

    def _work_or_sleep(self) -> None:
        while self._engine.dispatch() and not self._woken.is_set():
            pass
        self._woken.wait()

    def dispatch(self) -> None:
        """`run_together` does, once every request waits."""

    def wake(self) -> None:
        self._woken.set()

    async def wait(self) -> None:
        await _suspend()

    async def take_turn(self, chore: Chore) -> None:
        """Threads take turns by themselves."""

    async def offload(self, work: Callable[[], Outcome]) -> Outcome:
        return work()

    def reserve(self, size: int, remedy: str) -> None:
        """The prompts and the results are the caller's own, so nothing is counted."""


@types.coroutine
def _suspend() -> Generator[None, None, None]:
    yield
