"""Filling one burst fairly: whose sequences run, in which slots, and how far."""

from collections import deque
from collections.abc import Collection
from operator import attrgetter

from letterpress.service.engine.burst import Burst, Copy, Member
from letterpress.service.engine.job import Job, ModelQueue
from letterpress.service.engine.kv_slots import Slot
from letterpress.service.engine.prefixes import BLOCK
from letterpress.service.engine.sequence import TokenSequence

LEAST_QUOTA = 1 / 4  # of a long burst, that one job may take beside a lighter one
WELL_FILLED, LONGER_WHEN_FILLED = 8, 3  # with so many rows a short burst may last longer, as Python pays for each row
PREEMPTION_RATIO = 2  # a job with no slot takes one from a job that has so many times its work left


class Batcher:
    def __init__(self, queue: ModelQueue, all_queues: Collection[ModelQueue], all_threads: bool) -> None:
        self._queue, self._all_queues, self._all_threads = queue, all_queues, all_threads
        self._threads = queue.backend.threads if all_threads else 1
        self._room = int(queue.backend.step_budget) * self._threads  # positions
        self._quota = self._quota_of_one_job()
        self._taken: dict[Job, int] = {}
        self._chosen: list[tuple[Job, TokenSequence, int]] = []  # with the positions of each one's first pass
        self._copies: list[Copy] = []
        self._too_long_for_a_slot = float("inf")  # a job with so much work left has found none

    def fill(self, most_rows: int) -> Burst | None:
        """Jobs add one sequence each, round after round, so a request's turn does not grow with its samples."""
        turns = deque(sorted([job for job in self._queue.jobs if job.ready or job.waiting], key=attrgetter("due")))
        while turns and self._room and len(self._chosen) < most_rows:
            job = turns.popleft()
            if self._add_one(job) and (job.ready or job.waiting):
                turns.append(job)
        return Burst(self._queue, self._all_threads, self._members(), self._copies) if self._chosen else None

    def _quota_of_one_job(self) -> int:
        """Every member waits for the whole burst, so a heavy job must not stretch it far beyond a light one's needs."""
        if self._queue.backend.step_budget > 4 * self._queue.backend.pass_cost:
            return self._room
        if len(self._queue.jobs) == 1:  # an arrival will wait for this burst, where logits double a position's cost
            (job,) = self._queue.jobs
            line = job.ready or job.waiting
            return self._room if line and line[0].next_pass > 1 else self._room // 2
        lightest = min([_next_passes(job) for job in self._queue.jobs])
        return min(max(lightest, int(LEAST_QUOTA * self._room)), self._room)

    def _add_one(self, job: Job) -> bool:
        line, taken = job.ready or job.waiting, self._taken.get(job, 0)
        if not line or taken >= self._quota:
            return False
        sequence = line[0]
        if self._room < sequence.next_pass and self._room < self._positions_needed(job, sequence) <= self._quota:
            return False  # a later burst can take its pass whole
        if sequence.trace and any(other.trace for _, other, _ in self._chosen):
            return False  # a call fills one trace
        if line is job.waiting:
            if not self._seat(job, sequence):
                return False
        elif job.slots[sequence].readers and self._is_read_elsewhere(job.slots[sequence]):
            return False
        line.popleft()
        positions = min(sequence.next_pass, self._room, self._quota - taken)
        self._chosen.append((job, sequence, positions))
        self._room, self._taken[job] = self._room - positions, taken + positions
        return True

    def _positions_needed(self, job: Job, sequence: TokenSequence) -> int:
        """For its next pass, less what it would reuse on getting a slot."""
        if sequence in job.slots:
            return sequence.next_pass
        _, reused = self._queue.slots.best_match(sequence.visible_tokens, sequence.reusable, job.number)
        return sequence.next_pass - reused

    def _is_read_elsewhere(self, slot: Slot) -> bool:
        return slot.readers > sum([copy.source is slot for copy in self._copies])

    def _seat(self, job: Job, sequence: TokenSequence) -> bool:
        slots = self._queue.slots
        if job.slots:
            if _is_prefilled_by_a_sibling(job, sequence) or not slots.has_room(sequence.most_cached, leave_spare=True):
                return False
        elif job.remaining >= self._too_long_for_a_slot or not self._make_room(job, sequence):
            self._too_long_for_a_slot = min(self._too_long_for_a_slot, job.remaining)
            return False
        claim = slots.claim(sequence.visible_tokens, sequence.reusable, sequence.most_cached, job.number)
        if claim is None:
            return False
        if claim.source:
            claim.source.readers += 1
            self._copies.append(Copy(claim.source, claim.slot, claim.reused))
        job.seat(sequence, claim.slot, claim.reused)
        return True

    def _make_room(self, job: Job, sequence: TokenSequence) -> bool:
        """By preempting much longer work, if need be, which then computes its window again."""
        slots = self._queue.slots
        while not slots.has_room(sequence.most_cached, leave_spare=False):
            queues = [self._queue] if slots.held == self._queue.backend.slots else self._all_queues
            holders = [other for queue in queues for other in queue.jobs if other.ready]
            longest = max(holders, key=attrgetter("remaining"), default=None)
            if longest is None or longest.remaining < PREEMPTION_RATIO * job.remaining:
                return False
            preempted = longest.ready.pop()
            longest.unseat(preempted)
            longest.waiting.appendleft(preempted)
        return True

    def _members(self) -> list[Member]:
        """The room that first passes leave over goes to further steps."""
        backend, room, quota, members = self._queue.backend, self._room, self._quota, []
        if (backend.step_budget > 4 * backend.pass_cost) and len(self._chosen) >= WELL_FILLED and room:
            room, quota = room + (LONGER_WHEN_FILLED - 1) * quota, LONGER_WHEN_FILLED * quota
        extra, passes = room // len(self._chosen), self._passes()
        for job, sequence, positions in self._chosen:
            slot = job.slots[sequence]
            slot.in_burst = True
            row = sequence.plan_row(slot.index, positions + min(extra, quota - self._taken[job]), passes)
            members.append(Member(job, sequence, slot, row, sequence.remaining))
        return members

    def _passes(self) -> int:
        backend = self._queue.backend
        if not self._all_threads:
            return -(
                -max(int(backend.step_budget / backend.pass_cost), 1) // 2
            )  # so that arrivals join, and share the passes, sooner
        if not (backend.step_budget > 4 * backend.pass_cost):
            if any(sequence.remaining == positions for _, sequence, positions in self._chosen):
                return 1  # that sequence ends with its first pass, and must not wait for the others' further ones
            if len(self._chosen) > len(self._taken):
                return max(int(backend.step_budget / backend.pass_cost), 1)  # a job's many samples make each pass long
        return max(int(backend.step_budget / backend.pass_cost), 1) * self._threads


def _next_passes(job: Job) -> int:
    return sum([sequence.next_pass for line in (job.ready, job.waiting) for sequence in line])


def _is_prefilled_by_a_sibling(job: Job, sequence: TokenSequence) -> bool:
    """Then it does better to wait, and copy the result."""
    if sequence.written or sequence.reusable < BLOCK:
        return False
    return any(other.context is sequence.context and not other.written for other in job.slots)
