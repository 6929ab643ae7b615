"""A product's innermost loops, written as LLVM code: a few rows by a few vectors, with their sums in registers."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from letterpress.model.backends.cpu import int8
from letterpress.model.backends.cpu.dot_products import emit_dot
from letterpress.model.native.instruction_sets import CHOSEN
from letterpress.model.native.vectors import (
    FLOATS,
    HALVES,
    INTEGERS,
    LANES,
    emit_fma,
    emit_from_float16,
    emit_prefetch,
    emit_splat,
)

TILE_ROWS = 6
TILE_VECTORS = (4, 2, 1)
# The widest tile for each count of rows. With few registers, two vectors of weights leave room for two rows' sums.
WIDEST_TILES = (0, 4, 4, 4, 4, 4, 4) if "avx512f" in CHOSEN.features else (0, 4, 2, 1, 1, 1, 1)
FLOAT, WORD, NUMBER = ir.FloatType(), ir.IntType(32), ir.IntType(64)
PAIRS = ir.VectorType(WORD, LANES // 2)  # a vector of 16-bit numbers, two to a word
IN_ORDER, EVEN_THEN_ODD = range(LANES), [*range(0, LANES, 2), *range(1, LANES, 2)]


class _Tile:
    """Emits the loop for one size of tile. The operands are those of `products.tiled_product`, as LLVM values."""

    def __init__(self, builder: Any, rows: int, vectors: int, operands: list[Any]) -> None:
        self.builder, self.rows, self.vectors = builder, rows, vectors
        self.depth, self.left, self.right, self.step_bytes, self.scales, self.bias = operands[:6]
        self.out, self.add, self.ahead, spread = operands[6:]
        self._places = [builder.mul(spread, NUMBER(vector)) for vector in range(vectors)]  # among the outputs
        self.cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
        self.sums = self._variables(FLOATS)

    def in_float32(self) -> None:
        self._in_floats(lambda step: self._columns(FLOATS, step))

    def in_bfloat16(self) -> None:
        """A shift widens the even lanes and a mask the odd ones. That is half the work of widening them in order."""
        builder, half = self.builder, LANES // 2

        def widen(pairs: Any) -> Any:
            twice = builder.shuffle_vector(pairs, pairs, INTEGERS([*range(half)] * 2))
            shifted = builder.shl(twice, INTEGERS([16] * half + [0] * half))
            return builder.bitcast(builder.and_(shifted, INTEGERS([-1 << 16] * LANES)), FLOATS)

        self._in_floats(lambda step: [widen(pairs) for pairs in self._columns(PAIRS, step)], EVEN_THEN_ODD)

    def in_float16(self) -> None:
        self._in_floats(lambda step: [emit_from_float16(self.builder, each) for each in self._columns(HALVES, step)])

    def _in_floats(self, columns: Callable[[Any], list[Any]], order: Sequence[int] = IN_ORDER) -> None:
        """Emit one chain of multiply-adds for each output, which starts from its bias. `order` is the columns' own."""
        builder = self.builder
        with builder.if_then(builder.icmp_unsigned("!=", self.bias, NUMBER(0))):
            for row, vector in self.cells:
                builder.store(self._read(self.bias, FLOATS, self._places[vector]), self.sums[row, vector])
        self._reorder_sums(order)
        with _loop(builder, NUMBER(0), self.depth) as step:
            self._accumulate(self.sums, columns(step), FLOAT, step, emit_fma)
            self._prefetch(step)
        self._reorder_sums([order.index(lane) for lane in IN_ORDER])
        self._finish()

    def in_int8(self) -> None:
        """Emit integer sums over each group of a row from `int8.round_rows`, and add them to the float sums."""
        builder, rows = self.builder, self._addresses(self.left, self.rows)
        words = builder.udiv(self.depth, NUMBER(int8.WORD_CHANNELS))
        groups = builder.udiv(builder.add(self.depth, NUMBER(int8.GROUP - 1)), NUMBER(int8.GROUP))
        group_words = NUMBER(int8.GROUP // int8.WORD_CHANNELS)

        def after_words(row: int, element: Any, index: Any) -> Any:
            return emit_splat(builder, self._read(rows[row], element, builder.add(words, index)))

        with _loop(builder, NUMBER(0), groups) as group:
            integers = self._variables(INTEGERS)
            for row, vector in self.cells:
                builder.store(after_words(row, WORD, builder.add(groups, group)), integers[row, vector])
            first = builder.mul(group, group_words)
            last = builder.add(first, group_words)
            last = builder.select(builder.icmp_signed("<", last, words), last, words)
            with _loop(builder, first, last) as step:
                self._accumulate(integers, self._columns(INTEGERS, step), WORD, step, emit_dot)
                self._prefetch(step)
            for row, vector in self.cells:
                exact = builder.sitofp(builder.load(integers[row, vector]), FLOATS)
                self._update(self.sums[row, vector], emit_fma, exact, after_words(row, FLOAT, group))
        for row, vector in self.cells:
            scale, bias = (self._read(address, FLOATS, self._places[vector]) for address in (self.scales, self.bias))
            builder.store(emit_fma(builder, builder.load(self.sums[row, vector]), scale, bias), self.sums[row, vector])
        self._finish()

    def _accumulate(self, sums: Any, columns: list[Any], element: Any, step: Any, emit: Callable[..., Any]) -> None:
        for row, address in enumerate(self._addresses(self.left, self.rows)):
            factor = emit_splat(self.builder, self._read(address, element, step))
            for vector, column in enumerate(columns):
                self._update(sums[row, vector], emit, column, factor)

    def _columns(self, element: Any, step: Any) -> list[Any]:
        offset = self.builder.mul(step, self.step_bytes)
        panels = self._addresses(self.right, self.vectors)
        return [self._read(self.builder.add(panel, offset), element, NUMBER(0)) for panel in panels]

    def _prefetch(self, step: Any) -> None:
        """Prefetch what lies `distance` bytes beyond each panel, at `pace` bytes a step."""
        builder = self.builder
        distance, pace = cgutils.unpack_tuple(builder, self.ahead)
        with builder.if_then(builder.icmp_signed(">", pace, NUMBER(0))):
            offset = builder.add(distance, builder.mul(step, pace))
            for panel in self._addresses(self.right, self.vectors):
                emit_prefetch(builder, builder.inttoptr(builder.add(panel, offset), cgutils.voidptr_t))

    def _reorder_sums(self, lanes: Sequence[int]) -> None:
        for variable in self.sums.values():
            sums = self.builder.load(variable)
            self.builder.store(self.builder.shuffle_vector(sums, sums, INTEGERS(list(lanes))), variable)

    def _finish(self) -> None:
        builder, rows = self.builder, self._addresses(self.out, self.rows)
        with builder.if_then(self.add):
            for row, vector in self.cells:
                total = builder.fadd(
                    self._read(rows[row], FLOATS, self._places[vector]), builder.load(self.sums[row, vector])
                )
                builder.store(total, self.sums[row, vector])
        for row, vector in self.cells:
            target = self._pointer(rows[row], FLOATS, self._places[vector])
            builder.store(builder.load(self.sums[row, vector]), target, align=4)

    def _variables(self, kind: Any) -> dict[tuple[int, int], Any]:
        return {cell: cgutils.alloca_once_value(self.builder, kind(None)) for cell in self.cells}

    def _update(self, variable: Any, emit: Callable[..., Any], *factors: Any) -> None:
        self.builder.store(emit(self.builder, *factors, self.builder.load(variable)), variable)

    def _addresses(self, corner: Any, count: int) -> list[Any]:
        """The addresses of a matrix's first rows or panels."""
        address, stride = cgutils.unpack_tuple(self.builder, corner)
        return [self.builder.add(address, self.builder.mul(stride, NUMBER(index))) for index in range(count)]

    def _pointer(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])

    def _read(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.load(self._pointer(address, element, index), align=4)


@contextlib.contextmanager
def _loop(builder: Any, first: Any, last: Any) -> Iterator[Any]:
    """Emit a loop that LLVM does not unroll. A tile is unrolled already, and each copy takes seconds to compile."""
    with cgutils.for_range(builder, last, start=first) as loop:
        yield loop.index
        end_of_body = builder.block
    module = builder.module
    hints = [module.add_metadata([f"llvm.loop.{step}.disable"]) for step in ("unroll", "unswitch.nontrivial")]
    identity = ir.MDValue(module, hints, name=str(len(module.metadata)))
    identity.operands = (identity, *hints)  # LLVM wants a loop's metadata to begin with itself
    end_of_body.terminator.set_metadata("llvm.loop", identity)


def _tile_of_any_size(emit: Callable[[_Tile], None]) -> Any:
    """An intrinsic that jumps to the unrolled loop for `height` rows by `width` vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        height, width, operands = values
        operands = cgutils.unpack_tuple(builder, operands)
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(height, NUMBER(8)), width), done)
        for rows in range(1, TILE_ROWS + 1):
            for vectors in (vectors for vectors in TILE_VECTORS if vectors <= WIDEST_TILES[rows]):
                case = builder.append_basic_block()
                switch.add_case(NUMBER(8 * rows + vectors), case)
                builder.position_at_end(case)
                emit(_Tile(builder, rows, vectors, operands))
                builder.branch(done)
        builder.position_at_end(done)

    return intrinsic(lambda typer, height, width, operands: (types.void(types.intp, types.intp, operands), generate))


float32_tile = _tile_of_any_size(_Tile.in_float32)
bfloat16_tile = _tile_of_any_size(_Tile.in_bfloat16)
float16_tile = _tile_of_any_size(_Tile.in_float16)
int8_tile = _tile_of_any_size(_Tile.in_int8)
