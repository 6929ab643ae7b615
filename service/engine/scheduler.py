"""Who runs in the next burst, and in which slot. No threads, no asyncio and no tensors."""

from collections import OrderedDict, deque
from collections.abc import Iterator
from typing import NamedTuple

from letterpress.model.backends.base import Backend, Row
from letterpress.service.engine.sequence import Sequence

LANE_ROWS = 16  # in one burst of a lane; more would push each other's keys and values out of the CPU's cache

Queue = OrderedDict[Sequence, None]  # first in, first out, and any member can leave at once


class Burst(NamedTuple):
    sequences: list[Sequence]
    rows: list[Row]
    alone: bool  # it has every thread, and no other burst starts until it ends


class Scheduler:
    """A sequence is in one of three queues or in a burst. The queues take turns, so none starves another.

    A sequence whose window has moved loses nothing by giving up its slot, so long texts share the slots.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._arrived: Queue = OrderedDict()  # never run
        self._running: Queue = OrderedDict()  # hold a slot
        self._paused: Queue = OrderedDict()  # gave up their slot
        self._turns = deque([self._arrived, self._running, self._paused])
        # Free slots, the next to be used last. One that a search may want to copy remembers whose it was.
        self._free: OrderedDict[int, Sequence | None] = OrderedDict.fromkeys(reversed(range(backend.slots)))
        self._costs: dict[Sequence, int] = {}  # every unfinished sequence, and the positions it has left
        self._exclusive = False
        self.bursts = 0  # in progress
        self.backlog = 0  # the sum of `_costs`

    @property
    def slots_in_use(self) -> int:
        return self._backend.slots - len(self._free)

    def has_work(self) -> bool:
        """Whether a burst can start now."""
        if self._exclusive or self.bursts == self._backend.workers:
            return False
        return bool(self._running or (self._free and (self._arrived or self._paused)))

    def is_for_one_team(self, quiet: bool) -> bool:
        """Whether the work is better done by all threads together than by lanes.

        Unless it is `quiet`, more requests are likely to come, and a team would keep them waiting.
        """
        lanes = self._backend.workers
        return not self.bursts and (lanes == 1 or len(self._costs) < (lanes if quiet else lanes // 2))

    def add(self, sequence: Sequence) -> None:
        self._arrived[sequence] = None
        self._costs[sequence] = cost = sequence.remaining
        self.backlog += cost

    def remove(self, sequence: Sequence) -> None:
        """Give up on a sequence. If it is in a burst, its slot is freed when that ends."""
        self.backlog -= self._costs.pop(sequence, 0)
        if sequence in self._running:
            self._release(sequence)
        for queue in self._turns:
            queue.pop(sequence, None)

    def start_burst(self, quiet: bool) -> Burst:
        backend = self._backend
        alone = self.is_for_one_team(quiet)
        threads, share = backend.threads, len(self._costs)
        if not alone:
            threads, share = 1, min(-(-share // backend.workers), LANE_ROWS)
        budget = room = backend.burst_positions * threads
        chosen: dict[Sequence, int] = {}
        for queue, sequence in self._candidates():
            if room < sequence.next_pass <= budget:
                break  # it would not fit, and need not be cut into pieces
            if sequence.trace and any(other.trace for other in chosen):
                break  # a call fills one trace
            del queue[sequence]
            self._turns.rotate(-1)
            if sequence.slot is None:
                self._seat(sequence)
            chosen[sequence] = min(sequence.next_pass, room)
            room -= chosen[sequence]
            if not room or len(chosen) == share:
                break
        extra, passes = room // len(chosen), backend.burst_passes * threads
        if not alone:
            passes = -(-passes // 2)  # so that arrivals join, and share the passes, sooner
        self.bursts, self._exclusive = self.bursts + 1, alone
        return Burst(list(chosen), [sequence.row(first + extra, passes) for sequence, first in chosen.items()], alone)

    def end_burst(self, burst: Burst) -> None:
        self.bursts, self._exclusive = self.bursts - 1, False
        for sequence, row in zip(burst.sequences, burst.rows, strict=True):
            if sequence.finish_reason or sequence not in self._costs:
                self.backlog -= self._costs.pop(sequence, 0)
                self._release(sequence)
                continue
            cost = sequence.remaining
            self.backlog += cost - self._costs[sequence]
            self._costs[sequence] = cost
            moved = len(row.tokens) + row.steps > sequence.recipe.window
            if sequence.computed == sequence.start or (moved and not self._free and self._arrived):
                self._release(sequence)
                self._paused[sequence] = None
            else:
                self._running[sequence] = None

    def _candidates(self) -> Iterator[tuple[Queue, Sequence]]:
        """The front of the queue whose turn it is, for as long as any can run."""
        while True:
            for _ in range(3):
                queue = self._turns[0]
                if queue and (self._free or queue is self._running):
                    break
                self._turns.rotate(-1)
            else:
                return
            yield queue, next(iter(queue))

    def _seat(self, sequence: Sequence) -> None:
        """Give it a slot, filled from that of its nearest ancestor that is still intact."""
        source, shared, child = None, sequence.given, sequence
        while source is None and child.parent is not None and not child.parent.start:
            shared, child = min(shared, child.given - 1), child.parent
            source = next((slot for slot, last in self._free.items() if last is child), None)
        if source is not None:
            self._free.move_to_end(source, last=False)
        sequence.slot, _ = self._free.popitem()
        if source is not None and not sequence.start:
            self._backend.copy(source, sequence.slot, shared)
            sequence.computed = shared

    def _release(self, sequence: Sequence) -> None:
        assert sequence.slot is not None
        worth_keeping = sequence.finish_reason and sequence.recipe.has_children
        self._free[sequence.slot] = sequence if worth_keeping else None
        self._free.move_to_end(sequence.slot, last=not worth_keeping)
        sequence.lose_slot()
