"""Who gets a KV slot when slots or their memory are short.

Requests get slots in the order of their turns. Once one must wait, those behind it wait too, so it is never starved.
Much shorter work is the exception: it may pass, and may preempt the longest holder of a slot. A request is preempted
at most once, so every request ends.
"""

from collections.abc import Collection
from operator import attrgetter

from letterpress.service.engine.prefixes import BLOCK
from letterpress.service.engine.request import Request
from letterpress.service.engine.sequence import Sequence

TIMES_SHORTER_TO_PASS = 2
SPARE_SLOT_SHARE = 0.25  # of the slots and their memory, which is left for the first slot of a new request

_remaining = attrgetter("remaining")


class Allocator:
    """Gives out slots for one step."""

    def __init__(self, requests: Collection[Request]) -> None:
        self._requests = requests
        self._someone_waits = False
        self._longest_held: float | None = None

    def allocate(self, request: Request) -> bool:
        """Move the request's first waiting sequence to those that are ready, if it may have a slot now."""
        if not request.waiting or _awaits_a_sibling(request):
            return False
        sequence = request.waiting[0]
        if self._someone_waits or not _has_room(request, sequence):
            if request.slots:
                return False
            if not self._is_much_shorter(request) or not self._preempt_for(request, sequence):
                self._someone_waits = True
                return False
        request.model.kv_cache.allocate(sequence, request.number)
        request.ready.append(request.waiting.popleft())
        request.slots, request.last_allocated = request.slots + 1, sequence
        return True

    def _is_much_shorter(self, request: Request) -> bool:
        if self._longest_held is None:
            self._longest_held = max([other.remaining for other in self._requests if other.slots], default=0.0)
        return TIMES_SHORTER_TO_PASS * request.remaining <= self._longest_held

    def _preempt_for(self, request: Request, sequence: Sequence) -> bool:
        """Whether there is room now. What a preempted sequence has computed stays until its memory is needed."""
        kv_cache = request.model.kv_cache
        while not _has_room(request, sequence):
            holders = [
                other
                for other in self._requests
                if other.ready and not other.was_preempted and (other.model is request.model or not kv_cache.is_full)
            ]
            longest = max(holders, key=_remaining, default=None)
            if longest is None or longest.remaining < TIMES_SHORTER_TO_PASS * request.remaining:
                return False
            longest.was_preempted = True
            longest.waiting.appendleft(longest.ready.pop())
            free(longest, longest.waiting[0])
        return True


def free(request: Request, sequence: Sequence, is_sound: bool = True) -> None:
    """Others may reuse what the slot holds, unless the step that wrote it went wrong."""
    request.model.kv_cache.free(sequence, request.number, is_sound)
    request.slots -= 1


def _has_room(request: Request, sequence: Sequence) -> bool:
    leaves_spare = request.slots or request.was_preempted
    return request.model.kv_cache.has_room(sequence.max_cached, 1 - SPARE_SLOT_SHARE if leaves_spare else 1)


def _awaits_a_sibling(request: Request) -> bool:
    """While one sample prefills a long prompt, the others wait and then copy its keys and values."""
    sibling = request.last_allocated
    if sibling is None or sibling.slot is None or sibling.generated or request.waiting[0].generated:
        return False
    return sibling.context is request.waiting[0].context and max(sibling.cached, BLOCK) < sibling.reusable
