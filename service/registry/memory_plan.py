"""The one memory budget: what the loaded models leave is divided between the KV cache and requests."""

import math
import mmap
import os
from collections.abc import Collection
from typing import NamedTuple

from letterpress.model.backends.base import Backend
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import memory_limit
from letterpress.service.engine.admission import MIB
from letterpress.service.settings import ModelSettings

USUAL_FOR_REQUESTS, MIN_FOR_REQUESTS = 64 * MIB, 8 * MIB
MORE_FOR_EACH_TOKEN = 1024  # of the vocabulary, since a search holds many positions' logits
MIN_USUAL_KV, MAX_USUAL_KV = 32 * MIB, 256 * MIB
USABLE = 0.9  # of a limit; the rest is for the allocator's waste, scratch space and sockets


class MemoryPlan(NamedTuple):
    kv_cache: int
    requests: int


def plan_memory(settings: ModelSettings, backends: Collection[Backend], loaded: int) -> MemoryPlan:
    """`loaded` is what the process takes with its models and no request."""
    kv_cache = _usual_for_kv_cache(settings, backends)
    if settings.memory_mb and not settings.cache_mb:
        kv_cache = max(kv_cache, _all_slots(backends))
    min_kv = max(backend.kv_bytes(1) for backend in backends)
    if kv_cache < min_kv:
        raise LetterpressError(f"one cache slot of this model takes {min_kv / MIB:.0f} MiB; raise --cache-mb")

    limit = _limit(settings)
    loaded += max(map(_step_bytes, backends))
    free = USABLE * limit - loaded
    if free < min_kv + MIN_FOR_REQUESTS:
        needed = (loaded + min_kv + MIN_FOR_REQUESTS) / USABLE / MIB
        raise LetterpressError(
            f"serving needs at least {needed:,.0f} MiB of memory, and the limit is {limit / MIB:,.0f}; "
            "raise --memory-mb or the container's limit"
        )
    usual = _usual_for_requests(backends)
    kv_cache = int(min(kv_cache, max(free - usual, free / 2, min_kv)))
    requests = free - kv_cache if settings.memory_mb else min(free - kv_cache, usual)
    return MemoryPlan(kv_cache, int(requests))


def room_for_drafts(settings: ModelSettings, backends: Collection[Backend], loaded: int) -> float:
    """What is left once the KV cache and requests have what they would with no limit. `loaded` counts no draft."""
    needed = max(map(_step_bytes, backends)) + _usual_for_kv_cache(settings, backends) + _usual_for_requests(backends)
    return USABLE * limit_for_drafts(settings) - loaded - needed


def limit_for_drafts(settings: ModelSettings) -> float:
    """A model may run from swap if its owner wants that, but a draft must not push it there."""
    return min(_limit(settings), os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)


def _limit(settings: ModelSettings) -> float:
    return min(memory_limit() or math.inf, (settings.memory_mb or math.inf) * MIB)


def _usual_for_kv_cache(settings: ModelSettings, backends: Collection[Backend]) -> int:
    if settings.cache_mb:
        return settings.cache_mb * MIB
    full_slot = max(backend.kv_bytes(backend.window) for backend in backends)
    return max(min(_all_slots(backends), MAX_USUAL_KV), MIN_USUAL_KV, full_slot)


def _usual_for_requests(backends: Collection[Backend]) -> int:
    return USUAL_FOR_REQUESTS + MORE_FOR_EACH_TOKEN * max(backend.vocabulary_size for backend in backends)


def _all_slots(backends: Collection[Backend]) -> int:
    return max(backend.slots * backend.kv_bytes(backend.window) for backend in backends)


def _step_bytes(backend: Backend) -> int:
    """The logits of the steps that can be in progress at once: as they are computed, and as they are handed over."""
    scored = backend.threads * backend.step_budget / backend.token_cost("score", 0)
    return 2 * 4 * backend.vocabulary_size * math.ceil(min(scored, backend.slots * backend.window))
