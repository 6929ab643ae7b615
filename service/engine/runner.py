"""The threads that run bursts, and their bridge to asyncio."""

import asyncio
import logging
import math
import threading
import time

from letterpress.model.backends.base import Backend
from letterpress.service.engine.job import Job
from letterpress.service.engine.pace import Pace
from letterpress.service.engine.scheduler import Burst, Scheduler
from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import Overloaded, ServiceError, Unavailable
from letterpress.service.metrics import Metrics

FAILURES_UNTIL_UNHEALTHY = 3
LONGEST_BURST = 30  # seconds, after which a burst counts as hung
QUIET_AFTER = 0.02  # seconds
USABLE_TIME = 0.8  # of the deadline, that accepted work may fill


class Engine:
    """`_lock` guards the scheduler and the jobs. A sequence in a burst belongs to the thread that runs it."""

    def __init__(self, backend: Backend, metrics: Metrics, max_queue: int, deadline: float) -> None:
        self._backend, self._metrics, self._max_queue, self._deadline = backend, metrics, max_queue, deadline
        self._scheduler = Scheduler(backend)
        self._lock = threading.Lock()
        self._work_arrived = threading.Condition(self._lock)
        self._jobs: set[Job] = set()
        self._job_of: dict[Sequence, Job] = {}
        self._idle_lanes = list(reversed(range(backend.workers)))
        self._pace = Pace(backend)
        self._began = [math.inf] * backend.workers  # each lane's burst in progress
        self._overlapped_at = -math.inf  # when a request last arrived beside another
        self._failures = 0  # bursts in a row
        self._dispatch_is_due = self._stopped = False
        self.accepting = True
        self._threads = [threading.Thread(target=self._serve, name="lane", daemon=True) for _ in range(backend.workers)]
        for thread in self._threads:
            thread.start()
        metrics.running.set_function(self._running_jobs)
        metrics.waiting.set_function(lambda: len(self._jobs) - self._running_jobs())
        metrics.cache_usage.set_function(lambda: self._scheduler.slots_in_use / backend.slots)

    @property
    def healthy(self) -> bool:
        hung = time.monotonic() - min(self._began) > LONGEST_BURST
        died = not self._stopped and not all(thread.is_alive() for thread in self._threads)
        return self._failures < FAILURES_UNTIL_UNHEALTHY and not hung and not died

    @property
    def idle(self) -> bool:
        return not self._jobs

    def job(self, prompt_tokens: int, streams: bool = False) -> Job:
        return Job(self, prompt_tokens, streams)

    def check_room(self) -> None:
        if not self.accepting:
            raise Unavailable("the server is shutting down; send the request again")
        if len(self._jobs) >= self._max_queue:
            raise Overloaded(f"{self._max_queue} requests are in progress already; try again shortly")

    def submit(self, job: Job, sequences: list[Sequence]) -> None:
        self._loop = asyncio.get_running_loop()
        unfinished = [sequence for sequence in sequences if not sequence.finish_reason]
        with self._lock:
            if job.error:
                raise job.error
            if job not in self._jobs:
                self._admit(job, unfinished)
            job.sequences, job.unfinished = sequences, len(unfinished)
            for sequence in unfinished:
                self._job_of[sequence] = job
                self._scheduler.add(sequence)
        self._dispatch_soon()

    def close(self, job: Job) -> None:
        with self._lock:
            self._jobs.discard(job)
            if job.unfinished:
                self._withdraw(job)
        if job.first_token_at and not job.unfinished and not job.error:
            longest = max([sequence.written for sequence in job.sequences])
            self._metrics.per_token.observe((time.monotonic() - job.started_at) / longest)

    def stop(self) -> None:
        """End the remaining jobs with an error, and the threads."""
        with self._lock:
            self.accepting, self._stopped = False, True
            for job in self._jobs:
                job.error = Unavailable("the server shut down before this request was finished; send it again")
                self._withdraw(job)
                job.wake()
            self._work_arrived.notify_all()
        for thread in self._threads:
            thread.join(timeout=1)
        self._backend.close()

    def _admit(self, job: Job, sequences: list[Sequence]) -> None:
        """Requests share the cores, so too much accepted work would make them all miss the deadline."""
        self.check_room()
        backlog, cost = self._scheduler.backlog, sum([sequence.remaining for sequence in sequences])
        seconds = self._pace.seconds_for(backlog + cost)
        if backlog and cost > self._backend.burst_positions and seconds > self._deadline * USABLE_TIME:
            raise Overloaded("the server has too much work to finish this request in time; try again shortly")
        job.accepted_at = time.monotonic()
        if self._jobs:
            self._overlapped_at = job.accepted_at
        self._jobs.add(job)
        self._metrics.prompt_tokens.inc(job.prompt_tokens)

    def _withdraw(self, job: Job) -> None:
        for sequence in job.sequences:
            if self._job_of.pop(sequence, None):
                self._scheduler.remove(sequence)
        if self._scheduler.has_work():
            self._work_arrived.notify()

    def _is_quiet(self) -> bool:
        return len(self._jobs) <= 1 and time.monotonic() - self._overlapped_at > QUIET_AFTER

    def _running_jobs(self) -> int:
        with self._lock:
            return len({job for sequence, job in self._job_of.items() if sequence.slot is not None})

    def _dispatch_soon(self) -> None:
        if not self._dispatch_is_due:  # requests that were read together start together
            self._dispatch_is_due = True
            self._loop.call_soon(self._dispatch)

    def _dispatch(self) -> None:
        """In quiet times, brief bursts run right here on the event loop, which saves two hops between threads."""
        self._dispatch_is_due = False
        scheduler = self._scheduler
        with self._lock:
            if not scheduler.has_work():
                return
            if not (self._backend.has_short_bursts and self._is_quiet() and scheduler.is_for_one_team(quiet=True)):
                self._work_arrived.notify()
                return
            changed = self._run_burst()
        if scheduler.backlog:
            _wake(changed)
            self._dispatch_soon()
        else:  # after a turn of the loop, so that a request which came meanwhile finds this one here
            self._loop.call_soon(_wake, changed)

    def _serve(self) -> None:
        with self._lock:
            while not self._stopped:
                if not self._scheduler.has_work():
                    self._work_arrived.wait()
                elif changed := self._run_burst():
                    self._loop.call_soon_threadsafe(_wake, changed)

    def _run_burst(self) -> set[Job]:
        """Schedule, run, record. Called with the lock, which it gives up while the model runs."""
        burst, lane, began = self._scheduler.start_burst(self._is_quiet()), self._idle_lanes.pop(), time.monotonic()
        if self._scheduler.has_work():
            self._work_arrived.notify()
        self._began[lane] = began
        self._lock.release()
        try:
            failed = not self._advance(burst, lane)
        finally:
            self._lock.acquire()
        self._began[lane] = math.inf
        self._idle_lanes.append(lane)
        self._failures = self._failures + 1 if failed else 0
        changed = self._update_jobs(burst, began, failed)
        backlog = self._scheduler.backlog
        self._scheduler.end_burst(burst)
        self._pace.record(burst, backlog - self._scheduler.backlog, time.monotonic() - began)
        return changed

    def _advance(self, burst: Burst, lane: int) -> bool:
        try:
            results, written = self._backend.advance(burst.rows, lane, burst.alone), 0
            for sequence, row, result in zip(burst.sequences, burst.rows, results, strict=True):
                before = len(sequence.tokens)
                sequence.record(row, result)
                written += len(sequence.tokens) - before
        except Exception:
            logging.getLogger(__name__).exception("a burst failed")
            return False
        self._metrics.batch_size.observe(len(results))
        self._metrics.generated_tokens.inc(written)
        return True

    def _update_jobs(self, burst: Burst, began: float, failed: bool) -> set[Job]:
        changed, now = set(), time.monotonic()
        for sequence in burst.sequences:
            job = self._job_of.get(sequence)
            if job is None:
                continue
            if not job.started_at:
                job.started_at = began
                self._metrics.queue_duration.observe(began - job.accepted_at)
            if not job.first_token_at and sequence.written:
                job.first_token_at = now
                self._metrics.first_token.observe(now - job.accepted_at)
            if failed:
                job.error = ServiceError("the model failed on this request's batch; send the request again")
                self._withdraw(job)
            elif sequence.finish_reason:
                del self._job_of[sequence]
                job.unfinished -= 1
                if job.streams and not job.unfinished:
                    self._jobs.discard(job)  # a slow reader keeps no place in the queue
            if job.streams or job.error or not job.unfinished:
                changed.add(job)
        return changed


def _wake(jobs: set[Job]) -> None:
    for job in jobs:
        job.wake()
