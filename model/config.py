"""The architecture record: everything about a model except its weights and its vocabulary."""

import math
from dataclasses import dataclass
from typing import Literal, get_args

from letterpress.model.errors import LetterpressError

Activation = Literal["relu", "gelu", "gelu_tanh"]
AttentionScale = Literal["head_size", "width", "one"]
SamplerName = Literal["cumulative", "multinomial"]
Device = Literal["auto", "cpu", "cuda"]
BackendChoice = Literal["auto", "kernel", "torch"]
NORM_EPSILON = 1e-5
LARGEST = {
    "vocabulary_size": 1 << 18,
    "window": 1 << 14,
    "blocks": 128,
    "heads": 256,
    "width": 1 << 13,
    "head_size": 1 << 13,
    "mlp_width": 1 << 15,
}


@dataclass(frozen=True)
class Architecture:
    vocabulary_size: int
    window: int
    blocks: int
    heads: int
    width: int
    head_size: int = 0  # 0 stands for width / heads
    mlp_width: int = 0  # 0 stands for 4 * width
    activation: Activation = "gelu"
    tied: bool = True  # the head's matrix is the token table
    attention_output: bool = True  # a linear layer follows the attention heads
    qkv_bias: bool = True
    linear_bias: bool = True  # on the attention output and the MLP
    norm_bias: bool = True
    head_bias: bool = True

    def __post_init__(self) -> None:
        if not self.head_size and self.heads > 0:
            if self.width % self.heads:
                raise LetterpressError(f"a width of {self.width} does not divide into {self.heads} heads")
            object.__setattr__(self, "head_size", self.width // self.heads)
        if not self.mlp_width:
            object.__setattr__(self, "mlp_width", 4 * self.width)
        for name, largest in LARGEST.items():
            if not 1 <= getattr(self, name) <= largest:
                raise LetterpressError(f"{name} is {getattr(self, name):,}; it must be from 1 to {largest:,}")
        if self.activation not in get_args(Activation):
            raise LetterpressError(f"the activation must be one of {', '.join(get_args(Activation))}")
        if not self.attention_output and self.attention_width != self.width:
            raise LetterpressError("without an attention output layer, the heads together must be as wide as the model")

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def parameters(self) -> int:
        return sum(math.prod(shape) for shape in self.tensor_shapes().values())

    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of every stored tensor. A tied head stores no matrix."""
        shapes: dict[str, tuple[int, ...]] = {}

        def layer(name: str, shape: tuple[int, ...], bias: bool) -> None:
            shapes[f"{name}.weight"] = shape
            if bias:
                shapes[f"{name}.bias"] = shape[:1]

        layer("token_table", (self.vocabulary_size, self.width), bias=False)
        layer("position_table", (self.window, self.width), bias=False)
        for index in range(self.blocks):
            block = f"blocks.{index}"
            layer(f"{block}.attention_norm", (self.width,), self.norm_bias)
            layer(f"{block}.query_key_value", (3 * self.attention_width, self.width), self.qkv_bias)
            if self.attention_output:
                layer(f"{block}.attention_output", (self.width, self.attention_width), self.linear_bias)
            layer(f"{block}.mlp_norm", (self.width,), self.norm_bias)
            layer(f"{block}.mlp_expand", (self.mlp_width, self.width), self.linear_bias)
            layer(f"{block}.mlp_contract", (self.width, self.mlp_width), self.linear_bias)
        layer("final_norm", (self.width,), self.norm_bias)
        layer("head", (self.vocabulary_size, self.width), self.head_bias)
        if self.tied:
            del shapes["head.weight"]
        return shapes
