"""The kernel's Python side: its memory, and how many threads a call is worth."""

import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from letterpress.model.backends.base import Result, Row
from letterpress.model.backends.cpu.forward import run
from letterpress.model.backends.cpu.helpers import HELPERS, Task
from letterpress.model.backends.cpu.memory import KVCache, Scratch
from letterpress.model.backends.cpu.packing import pack_weights
from letterpress.model.backends.cpu.products import tiled_product
from letterpress.model.backends.cpu.thread_group import ThreadGroup
from letterpress.model.backends.cpu.weights import Weights
from letterpress.model.backends.drafting.planner import Planner
from letterpress.model.backends.drafting.rounds import advance_with_drafts
from letterpress.model.backends.passes import Batch, Packer
from letterpress.model.backends.transformer import CACHED_WEIGHTS, PASS_OVERHEAD, TransformerBackend
from letterpress.model.config import Architecture, Precision
from letterpress.model.native.pages import Arena
from letterpress.model.window import Window

PASS_CAPACITY = 256  # positions
MAX_GROUP_SIZE = 8
MAX_BACKOFF = 1.0  # seconds on one thread, after a group was contended
MAX_BACKOFF_FACTOR = 16  # times the contended call's own time
# A pass's cost is its positions times the bytes of the weights.
MIN_COST_PER_THREAD = 4_000_000  # of a pass; below it, barriers cost more than a thread gains
MIN_COST_FOR_GROUP = 64_000_000  # of a call; below it, waking the threads costs more than they gain


class PackedModel(NamedTuple):
    """The model's weights in one precision."""

    weights: Weights
    arena: Arena  # which they point into
    nbytes: int  # at the precision's own size, by which the threads are chosen

    @classmethod
    def of(
        cls, shape: Architecture, tensors: Mapping[str, np.ndarray], precision: Precision, nbytes: int
    ) -> "PackedModel":
        arena = Arena(nbytes * 5 // 4)  # with room for padding and tables
        return cls(pack_weights(shape, tensors, precision, arena), arena, nbytes)


class KernelBackend(TransformerBackend):
    name, device = "kernel", "cpu"

    def __init__(
        self, shape: Architecture, tensors: Mapping[str, np.ndarray], slots: int, threads: int, precision: Precision
    ) -> None:
        super().__init__(shape, slots, threads, precision)
        tiled_product.link()
        self.is_small = self.weight_bytes < CACHED_WEIGHTS
        if self.is_small:  # otherwise all threads share each pass, and so each weight's fetch
            self.workers = threads
        self._group_size = min(threads, MAX_GROUP_SIZE) if self.workers > 1 else threads
        self._model = PackedModel.of(shape, tensors, precision, self.weight_bytes)
        self.weight_bytes = self._model.arena.used_bytes  # fewer, where the tensors fit 16 bits
        self._draft: PackedModel | None = None
        self._planner = Planner(shape.window)
        if precision == "float32" and not self.is_small:  # a small model's passes do not wait for their weights
            self.draft_bytes = shape.parameters
        self._cache = KVCache.of(shape, self.slots, precision)
        self._packer = Packer(shape.window, shape.vocabulary_size, self.slots, shape.blocks, shape.heads)
        self._spaces = [
            (Batch.holding(PASS_CAPACITY), Scratch.of(shape, PASS_CAPACITY, self._group_size), ThreadGroup.of(1)[0])
            for _ in range(self.workers)
        ]
        self._backoff_until, self._backoff_factor = 0.0, 0

    @property
    def is_drafting(self) -> bool:
        return self._draft is not None

    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        run_real = partial(self._run, self._model, worker, all_threads)
        if not (draft := self._draft):
            return run_real(rows)
        return advance_with_drafts(rows, self._planner, partial(self._run, draft, worker, all_threads), run_real)

    def start_drafting(self, tensors: Mapping[str, np.ndarray]) -> None:
        self._draft = PackedModel.of(self.shape, tensors, "int8", self.draft_bytes)

    def stop_drafting(self) -> None:
        self._draft = None

    def _run(self, model: PackedModel, worker: int, all_threads: bool, rows: Sequence[Row]) -> list[Result]:
        work = self._packer.pack(rows)
        batch, scratch, alone = self._spaces[worker]
        task = partial(run, model.weights, self._cache, work, batch, scratch)
        threads = self._useful_threads(rows, model.nbytes) if all_threads else 1
        if threads == 1 or not self._run_in_group(task, threads):
            task(alone)
        return self._packer.results(rows, work)

    def _useful_threads(self, rows: Sequence[Row], weight_bytes: int) -> int:
        positions, passes = 0, 1
        for row in rows:
            length = len(row.tokens) + max(row.steps - 1, 0)
            positions += Window(self.shape.window, row.stride).cost(row.cached, length)
            passes = max(passes, row.steps - len(row.draft))
        cost = (positions + passes * PASS_OVERHEAD) * weight_bytes
        if cost < MIN_COST_FOR_GROUP or time.monotonic() < self._backoff_until:
            return 1
        return max(1, min(self._group_size, cost // passes // MIN_COST_PER_THREAD))

    def _run_in_group(self, task: Task, threads: int) -> bool:
        """Run the task on several threads, and return whether it finished.

        One contended call may be chance. While more follow, the back-off on one thread grows longer each time.
        """
        began = time.monotonic()
        if HELPERS.run(task, threads):
            self._backoff_factor //= 2
            return True
        now = time.monotonic()
        self._backoff_until = now + min(self._backoff_factor * (now - began), MAX_BACKOFF)
        self._backoff_factor = min(2 * self._backoff_factor + 1, MAX_BACKOFF_FACTOR)
        return False

    def copy(self, source: int, target: int, count: int, held: int = 0) -> None:
        self._cache.copy(source, target, count, held)

    def kv_bytes(self, positions: int) -> int:
        return self._cache.slot_bytes(positions)

    def clear(self, slot: int) -> None:
        self._cache.clear(slot)
