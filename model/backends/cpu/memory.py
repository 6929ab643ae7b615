"""The weights, the cache and the scratch space, laid out for the kernel.

Every width is padded with zeros to whole vectors, and so is each attention head.
"""

import math
import mmap
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from letterpress.model.backends.cpu.products import TILE_ROWS, to_panels
from letterpress.model.config import Activation, Architecture
from letterpress.model.native.compiler import constant
from letterpress.model.native.pages import give_back
from letterpress.model.native.vectors import LANES, aligned_zeros, padded
from letterpress.model.sampling.distribution import LOG2_E

RELU, GELU, GELU_TANH = range(3)
ACTIVATIONS: dict[Activation, int] = {"relu": RELU, "gelu": GELU, "gelu_tanh": GELU_TANH}
QUERY, KEY, VALUE = map(constant, range(3))
SHORT_WINDOW = 256
LARGEST_TABLES = 1 << 21  # floats


class Linear(NamedTuple):
    panels: np.ndarray  # [layer, outputs / 16, inputs, 16]
    bias: np.ndarray  # [layer, outputs]


class Weights(NamedTuple):
    width: int
    heads: int
    head_size: int
    activation: int
    token_table: np.ndarray  # [tokens / 16, width, 16]; a tied head's panels
    position_table: np.ndarray  # [window, width]
    norms: np.ndarray  # [2 * block + (0 for attention, 1 for the MLP), gain or shift, width], then the final norm
    query_key_value: Linear  # layer 3 * block + QUERY, KEY or VALUE
    first_tables: np.ndarray  # see `_first_tables`; empty for a large vocabulary
    attention_output: Linear
    mlp_expand: Linear
    mlp_contract: Linear
    head: Linear


class Cache(NamedTuple):
    """Both are the right sides of products, in panels."""

    keys: np.ndarray  # [slot, block, head, window / 16, head_size, 16]
    values: np.ndarray  # [slot, block, head, head_size / 16, window, 16]

    @classmethod
    def of(cls, shape: Architecture, slots: int) -> "Cache":
        heads, head_floats = (slots, shape.blocks, shape.heads), padded(shape.head_size)
        zeros = _sparse_zeros if shape.window > SHORT_WINDOW else aligned_zeros
        return cls(
            zeros(*heads, padded(shape.window) // LANES, head_floats, LANES),
            zeros(*heads, head_floats // LANES, shape.window, LANES),
        )

    def slot_bytes(self, positions: int) -> int:
        """Memory comes in pages, and a page of values holds many positions."""
        window, in_a_page = self.values.shape[4], mmap.PAGESIZE // (4 * LANES)
        touched = min(-(-positions // in_a_page) * in_a_page, window) if window > SHORT_WINDOW else window
        return (self.keys[0].nbytes + self.values[0].nbytes) * touched // window

    def clear(self, slot: int) -> None:
        give_back(self.keys[slot])
        give_back(self.values[slot])


def _sparse_zeros(*shape: int) -> np.ndarray:
    """In small pages, so that a short text takes only its own part of a slot. NumPy would ask for huge ones."""
    return np.frombuffer(mmap.mmap(-1, 4 * math.prod(shape), mmap.MAP_PRIVATE), np.float32).reshape(shape)


class Scratch(NamedTuple):
    """One pass's intermediate values, a line for each position. A `member` axis gives each thread its own."""

    hidden: np.ndarray
    normed: np.ndarray  # [member, ...]
    norm_scale: np.ndarray  # [member, position]
    projected: np.ndarray  # [QUERY, KEY or VALUE, ...]
    shares: np.ndarray  # [member, tile row, window]
    mixed: np.ndarray
    expanded: np.ndarray
    logits: np.ndarray  # a line for each scored position
    token_weights: np.ndarray  # [member, vocabulary]

    @classmethod
    def of(cls, shape: Architecture, capacity: int, members: int) -> "Scratch":
        def line(floats: int) -> int:
            return padded(floats) | LANES  # an odd count of cache lines, so that rows fall into different cache sets

        attention_width = shape.heads * padded(shape.head_size)
        return cls(
            hidden=aligned_zeros(capacity, line(shape.width)),
            normed=aligned_zeros(members, capacity, line(shape.width)),
            norm_scale=aligned_zeros(members, padded(capacity)),
            projected=aligned_zeros(3, capacity, line(attention_width)),
            shares=aligned_zeros(members, TILE_ROWS, line(shape.window)),
            mixed=aligned_zeros(capacity, line(attention_width)),
            expanded=aligned_zeros(capacity, line(shape.mlp_width)),
            logits=aligned_zeros(capacity, padded(shape.vocabulary_size)),
            token_weights=aligned_zeros(members, padded(shape.vocabulary_size)),
        )


def pack_weights(shape: Architecture, tensors: Mapping[str, np.ndarray]) -> Weights:
    blocks = [f"blocks.{index}" for index in range(shape.blocks)]

    def take(name: str) -> tuple[np.ndarray, np.ndarray]:
        weight = tensors["token_table.weight" if name == "head" and shape.tied else f"{name}.weight"]
        return weight, tensors.get(f"{name}.bias", np.zeros(len(weight), np.float32))

    def pad_heads(array: np.ndarray) -> np.ndarray:
        """[heads * head_size, ...] -> [heads * padded head_size, ...]"""
        spread = np.zeros((shape.heads, padded(shape.head_size), *array.shape[1:]), np.float32)
        spread[:, : shape.head_size] = array.reshape(shape.heads, shape.head_size, *array.shape[1:])
        return spread.reshape(-1, *array.shape[1:])

    norm_names = [f"{block}.{name}" for block in blocks for name in ("attention_norm", "mlp_norm")] + ["final_norm"]
    norms = _pad_lines(np.array([take(name) for name in norm_names]))

    projections = []
    for block in blocks:
        weight, bias = take(f"{block}.query_key_value")
        scales = (LOG2_E * shape.head_size**-0.5, 1.0, 1.0)  # attention's scale, for a softmax in base 2
        for part_weight, part_bias, scale in zip(np.split(weight, 3), np.split(bias, 3), scales, strict=True):
            projections.append((pad_heads(part_weight * scale), pad_heads(part_bias * scale)))

    unchanged = (np.eye(shape.width, dtype=np.float32), np.zeros(shape.width, np.float32))
    outputs = [take(f"{block}.attention_output") if shape.attention_output else unchanged for block in blocks]
    outputs = [(pad_heads(weight.T).T, bias) for weight, bias in outputs]

    tokens, positions = take("token_table")[0], take("position_table")[0]
    first_tables = _first_tables(tokens, positions, norms[0, :, : shape.width], projections[:3])
    head = _linear([take("head")])
    return Weights(
        width=shape.width,
        heads=shape.heads,
        head_size=shape.head_size,
        activation=ACTIVATIONS[shape.activation],
        token_table=head.panels[0] if shape.tied else _linear([(tokens, tokens[:, 0])]).panels[0],
        position_table=_pad_lines(positions),
        norms=norms,
        query_key_value=_linear(projections),
        first_tables=first_tables,
        attention_output=_linear(outputs),
        mlp_expand=_linear([take(f"{block}.mlp_expand") for block in blocks]),
        mlp_contract=_linear([take(f"{block}.mlp_contract") for block in blocks]),
        head=head,
    )


def _linear(layers: list[tuple[np.ndarray, np.ndarray]]) -> Linear:
    outputs, inputs = layers[0][0].shape
    linear = Linear(
        aligned_zeros(len(layers), padded(outputs) // LANES, inputs, LANES),
        _pad_lines(np.array([bias for _, bias in layers])),
    )
    while layers:
        weight, _ = layers.pop()
        to_panels(weight, linear.panels[len(layers)])
    return linear


def _pad_lines(array: np.ndarray) -> np.ndarray:
    result = aligned_zeros(*array.shape[:-1], padded(array.shape[-1]))
    result[..., : array.shape[-1]] = array
    return result


def _first_tables(
    tokens: np.ndarray, positions: np.ndarray, norm: np.ndarray, projections: list[tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """The first block's query, key and value without a product.

    Apart from the norm's scale they are linear in the token's and the position's vectors:
    table[0] + scale * (table[1 + position] + table[1 + window + token]).
    """
    if 3 * (len(tokens) + len(positions)) * len(projections[0][1]) > LARGEST_TABLES:
        return aligned_zeros(0, 0, 0)
    gain, shift = norm
    vectors = np.concatenate([positions, tokens], dtype=np.float64)
    inputs = np.vstack([shift, (vectors - vectors.mean(1, keepdims=True)) * gain])
    # einsum, because BLAS may sum in another order on another count of threads
    tables = np.array([np.einsum("id,od->io", inputs, weight.astype(np.float64)) for weight, _ in projections])
    tables[:, 0] += [bias for _, bias in projections]
    return _pad_lines(tables)
