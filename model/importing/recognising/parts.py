"""A model's layers, each in its place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.importing.recognising.layers import Layer, NotServed


class BlockLayers(NamedTuple):
    norms: tuple[Layer, Layer]
    projections: Layer  # the rows of the queries, keys and values, in an order that may not be known yet
    attention_output: Layer | None
    mlp_inputs: tuple[Layer, ...]  # two for a gated MLP
    mlp_contract: Layer
    was_transposed: bool
    qk_norms: tuple[Layer, ...] = ()  # the queries' and then the keys', or none

    @classmethod
    def of(
        cls, norms: Sequence[Layer], projections: Sequence[Layer], output: Layer | None, mlp: Sequence[Layer]
    ) -> "BlockLayers":
        """`mlp` ends with the matrix that contracts."""
        width = len(norms[0].weight)
        if transposed := is_transposed(projections[0], width):
            projections, mlp = [*map(_transposed, projections)], [*map(_transposed, mlp)]
            output = output and _transposed(output)
        *inputs, contract = mlp
        for layer in (*projections, *inputs):
            if layer.weight.shape[1] != width or not (layer.bias is None or layer.bias.shape == layer.weight.shape[:1]):
                raise Misfit(layer)
        if len(inputs) == 1 and len(inputs[0].weight) == 2 * contract.weight.shape[1]:  # the gate is fused with it
            inputs = _halves(inputs[0])
        return cls((norms[0], norms[1]), _joined(projections), output, tuple(inputs), contract, transposed)


@dataclass
class Parts:
    token_table: np.ndarray
    position_table: np.ndarray | None
    blocks: list[BlockLayers]
    final_norm: Layer | None
    head: Layer
    shown: dict[str, Any] = field(default_factory=dict)  # the settings that names and constants leave in no doubt

    @property
    def width(self) -> int:
        return self.token_table.shape[1]

    @property
    def query_width(self) -> int:
        output = self.blocks[0].attention_output
        return self.width if output is None else output.weight.shape[1]

    @property
    def key_width(self) -> int:
        """Also the values' width. It is less than the queries' if heads share keys and values."""
        return (len(self.blocks[0].projections.weight) - self.query_width) // 2

    @property
    def block_norms(self) -> list[Layer]:
        return [norm for block in self.blocks for norm in block.norms]


class Misfit(NotServed):
    def __init__(self, layer: Layer) -> None:
        shape = layer.weight.shape
        super().__init__(f"{layer.name} has the shape {shape}, or a bias, that does not fit the rest of the model")


def is_transposed(projection: Layer, width: int) -> bool:
    """transformers' Conv1D stores its matrices [inputs, outputs]."""
    return projection.weight.shape == (width, 3 * width)


def _transposed(layer: Layer) -> Layer:
    return layer._replace(weight=np.ascontiguousarray(layer.weight.T))


def _halves(layer: Layer) -> list[Layer]:
    biases = [None, None] if layer.bias is None else np.split(layer.bias, 2)
    return [Layer(layer.name, weight, bias) for weight, bias in zip(np.split(layer.weight, 2), biases, strict=True)]


def _joined(layers: Sequence[Layer]) -> Layer:
    weight = np.concatenate([layer.weight for layer in layers])
    if all(layer.bias is None for layer in layers):
        return Layer(layers[0].name, weight)
    biases = [np.zeros(len(layer.weight), np.float32) if layer.bias is None else layer.bias for layer in layers]
    return Layer(layers[0].name, weight, np.concatenate(biases))
