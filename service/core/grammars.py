"""The grammars behind `pattern`, `response_format` and `banned`: compiled on the side, and cached."""

import functools
import os
import threading
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

from letterpress.model.sampling.grammar.compiler import Constraints, GrammarCompiler
from letterpress.model.sampling.grammar.cursor import Grammar
from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.tokenizers.base import Tokenizer
from letterpress.service.core.typed_text import forms_of
from letterpress.service.engine.admission import MIB
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest

MAX_CACHED, MAX_CACHED_BYTES = 32, 16 * MIB  # of one model's grammars
MAX_SMALL_LENGTH = 2000  # characters; a longer pattern or schema waits in a queue of its own


class Grammars:
    """One model's grammars. The least recently used is dropped first."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._lock = tokenizer, threading.Lock()
        self._cached: OrderedDict[Constraints, Grammar] = OrderedDict()

    async def find(self, caller: Caller, constraints: Constraints) -> Grammar:
        if grammar := self._from_cache(constraints):
            return grammar
        threads = _threads(os.getpid(), is_large=_length(constraints) > MAX_SMALL_LENGTH)
        try:
            grammar = await caller.offload(functools.partial(self._compile, constraints), threads)
        except GrammarError as error:
            field = _field_to_blame(constraints)
            raise InvalidRequest(f"{field} {error}", field) from None
        caller.charge(grammar.nbytes, "send a smaller pattern or schema, or fewer banned strings")
        return grammar

    @functools.cached_property
    def _compiler(self) -> GrammarCompiler:
        """For a large vocabulary, this takes a third of a second."""
        return GrammarCompiler(self._tokenizer)

    def _from_cache(self, constraints: Constraints) -> Grammar | None:
        with self._lock:
            if constraints in self._cached:
                self._cached.move_to_end(constraints)
            return self._cached.get(constraints)

    def _compile(self, constraints: Constraints) -> Grammar:
        if grammar := self._from_cache(constraints):  # an earlier request in the queue had the same
            return grammar
        grammar = self._compiler.compile(constraints._replace(banned=tuple(forms_of(constraints.banned))))
        with self._lock:
            self._cached[constraints] = grammar
            while len(self._cached) > MAX_CACHED or self._cached_bytes() > MAX_CACHED_BYTES:
                self._cached.popitem(last=False)
        return grammar

    def _cached_bytes(self) -> int:
        return sum([_length(constraints) + grammar.nbytes for constraints, grammar in self._cached.items()])


@functools.cache
def _threads(process: int, is_large: bool) -> ThreadPoolExecutor:
    """Large grammars hold up neither small ones nor long prompts. A forked process gets threads of its own."""
    return ThreadPoolExecutor(1 if is_large else 2, thread_name_prefix="grammars")


def _length(constraints: Constraints) -> int:
    return len(constraints.pattern or constraints.schema or "") + sum(map(len, constraints.banned))


def _field_to_blame(constraints: Constraints) -> str:
    if constraints.schema is not None:
        return "response_format"
    return "banned" if constraints.pattern is None else "pattern"
