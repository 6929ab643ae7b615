"""The slots of the KV cache: who holds each, what an idle one remembers, and how much memory they take."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

from letterpress.model.backends.base import Backend
from letterpress.service.engine.prefixes import BLOCK, common_length, last_checkpoint

KEY_LENGTH = 3  # slots are found by their first tokens
# After so many texts in a row that reused nothing, only one in so many is kept for long.
MISSES_UNTIL_THRIFT, KEPT_IN_THRIFT = 128, 16
SPARE_SHARE = 0.25  # of the slots and their memory, which no request that has a slot may take


@dataclass(eq=False, slots=True)
class Slot:
    index: int
    tokens: list[int] = field(default_factory=list)  # whose keys and values it holds
    prompt_length: int = 0  # how many of those a client sent
    job_number: int = -1  # of the job that computed them
    size: int = 0  # bytes
    in_burst: bool = False  # it is being written
    readers: int = 0  # bursts that copy from it


class Claim(NamedTuple):
    slot: Slot
    reused: int  # tokens that need no computing
    source: Slot | None  # to copy them from, unless the slot has them


class KVMemory:
    """The bytes that all models' slots share. Idle slots give theirs up when others need them."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0
        self.held = 0  # by slots that are not idle
        self.idle: OrderedDict[Slot, KVSlots] = OrderedDict()  # the first to be evicted first

    def make_room(self, size: int) -> bool:
        while self.used + size > self.limit:
            slot = next((slot for slot in self.idle if not slot.readers), None)
            if slot is None:
                return False
            self.idle[slot].evict(slot)
        return True


class KVSlots:
    """One model's slots. Each is held by a sequence, idle with a text that others may reuse, or unused."""

    def __init__(self, backend: Backend, pieces: Sequence[bytes], memory: KVMemory, reuse: bool) -> None:
        self._backend, self._pieces, self._memory, self._reuse = backend, pieces, memory, reuse
        self.kv_bytes = cache(backend.kv_bytes)
        self._unused = [Slot(index) for index in reversed(range(backend.slots))]
        self._idle: OrderedDict[Slot, None] = OrderedDict()  # the next to be overwritten first
        self._misses = 0  # in a row
        self._by_key: dict[tuple[int, ...], dict[Slot, None]] = {}

    @property
    def held(self) -> int:
        return self._backend.slots - len(self._unused) - len(self._idle)

    def has_room(self, positions: int, leave_spare: bool) -> bool:
        share = 1 - SPARE_SHARE * leave_spare
        fits = self._memory.held + self.kv_bytes(positions) <= share * self._memory.limit
        return fits and self.held < share * self._backend.slots

    def best_match(self, tokens: list[int], reusable: int, job_number: int) -> tuple[Slot | None, int]:
        """The slot from which this job may reuse the most of `tokens`, up to `reusable`, and how many that is."""
        best, most = None, 0
        for slot in reversed(self._by_key.get(tuple(tokens[:KEY_LENGTH]), {})):
            if most == reusable:
                break
            if slot.in_burst or len(slot.tokens) <= most or slot.tokens[most] != tokens[most]:
                continue
            shared = common_length(slot.tokens, tokens)
            if slot.job_number != job_number:
                shared = last_checkpoint(slot.tokens, slot.prompt_length, shared, self._pieces)
            if (shared := min(shared, reusable)) > most:
                best, most = slot, shared
        return best, most

    def claim(self, tokens: list[int], reusable: int, positions: int, job_number: int) -> Claim | None:
        """A slot with room for so many positions, and as many as `reusable` of `tokens` computed already."""
        source, reused = self.best_match(tokens, reusable, job_number)
        if source and self._may_take_over(source, reused, job_number):
            slot = source
        elif not (slot := self._vacant(keep=source)):  # type: ignore[assignment]
            return None
        if not self._hold(slot, self.kv_bytes(positions), keep=source):
            return None
        if source and len(source.tokens) < reused:  # its memory was needed
            source, reused = None, 0
        self._misses = 0 if reused else self._misses + 1
        if reused or slot.tokens:
            self.remember(slot, tokens[:reused], reused, job_number)
        return Claim(slot, reused, None if source is slot else source)

    def remember(self, slot: Slot, tokens: list[int], prompt_length: int, job_number: int) -> None:
        if not self._reuse or len(tokens) < KEY_LENGTH:
            tokens = []
        old_key, key = tuple(slot.tokens[:KEY_LENGTH]), tuple(tokens[:KEY_LENGTH])
        if old_key:
            del self._by_key[old_key][slot]
            if not self._by_key[old_key]:
                del self._by_key[old_key]
        if key:
            self._by_key.setdefault(key, {})[slot] = None
        slot.tokens, slot.prompt_length, slot.job_number = tokens, prompt_length, job_number

    def release(self, slot: Slot) -> None:
        self._memory.held -= slot.size
        self._idle[slot], self._memory.idle[slot] = None, self
        # A slot that is overwritten next is still in the CPU's cache, which a small model gains by.
        is_thrifty = self._misses > MISSES_UNTIL_THRIFT and slot.job_number % KEPT_IN_THRIFT
        if not slot.tokens or (is_thrifty and (self._backend.step_budget > 4 * self._backend.pass_cost)):
            self._idle.move_to_end(slot, last=False)

    def evict(self, slot: Slot) -> None:
        del self._idle[slot], self._memory.idle[slot]
        self._clear(slot)
        self._unused.append(slot)

    def evict_idle(self) -> None:
        for slot in [slot for slot in self._idle if not slot.readers]:
            self.evict(slot)

    def _may_take_over(self, source: Slot, reused: int, job_number: int) -> bool:
        """That saves a copy. But a search comes back to its own texts, and another client to a long one."""
        if source not in self._idle or source.readers:
            return False
        is_last = not self._unused and len(self._idle) == 1
        return is_last or (source.job_number != job_number and len(source.tokens) - reused <= BLOCK)

    def _vacant(self, keep: Slot | None) -> Slot | None:
        """An unused one, unless an idle one holds nothing or memory is short."""
        for slot in self._idle:
            if slot is not keep and not slot.readers:
                if not self._unused or not slot.tokens or self._memory.used + slot.size > self._memory.limit:
                    return slot
                break
        return self._unused[-1] if self._unused else None

    def _hold(self, slot: Slot, size: int, keep: Slot | None) -> bool:
        memory = self._memory
        if slot in self._idle:
            del self._idle[slot], memory.idle[slot]
        else:
            self._unused.pop()
        if keep and keep in memory.idle:
            memory.idle.move_to_end(keep)
        if slot is not keep and slot.size > 2 * size and memory.used + size > memory.limit:
            self._clear(slot)  # a short text must not tie up the memory that a long one left
        if size > slot.size:
            if not memory.make_room(size - slot.size):
                self._clear(slot)
                self._unused.append(slot)
                return False
            memory.used += size - slot.size
            slot.size = size
        memory.held += slot.size
        return True

    def _clear(self, slot: Slot) -> None:
        self.remember(slot, [], 0, -1)
        self._backend.clear(slot.index)
        self._memory.used -= slot.size
        slot.size = 0
