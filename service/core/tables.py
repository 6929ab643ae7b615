"""The tables of states behind `pattern`, `response_format` and `banned`: made on the side, and kept for a while."""

import threading
from collections import OrderedDict
from functools import cached_property

from letterpress.model.sampling.constraints import Constraints, TableMaker
from letterpress.model.sampling.patterns.protocol import PatternError
from letterpress.model.sampling.table import StateTable
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.core.typed_text import forms_of
from letterpress.service.engine.admission import MIB
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest, TooMuchWork

CACHE_BYTES = 16 * MIB  # of one model's tables


class Tables:
    """One model's tables. The least recently used goes first."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._lock = tokenizer, threading.Lock()
        self._kept: OrderedDict[Constraints, StateTable] = OrderedDict()

    @cached_property
    def maker(self) -> TableMaker:
        """This is ready once `find` has returned. For a large vocabulary it takes a tenth of a second."""
        return TableMaker(self._tokenizer)

    async def find(self, caller: Caller, constraints: Constraints) -> StateTable:
        with self._lock:
            if constraints in self._kept:
                self._kept.move_to_end(constraints)
                return self._kept[constraints]
        field = _field_to_blame(constraints)
        try:
            table = await caller.offload(lambda: self._make(constraints))
        except PatternError as error:
            raise InvalidRequest(f"{field} {error}", field) from None
        if table.nbytes > CACHE_BYTES:
            raise TooMuchWork(f"{field} is too large: it needs over {CACHE_BYTES // MIB} MiB", field)
        with self._lock:
            self._kept[constraints] = table
            while sum([each.nbytes for each in self._kept.values()]) > CACHE_BYTES:
                self._kept.popitem(last=False)
        return table

    def _make(self, constraints: Constraints) -> StateTable:
        return self.maker.make(constraints._replace(banned=tuple(sorted(forms_of(constraints.banned)))))


def _field_to_blame(constraints: Constraints) -> str:
    if constraints.schema is not None:
        return "response_format"
    return "banned" if constraints.pattern is None else "pattern"
