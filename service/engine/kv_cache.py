"""The slots of the KV cache: who holds each, which text an idle one keeps for reuse, and the memory that they take."""

from collections import OrderedDict
from dataclasses import dataclass, field
from functools import cache

from letterpress.model.backends.base import Backend
from letterpress.service.engine.prefixes import BLOCK, common_length, last_checkpoint
from letterpress.service.engine.sequence import Sequence

KEY_LENGTH = 3  # slots are found by their first tokens


@dataclass(eq=False, slots=True)
class Slot:
    index: int
    tokens: list[int] = field(default_factory=list)  # whose keys and values others may reuse
    prompt_length: int = 0  # how many of those a client sent
    request_number: int = -1  # of the request that computed them
    size: int = 0  # bytes


class KVMemory:
    """The bytes that all models' slots share. Idle slots give theirs up when others need them."""

    def __init__(self, limit: int = 0) -> None:
        self.limit = limit
        self.used = 0
        self.held = 0  # by slots that are not idle
        self.idle: OrderedDict[Slot, KVCache] = OrderedDict()  # the first to be evicted first

    def make_room(self, size: int) -> None:
        while self.used + size > self.limit and self.idle:
            slot, kv_cache = next(iter(self.idle.items()))
            kv_cache.evict(slot)


class KVCache:
    """One model's slots. Each is held by a sequence, idle with a text that others may reuse, or unused."""

    def __init__(self, backend: Backend, pieces: list[bytes], memory: KVMemory, reuse: bool) -> None:
        self._backend, self._pieces, self._memory, self._reuse = backend, pieces, memory, reuse
        self.kv_bytes = cache(backend.kv_bytes)
        self.held = 0  # slots
        self._slots = [Slot(index) for index in range(backend.slots)]
        self._unused = self._slots[::-1]
        self._idle: OrderedDict[Slot, None] = OrderedDict()  # the next to be overwritten first
        self._by_key: dict[tuple[int, ...], dict[Slot, None]] = {}
        self._is_retired = False

    @property
    def is_full(self) -> bool:
        return self.held == len(self._slots)

    def has_room(self, positions: int, share: float) -> bool:
        """Whether one more sequence fits within this share of the slots and of the memory. The first always does."""
        memory, size = self._memory, self.kv_bytes(positions)
        has_memory = not size or not memory.held or memory.held + size <= share * memory.limit
        return has_memory and (not self.held or self.held + 1 <= share * len(self._slots))

    def allocate(self, sequence: Sequence, request_number: int) -> None:
        """Give the sequence a slot, in which as much as possible of its text is computed already."""
        tokens = sequence.tokens[sequence.start :]
        source, reused = self._best_match(tokens, sequence.reusable, request_number)
        slot = source if source and self._may_take_over(source, reused, request_number) else self._vacant(keep=source)
        self._hold(slot, self.kv_bytes(sequence.max_cached), keep=source)
        if source and len(source.tokens) < reused:  # its memory was needed
            reused = 0
        if source and source is not slot and (held := self._shared(slot, tokens, request_number)) < reused:
            self._backend.copy(source.index, slot.index, reused, held)
        if reused or slot.tokens:
            self._index(slot, tokens[:reused], reused, request_number)
        sequence.take_slot(slot.index, reused)

    def share(self, sequence: Sequence, request_number: int) -> None:
        """Let others reuse what the sequence's slot holds by now."""
        assert sequence.slot is not None
        prompt_length = sequence.prompt_length - sequence.start
        self._index(self._slots[sequence.slot], sequence.cached_tokens, prompt_length, request_number)

    def forget(self, slot: int) -> None:
        """Let nobody reuse what this slot holds."""
        self._index(self._slots[slot], [], 0, -1)

    def free(self, sequence: Sequence, request_number: int, is_sound: bool) -> None:
        assert sequence.slot is not None
        slot = self._slots[sequence.slot]
        if is_sound:
            self.share(sequence, request_number)
        else:
            self.forget(slot.index)
        sequence.take_slot(None, 0)
        self.held -= 1
        self._memory.held -= slot.size
        self._idle[slot], self._memory.idle[slot] = None, self
        if self._is_retired:
            self.evict(slot)
        elif not slot.tokens:
            self._idle.move_to_end(slot, last=False)

    def evict(self, slot: Slot) -> None:
        del self._idle[slot], self._memory.idle[slot]
        self._clear(slot)
        self._unused.append(slot)

    def retire(self) -> None:
        self._is_retired = True
        for slot in list(self._idle):
            self.evict(slot)

    def _best_match(self, tokens: list[int], reusable: int, request_number: int) -> tuple[Slot | None, int]:
        """The slot from which this request may reuse the most of `tokens`, up to `reusable`, and how many that is."""
        best, most = None, 0
        for slot in reversed(self._by_key.get(tuple(tokens[:KEY_LENGTH]), ())):
            if most == reusable:
                break
            if len(slot.tokens) <= most or slot.tokens[most] != tokens[most]:
                continue
            if (shared := min(self._shared(slot, tokens, request_number), reusable)) > most:
                best, most = slot, shared
        return best, most

    def _shared(self, slot: Slot, tokens: list[int], request_number: int) -> int:
        """How many of the first `tokens` the slot holds and this request may reuse."""
        common = common_length(slot.tokens, tokens)
        if slot.request_number == request_number:
            return common
        return last_checkpoint(slot.tokens, slot.prompt_length, common, self._pieces)

    def _may_take_over(self, source: Slot, reused: int, request_number: int) -> bool:
        """Taking the matching slot itself saves a copy, but loses the rest of its text.

        A search comes back to its own texts, and another client to a long one, so those are copied.
        """
        if source not in self._idle:
            return False
        is_last = self.held + 1 == len(self._slots)
        return is_last or (source.request_number != request_number and len(source.tokens) - reused <= BLOCK)

    def _vacant(self, keep: Slot | None) -> Slot:
        """An unused slot, unless an idle one holds nothing or memory is short."""
        for slot in self._idle:
            if slot is not keep:
                if not self._unused or not slot.tokens or self._memory.used + slot.size > self._memory.limit:
                    return slot
                break
        return self._unused[-1]

    def _hold(self, slot: Slot, size: int, keep: Slot | None) -> None:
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
            memory.make_room(size - slot.size)
            memory.used += size - slot.size
            slot.size = size
        self.held += 1
        memory.held += slot.size

    def _index(self, slot: Slot, tokens: list[int], prompt_length: int, request_number: int) -> None:
        if slot.tokens:
            key = tuple(slot.tokens[:KEY_LENGTH])
            del self._by_key[key][slot]
            if not self._by_key[key]:
                del self._by_key[key]
        if self._reuse and len(tokens) >= KEY_LENGTH:
            self._by_key.setdefault(tuple(tokens[:KEY_LENGTH]), {})[slot] = None
        else:
            tokens = []
        slot.tokens, slot.prompt_length, slot.request_number = tokens, prompt_length, request_number

    def _clear(self, slot: Slot) -> None:
        self.forget(slot.index)
        self._backend.clear(slot.index)
        self._memory.used -= slot.size
        slot.size = 0
