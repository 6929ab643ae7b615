"""Recognised parts, and the settings that tensors do not show, become our architecture and our tensors."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from letterpress.model.config import Activation, Architecture, AttentionScale
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.recognising import Layer, Parts

FusedOrder = Literal["query key value", "key query value", "head by head"]


class Hidden(NamedTuple):
    heads: int
    activation: Activation
    attention_scale: AttentionScale = "head_size"
    fused_order: FusedOrder = "query key value"
    norms_swapped: bool = False  # against what their names suggest
    tokens_scaled: bool = False  # token vectors are multiplied by the square root of the width


def assemble(
    parts: Parts, hidden: Hidden, vocabulary_size: int, window: int
) -> tuple[Architecture, dict[str, np.ndarray]]:
    """Token ids from `vocabulary_size` on are padding, and are cut off so that they are never sampled."""
    width, first = parts.token_table.shape[1], parts.blocks[0]
    attention_width = len(first.query_key_value.weight) // 3
    if attention_width % hidden.heads:
        raise LetterpressError(f"attention is {attention_width} wide, which does not divide into {hidden.heads} heads")
    head_size = attention_width // hidden.heads
    query_factor = (head_size / {"head_size": head_size, "width": width, "one": 1}[hidden.attention_scale]) ** 0.5

    def in_our_order(rows: Tensor) -> Tensor:
        if hidden.fused_order == "head by head":
            rows = rows.unflatten(0, (hidden.heads, 3, head_size)).transpose(0, 1).flatten(0, 2)
        query, key, value = rows.chunk(3)
        query, key = (key, query) if hidden.fused_order == "key query value" else (query, key)
        return torch.cat([query * query_factor, key, value])

    tokens = parts.token_table * width**0.5 if hidden.tokens_scaled else parts.token_table
    head_name, head_weight, head_bias = parts.head
    layers = {
        "token_table": Layer("the token table", tokens[:vocabulary_size], None),
        "position_table": Layer("the position table", parts.position_table[:window], None),
        "final_norm": parts.final_norm,
        "head": Layer(
            head_name, head_weight[:vocabulary_size], None if head_bias is None else head_bias[:vocabulary_size]
        ),
    }
    if head_weight.shape != tokens.shape:
        raise LetterpressError(
            f"the head {head_name} is {tuple(head_weight.shape)}, but the token table {tuple(tokens.shape)}"
        )
    for index, block in enumerate(parts.blocks):
        name, weight, bias = block.query_key_value
        if len(weight) != 3 * attention_width or (bias is not None and bias.shape != weight.shape[:1]):
            raise _misfit(block.query_key_value)
        attention_norm, mlp_norm = block.norms[::-1] if hidden.norms_swapped else block.norms
        own = {
            "attention_norm": attention_norm,
            "query_key_value": Layer(name, in_our_order(weight), None if bias is None else in_our_order(bias)),
            "attention_output": block.attention_output,
            "mlp_norm": mlp_norm,
            "mlp_expand": block.mlp_expand,
            "mlp_contract": block.mlp_contract,
        }
        layers |= {f"blocks.{index}.{place}": layer for place, layer in own.items() if layer is not None}

    def any_bias(*endings: str) -> bool:
        return any(layer.bias is not None for place, layer in layers.items() if place.endswith(endings))

    architecture = Architecture(
        vocabulary_size=vocabulary_size,
        window=window,
        blocks=len(parts.blocks),
        heads=hidden.heads,
        width=width,
        head_size=head_size,
        mlp_width=len(first.mlp_expand.weight),
        activation=hidden.activation,
        tied=torch.equal(tokens, head_weight),
        attention_output=any(block.attention_output for block in parts.blocks),
        qkv_bias=any_bias("query_key_value"),
        linear_bias=any_bias("attention_output", "mlp_expand", "mlp_contract"),
        norm_bias=any_bias("norm"),
        head_bias=any_bias("head"),
    )
    tensors = {}
    for name, shape in architecture.tensor_shapes().items():
        place, _, kind = name.rpartition(".")
        if place not in layers:
            raise LetterpressError(
                "only some of the blocks have an attention output layer; Letterpress needs all alike"
            )
        tensor = getattr(layers[place], kind)
        if tensor is not None and tensor.shape != shape:
            raise _misfit(layers[place])
        tensors[name] = np.zeros(shape, np.float32) if tensor is None else tensor.numpy()
    return architecture, tensors


def _misfit(layer: Layer) -> LetterpressError:
    return LetterpressError(
        f"{layer.name} has the shape {tuple(layer.weight.shape)}, or a bias, that does not fit the rest of the model; "
        "check that the file holds one plain GPT"
    )
