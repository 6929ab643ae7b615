"""The engine: worker threads that schedule a step, run it, and record its outputs.

The scheduler, the KV caches and the requests' progress belong to the one worker that holds the lock. No other thread
takes that lock or runs a step. A caller only leaves a message in the inbox, so whatever happens to it, Ctrl-C
included, the engine's state stays whole.
"""

import logging
import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue

from letterpress.service.engine.kv_cache import KVMemory
from letterpress.service.engine.request import EngineModel, Request
from letterpress.service.engine.scheduler import Scheduler
from letterpress.service.engine.sequence import Sequence
from letterpress.service.engine.step import Step
from letterpress.service.errors import Failure, Unavailable

MAX_FAILURES = 3  # steps in a row, after which the engine is unhealthy
MAX_STEP_SECONDS = 30  # after which a step counts as hung
CLOSED = "this model has been closed; load it again"
FORKED = "this model was loaded before the process forked, and its threads did not come along; load it after the fork"
log = logging.getLogger(__name__)

Doorbell = SimpleQueue[None]


class Engine:
    def __init__(self, workers: int) -> None:
        self.kv_memory = KVMemory()
        self._scheduler = Scheduler(workers)
        self._lock = threading.Lock()
        self._inbox: deque[Callable[[], None]] = deque()
        self._idle: list[Doorbell] = []  # of the workers that sleep; the last one's caches are the warmest
        self._step_began = [math.inf] * workers
        self._failures, self._is_stopped, self._process = 0, False, os.getpid()
        self._threads = [
            threading.Thread(target=self._work, args=(worker,), name="worker", daemon=True) for worker in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    # For any thread

    def submit(self, request: Request, sequences: list[Sequence]) -> None:
        """The request is woken when they are finished, and may then submit more."""
        if os.getpid() != self._process:
            raise Unavailable(FORKED)
        self._post(partial(self._add, request, sequences))
        if self._is_stopped:  # asked last, since a worker that stops reads the inbox once more
            raise Unavailable(CLOSED)

    def abort(self, request: Request) -> None:
        self._post(partial(self._scheduler.remove, request))

    def retire(self, model: EngineModel) -> None:
        """Requests that have chosen the model still run, but it keeps no idle KV slots."""
        self._post(model.kv_cache.retire)

    def stop(self) -> None:
        """End the remaining requests with an error, and then the threads."""
        self._is_stopped = True
        self._wake_a_worker()
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join(timeout=1)

    @property
    def is_healthy(self) -> bool:
        is_hung = time.monotonic() - min(self._step_began) > MAX_STEP_SECONDS
        return self._failures < MAX_FAILURES and not is_hung and all(thread.is_alive() for thread in self._threads)

    def _post(self, message: Callable[[], None]) -> None:
        self._inbox.append(message)
        self._wake_a_worker()

    def _wake_a_worker(self) -> None:
        """With no idle worker there is nothing to do, since a busy one reads the inbox after its step."""
        try:
            doorbell = self._idle[-1]  # another thread may empty the list at any moment
        except IndexError:
            return
        if doorbell.empty():
            doorbell.put(None)

    # For the workers

    def _work(self, worker: int) -> None:
        try:
            self._run_steps(worker)
        except BaseException:
            log.exception("the engine failed")
        with self._lock:
            error = Unavailable(CLOSED) if self._is_stopped else Failure("the engine failed; its log has the cause")
            self._is_stopped = True
            self._read_inbox()
            for request in self._scheduler.requests:
                request.finish(error)
            for doorbell in self._idle:
                doorbell.put(None)

    def _run_steps(self, worker: int) -> None:
        doorbell, step = Doorbell(), None
        while True:
            with self._lock:
                if step:
                    self._record(step)
                if doorbell not in self._idle:  # before looking for work, so that no message falls in between
                    self._idle.append(doorbell)
                if self._is_stopped:
                    return
                self._read_inbox()
                if step := self._scheduler.schedule():
                    self._leave_idle(doorbell)
            if step:
                self._step_began[worker] = step.began
                step.run(worker)
                self._step_began[worker] = math.inf
            else:
                doorbell.get()

    def _leave_idle(self, doorbell: Doorbell) -> None:
        """Another worker takes over what this one leaves, and any message that was meant to wake it."""
        self._idle.remove(doorbell)
        if self._inbox or self._is_stopped or self._scheduler.has_work_for_another_step:
            self._wake_a_worker()

    def _read_inbox(self) -> None:
        while self._inbox:
            self._inbox.popleft()()

    def _add(self, request: Request, sequences: list[Sequence]) -> None:
        if not request.started_at:
            request.model.stats.prompt_tokens += request.prompt_tokens
        self._scheduler.add(request, sequences)

    def _record(self, step: Step) -> None:
        self._failures = self._failures + 1 if step.has_failed else 0
        self._scheduler.finish(step)
        stats = step.model.stats
        stats.batch_size.observe(len(step.entries))
        stats.generated_tokens += step.generated
        stats.drafted_tokens += step.drafted
        stats.accepted_tokens += step.accepted
        for request in step.requests:
            request.record_times(step.began, step.ended)
            if request in step.errors or not request.unfinished:
                self._scheduler.remove(request)
                request.finish(step.errors.get(request))
            elif request.streams:
                request.wake()
