"""A thread group computes one forward pass together. This file divides the pass, and makes the threads wait."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from letterpress.model.backends.passes import COUNT, Batch
from letterpress.model.native.clock import nanoseconds
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.instruction_sets import IS_X86
from letterpress.model.native.vectors import call

ARRIVALS, WAITED = 0, 1  # a thread's counters: barriers reached, and nanoseconds spent off the fast path
SPINS = 256  # before a waiting thread offers its core to others
CHANCE_WAIT = 1_000_000  # nanoseconds that a thread may wait without another program being the cause
ATTENTION_COST = 0.2  # of looking at one earlier position, in units where the rest of a position costs `width`


class ThreadGroup(NamedTuple):
    """The threads of one pass, as one of them sees them."""

    rank: int  # this thread's number; 0 is the leader
    size: int
    counters: np.ndarray  # [rank, 16], two cache lines each

    @classmethod
    def of(cls, size: int) -> list["ThreadGroup"]:
        """Make a new group, and return each thread's view of it."""
        counters = np.zeros((size, 16), np.int64)
        return [cls(rank, size, counters) for rank in range(size)]

    def has_arrived(self) -> bool:
        """Whether this thread has reached a barrier yet."""
        return bool(self.counters[self.rank, ARRIVALS])


class Portion(NamedTuple):
    """One thread's share of a pass: tokens `first` to `last`, and slice `part` of `parts` of their columns."""

    first: int
    last: int
    part: int
    parts: int


@compiled
def portion_for(batch: Batch, first: int, width: int, group: ThreadGroup) -> Portion:
    """This thread's share of the batch's tokens from `first` on.

    Many tokens are divided among the threads, which needs one barrier a block. Few tokens are divided by columns,
    so that each weight is fetched by one core only.
    """
    last = batch.bounds[COUNT]
    if group.size == 1 or 4 * (last - first) < width:
        return Portion(first, last, group.rank, group.size)
    total = 0.0
    for index in range(first, last):
        total += width + ATTENTION_COST * batch.positions[index].position
    own_first, own_last, before = first, first, 0.0
    for index in range(first, last):
        owner = int(before * group.size / total)
        own_first += owner < group.rank
        own_last += owner <= group.rank
        before += width + ATTENTION_COST * batch.positions[index].position
    return Portion(own_first, own_last, 0, 1)


@inlined
def column_slice(count: int, portion: Portion) -> tuple[int, int]:
    """The range of `count` vectors or heads that this thread computes."""
    return count * portion.part // portion.parts, count * (portion.part + 1) // portion.parts


@inlined
def join_columns(portion: Portion, group: ThreadGroup) -> None:
    """Wait for the other threads if they compute other columns of the same tokens."""
    if portion.parts > 1:
        barrier(group)


@compiled
def barrier(group: ThreadGroup) -> None:
    """Wait until every thread of the group has come this far."""
    own = group.counters[group.rank]
    arrivals = own[ARRIVALS] + 1
    _publish(own, arrivals)
    for rank in range(group.size):
        spins = 0
        while _observe(group.counters[rank]) < arrivals:
            spins += 1
            if spins < SPINS:
                _pause()
            else:
                before = nanoseconds()
                _yield_core()
                own[WAITED] += nanoseconds() - before


@compiled
def is_contended(group: ThreadGroup, since: int) -> bool:
    """Whether the threads mostly wait, as they do when another program takes a core. One thread is then faster."""
    waited = 0
    for rank in range(group.size):
        waited = max(waited, group.counters[rank, WAITED])
    return waited > CHANCE_WAIT and 2 * waited > nanoseconds() - since


@intrinsic
def _publish(typer: Any, counters: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store_atomic(values[1], context.make_array(counters)(context, builder, values[0]).data, "release", 8)

    return types.void(counters, types.int64), generate


@intrinsic
def _observe(typer: Any, counters: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load_atomic(context.make_array(counters)(context, builder, values[0]).data, "acquire", 8)

    return types.int64(counters), generate


@intrinsic
def _pause(typer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        if IS_X86:
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@intrinsic
def _yield_core(typer: Any) -> Any:
    return types.int32(), lambda context, builder, signature, values: call(builder, "sched_yield", ir.IntType(32))
