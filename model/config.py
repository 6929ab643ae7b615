"""The architecture record: everything about a model except its weights and its vocabulary."""

import math
from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args

from letterpress.model.errors import LetterpressError

Activation = Literal["relu", "gelu", "gelu_tanh", "silu"]
Norm = Literal["layer", "rms"]
QkNorm = Literal["none", "rms", "layer"]
NormPlace = Literal["before", "after"]
Positions = Literal["table", "rotary", "none"]
AttentionScale = Literal["head_size", "width", "one"]
SamplerName = Literal["cumulative", "multinomial"]
Device = Literal["auto", "cpu", "cuda"]
BackendChoice = Literal["auto", "kernel", "torch", "module"]
Precision = Literal["float32", "int8"]
NORM_EPSILON = 1e-5
CHOICES = {"activation": Activation, "norm": Norm, "norm_place": NormPlace, "positions": Positions, "qk_norm": QkNorm}
LARGEST = {
    "vocabulary_size": 1 << 18,
    "window": 1 << 14,
    "blocks": 128,
    "heads": 256,
    "kv_heads": 256,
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
    kv_heads: int = 0  # heads of keys and values, each shared by a run of query heads; 0 stands for `heads`
    norm: Norm = "layer"  # "rms" leaves the mean in
    norm_epsilon: float = NORM_EPSILON
    norm_place: NormPlace = "before"  # each half of a block; or "after" its residual sum
    final_norm: bool = True
    positions: Positions = "table"  # learned, or sinusoids stored as one
    rotary_base: float = 10000.0  # "rotary" turns a head's channel i with channel i + head_size / 2
    gated_mlp: bool = False  # activation(mlp_gate(x)) * mlp_expand(x), in place of activation(mlp_expand(x))
    qk_norm: QkNorm = "none"  # on each head's query and key, before rotary positions turn them

    def __post_init__(self) -> None:
        if not self.head_size and self.heads > 0:
            if self.width % self.heads:
                raise LetterpressError(f"a width of {self.width} does not divide into {self.heads} heads")
            object.__setattr__(self, "head_size", self.width // self.heads)
        if not self.mlp_width:
            object.__setattr__(self, "mlp_width", 4 * self.width)
        if not self.kv_heads:
            object.__setattr__(self, "kv_heads", self.heads)
        self._check()

    def _check(self) -> None:
        for name, largest in LARGEST.items():
            if not 1 <= getattr(self, name) <= largest:
                raise LetterpressError(f"{name} is {getattr(self, name):,}; it must be from 1 to {largest:,}")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in get_args(choices):
                raise LetterpressError(f"the {name} must be one of {', '.join(get_args(choices))}")
        if self.heads % self.kv_heads:
            raise LetterpressError(f"{self.heads} heads cannot share {self.kv_heads} heads of keys and values evenly")
        if not 0 <= self.norm_epsilon <= 1:
            raise LetterpressError(f"norm_epsilon is {self.norm_epsilon}; it must be from 0 to 1")
        if not 0 < self.rotary_base < math.inf:
            raise LetterpressError(f"rotary_base is {self.rotary_base}; it must be a number above 0")
        if self.positions == "rotary" and self.head_size % 2:
            raise LetterpressError(f"rotary positions turn pairs of channels, so a head cannot have {self.head_size}")
        if not self.attention_output and self.attention_width != self.width:
            raise LetterpressError("without an attention output layer, the heads together must be as wide as the model")

    def to_json(self) -> dict[str, Any]:
        """The fields to store. `qk_norm` is left out where it is unused, so that earlier releases can read them."""
        return {name: value for name, value in asdict(self).items() if (name, value) != ("qk_norm", "none")}

    @property
    def attention_width(self) -> int:
        return self.heads * self.head_size

    @property
    def query_key_value_widths(self) -> tuple[int, int, int]:
        """The rows of a `query_key_value` matrix that make the queries, the keys and the values, in that order."""
        return self.attention_width, self.kv_heads * self.head_size, self.kv_heads * self.head_size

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
        if self.positions == "table":
            layer("position_table", (self.window, self.width), bias=False)
        for index in range(self.blocks):
            block = f"blocks.{index}"
            layer(f"{block}.attention_norm", (self.width,), self.norm_bias)
            layer(f"{block}.query_key_value", (sum(self.query_key_value_widths), self.width), self.qkv_bias)
            if self.qk_norm != "none":
                layer(f"{block}.query_norm", (self.head_size,), self.norm_bias)
                layer(f"{block}.key_norm", (self.head_size,), self.norm_bias)
            if self.attention_output:
                layer(f"{block}.attention_output", (self.width, self.attention_width), self.linear_bias)
            layer(f"{block}.mlp_norm", (self.width,), self.norm_bias)
            if self.gated_mlp:
                layer(f"{block}.mlp_gate", (self.mlp_width, self.width), self.linear_bias)
            layer(f"{block}.mlp_expand", (self.mlp_width, self.width), self.linear_bias)
            layer(f"{block}.mlp_contract", (self.width, self.mlp_width), self.linear_bias)
        if self.final_norm:
            layer("final_norm", (self.width,), self.norm_bias)
        layer("head", (self.vocabulary_size, self.width), self.head_bias)
        if self.tied:
            del shapes["head.weight"]
        return shapes
