"""Running requests on the event loop, without ever holding it for long."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from letterpress.service.core.memory import Reservation
from letterpress.service.engine.engine import Engine
from letterpress.service.engine.handle import Caller, Chore, Outcome
from letterpress.service.http.uploads import PREPAID_BYTES

LONG_TURN, LONGEST_REST = 0.01, 0.05  # seconds
SIDE_THREADS = 4


class Turns:
    """Lets one request at a time do a chore, and the loop poll its sockets in between.

    After a long turn it rests as long, since a new connection takes several rounds of the loop to be answered.
    """

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._resting_until = 0.0

    async def take(self) -> None:
        async with self._queue:
            await asyncio.sleep(self._resting_until - time.monotonic())
            asyncio.get_running_loop().call_soon(self._end_turn, time.monotonic())

    def _end_turn(self, began: float) -> None:
        now = time.monotonic()
        if now - began > LONG_TURN:
            self._resting_until = now + min(now - began, LONGEST_REST)


class LoopSide:
    """What the requests on one event loop share."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._dispatch_is_due = self._waking_is_due = False
        self._woken: deque[LoopCaller] = deque()
        self.turns: dict[Chore, Turns] = defaultdict(Turns)
        self.side_threads = ThreadPoolExecutor(SIDE_THREADS, thread_name_prefix="side")

    @cached_property
    def loop(self) -> asyncio.AbstractEventLoop:
        return asyncio.get_running_loop()

    def dispatch_soon(self) -> None:
        if not self._dispatch_is_due:  # requests that were read together start together
            self._dispatch_is_due = True
            self.loop.call_soon(self._dispatch)

    def wake_soon(self, caller: "LoopCaller") -> None:
        """From any thread. The requests of one burst share one call into the loop."""
        self._woken.append(caller)
        if not self._waking_is_due and not self.loop.is_closed():
            self._waking_is_due = True
            self.loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        self._waking_is_due = False
        while self._woken:
            self._woken.popleft().resume()

    def _dispatch(self) -> None:
        self._dispatch_is_due = False
        if self._engine.dispatch():
            self.dispatch_soon()


class LoopCaller(Caller):
    """One request's."""

    serves_others = True

    def __init__(self, side: LoopSide, reservation: Reservation) -> None:
        self._side, self._reservation, self._loop = side, reservation, side.loop
        self._waiter: asyncio.Future[None] | None = None
        self._is_woken = False
        self._prepaid = PREPAID_BYTES

    def dispatch(self) -> None:
        self._side.dispatch_soon()

    def wake(self) -> None:
        self._side.wake_soon(self)

    def resume(self) -> None:
        self._is_woken = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self) -> None:
        if not self._is_woken:
            self._waiter = self._loop.create_future()
            await self._waiter
        self._is_woken = False

    async def take_turn(self, chore: Chore) -> None:
        await self._side.turns[chore].take()

    async def offload(self, work: Callable[[], Outcome]) -> Outcome:
        return await self.outcome_of(self._side.side_threads.submit(work))

    def reserve(self, size: int, remedy: str) -> None:
        if size <= self._prepaid:
            self._prepaid -= size
        else:
            self._reservation.take(size, remedy)
