"""A product's innermost loops, written as LLVM code: a few rows by a few vectors, with their sums in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from letterpress.model.backends.cpu import int8
from letterpress.model.native.compiler import CPU_FEATURES
from letterpress.model.native.vectors import FLOATS, INTEGERS, emit_fma, emit_prefetch, emit_splat

SUMS = 24 if "+avx512f" in CPU_FEATURES else 6  # the vectors that fit in registers: 6 with AVX2 or NEON
TILE_ROWS = 6
TILE_VECTORS = (4, 2, 1)
FLOAT, WORD, NUMBER = ir.FloatType(), ir.IntType(32), ir.IntType(64)


class _Tile:
    """Emits the loop for one size of tile. The operands are those of `products.multiply`, as LLVM values."""

    def __init__(self, builder: Any, rows: int, vectors: int, operands: list[Any]) -> None:
        self.builder, self.rows, self.vectors = builder, rows, vectors
        self.depth, self.left, self.right, self.scales, self.bias, self.out, self.add, self.ahead = operands
        self.cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
        self.sums = self._variables(FLOATS)

    def in_float32(self) -> None:
        """One chain of multiply-adds for each output, which starts from its bias."""
        builder = self.builder
        with builder.if_then(builder.icmp_unsigned("!=", self.bias, NUMBER(0))):
            for row, vector in self.cells:
                builder.store(self._read(self.bias, FLOATS, NUMBER(vector)), self.sums[row, vector])
        with cgutils.for_range(builder, self.depth) as step:
            columns = [self._read(panel, FLOATS, step.index) for panel in self._lines(self.right, self.vectors)]
            self._accumulate(self.sums, columns, FLOAT, step.index, emit_fma)
            self._prefetch(FLOATS, step.index)
        self._finish()

    def in_int8(self) -> None:
        """Integer sums over each group of a row from `int8.round_rows`, which then join the float ones."""
        builder, rows = self.builder, self._lines(self.left, self.rows)
        words = builder.udiv(self.depth, NUMBER(int8.WORD_CHANNELS))
        groups = builder.udiv(builder.add(self.depth, NUMBER(int8.GROUP - 1)), NUMBER(int8.GROUP))
        group_words = NUMBER(int8.GROUP // int8.WORD_CHANNELS)

        def after_words(row: int, index: Any) -> Any:
            return emit_splat(builder, self._read(rows[row], FLOAT, builder.add(words, index)))

        for row, vector in self.cells:
            builder.store(after_words(row, groups), self.sums[row, vector])
        with cgutils.for_range(builder, groups) as group:
            integers = self._variables(INTEGERS)
            first = builder.mul(group.index, group_words)
            last = builder.add(first, group_words)
            last = builder.select(builder.icmp_signed("<", last, words), last, words)
            with cgutils.for_range(builder, last, start=first) as step:
                panels = self._lines(self.right, self.vectors)
                columns = [int8.emit_widen(builder, self._read(panel, int8.WEIGHTS, step.index)) for panel in panels]
                self._accumulate(integers, columns, WORD, step.index, int8.emit_dot)
                self._prefetch(int8.WEIGHTS, step.index)
            for row, vector in self.cells:
                exact = builder.sitofp(builder.load(integers[row, vector]), FLOATS)
                self._update(self.sums[row, vector], emit_fma, exact, after_words(row, group.index))
        for row, vector in self.cells:
            scale, bias = (self._read(address, FLOATS, NUMBER(vector)) for address in (self.scales, self.bias))
            builder.store(emit_fma(builder, builder.load(self.sums[row, vector]), scale, bias), self.sums[row, vector])
        self._finish()

    def _accumulate(self, sums: Any, columns: list[Any], element: Any, step: Any, emit: Callable[..., Any]) -> None:
        for row, address in enumerate(self._lines(self.left, self.rows)):
            factor = emit_splat(self.builder, self._read(address, element, step))
            for vector, column in enumerate(columns):
                self._update(sums[row, vector], emit, column, factor)

    def _prefetch(self, element: Any, step: Any) -> None:
        if self.rows > 2:
            for panel in self._lines(self.ahead, min(self.vectors, 2)):
                emit_prefetch(self.builder, self._pointer(panel, element, step))

    def _finish(self) -> None:
        builder, rows = self.builder, self._lines(self.out, self.rows)
        with builder.if_then(self.add):
            for row, vector in self.cells:
                total = builder.fadd(
                    self._read(rows[row], FLOATS, NUMBER(vector)), builder.load(self.sums[row, vector])
                )
                builder.store(total, self.sums[row, vector])
        for row, vector in self.cells:
            target = self._pointer(rows[row], FLOATS, NUMBER(vector))
            builder.store(builder.load(self.sums[row, vector]), target, align=4)

    def _variables(self, kind: Any) -> dict[tuple[int, int], Any]:
        return {cell: cgutils.alloca_once_value(self.builder, kind(None)) for cell in self.cells}

    def _update(self, variable: Any, emit: Callable[..., Any], *factors: Any) -> None:
        self.builder.store(emit(self.builder, *factors, self.builder.load(variable)), variable)

    def _lines(self, corner: Any, count: int) -> list[Any]:
        """The addresses of a matrix's first rows or panels."""
        address, stride = cgutils.unpack_tuple(self.builder, corner)
        return [self.builder.add(address, self.builder.mul(stride, NUMBER(line))) for line in range(count)]

    def _pointer(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])

    def _read(self, address: Any, element: Any, index: Any) -> Any:
        return self.builder.load(self._pointer(address, element, index), align=4)


def _tile_of_any_size(emit: Callable[[_Tile], None]) -> Any:
    """An intrinsic that jumps to the unrolled loop for `height` rows by `width` vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        height, width, operands = values
        operands = cgutils.unpack_tuple(builder, operands)
        done = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(height, NUMBER(8)), width), done)
        for rows in range(1, TILE_ROWS + 1):
            for vectors in (vectors for vectors in TILE_VECTORS if rows * vectors <= SUMS):
                case = builder.append_basic_block()
                switch.add_case(NUMBER(8 * rows + vectors), case)
                builder.position_at_end(case)
                emit(_Tile(builder, rows, vectors, operands))
                builder.branch(done)
        builder.position_at_end(done)

    return intrinsic(lambda typer, height, width, operands: (types.void(types.intp, types.intp, operands), generate))


float32_tile = _tile_of_any_size(_Tile.in_float32)
int8_tile = _tile_of_any_size(_Tile.in_int8)
