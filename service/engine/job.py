"""The engine's records: a model, and a request's work on it."""

import itertools
from collections import deque
from collections.abc import Callable

from letterpress.model.backends.base import Backend
from letterpress.service.engine.kv_slots import KVSlots, Slot
from letterpress.service.engine.pace import Pace
from letterpress.service.engine.sequence import TokenSequence
from letterpress.service.errors import RequestError

_numbers = itertools.count()


class Monitor:
    """Hears what happens to one model's requests. The server's keeps metrics; this one keeps nothing."""

    def accepted(self, prompt_tokens: int) -> None: ...
    def started(self, seconds_waited: float) -> None: ...
    def first_token(self, seconds_waited: float) -> None: ...
    def batch(self, sequences: int) -> None: ...
    def wrote(self, tokens: int) -> None: ...
    def finished(self, seconds_per_token: float) -> None: ...


class ModelQueue:
    """One model's place in the engine."""

    def __init__(self, backend: Backend, slots: KVSlots, monitor: Monitor) -> None:
        self.backend, self.slots, self.monitor = backend, slots, monitor
        self.pace = Pace(backend)
        self.jobs: dict[Job, None] = {}  # those with unfinished sequences
        self.clock = 0.0  # the positions that each job has been owed so far
        self.seconds_run = 0.0  # of the models that have work, the one with the least goes next
        self.retired = False  # no new request will choose it


class Job:
    """One request's work. Each unfinished sequence is in `waiting`, in `ready` or in a burst."""

    def __init__(self, queue: ModelQueue, wake: Callable[[], None]) -> None:
        self.number, self.queue = next(_numbers), queue
        self.wake = wake  # called from any thread when the job ends, or at each new piece if it streams
        self.streams = False
        self.is_mostly_python = False  # its caller's thread has more to do for it than the model has
        self.waiting: deque[TokenSequence] = deque()  # for a slot
        self.ready: deque[TokenSequence] = deque()  # with a slot, for their turn
        self.slots: dict[TokenSequence, Slot] = {}
        self.unfinished = 0  # sequences
        self.remaining = 0  # positions
        self.due = 0.0  # when its next turn comes, on the queue's clock
        self.error: RequestError | None = None
        self.accepted_at = self.started_at = self.first_token_at = 0.0
        self.most_written = 0  # by one sequence

    def seat(self, sequence: TokenSequence, slot: Slot, cached: int) -> None:
        self.slots[sequence] = slot
        if cached:
            self._set_cached(sequence, cached)

    def unseat(self, sequence: TokenSequence) -> None:
        """For a sequence that goes on later."""
        self.queue.slots.release(self.slots.pop(sequence))
        self._set_cached(sequence, 0)

    def drop(self, sequence: TokenSequence) -> None:
        """For one that does not."""
        self.queue.slots.release(self.slots.pop(sequence))
        self.remaining -= sequence.remaining

    def _set_cached(self, sequence: TokenSequence, count: int) -> None:
        self.remaining -= sequence.remaining
        sequence.set_cached(count)
        self.remaining += sequence.remaining
