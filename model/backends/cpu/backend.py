"""The kernel's Python side: its memory, and how many threads a call is worth."""

import time
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.cpu.helpers import HELPERS, Task
from letterpress.model.backends.cpu.memory import KVCache, Scratch
from letterpress.model.backends.cpu.packing import pack_weights
from letterpress.model.backends.cpu.products import tiled_product
from letterpress.model.backends.cpu.team import Team
from letterpress.model.backends.passes import Batch, Packer
from letterpress.model.backends.transformer import PASS_OVERHEAD, TransformerBackend
from letterpress.model.config import Architecture, Precision
from letterpress.model.native.pages import Arena
from letterpress.model.window import Window

PASS_CAPACITY = 256  # positions
LARGEST_TEAM = 8
LONGEST_REST = 1.0  # seconds on one thread, after a team was hindered
LARGEST_REST_FACTOR = 16  # times the hindered call's own time
SHARED_WEIGHTS = 16_000_000  # bytes; a larger model comes from main memory, so all threads share each pass
# A pass's cost is its positions times the bytes of the weights.
LEAST_PER_MEMBER = 4_000_000  # of a pass, under which barriers cost more than a thread gains
LEAST_FOR_TEAM = 64_000_000  # of a call, under which waking a thread does


class KernelBackend(TransformerBackend):
    name, device = "kernel", "cpu"

    def __init__(
        self, shape: Architecture, tensors: Mapping[str, np.ndarray], slots: int, threads: int, precision: Precision
    ) -> None:
        super().__init__(shape, slots, threads, precision)
        tiled_product.link()
        if self.weight_bytes < SHARED_WEIGHTS:
            self.workers = threads
        else:
            self.pass_cost *= 2  # main memory is slower than the CPU's cache
        self._members = min(threads, LARGEST_TEAM) if self.workers > 1 else threads
        self._arena = Arena(self.weight_bytes * 5 // 4)  # with room for padding and tables
        self._weights = pack_weights(shape, tensors, precision, self._arena)
        self._cache = KVCache.of(shape, self.slots, precision)
        self._packer = Packer(shape.window, shape.vocabulary_size, self.slots, shape.blocks, shape.heads)
        self._spaces = [
            (Batch.holding(PASS_CAPACITY), Scratch.of(shape, PASS_CAPACITY, self._members), Team.of(1)[0])
            for _ in range(self.workers)
        ]
        self._team_rests_until, self._rest_factor = 0.0, 0

    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        work = self._packer.pack(rows)
        batch, scratch, alone = self._spaces[worker]
        task = partial(run, self._weights, self._cache, work, batch, scratch)
        members = self._useful_members(rows) if all_threads else 1
        if members == 1 or not self._run_as_team(task, members):
            task(alone)
        return self._packer.results(rows, work)

    def _useful_members(self, rows: Sequence[Row]) -> int:
        positions, passes = 0, 1
        for row in rows:
            length = len(row.tokens) + max(row.steps - 1, 0)
            positions += Window(self.shape.window, row.stride).cost(row.cached, length)
            passes = max(passes, row.steps)
        cost = (positions + passes * PASS_OVERHEAD) * self.weight_bytes
        if cost < LEAST_FOR_TEAM or time.monotonic() < self._team_rests_until:
            return 1
        return max(1, min(self._members, cost // passes // LEAST_PER_MEMBER))

    def _run_as_team(self, task: Task, members: int) -> bool:
        """One hindered call may be chance. While more follow, the team rests for longer and longer between them."""
        began = time.monotonic()
        if HELPERS.run(task, members):
            self._rest_factor //= 2
            return True
        now = time.monotonic()
        self._team_rests_until = now + min(self._rest_factor * (now - began), LONGEST_REST)
        self._rest_factor = min(2 * self._rest_factor + 1, LARGEST_REST_FACTOR)
        return False

    def copy(self, source: int, target: int, count: int) -> None:
        self._cache.copy(source, target, count)

    def kv_bytes(self, positions: int) -> int:
        return self._cache.slot_bytes(positions)

    def clear(self, slot: int) -> None:
        self._cache.clear(slot)
