"""Finding each tensor's place in the model from its shape, its nesting and hints in its name.

Every tensor gets a place, or the checkpoint is refused.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from os.path import commonprefix
from typing import NamedTuple

import torch
from torch import Tensor

from letterpress.model.errors import LetterpressError

WEIGHT_NAMES = {"weight", "gamma", "scale", "gain", "alpha", "g", "w", "a_2"}
BIAS_NAMES = {"bias", "beta", "shift", "b", "b_2"}
QUERY_KEY_VALUE = (
    {"q", "query", "queries", "wq", "toqueries", "qproj"},
    {"k", "key", "keys", "wk", "tokeys", "kproj"},
    {"v", "value", "values", "wv", "tovalues", "vproj"},
)


class Layer(NamedTuple):
    name: str
    weight: Tensor
    bias: Tensor | None


class Block(NamedTuple):
    norms: tuple[Layer, Layer]  # attention's, then the MLP's
    query_key_value: Layer
    attention_output: Layer | None
    mlp_expand: Layer
    mlp_contract: Layer


@dataclass
class Parts:
    names: str  # all of the tensors' names, for recognising a known layout
    token_table: Tensor
    position_table: Tensor
    blocks: list[Block]
    final_norm: Layer
    head: Layer
    heads: int | None  # if each is a module of its own
    fused: bool  # the names do not tell the order of query, key and value
    mask_size: int | None


def recognise(tensors: dict[str, Tensor]) -> Parts:
    masks = {name: tensor.shape[-1] for name, tensor in tensors.items() if _is_causal_mask(tensor)}
    # transformers' old checkpoints keep the constant that fills their masks.
    weights = {name: each for name, each in tensors.items() if name not in masks and not name.endswith(".masked_bias")}
    layers = _layers(weights)
    groups = _block_groups(layers)
    if not groups:
        what = "a bigram table" if len(layers) == 1 else "no blocks that have two LayerNorms, attention and an MLP"
        raise LetterpressError(f"this is not a GPT: it holds {what}. Train one with `letterpress train`")
    blocks, head_counts, fused = zip(*map(_block, groups), strict=True)
    inside = {layer.name for group in groups for layer in group}
    token_table, position_table, final_norm, head = _ends([layer for layer in layers if layer.name not in inside])
    return Parts(
        " ".join(tensors),
        token_table,
        position_table,
        list(blocks),
        final_norm,
        head,
        head_counts[0],
        fused[0],
        min(masks.values(), default=None),
    )


def _refuse(problem: str, layers: list[Layer] | None = None) -> LetterpressError:
    names = [layer.name for layer in layers or ()]
    listed = f" ({', '.join(names[:8])}{', ...' if len(names) > 8 else ''})" if names else ""
    return LetterpressError(
        f"{problem}{listed}. Letterpress serves the plain GPT only, and will not leave a tensor out; "
        "`letterpress train` makes one from the same text"
    )


def _is_causal_mask(tensor: Tensor) -> bool:
    size = tensor.shape[-1] if tensor.ndim >= 2 else 0
    if size < 2 or tensor.numel() != size * size or tensor.shape[-2] != size:
        return False
    square = tensor.reshape(size, size)
    past, future = square[0, 0], square[0, 1]
    return bool(past != future and torch.equal(square, torch.where(torch.ones(size, size).tril().bool(), past, future)))


def _layers(tensors: dict[str, Tensor]) -> list[Layer]:
    """Weights paired with their biases, by the numbers in their names and otherwise in the file's order."""
    weights: dict[str, Tensor] = {}
    biases: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        if not tensor.is_floating_point() or not 1 <= tensor.squeeze().ndim <= 2:
            raise _refuse(f"the tensor {name}, {tuple(tensor.shape)} of {tensor.dtype}, has no place in a GPT")
        tensor = tensor.squeeze().float()
        if not tensor.isfinite().all():
            raise LetterpressError(
                f"the tensor {name} holds NaN or infinity: training diverged; use an earlier checkpoint"
            )
        module, _, last = re.sub(r"_(weight|bias)$", r".\1", name).rpartition(".")
        found, key = (biases, module) if last in BIAS_NAMES else (weights, module if last in WEIGHT_NAMES else name)
        if key in found:
            raise _refuse(f"the tensor {name} has no place in a GPT")
        found[key] = tensor
    # A bias without a weight can belong to a tied head whose matrix was not saved.
    layers = [Layer(name, weights.get(name, torch.empty(0, 0)), biases.get(name)) for name in weights | biases]
    first_seen: dict[str, int] = {}

    def place(layer: Layer) -> list[tuple[int, list[int]]]:
        path = layer.name.split(".")
        kinds = (re.sub(r"\d+", "", ".".join(path[: depth + 1])) for depth in range(len(path)))
        numbers = ([*map(int, re.findall(r"\d+", part))] for part in path)
        return [(first_seen.setdefault(kind, len(first_seen)), own) for kind, own in zip(kinds, numbers, strict=True)]

    return sorted(layers, key=place)


def _norms(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weight.ndim == 1]


def _matrices(layers: list[Layer]) -> list[Layer]:
    return [layer for layer in layers if layer.weight.ndim == 2]


def _words(name: str) -> list[str]:
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).lower())


def _block_groups(layers: list[Layer]) -> list[list[Layer]]:
    """A block is a module with two norms and three matrices or more, that has no such module inside it."""
    modules = defaultdict(list)
    for layer in layers:
        for dot in re.finditer(r"\.", layer.name):
            modules[layer.name[: dot.end()]].append(layer)
    enough = [name for name, inside in modules.items() if len(_norms(inside)) >= 2 and len(_matrices(inside)) >= 3]
    return [modules[name] for name in enough if not any(other != name and other.startswith(name) for other in enough)]


def _block(layers: list[Layer]) -> tuple[Block, int | None, bool]:
    norms, matrices = _norms(layers), _matrices(layers)
    skip, width = len(commonprefix([layer.name for layer in layers]).rpartition(".")[0]), len(norms[0].weight)

    def hinted(layer: Layer, pattern: str) -> bool:
        return bool(re.search(pattern, layer.name[skip:].lower()))

    separate = [[each for each in matrices if hints & set(_words(each.name[skip:]))] for hints in QUERY_KEY_VALUE]
    projections = [layer for part in separate for layer in part]
    fused = not all(separate) or len({layer.name for layer in projections}) < len(projections)
    if fused:
        projections = [layer for layer in matrices if sorted(layer.weight.shape) == [width, 3 * width]]
        projections = [layer for layer in projections if hinted(layer, "att|qkv|in_proj")][:1] or projections[:1]
        if not projections and not any(separate):  # three matrices with names that say nothing
            projections = [layer for layer in matrices if layer.weight.shape == (width, width)][:3]
    rest = [layer for layer in matrices if all(layer is not projection for projection in projections)]
    shapes = {layer.weight.shape for layer in projections}
    if (
        len(norms) != 2
        or len(rest) not in (2, 3)
        or len(shapes) != 1
        or (not fused and len(set(map(len, separate))) > 1)
    ):
        raise _refuse("a block does not consist of two norms, attention and a two-layer MLP", layers[::-1])
    if shapes == {(width, 3 * width)}:  # transformers' Conv1D stores matrices transposed
        projections, rest = ([each._replace(weight=each.weight.T) for each in group] for group in (projections, rest))

    weight = torch.cat([layer.weight for layer in projections])
    biases = [torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias for layer in projections]
    has_bias = any(layer.bias is not None for layer in projections)
    query_key_value = Layer(projections[0].name, weight, torch.cat(biases) if has_bias else None)

    def like_attention_output(layer: Layer) -> tuple[bool, int, bool]:
        kinship = commonprefix([layer.name, query_key_value.name]).count(".")
        return layer.weight.shape == (width, len(weight) // 3), kinship, hinted(layer, "proj|out")

    output = max(rest, key=like_attention_output) if len(rest) == 3 else None
    mlp = [layer for layer in rest if layer is not output]
    expand, contract = sorted(mlp, key=lambda layer: (layer.weight.shape[1] != width, hinted(layer, "proj|out|down")))
    first, second = sorted(norms, key=lambda norm: hinted(norm, "ff|feed|mlp|post"))
    heads = len(separate[0]) if not fused and hinted(projections[0], r"\.\d+\.") else None
    return Block((first, second), query_key_value, output, expand, contract), heads, fused


def _ends(layers: list[Layer]) -> tuple[Tensor, Tensor, Layer, Layer]:
    """The token table, the position table, the final norm and the head."""
    norms, matrices = _norms(layers), _matrices(layers)
    if len(norms) != 1:
        raise _refuse(
            f"there are {len(norms)} LayerNorms outside the blocks, where a GPT has one before its head", norms
        )
    positions = [each for each in matrices if any(re.match("pos|w?pe$", word) for word in _words(each.name))]
    if len(positions) > 1:  # the hint is in the name of a module that holds both tables
        positions = [each for each in positions if re.search("pos|pe$", each.name.rpartition(".")[2].lower())]
    if not positions:  # a head has the token table's shape
        positions = [
            each for each in matrices if sum(each.weight.shape == other.weight.shape for other in matrices) == 1
        ]
        positions = [each for each in positions if each.bias is None][-1:] if len(matrices) > 1 else []
    if len(positions) != 1 or positions[0].bias is not None:
        raise _refuse("there is not exactly one table of position vectors", matrices)

    def like_head(layer: Layer) -> tuple[bool, bool, bool]:
        name = layer.name.lower()
        return (
            layer.bias is not None,
            not re.search("(?<!un)emb|wte|tok", name),
            bool(re.search("head|out|logit", name)),
        )

    tables = sorted((layer for layer in matrices if layer is not positions[0]), key=like_head)
    if not 1 <= len(tables) <= 2 or (len(tables) == 2 and tables[0].bias is not None) or not tables[0].weight.numel():
        raise _refuse("the tensors outside the blocks are not a token table and a head", tables)
    tokens, head = tables[0].weight, tables[-1]
    return tokens, positions[0].weight, norms[0], head if head.weight.numel() else head._replace(weight=tokens)
