"""How a use case waits for the engine.

A use case is a coroutine, so that it is written once. The server and `gpt.aio` run it on an event loop. The blocking
library runs it on the calling thread, which needs no event loop and so also works inside a notebook's.
"""

import asyncio
import contextlib
import contextvars
import functools
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor
from queue import SimpleQueue
from typing import Any

from letterpress.service.engine.request import Request

MAX_AT_ONCE = 64  # requests in progress, of one call with a list of texts


class Caller(ABC):
    @abstractmethod
    def wake(self) -> None:
        """From any thread: end a `wait` that has begun, or that begins before the use case next awaits."""

    @abstractmethod
    def wait(self) -> Awaitable[None]:
        """Wait to be woken. This may also return for no reason."""

    @abstractmethod
    async def take_turn(self) -> None:
        """Call this before a millisecond or more of Python's own work, so that other requests keep moving."""

    @abstractmethod
    async def offload[Outcome](self, work: Callable[[], Outcome], threads: Executor | None = None) -> Outcome:
        """Do long work that cannot be cut up. It must mostly run without the GIL.

        An event loop hands it to `threads`, or else to its own. A blocking caller holds up nobody, so it does the work.
        """

    # Only a server has limits, so its caller overrides these.

    def check_room(self) -> None:  # noqa: B027
        """Refuse early if `admit` would refuse any request."""

    def admit(self, request: Request, remedy: str) -> None:  # noqa: B027
        """Give the request a place in the queue, or refuse it."""

    def charge(self, size: int, remedy: str) -> None:  # noqa: B027
        """Count so many bytes against the memory budget until the reply is sent, or refuse the request."""


class AsyncCaller(Caller):
    """Runs one use case on the running event loop."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None

    def wake(self) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has been closed
            self.loop.call_soon_threadsafe(self._resume)

    def wait(self) -> Awaitable[None]:
        self._waiter = self.loop.create_future()
        return self._waiter

    async def take_turn(self) -> None:
        """One request at a time gets a turn, and the loop serves its sockets in between."""
        async with _turns(self.loop):
            await asyncio.sleep(0)

    async def offload[Outcome](self, work: Callable[[], Outcome], threads: Executor | None = None) -> Outcome:
        return await self.loop.run_in_executor(threads, contextvars.copy_context().run, work)

    def _resume(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


@functools.lru_cache(maxsize=16)
def _turns(loop: asyncio.AbstractEventLoop) -> asyncio.Lock:
    return asyncio.Lock()


class BlockingCaller(Caller):
    """Runs the use cases of one library call on the calling thread."""

    def __init__(self) -> None:
        self._wakings: SimpleQueue[None] = SimpleQueue()  # unlike an Event, this is safe against Ctrl-C

    def run[Outcome](self, use_case: Awaitable[Outcome]) -> Outcome:
        with contextlib.closing(use_case.__await__()) as steps:
            try:
                while True:
                    next(steps)
                    self._sleep()
            except StopIteration as finished:
                return finished.value

    def run_each[Outcome](self, use_cases: Iterable[Awaitable[Outcome]]) -> Iterator[Outcome]:
        """Yield their outcomes in order. Each goes on until it waits for the engine, so that they share its steps."""
        unstarted, yielded = enumerate(use_cases), 0
        running: dict[int, Generator[Any, Any, Outcome]] = {}
        outcomes: dict[int, Outcome] = {}

        def resume(index: int) -> None:
            try:
                next(running[index])
            except StopIteration as finished:
                outcomes[index] = finished.value
                del running[index]

        try:
            while True:
                for index in list(running):
                    resume(index)
                while len(running) < MAX_AT_ONCE and (entry := next(unstarted, None)):
                    running[entry[0]] = entry[1].__await__()
                    resume(entry[0])
                while yielded in outcomes:
                    yield outcomes.pop(yielded)
                    yielded += 1
                if not running:
                    return
                self._sleep()
        finally:
            for steps in running.values():
                steps.close()

    def wake(self) -> None:
        self._wakings.put(None)

    @types.coroutine
    def wait(self) -> Generator[None, None, None]:
        yield

    async def take_turn(self) -> None:
        """Threads take turns by themselves."""

    async def offload[Outcome](self, work: Callable[[], Outcome], threads: Executor | None = None) -> Outcome:
        return work()

    def _sleep(self) -> None:
        self._wakings.get()
        while not self._wakings.empty():
            self._wakings.get()
