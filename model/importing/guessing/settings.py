"""The settings that a model's tensors do not show. Each is also a flag of `letterpress import`."""

from typing import Any, Literal, NamedTuple

from letterpress.model.config import NORM_EPSILON, Activation, AttentionScale, Norm, NormPlace, QkNorm

Which = Literal["first", "second"]  # of two tensors, in the order of the file
Use = Literal["used", "unused"]
# "sinusoids" alternate sine and cosine; "sinusoid_halves" has all the sines first.
PositionKind = Literal["table", "sinusoids", "sinusoid_halves", "rotary_pairs", "rotary_halves", "none"]
TokenScale = Literal["one", "root_width"]
QkvOrder = Literal["qkv", "kqv", "qvk", "kvq", "vqk", "vkq"]
QkvGrouping = Literal["whole", "by_head"]


class Settings(NamedTuple):
    """The defaults are the usual choices."""

    heads: int
    activation: Activation = "gelu"
    attention_scale: AttentionScale = "head_size"  # scores are divided by the square root of this
    norm: Norm = "layer"
    norm_epsilon: float = NORM_EPSILON
    norm_place: NormPlace = "before"
    attention_norm: Which = "first"  # the block's other norm is the MLP's
    final_norm: Use = "used"
    positions: PositionKind = "table"
    position_base: float = 10000.0  # of sinusoids or rotary angles
    token_scale: TokenScale = "one"  # token vectors are multiplied by this
    qkv_order: QkvOrder = "qkv"  # of the projections' rows
    qkv_grouping: QkvGrouping = "whole"  # all the queries come together, or each head's come with its keys and values
    gate: Which = "first"  # the input of a gated MLP that goes through the activation
    qk_norm: QkNorm = "none"  # the kind of norm on each head's queries and keys

    def changed(self, changes: dict[str, Any]) -> "Settings":
        return self._replace(**changes)

    @property
    def has_position_base(self) -> bool:
        return self.positions not in ("table", "none")
