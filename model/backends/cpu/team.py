"""Threads that compute one pass together: who takes which part, and how they wait for each other."""

import platform
import time
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from letterpress.model.backends.passes import Batch
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.native.vectors import call

ARRIVALS, WAITED = 0, 1  # a member's counters: barriers reached, and nanoseconds spent off the fast path
SPINS = 256  # before a waiting thread offers its core to others
ATTENTION_COST = 0.2  # of looking at one earlier position, in units where the rest of a position costs `width`


class Team(NamedTuple):
    rank: int  # 0 leads
    members: int
    counters: np.ndarray  # [member, 16], two cache lines each

    @classmethod
    def of(cls, members: int) -> list["Team"]:
        """A new team, as each of its members sees it."""
        counters = np.zeros((members, 16), np.int64)
        return [cls(rank, members, counters) for rank in range(members)]

    def has_arrived(self) -> bool:
        """Whether this member has reached a barrier yet."""
        return bool(self.counters[self.rank, ARRIVALS])


class Portion(NamedTuple):
    """A member's part of a pass: positions first to last, and the `part`-th of `parts` slices of their columns."""

    first: int
    last: int
    part: int
    parts: int


@compiled
def my_portion(batch: Batch, first: int, width: int, team: Team) -> Portion:
    """Many positions are divided by rows, which needs one barrier a block. Few are divided by columns,
    so that each weight is fetched by one core only."""
    last = batch.bounds[1]
    if team.members == 1 or 4 * (last - first) < width:
        return Portion(first, last, team.rank, team.members)
    total = 0.0
    for line in range(first, last):
        total += width + ATTENTION_COST * batch.positions[line].position
    mine_from, mine_to, before = first, first, 0.0
    for line in range(first, last):
        owner = int(before * team.members / total)
        mine_from += owner < team.rank
        mine_to += owner <= team.rank
        before += width + ATTENTION_COST * batch.positions[line].position
    return Portion(mine_from, mine_to, 0, 1)


@inlined
def my_slice(count: int, mine: Portion) -> tuple[int, int]:
    return count * mine.part // mine.parts, count * (mine.part + 1) // mine.parts


@inlined
def join_columns(mine: Portion, team: Team) -> None:
    """Wait for the other slices of my rows, if others compute them."""
    if mine.parts > 1:
        barrier(team)


@compiled
def barrier(team: Team) -> None:
    mine = team.counters[team.rank]
    arrivals = mine[ARRIVALS] + 1
    _publish(mine, arrivals)
    for member in range(team.members):
        spins = 0
        while _observe(team.counters[member]) < arrivals:
            spins += 1
            if spins < SPINS:
                _pause()
            else:
                before = nanoseconds()
                _yield_core()
                mine[WAITED] += nanoseconds() - before


@compiled
def is_hindered(team: Team, since: int) -> bool:
    """Whether members mostly wait, as they do when other programs take a core. One thread is then faster."""
    waited = 0
    for member in range(team.members):
        waited = max(waited, team.counters[member, WAITED])
    return waited > 1_000_000 and 2 * waited > nanoseconds() - since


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
        if platform.machine() == "x86_64":
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void(), generate


@intrinsic
def _yield_core(typer: Any) -> Any:
    return types.int32(), lambda context, builder, signature, values: call(builder, "sched_yield", ir.IntType(32))


@intrinsic
def nanoseconds(typer: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        number = ir.IntType(64)
        timespec = cgutils.alloca_once(builder, ir.ArrayType(number, 2))
        call(builder, "clock_gettime", ir.IntType(32), ir.IntType(32)(time.CLOCK_MONOTONIC), timespec)
        seconds, rest = cgutils.unpack_tuple(builder, builder.load(timespec), 2)
        return builder.add(builder.mul(seconds, number(10**9)), rest)

    return types.int64(), generate
