"""A model's tensors become the kernel's weights, one tensor at a time, so that they are in memory once."""

import math
from collections.abc import Mapping

import numpy as np

from letterpress.model.backends.cpu import int8
from letterpress.model.backends.cpu.products import BFLOAT16, FLOAT16, FLOAT32, INT8
from letterpress.model.backends.cpu.weights import ACTIVATIONS, BLOCK, ENDS, NORMS, Heads, Weights
from letterpress.model.backends.transformer import CACHED_WEIGHTS
from letterpress.model.config import Architecture, Precision, QkNorm
from letterpress.model.native import portable
from letterpress.model.native.addresses import span_of
from letterpress.model.native.pages import Arena
from letterpress.model.native.vectors import LANES, padded
from letterpress.model.sampling.distribution import LOG2_E

MAX_TABLE_FLOATS = 1 << 21
ROWS_AT_ONCE = 16 * LANES  # of a matrix, so that temporary arrays stay small

type Layer = tuple[np.ndarray, np.ndarray]  # a weight and its bias


@np.errstate(over="ignore")  # a request that meets such a number is told so
def pack_weights(shape: Architecture, tensors: Mapping[str, np.ndarray], precision: Precision, arena: Arena) -> Weights:
    """Lay the tensors out for the kernel. The result points into `arena`, which must outlive it."""
    packer = _WeightPacker(shape, tensors, precision, arena)
    blocks, ends = np.zeros(shape.blocks, BLOCK), np.zeros(1, ENDS)
    packer.pack_ends(ends[0])  # first, so that the largest tensor is read while memory is emptiest
    for index in range(shape.blocks):
        packer.pack_block(blocks[index], f"blocks.{index}")
    packer.pack_block_norms(blocks, ends[0])
    return Weights(
        width=shape.width,
        heads=Heads(shape.heads, shape.kv_heads, shape.head_size, vectors=padded(shape.head_size) // LANES),
        activation=ACTIVATIONS[shape.activation],
        norms_follow_sums=shape.norm_place == "after",
        blocks=blocks,
        ends=ends,
        position_table=packer.position_table(),
        rotary_table=packer.rotary_table(),
        first_tables=packer.first_tables(),
    )


class _WeightPacker:
    def __init__(
        self, shape: Architecture, tensors: Mapping[str, np.ndarray], precision: Precision, arena: Arena
    ) -> None:
        self._shape, self._tensors, self._in_int8, self._arena = shape, tensors, precision == "int8", arena
        self._parameters = shape.parameters
        # Attention's scale, for a softmax in base 2. It is folded into the last layer that a query passes.
        self._score_scale = LOG2_E / math.sqrt(shape.head_size)

    def pack_ends(self, ends: np.void) -> None:
        shape = self._shape
        head = self._tensors["token_table.weight" if shape.tied else "head.weight"]
        self._linear(ends["head"], (head, self._bias("head", len(head))), is_head=True)
        del head
        if shape.tied:
            ends["token_table"] = ends["head"]
        else:
            self._linear(ends["token_table"], self._layer("token_table"))
        if shape.final_norm:
            self._norm(ends["final_norm"], self._layer("final_norm"), shape.norm)

    def pack_block(self, block: np.void, name: str) -> None:
        shape = self._shape
        for part, layer in zip(("query", "key", "value"), self._projections(name), strict=True):
            self._linear(block[part], layer)
        if shape.qk_norm != "none":
            for part, factor in (("query_norm", self._score_scale), ("key_norm", 1)):
                gain, shift = (self._pair_up(array * factor) for array in self._layer(f"{name}.{part}"))
                self._norm(block[part], (gain, shift), shape.qk_norm)
        if shape.attention_output:
            weight, bias = self._layer(f"{name}.attention_output")
        else:
            weight, bias = np.eye(shape.width, dtype=np.float32), np.zeros(shape.width, np.float32)
        self._linear(block["attention_output"], (self._pad_heads(weight.T).T, bias))
        for part in ("mlp_gate", "mlp_expand", "mlp_contract") if shape.gated_mlp else ("mlp_expand", "mlp_contract"):
            self._linear(block[part], self._layer(f"{name}.{part}"))

    def pack_block_norms(self, blocks: np.ndarray, ends: np.void) -> None:
        halves = ("attention", "mlp")
        names = [f"blocks.{index}.{half}_norm" for index in range(len(blocks)) for half in halves]
        records = [block[f"norm_into_{half}"] for block in blocks for half in halves]
        if self._shape.norm_place == "after":
            records = [*records[1:], ends["norm_out_of_blocks"]]
        for record, name in zip(records, names, strict=True):
            self._norm(record, self._layer(name), self._shape.norm)

    def position_table(self) -> np.ndarray:
        if self._shape.positions != "table":
            return np.zeros((0, 0), np.float32)
        return self._keep(self._tensors["position_table.weight"])

    def rotary_table(self) -> np.ndarray:
        shape = self._shape
        if shape.positions != "rotary":
            return np.zeros((0, 0, 0), np.float32)
        speeds = [portable.power(shape.rotary_base, -at / shape.head_size) for at in range(0, shape.head_size, 2)]
        cosines, sines = portable.cosines_and_sines(np.outer(np.arange(shape.window), speeds))
        signs = np.tile([-1, 1], len(speeds))
        return self._keep(np.stack([cosines.repeat(2, axis=1), signs * sines.repeat(2, axis=1)], axis=1))

    def first_tables(self) -> np.ndarray:
        """Tables that replace the first block's three projections, for a plain GPT with a small vocabulary.

        Apart from the norm's scale, the projections are linear in the token's and the position's vectors:
        table[0] + scale * (table[1 + position] + table[1 + window + token]).
        """
        shape = self._shape
        has_plain_norms = shape.norm == "layer" and shape.norm_place == "before" and shape.qk_norm == "none"
        is_plain = has_plain_norms and shape.positions == "table" and shape.kv_heads == shape.heads
        size = 3 * (shape.vocabulary_size + shape.window) * shape.heads * padded(shape.head_size)
        if self._in_int8 or not is_plain or size > MAX_TABLE_FLOATS:
            return np.zeros((0, 0, 0), np.float32)
        gain, shift = self._layer("blocks.0.attention_norm")
        vectors = np.concatenate([self._tensors[f"{name}_table.weight"] for name in ("position", "token")], dtype=float)
        means = portable.product(vectors, np.ones((shape.width, 1))) / shape.width
        inputs = np.vstack([shift, (vectors - means) * gain])
        projections = self._projections("blocks.0")
        tables = np.array([portable.product(inputs, weight.T) for weight, _ in projections])
        tables[:, 0] += [bias for _, bias in projections]
        return self._keep(tables)

    def _layer(self, name: str) -> Layer:
        weight = self._tensors[f"{name}.weight"]
        return weight, self._bias(name, len(weight))

    def _bias(self, name: str, outputs: int) -> np.ndarray:
        return self._tensors[f"{name}.bias"] if f"{name}.bias" in self._tensors else np.zeros(outputs, np.float32)

    def _projections(self, block: str) -> list[Layer]:
        """The query's, the key's and the value's layers."""
        shape = self._shape
        cuts = np.cumsum(shape.query_key_value_widths[:2])

        def split(array: np.ndarray) -> list[np.ndarray]:
            query, key, value = np.split(array, cuts)
            if shape.qk_norm == "none":
                query = query * self._score_scale
            return [self._pad_heads(part) for part in (self._pair_up(query), self._pair_up(key), value)]

        weight, bias = self._layer(f"{block}.query_key_value")
        return list(zip(split(weight), split(bias), strict=True))

    def _pair_up(self, array: np.ndarray) -> np.ndarray:
        """Put the channels that rotary positions turn together side by side, so that they share a vector."""
        if self._shape.positions != "rotary":
            return array
        halves = array.reshape(-1, 2, self._shape.head_size // 2, *array.shape[1:])
        return halves.swapaxes(1, 2).reshape(array.shape)

    def _pad_heads(self, array: np.ndarray) -> np.ndarray:
        """[heads * head_size, ...] -> [heads * padded head_size, ...]"""
        size, rest = self._shape.head_size, array.shape[1:]
        if size == padded(size):
            return array
        spread = np.zeros((len(array) // size, padded(size), *rest), np.float32)
        spread[:, :size] = array.reshape(-1, size, *rest)
        return spread.reshape(-1, *rest)

    def _norm(self, record: np.void, layer: Layer, kind: QkNorm) -> None:
        record["kind"], record["width"], record["epsilon"] = NORMS[kind], len(layer[0]), self._shape.norm_epsilon
        record["gain"], record["shift"] = (span_of(self._keep(array)) for array in layer)

    def _linear(self, record: np.void, layer: Layer, is_head: bool = False) -> None:
        weight, bias = layer
        kind = INT8 if self._in_int8 else _narrowest_kind(weight)
        panels = self._int8_panels(record, weight, is_head) if self._in_int8 else self._float_panels(weight, kind)
        vectors, words, _, channels = panels.shape
        record["kind"], record["vectors"], record["depth"] = kind, vectors, words * channels
        record["panel_bytes"], record["step_bytes"] = panels[0].nbytes, panels[0, 0].nbytes
        # For a row or two the CPU fetches ahead well enough itself, but not narrow numbers from main memory.
        is_cached = self._parameters * panels.itemsize < CACHED_WEIGHTS
        record["rows_to_prefetch"] = 3 if kind == FLOAT32 or is_cached else 1
        record["panels"], record["bias"] = span_of(panels), span_of(self._keep(bias))

    def _float_panels(self, weight: np.ndarray, kind: int) -> np.ndarray:
        outputs, depth = weight.shape
        stored_as = {FLOAT32: np.float32, FLOAT16: np.float16, BFLOAT16: np.uint16}[kind]
        panels = self._arena.zeros(padded(outputs) // LANES, depth, LANES, 1, dtype=stored_as)
        for first in range(0, outputs, ROWS_AT_ONCE):
            rows = weight[first : first + ROWS_AT_ONCE]
            _to_panels(rows.view(np.uint32) >> 16 if kind == BFLOAT16 else rows, panels[first // LANES :])
        return panels

    def _int8_panels(self, record: np.void, weight: np.ndarray, is_head: bool) -> np.ndarray:
        """Quantise a matrix. Only the head's gets column means, because a mean is added to the outputs' padding too."""
        outputs, depth = weight.shape
        words = padded(depth) // int8.WORD_CHANNELS
        panels = self._arena.zeros(padded(outputs) // LANES, words, LANES, int8.WORD_CHANNELS, dtype=np.uint8)
        means, factors = int8.column_means_and_factors(weight, take_means=is_head)
        scales = np.zeros(outputs, np.float32)
        for first in range(0, outputs, ROWS_AT_ONCE):
            rows = slice(first, first + ROWS_AT_ONCE)
            steps, scales[rows] = int8.quantise((weight[rows] - means) / factors)
            _to_panels(steps, panels[first // LANES :])
        record["scales"], record["column_factors"] = span_of(self._keep(scales)), span_of(self._keep(factors))
        if means.any():
            record["column_means"] = span_of(self._keep(means))
        return panels

    def _keep(self, array: np.ndarray) -> np.ndarray:
        """Copy an array into the arena as float32, with each row padded to whole vectors."""
        kept = self._arena.zeros(*array.shape[:-1], padded(array.shape[-1]))
        kept[..., : array.shape[-1]] = array
        return kept


def _narrowest_kind(matrix: np.ndarray) -> int:
    """The narrowest kind of float that holds the matrix exactly, so that a 16-bit checkpoint stays in 16 bits.

    Its queries do not, where attention's scale has been folded into them.
    """
    parts = [matrix[first : first + ROWS_AT_ONCE] for first in range(0, len(matrix), ROWS_AT_ONCE)]
    if not any(np.bitwise_or.reduce(part.view(np.uint32), axis=None) & 0xFFFF for part in parts):
        return BFLOAT16
    if all(np.array_equal(part.astype(np.float16), part) and np.isfinite(part).all() for part in parts):
        return FLOAT16
    return FLOAT32


def _to_panels(rows: np.ndarray, panels: np.ndarray) -> None:
    """[outputs, depth] -> the first of [vectors, words, 16, channels]. NumPy is quicker moving whole words."""
    _, words, _, channels = panels.shape
    whole = np.zeros((padded(len(rows)), words * channels), panels.dtype)
    whole[: len(rows), : rows.shape[1]] = rows
    word = f"u{channels * panels.itemsize}"
    panels.view(word)[: len(whole) // LANES, :, :, 0] = whole.view(word).reshape(-1, LANES, words).swapaxes(1, 2)
