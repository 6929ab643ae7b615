"""Which sequences run in the next step, and how far. It has no threads and no tensors.

The fairness rule: requests take turns, and the one that has had the least time goes first. A request's turn is the
same however many samples it has, and whichever model it asks.

The token budget: a step holds `Backend.step_budget` tokens for each of its threads. What the first forward pass leaves
of it goes to further decoding. Everyone waits for a step that has all threads, so beside others one request gets at
most a third of such a step.
"""

import math
import time
from collections import deque
from operator import attrgetter

from letterpress.service.engine.allocation import Allocator, free
from letterpress.service.engine.request import EngineModel, Request
from letterpress.service.engine.sequence import Sequence
from letterpress.service.engine.step import Step

MAX_SHARE = 1 / 3
# Seconds since two requests last overlapped (benchmarks "2 streams", and a light request beside a heavy one).
IDLE_AFTER = 0.02
# In a small model, Python's work for each row rivals the model's (benchmark "256 streams"). So its steps hold only so
# many rows, and each row decodes as far as if fewer still shared the budget.
MAX_SMALL_ROWS, MAX_SMALL_SHARES = 16, 6

_due = attrgetter("due")


class Scheduler:
    def __init__(self, workers: int) -> None:
        self.requests: dict[Request, None] = {}  # those with unfinished sequences
        self._workers = workers
        self._steps: list[Step] = []  # in progress
        self._runnable = 0  # sequences that are in no step
        self._clock = 0.0  # the seconds that each request has been owed so far
        self._overlapped_at = -math.inf

    @property
    def _is_idle(self) -> bool:
        """Whether requests come one at a time. Otherwise another is likely to arrive during the next step."""
        return len(self.requests) <= 1 and time.monotonic() - self._overlapped_at > IDLE_AFTER

    @property
    def has_work_for_another_step(self) -> bool:
        return self._runnable > 0 and not (self._steps and self._steps[0].all_threads)

    def add(self, request: Request, sequences: list[Sequence]) -> None:
        self.requests[request] = None
        request.sequences, request.unfinished = sequences, len(sequences)
        request.waiting.extend(sequences)
        request.remaining = sum([sequence.remaining for sequence in sequences])
        request.due = max(request.due, self._clock)
        self._runnable += len(sequences)

    def remove(self, request: Request) -> None:
        """Its sequences that are in a step give up their slots when that ends."""
        if request in self.requests:
            del self.requests[request]
            if self.requests:
                self._overlapped_at = time.monotonic()
            self._runnable -= len(request.ready) + len(request.waiting)
            request.waiting.clear()
            while request.ready:
                free(request, request.ready.pop())

    def schedule(self) -> Step | None:
        """Requests add one sequence each, round after round. The first that can run picks the model."""
        if not self.has_work_for_another_step:
            return None
        turns = deque(sorted([request for request in self.requests if request.ready or request.waiting], key=_due))
        allocator = Allocator(self.requests)
        while turns:
            if self._steps and turns[0].model.backend.workers == 1:
                return None  # that model needs every thread, and gets them when the steps in progress end
            if turns[0].ready or allocator.allocate(turns[0]):
                step = Step(turns[0].model, self._takes_all_threads(turns[0].model))
                self._fill(step, turns, allocator)
                self._steps.append(step)
                self._runnable -= len(step.entries)
                return step
            turns.popleft()
        return None

    def finish(self, step: Step) -> None:
        """Take back the step's sequences, and charge its time to its requests."""
        self._steps.remove(step)
        for (request, sequence), row in zip(step.entries, step.rows, strict=True):
            if request in step.errors or request not in self.requests:
                free(request, sequence, is_sound=request not in step.errors)
            elif sequence.finish_reason:
                free(request, sequence)
                request.unfinished -= 1
            else:
                self._requeue(request, sequence, has_prefilled=row.cached < sequence.prompt_length)

        seconds = (step.ended - step.began) / (1 if step.all_threads else self._workers)
        for request in step.requests:
            request.remaining = sum([sequence.remaining for sequence in request.sequences])
            request.due = max(request.due, self._clock) + seconds / len(step.requests)
        self._clock += seconds / max(len(self.requests), 1)
        if not step.errors:
            step.model.throughput.record(step.cost, step.passes, seconds)

    def _takes_all_threads(self, model: EngineModel) -> bool:
        """A small model's threads join forces only on fewer sequences than there are workers.

        While requests overlap, that would keep the next one waiting, so half as many must do.
        """
        if model.backend.workers == 1:
            return True
        return not self._steps and self._runnable < (self._workers if self._is_idle else self._workers // 2)

    def _fill(self, step: Step, turns: deque[Request], allocator: Allocator) -> None:
        """Add sequences while the budget pays for their first forward passes, and then divide what is left."""
        backend, spent, is_small = step.model.backend, step.requests, step.model.backend.is_small
        budget = left = backend.step_budget * step.threads
        max_spent = budget * MAX_SHARE if step.all_threads and not self._is_idle else math.inf
        max_rows = min(self._rows_for(step), MAX_SMALL_ROWS if is_small else math.inf)
        allowances: list[float] = []
        while turns and left > 0 and len(allowances) < max_rows:
            request = turns.popleft()
            if request.model is not step.model or not (request.ready or allocator.allocate(request)):
                continue
            if request.ready[0].trace and any(other.trace for _, other in step.entries):
                continue  # a backend fills one trace in a call
            sequence, taken = request.ready.popleft(), spent.get(request, 0.0)
            allowance = min(sequence.next_pass_cost, left, max_spent - taken)
            step.entries.append((request, sequence))
            allowances.append(allowance)
            spent[request], left = taken + allowance, left - allowance
            if (request.ready or request.waiting) and spent[request] < max_spent:
                turns.append(request)

        rows = len(allowances)
        extra, pass_cost = left / (min(rows, MAX_SMALL_SHARES) if is_small else rows), backend.pass_cost / rows
        for (request, sequence), allowance in zip(step.entries, allowances, strict=True):
            # A large model's passes are slow, so a stream's first token does not wait for later ones.
            if is_small or request.first_token_at or not request.streams:
                allowance = min(allowance + extra, allowance * max_spent / spent[request])
            row = sequence.plan_row(allowance, pass_cost)
            step.rows.append(row)
            if len(row.tokens) + row.steps - 1 > sequence.window.size:
                step.model.kv_cache.forget(row.slot)  # the window will move, and overwrite what others might copy

    def _rows_for(self, step: Step) -> int:
        """The workers divide all unfinished sequences equally."""
        unfinished = self._runnable + sum([len(other.entries) for other in self._steps])
        return unfinished if step.all_threads else math.ceil(unfinished / self._workers)

    def _requeue(self, request: Request, sequence: Sequence, has_prefilled: bool) -> None:
        self._runnable += 1
        if not sequence.cached:  # its window has moved, so it loses nothing, and many long texts share few slots
            free(request, sequence)
            request.waiting.append(sequence)
            return
        if has_prefilled:
            request.model.kv_cache.share(sequence, request.number)
        request.ready.append(sequence)
