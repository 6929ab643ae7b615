"""A burst: a few milliseconds of one model's work, in one call of its backend."""

from dataclasses import dataclass, field
from typing import NamedTuple

from letterpress.model.backends.base import Row
from letterpress.service.engine.job import Job, ModelQueue
from letterpress.service.engine.kv_slots import Slot
from letterpress.service.engine.sequence import TokenSequence


class Member(NamedTuple):
    job: Job
    sequence: TokenSequence
    slot: Slot
    row: Row
    remaining: int  # the sequence's positions, before the burst


class Copy(NamedTuple):
    source: Slot
    target: Slot
    positions: int


@dataclass(eq=False, slots=True)
class Burst:
    queue: ModelQueue
    all_threads: bool  # so no other burst starts until it ends
    members: list[Member]
    copies: list[Copy]  # of prefixes that members reuse
    failed: bool = True  # until it has run
    written: int = 0  # tokens
    overflowed: set[Job] = field(default_factory=set)

    def run(self, worker: int) -> None:
        """It needs no lock: its sequences and slots belong to this thread until it ends."""
        backend = self.queue.backend
        for source, target, positions in self.copies:
            backend.copy(source.index, target.index, positions)
        results = backend.advance([member.row for member in self.members], worker % backend.workers, self.all_threads)
        for member, result in zip(self.members, results, strict=True):
            if result.overflowed:
                self.overflowed.add(member.job)
            else:
                self.written += member.sequence.record(member.row, result)
        self.failed = False
