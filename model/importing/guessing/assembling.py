"""Recognised parts and their settings become our architecture and our tensors."""

import numpy as np

from letterpress.model.config import Architecture, Positions
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing.settings import PositionKind, Settings
from letterpress.model.importing.recognising.layers import Layer, NotServed
from letterpress.model.importing.recognising.parts import BlockLayers, Misfit, Parts

OUR_POSITIONS: dict[PositionKind, Positions] = {"rotary_pairs": "rotary", "rotary_halves": "rotary", "none": "none"}


class Impossible(LetterpressError):
    """The parts cannot have these settings, though they may have others."""


def assemble(
    parts: Parts, settings: Settings, vocabulary_size: int, window: int
) -> tuple[Architecture, dict[str, np.ndarray]]:
    """Token ids from `vocabulary_size` on are padding, and are cut off so that they are never sampled."""
    head_size, remainder = divmod(parts.query_width, settings.heads)
    if remainder or parts.key_width % head_size:
        raise Impossible(f"attention is {parts.query_width} wide, which does not divide into {settings.heads} heads")
    if settings.positions.startswith("rotary") and head_size % 2:
        raise Impossible(f"rotary positions turn pairs of channels, so a head cannot have {head_size}")

    if bool(parts.blocks[0].qk_norms) != (settings.qk_norm != "none"):
        raise Impossible(f"--qk-norm is {settings.qk_norm}, but the model's tensors say otherwise")

    _check_alike(parts.blocks)
    layers = _outer_layers(parts, settings, vocabulary_size, window)
    for index, block in enumerate(parts.blocks):
        own = _block_layers(parts, block, settings)
        layers |= {f"blocks.{index}.{place}": layer for place, layer in own.items()}

    def any_bias(*places: str) -> bool:
        return any(layer.bias is not None for place, layer in layers.items() if place.endswith(places))

    architecture = Architecture(
        vocabulary_size=vocabulary_size,
        window=window,
        blocks=len(parts.blocks),
        heads=settings.heads,
        kv_heads=parts.key_width // head_size,
        width=parts.width,
        head_size=head_size,
        mlp_width=parts.blocks[0].mlp_contract.weight.shape[1],
        activation=settings.activation,
        gated_mlp=len(parts.blocks[0].mlp_inputs) == 2,
        norm=settings.norm,
        norm_epsilon=settings.norm_epsilon,
        norm_place=settings.norm_place,
        qk_norm=settings.qk_norm,
        final_norm="final_norm" in layers,
        positions=OUR_POSITIONS.get(settings.positions, "table"),
        rotary_base=settings.position_base if settings.positions.startswith("rotary") else Architecture.rotary_base,
        tied=np.array_equal(layers["token_table"].weight, layers["head"].weight),
        attention_output=parts.blocks[0].attention_output is not None,
        qkv_bias=any_bias("query_key_value"),
        linear_bias=any_bias("attention_output", "mlp_gate", "mlp_expand", "mlp_contract"),
        norm_bias=any_bias("norm"),
        head_bias=any_bias("head"),
    )
    return architecture, {name: _tensor(layers, name, shape) for name, shape in architecture.tensor_shapes().items()}


def _check_alike(blocks: list[BlockLayers]) -> None:
    def optional_layers(block: BlockLayers) -> tuple[bool, int, int]:
        return block.attention_output is not None, len(block.mlp_inputs), len(block.qk_norms)

    for block in blocks:
        if optional_layers(block) != optional_layers(blocks[0]):
            layers = [*filter(None, [block.attention_output]), *block.mlp_inputs, *block.qk_norms]
            raise NotServed("a block has other layers than the first", layers)


def _tensor(layers: dict[str, Layer], name: str, shape: tuple[int, ...]) -> np.ndarray:
    """A layer gets a bias of zeros if others of its kind have one."""
    place, _, kind = name.rpartition(".")
    tensor = getattr(layers[place], kind)
    if tensor is not None and tensor.shape != shape:
        raise Misfit(layers[place])
    return np.zeros(shape, np.float32) if tensor is None else tensor


def _outer_layers(parts: Parts, settings: Settings, vocabulary_size: int, window: int) -> dict[str, Layer]:
    head, tokens = parts.head, parts.token_table[:vocabulary_size]
    if head.weight.shape != parts.token_table.shape:
        raise Misfit(head)
    if settings.token_scale == "root_width":
        tokens = tokens * np.float32(parts.width**0.5)
    head_bias = None if head.bias is None else head.bias[:vocabulary_size]
    layers = {
        "token_table": Layer("the token table", tokens),
        "head": Layer(head.name, head.weight[:vocabulary_size], head_bias),
    }
    if settings.positions == "table":
        if parts.position_table is None:
            raise Impossible("the model has no table of positions")
        layers["position_table"] = Layer("the position table", parts.position_table[:window])
    elif settings.positions.startswith("sinusoid"):
        layers["position_table"] = Layer("the sinusoids", _sinusoids(window, parts.width, settings))
    if parts.final_norm is not None and settings.final_norm == "used":
        layers["final_norm"] = parts.final_norm
    return layers


def _sinusoids(window: int, width: int, settings: Settings) -> np.ndarray:
    angles = np.arange(window)[:, None] * settings.position_base ** (-np.arange(0, width, 2) / width)
    waves = np.stack([np.sin(angles), np.cos(angles)], axis=2 if settings.positions == "sinusoids" else 1)
    return waves.reshape(window, -1)[:, :width].astype(np.float32)


def _block_layers(parts: Parts, block: BlockLayers, settings: Settings) -> dict[str, Layer]:
    name, weight, bias = block.projections
    query_width, key_width = parts.query_width, parts.key_width
    if key_width <= 0 or query_width % key_width or len(weight) != query_width + 2 * key_width:
        raise Misfit(block.projections)
    weight, bias = _our_rows(weight, parts, settings), None if bias is None else _our_rows(bias, parts, settings)
    attention_norm, mlp_norm = block.norms if settings.attention_norm == "first" else block.norms[::-1]
    *gate, expand = block.mlp_inputs if settings.gate == "first" else block.mlp_inputs[::-1]
    layers = {
        "attention_norm": attention_norm,
        "query_key_value": Layer(name, weight, bias),
        "attention_output": block.attention_output,
        "mlp_norm": mlp_norm,
        "mlp_gate": gate[0] if gate else None,
        "mlp_expand": expand,
        "mlp_contract": block.mlp_contract,
    }
    if block.qk_norms:
        query_norm, key_norm = (_our_norm(norm, parts, settings) for norm in block.qk_norms)
        layers |= {"query_norm": query_norm.times(_query_factor(parts, settings)), "key_norm": key_norm}
    return {place: layer for place, layer in layers.items() if layer is not None}


def _our_norm(norm: Layer, parts: Parts, settings: Settings) -> Layer:
    """A norm on queries or keys, with its channels in the order that `_our_rows` gives them."""
    head_size = parts.query_width // settings.heads
    if norm.weight.shape != (head_size,):
        raise Misfit(norm)
    if settings.positions != "rotary_pairs":
        return norm
    bias = None if norm.bias is None else _pairs_to_halves(norm.bias, head_size)
    return Layer(norm.name, _pairs_to_halves(norm.weight, head_size), bias)


def _query_factor(parts: Parts, settings: Settings) -> float:
    """The factor on queries that turns our attention scale, the root of the head size, into the model's."""
    head_size = parts.query_width // settings.heads
    return float(
        (head_size / {"head_size": head_size, "width": parts.width, "one": 1}[settings.attention_scale]) ** 0.5
    )


def _our_rows(rows: np.ndarray, parts: Parts, settings: Settings) -> np.ndarray:
    """All the queries, then the keys, then the values, for scores that are divided by the root of the head size."""
    head_size = parts.query_width // settings.heads
    groups = parts.key_width // head_size if settings.qkv_grouping == "by_head" else 1
    widths = [(parts.query_width if role == "q" else parts.key_width) // groups for role in settings.qkv_order]
    pieces = np.split(rows.reshape(groups, sum(widths), -1), np.cumsum(widths)[:2], axis=1)
    query, key, value = (pieces[settings.qkv_order.index(role)].reshape(-1, *rows.shape[1:]) for role in "qkv")
    if settings.positions == "rotary_pairs":
        query, key = _pairs_to_halves(query, head_size), _pairs_to_halves(key, head_size)
    if settings.qk_norm == "none":  # a norm would undo the factor, so there it goes into the norm's gain
        query = query * np.float32(_query_factor(parts, settings))
    return np.concatenate([query, key, value])


def _pairs_to_halves(rows: np.ndarray, head_size: int) -> np.ndarray:
    """Each head's even channels, then its odd ones. Queries and keys move alike, so no score changes."""
    by_pair = rows.reshape(-1, head_size // 2, 2, *rows.shape[1:])
    return by_pair.swapaxes(1, 2).reshape(rows.shape)
