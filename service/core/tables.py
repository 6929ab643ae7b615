"""The tables of states behind `pattern`, `response_format` and `banned`: made on the side, and kept for a while."""

import hashlib
import threading
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

import numpy as np

from letterpress.model.sampling.constraints import Constraints, TableMaker
from letterpress.model.sampling.patterns.protocol import PatternError
from letterpress.model.sampling.table import StateTable
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.core.memory import MIB, RequestMemory, Reservation
from letterpress.service.core.typed_text import forms_of
from letterpress.service.engine.handle import Caller
from letterpress.service.errors import InvalidRequest, Overloaded, TooMuchWork

CACHE_SHARE = 0.25  # of the memory for requests
AT_ONCE = 2  # patterns that compile: one slow one holds up no other, and their processes' memory is bounded
WAITING_BYTES = MIB  # charged to a request that needs a new table, which bounds how many can wait

Key = tuple["weakref.ref[Tables]", bytes]


class TableCache:
    """One for all models. The least recently used table goes first, and counts until its last request is over."""

    def __init__(self, memory: RequestMemory) -> None:
        self._memory, self._reservation = memory, Reservation(memory)
        self._lock = threading.Lock()
        self._kept: OrderedDict[Key, StateTable] = OrderedDict()
        self._alive: list[tuple[weakref.ref[np.ndarray], int]] = []  # every table, kept or not, with its size
        self.threads = ThreadPoolExecutor(AT_ONCE, thread_name_prefix="tables")

    @property
    def size(self) -> int:
        return self._reservation.size

    def get(self, key: Key) -> StateTable | None:
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
            return self._kept.get(key)

    def keep(self, key: Key, table: StateTable, field: str) -> StateTable:
        limit = CACHE_SHARE * self._memory.limit
        if table.nbytes > limit:
            raise TooMuchWork(
                f"{field} is too large: it needs {table.nbytes / MIB:.1f} MiB, "
                f"and the limit is {limit / MIB:.1f} MiB (see --memory-mb)",
                field,
            )
        with self._lock:
            if key in self._kept:
                return self._kept[key]
            for of_a_retired_model in [each for each in self._kept if each[0]() is None]:
                del self._kept[of_a_retired_model]
            while self._recount() + table.nbytes > limit:
                if not self._kept:
                    raise Overloaded("the server's memory is taken by other requests' patterns; try again shortly")
                self._kept.popitem(last=False)
            self._kept[key] = table
            self._alive.append((weakref.ref(table.transitions), table.nbytes))
            self._reservation.count(table.nbytes)
            return table

    def _recount(self) -> int:
        self._alive = [(array, size) for array, size in self._alive if array() is not None]
        self._reservation.count(sum([size for _, size in self._alive]) - self.size)
        return self.size


class Tables:
    """One model's."""

    def __init__(self, tokenizer: Tokenizer, cache: TableCache) -> None:
        self._tokenizer, self._cache = tokenizer, cache

    @cached_property
    def maker(self) -> TableMaker:
        """Ready once `find` has returned. For a large vocabulary it takes a tenth of a second."""
        return TableMaker(self._tokenizer)

    async def find(self, caller: Caller, constraints: Constraints) -> StateTable:
        key = weakref.ref(self), hashlib.blake2b(repr(constraints).encode()).digest()
        if table := self._cache.get(key):
            return table
        field = _field_to_blame(constraints)
        caller.reserve(WAITING_BYTES, "raise the limit")
        # Not `caller.offload`, whose threads slow patterns would take from long prompts.
        # An earlier request in the queue may make the same table.
        making = self._cache.threads.submit(lambda: self._cache.get(key) or self._make(constraints))
        try:
            table = await caller.outcome_of(making)
        except PatternError as error:
            raise InvalidRequest(f"{field} {error}", field) from None
        return self._cache.keep(key, table, field)

    def _make(self, constraints: Constraints) -> StateTable:
        return self.maker.make(constraints._replace(banned=tuple(sorted(forms_of(constraints.banned)))))


def _field_to_blame(constraints: Constraints) -> str:
    if constraints.schema is not None:
        return "response_format"
    return "banned" if constraints.pattern is None else "pattern"
