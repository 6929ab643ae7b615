"""The engine's records of a model, and of one request's work on it."""

import itertools
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from letterpress.model.backends.base import Backend
from letterpress.service.engine.kv_cache import KVCache
from letterpress.service.engine.sequence import Sequence
from letterpress.service.engine.stats import Stats
from letterpress.service.engine.throughput import Throughput
from letterpress.service.errors import RequestError

_numbers = itertools.count()


@dataclass(eq=False, slots=True)
class EngineModel:
    backend: Backend
    kv_cache: KVCache
    throughput: Throughput
    stats: Stats


class Request:
    """Each of its unfinished sequences is in `waiting`, in `ready`, or in a step."""

    def __init__(self, model: EngineModel, wake: Callable[[], None], cost: float, prompt_tokens: int = 0) -> None:
        self.model, self.number, self.prompt_tokens = model, next(_numbers), prompt_tokens
        self.wake = wake  # called when its sequences are finished, and after every step if it streams
        self.streams = self.is_finished = False
        self.error: RequestError | None = None

        self.sequences: list[Sequence] = []
        self.waiting: deque[Sequence] = deque()  # for a KV slot
        self.ready: deque[Sequence] = deque()  # with a slot, for their turn
        self.last_allocated: Sequence | None = None
        self.unfinished = self.slots = 0
        self.remaining = cost  # in tokens, as the backend counts them
        self.due = 0.0  # when its next turn comes, on the scheduler's clock
        self.was_preempted = False

        self.accepted_at = time.monotonic()
        self.started_at = self.first_token_at = 0.0

    def finish(self, error: RequestError | None) -> None:
        self.error = self.error or error
        self.is_finished = True
        self.wake()

    def record_times(self, step_began: float, step_ended: float) -> None:
        stats = self.model.stats
        if not self.started_at:
            self.started_at = step_began
            stats.queue_duration.observe(step_began - self.accepted_at)
        if self.first_token_at and self.unfinished:
            return
        if longest := max([sequence.generated for sequence in self.sequences]):
            if not self.first_token_at:
                self.first_token_at = step_ended
                stats.time_to_first_token.observe(step_ended - self.accepted_at)
            if not self.unfinished:
                stats.time_per_token.observe((step_ended - self.started_at) / longest)
