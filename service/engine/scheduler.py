"""Which model runs next, and what a burst's end changes. No threads and no tensors."""

from operator import attrgetter

from letterpress.service.engine.batching import Batcher
from letterpress.service.engine.burst import Burst, Member
from letterpress.service.engine.job import Job, ModelQueue
from letterpress.service.engine.sequence import TokenSequence

WORKER_ROWS = 16  # in one worker's burst; more would push each other's keys and values out of the CPU's cache


class Scheduler:
    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._queues: dict[ModelQueue, None] = {}  # the models that have work
        self._most_bursts = workers  # at once, as those in progress allow
        self._running = 0  # sequences in bursts
        self.bursts = 0  # in progress
        self.sequences = 0  # unfinished

    @property
    def may_start_burst(self) -> bool:
        return self.sequences > self._running and self.bursts < self._most_bursts

    def is_for_one_team(self, quiet: bool) -> bool:
        """Whether the work is better done by all threads together than by a worker on each.

        Unless it is `quiet`, more requests are likely to come, and a team would keep them waiting.
        """
        few = self._workers if quiet else self._workers // 2
        return not self.bursts and (self._workers == 1 or self.sequences < few)

    def add(self, job: Job, sequences: list[TokenSequence]) -> None:
        queue = job.queue
        if queue not in self._queues:  # time spent idle earns no credit
            queue.seconds_run = min([other.seconds_run for other in self._queues], default=0.0)
            self._queues[queue] = None
        job.waiting.extend(sequences)
        job.unfinished, job.remaining = len(sequences), sum([sequence.remaining for sequence in sequences])
        job.due = queue.clock
        queue.jobs[job] = None
        self.sequences += len(sequences)

    def withdraw(self, job: Job) -> None:
        """Give up on a job. Slots that are in a burst are freed when that ends."""
        if job in job.queue.jobs:
            for sequence in job.ready:
                job.drop(sequence)
            self.sequences -= len(job.ready) + len(job.waiting)
            job.ready.clear()
            job.waiting.clear()
            self._leave(job)

    def next_burst(self, quiet: bool) -> Burst | None:
        if not self.may_start_burst:
            return None
        for queue in sorted(self._queues, key=attrgetter("seconds_run")):
            needs_all_threads = queue.backend.workers == 1
            if needs_all_threads and self.bursts:
                return None  # it is this model's turn, as soon as the others' bursts end
            all_threads = needs_all_threads or self.is_for_one_team(quiet)
            most_rows = self.sequences if all_threads else min(-(-self.sequences // self._workers), WORKER_ROWS)
            if burst := Batcher(queue, self._queues, all_threads).fill(most_rows):
                self.bursts, self._most_bursts = self.bursts + 1, 1 if all_threads else self._useful_workers()
                self._running += len(burst.members)
                return burst
        return None

    def end_burst(self, burst: Burst, seconds: float) -> None:
        """Jobs that it failed must have been withdrawn."""
        queue, served = burst.queue, dict[Job, int]()
        self.bursts, self._most_bursts = self.bursts - 1, self._workers
        self._running -= len(burst.members)
        for copy in burst.copies:
            copy.source.readers -= 1
        jobs = len(queue.jobs)
        for member in burst.members:
            job, positions = member.job, member.remaining - member.sequence.remaining
            served[job] = served.get(job, 0) + positions
            job.remaining -= positions
            job.due = queue.clock + served[job]
            self._return(member, is_sound=not burst.failed and job not in burst.overflowed)

        total = sum(served.values())
        queue.clock += total / max(jobs, 1)
        queue.seconds_run += seconds if burst.all_threads else seconds / self._workers
        if not burst.failed:
            passes = max([member.row.steps for member in burst.members]) or 1
            queue.pace.record(max(total, 0), passes, seconds, burst.all_threads)
        self._tidy(queue)

    def _useful_workers(self) -> int:
        """While every job mostly waits for its caller's thread, that thread keeps a core to itself.

        Otherwise all requests fall into step: the workers take every core, and then idle while Python answers.
        """
        leaves_a_core = all(job.is_mostly_python for queue in self._queues for job in queue.jobs)
        return self._workers - 1 if leaves_a_core else self._workers

    def _return(self, member: Member, is_sound: bool) -> None:
        """Put a sequence back in its job's lines, or finish it."""
        job, sequence, slot, row, _ = member
        slot.in_burst = False
        goes_on = not sequence.finish_reason and job in job.queue.jobs
        has_moved = len(row.tokens) + row.steps > sequence.window.size
        if not goes_on or has_moved or row.cached < sequence.prompt_length:  # otherwise what it remembers still holds
            cached = sequence.cached_tokens if is_sound else []
            job.queue.slots.remember(slot, cached, sequence.prompt_length - sequence.start, job.number)

        if not goes_on:
            job.drop(sequence)
            self.sequences -= 1
            if job in job.queue.jobs:
                job.unfinished -= 1
                if not job.unfinished:
                    self._leave(job)
        elif has_moved and (sequence.computed == sequence.start or self._is_short_of_slots(job.queue)):
            job.unseat(sequence)  # it has little to lose, so long texts share the slots
            job.waiting.append(sequence)
        else:
            job.ready.append(sequence)

    def _is_short_of_slots(self, queue: ModelQueue) -> bool:
        return not queue.slots.has_room(1, leave_spare=False) and any(not job.started_at for job in queue.jobs)

    def _leave(self, job: Job) -> None:
        del job.queue.jobs[job]
        self._tidy(job.queue)

    def _tidy(self, queue: ModelQueue) -> None:
        if not queue.jobs:
            self._queues.pop(queue, None)
            if queue.retired:
                queue.slots.evict_idle()
