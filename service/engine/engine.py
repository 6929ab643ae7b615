"""The engine: admit, submit, step and close. Any thread may call it."""

import threading
import time
from collections import Counter, deque
from collections.abc import Sequence

from letterpress.model.backends.base import Backend
from letterpress.service.engine.admission import Admission
from letterpress.service.engine.burst import Burst
from letterpress.service.engine.job import Job, ModelQueue, Monitor
from letterpress.service.engine.kv_slots import KVMemory, KVSlots
from letterpress.service.engine.scheduler import Scheduler
from letterpress.service.engine.sequence import TokenSequence
from letterpress.service.engine.workers import Workers
from letterpress.service.errors import Failure, ModelOverflow, RequestError, Unavailable

CLOSING_PATIENCE = 0.1  # seconds


class Engine:
    """`_lock` guards the admission, the scheduler, the slots and the jobs."""

    def __init__(self, threads: int, admission: Admission, kv_memory: KVMemory) -> None:
        self.admission, self.kv_memory = admission, kv_memory
        self._scheduler = Scheduler(threads)
        self._lock = threading.Lock()
        self._closing: deque[Job] = deque()
        self.workers = Workers(threads, self._lock, self._step)

    def add_model(self, backend: Backend, pieces: Sequence[bytes], reuse: bool, monitor: Monitor) -> ModelQueue:
        return ModelQueue(backend, KVSlots(backend, pieces, self.kv_memory, reuse), monitor)

    def retire_model(self, queue: ModelQueue) -> None:
        """Requests that have chosen it still run. Its slots are dropped whenever it has no work."""
        with self._lock:
            queue.retired = True
            queue.slots.evict_idle()

    def admit(self, job: Job, positions: int, remedy: str) -> None:
        with self._lock:
            self.admission.admit(job, positions, remedy)

    def submit(self, job: Job, sequences: list[TokenSequence]) -> None:
        """Nothing runs until `dispatch`. A job may submit again when its sequences are finished."""
        unfinished = [sequence for sequence in sequences if not sequence.finish_reason]
        with self._lock:
            if job.error:
                raise job.error
            if unfinished:
                self.admission.jobs.add(job)
                self._scheduler.add(job, unfinished)

    def dispatch(self) -> bool:
        """Rouse a worker or, in quiet times, run one short burst on this thread, which saves two hops between threads.

        True means that it ran one and work remains, so the caller must dispatch again.
        """
        with self._lock:
            if self._suits_the_caller() and self._step() and self._suits_the_caller():
                return True
            self._rouse_if_needed()
            return False

    def close(self, job: Job) -> None:
        """Free whatever the job still holds.

        The garbage collector closes an abandoned stream on any thread, even one that has the lock.
        The job is then left for the next step.
        """
        self._closing.append(job)
        if self._lock.acquire(timeout=CLOSING_PATIENCE):
            try:
                self._withdraw_closing()
                if job.unfinished and job.started_at:  # its slots may be what others wait for
                    self._rouse_if_needed()
            finally:
                self._lock.release()

    def count_jobs(self) -> tuple[Counter[Monitor], Counter[Monitor]]:
        """By each model's monitor: the requests that hold a slot, and those that do not."""
        with self._lock:
            running = Counter([job.queue.monitor for job in self.admission.jobs if job.slots])
            return running, Counter([job.queue.monitor for job in self.admission.jobs if not job.slots])

    def stop(self) -> None:
        """End the remaining jobs with an error, and the threads."""
        with self._lock:
            self.admission.accepting = False
            for job in self.admission.jobs:
                self._fail(job, Unavailable("the server shut down before this request was finished; send it again"))
                job.wake()
        self.workers.stop()

    def _suits_the_caller(self) -> bool:
        scheduler, admission = self._scheduler, self.admission
        return (
            scheduler.may_start_burst
            and admission.is_quiet
            and scheduler.is_for_one_team(quiet=True)
            and all((job.queue.backend.step_budget > 4 * job.queue.backend.pass_cost) for job in admission.jobs)
        )

    def _step(self) -> bool:
        """Schedule, run, record."""
        self._withdraw_closing()
        burst = self._scheduler.next_burst(self.admission.is_quiet)
        if burst is None:
            return False
        self._rouse_if_needed()
        began = time.monotonic()
        try:
            self.workers.run(burst)
        finally:  # Ctrl-C in a notebook must leave the engine usable
            self._record(burst, began)
        return True

    def _record(self, burst: Burst, began: float) -> None:
        now, monitor = time.monotonic(), burst.queue.monitor
        jobs: dict[Job, None] = {}
        for member in burst.members:
            job, written = member.job, member.sequence.written
            jobs[job] = None
            if written > job.most_written:
                job.most_written = written
        for job in jobs if burst.failed else ():
            self._fail(job, Failure("the model failed on this request's batch; send the request again"))
        for job in burst.overflowed:
            self._fail(job, ModelOverflow("the model's weights overflow to NaN or infinity on this text"))
        self._scheduler.end_burst(burst, now - began)
        monitor.batch(len(burst.members))
        monitor.wrote(burst.written)

        for job in jobs:
            if not job.started_at:
                job.started_at = began
                monitor.started(began - job.accepted_at)
            if job.most_written and not job.first_token_at:
                job.first_token_at = now
                monitor.first_token(now - job.accepted_at)
            if job.most_written and not job.unfinished:
                monitor.finished((now - job.started_at) / job.most_written)
                self.admission.jobs.discard(job)  # a slow reader keeps no place in the queue
            if job.streams or job.error or not job.unfinished:
                job.wake()

    def _fail(self, job: Job, error: RequestError) -> None:
        job.error = error
        self._scheduler.withdraw(job)

    def _withdraw_closing(self) -> None:
        while self._closing:
            job = self._closing.popleft()
            self.admission.jobs.discard(job)
            self._scheduler.withdraw(job)

    def _rouse_if_needed(self) -> None:
        if self._scheduler.may_start_burst:
            self.workers.rouse_one()
