"""The one memory budget: what the loaded models leave is divided between the KV cache and requests."""

import math
from collections.abc import Collection
from typing import NamedTuple

from letterpress.model.backends.base import Backend
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import memory_limit
from letterpress.service.core.settings import CoreSettings
from letterpress.service.errors import Overloaded, TooMuchWork

MIB = 1 << 20
USUAL_FOR_REQUESTS, LEAST_FOR_REQUESTS = 64 * MIB, 8 * MIB
MORE_FOR_EACH_TOKEN = 1024  # of the vocabulary, since a search holds many positions' logits
LEAST_USUAL_KV, MOST_USUAL_KV = 32 * MIB, 256 * MIB
USABLE = 0.9  # of a limit; the rest is for the allocator's waste, scratch space and sockets
# A request must leave free so many times its own size, up to a share of the whole. So large ones never
# take the room that small ones need.
ROOM_FOR_SMALLER, KEPT_SHARE = 16, 0.25


class MemoryPlan(NamedTuple):
    kv_cache: int
    requests: int


def plan_memory(settings: CoreSettings, backends: Collection[Backend], loaded: int) -> MemoryPlan:
    """`loaded` is what the process takes with its models and no request."""
    full_slot = max(backend.kv_bytes(backend.window) for backend in backends)
    all_slots = max(backend.slots * backend.kv_bytes(backend.window) for backend in backends)
    if settings.cache_mb:
        kv_cache = settings.cache_mb * MIB
    elif settings.memory_mb:
        kv_cache = max(all_slots, LEAST_USUAL_KV)
    else:
        kv_cache = max(min(all_slots, MOST_USUAL_KV), LEAST_USUAL_KV, full_slot)
    least_kv = max(backend.kv_bytes(1) for backend in backends)
    if kv_cache < least_kv:
        raise LetterpressError(f"one cache slot of this model takes {least_kv / MIB:.0f} MiB; raise --cache-mb")

    limit = min(memory_limit() or math.inf, (settings.memory_mb or math.inf) * MIB)
    free = USABLE * limit - loaded
    if free < least_kv + LEAST_FOR_REQUESTS:
        needed = (loaded + least_kv + LEAST_FOR_REQUESTS) / USABLE / MIB
        raise LetterpressError(
            f"serving needs at least {needed:,.0f} MiB of memory, and the limit is {limit / MIB:,.0f}; "
            "raise --memory-mb or the container's limit"
        )
    usual = USUAL_FOR_REQUESTS + MORE_FOR_EACH_TOKEN * max(backend.vocabulary_size for backend in backends)
    kv_cache = int(min(kv_cache, max(free - usual, free / 2, least_kv)))
    requests = free - kv_cache if settings.memory_mb else min(free - kv_cache, usual)
    return MemoryPlan(kv_cache, int(requests))


class RequestMemory:
    """The part for uploads, prompts, samples and unsent replies. Only the event loop's thread touches it."""

    def __init__(self, limit: int) -> None:
        self.limit, self.used = limit, 0


class Reservation:
    """The bytes that one holder has taken of it."""

    __slots__ = ("_memory", "size")

    def __init__(self, memory: RequestMemory) -> None:
        self._memory, self.size = memory, 0

    def take(self, size: int, remedy: str) -> None:
        memory, total = self._memory, self.size + size
        kept = KEPT_SHARE * memory.limit
        if total > memory.limit - kept:
            raise TooMuchWork(
                f"this request needs {total / MIB:,.0f} MiB of memory, and the limit for one is "
                f"{(memory.limit - kept) / MIB:,.0f} MiB (see --memory-mb); {remedy}"
            )
        if memory.used + size + min(ROOM_FOR_SMALLER * total, kept) > memory.limit:
            raise Overloaded("the server's memory is taken by other requests; try again shortly")
        self.count(size)

    def count(self, size: int) -> None:
        """For bytes that exist already."""
        self._memory.used += size
        self.size += size

    def release(self) -> None:
        self.count(-self.size)
