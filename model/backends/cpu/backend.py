"""The kernel's Python side: memory, workers and helper threads."""

import threading
import time
from collections.abc import Mapping, Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from letterpress.model.backends.base import PASS_OVERHEAD, Backend, Result, Row
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.cpu.memory import Cache, Scratch, Weights, pack_weights
from letterpress.model.backends.cpu.team import Team
from letterpress.model.backends.passes import Batch, Packer, Work
from letterpress.model.config import Architecture
from letterpress.model.native.vectors import LANES
from letterpress.model.window import Window

PASS_CAPACITY = 256  # positions
LARGEST_TEAM = 8
LONGEST_REST = 1.0  # seconds on one thread, after a team was hindered
SHARED_WEIGHTS = 4_000_000  # parameters; a larger model comes from main memory, so all threads share each pass
LEAST_PER_MEMBER = 1_000_000  # multiply-adds of a pass, under which barriers cost more than a thread gains
LEAST_FOR_TEAM = 16_000_000  # multiply-adds of a call, under which waking a thread does

Job = tuple[Weights, Cache, Work, Batch, Scratch]


class KernelBackend(Backend):
    name, device = "kernel", "cpu"

    def __init__(self, shape: Architecture, tensors: Mapping[str, np.ndarray], slots: int, threads: int) -> None:
        super().__init__(shape, slots, threads)
        self._parameters = shape.parameters
        self.has_short_bursts = self._parameters < SHARED_WEIGHTS
        self.workers = threads if self.has_short_bursts else 1
        self._members = min(threads, LARGEST_TEAM) if self.workers > 1 else threads
        self._weights, self._cache, self._packer = pack_weights(shape, tensors), Cache.of(shape, slots), Packer(shape)
        self._spaces = [
            (Batch.holding(PASS_CAPACITY), Scratch.of(shape, PASS_CAPACITY, self._members), _counters(1))
            for _ in range(self.workers)
        ]
        self._team_rests_until = 0.0
        self._inboxes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(self._members - 1)]
        for inbox in self._inboxes:
            threading.Thread(target=_help, args=(inbox,), name="kernel-helper", daemon=True).start()

    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        work = self._packer.pack(rows, self.slots)
        batch, scratch, counters = self._spaces[worker]
        job = (self._weights, self._cache, work, batch, scratch)
        members = self._useful_members(rows) if all_threads else 1
        if members == 1 or not self._run_as_team(job, members):
            run(*job, Team(0, 1, counters))
        return self._packer.results(rows, work)

    def _useful_members(self, rows: Sequence[Row]) -> int:
        positions, passes = 0, 1
        for row in rows:
            length = len(row.tokens) + max(row.steps - 1, 0)
            positions += Window(self.shape.window, row.stride).cost(row.cached, length)
            passes = max(passes, row.steps)
        cost = (positions + passes * PASS_OVERHEAD) * self._parameters
        if cost < LEAST_FOR_TEAM or time.monotonic() < self._team_rests_until:
            return 1
        return max(1, min(self._members, cost // passes // LEAST_PER_MEMBER))

    def _run_as_team(self, job: Job, members: int) -> bool:
        counters, began = _counters(members), time.monotonic()
        for rank in range(1, members):
            self._inboxes[rank - 1].put((*job, Team(rank, members, counters)))
        finished = run(*job, Team(0, members, counters))
        if not finished:
            now = time.monotonic()
            self._team_rests_until = now + min(8 * (now - began), LONGEST_REST)
        return finished

    def copy(self, source: int, target: int, count: int) -> None:
        keys, values = self._cache
        panels = -(-count // LANES)
        keys[target, :, :, :panels] = keys[source, :, :, :panels]
        values[target, :, :, :, :count] = values[source, :, :, :, :count]

    def kv_bytes(self, positions: int) -> int:
        return self._cache.slot_bytes(positions)

    def clear(self, slot: int) -> None:
        self._cache.clear(slot)

    def close(self) -> None:
        for inbox in self._inboxes:
            inbox.put(None)


def _counters(members: int) -> np.ndarray:
    return np.zeros((members, 16), np.int64)


def _help(inbox: SimpleQueue[Any]) -> None:
    while job := inbox.get():
        run(*job)
