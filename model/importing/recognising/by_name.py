"""Placing a checkpoint's tensors by their shapes, their nesting and hints in their names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from os.path import commonprefix
from typing import Any

import numpy as np

from letterpress.model.importing.recognising.layers import (
    Layer,
    NotServed,
    is_causal_mask,
    is_rotary_constant,
    layers_of,
    matrices_in,
    norms_in,
    rotary_base_of,
    words_of,
)
from letterpress.model.importing.recognising.parts import BlockLayers, Parts, is_transposed

QUERY_KEY_VALUE = (
    {"q", "query", "queries", "wq", "toqueries", "qproj"},
    {"k", "key", "keys", "wk", "tokeys", "kproj"},
    {"v", "value", "values", "wv", "tovalues", "vproj"},
)
QK_NORMS = (QUERY_KEY_VALUE[0] | {"qnorm"}, QUERY_KEY_VALUE[1] | {"knorm"})
GATE, MLP_NORM = "gate(?!d)", "ff|feed|mlp|post"
USUAL_ROWS = {"qkv_order": "qkv", "qkv_grouping": "whole"}


def recognise(tensors: Mapping[str, np.ndarray]) -> Parts:
    layers = _in_order(layers_of({name: tensor for name, tensor in tensors.items() if not _is_constant(name, tensor)}))
    groups = _nested_blocks(layers) or _numbered_blocks(layers)
    if not groups:
        what = "a bigram table" if len(layers) == 1 else "no blocks that have two norms, attention and an MLP"
        raise NotServed(f"this is not a GPT: it holds {what}")
    readers = [_BlockReader(group) for group in groups]
    blocks = [reader.read() for reader in readers]

    inside = {layer.name for group in groups for layer in group}
    outside = [layer for layer in layers if layer.name not in inside]
    if len(norms_in(outside)) > 1:
        raise NotServed("there is more than one norm outside the blocks", norms_in(outside))
    positions = _position_table(matrices_in(outside))
    token_table, head = _token_table_and_head([layer for layer in matrices_in(outside) if layer is not positions])

    shown = readers[0].shown
    if base := next(filter(None, map(rotary_base_of, tensors, tensors.values())), None):
        shown["position_base"] = base
    final_norm = next(iter(norms_in(outside)), None)
    return Parts(token_table, positions and positions.weight, blocks, final_norm, head, shown)


def _is_constant(name: str, tensor: np.ndarray) -> bool:
    fills_a_mask = name.endswith(".masked_bias")  # in transformers' old checkpoints
    return fills_a_mask or is_causal_mask(tensor) or is_rotary_constant(name, tensor)


def _in_order(layers: list[Layer]) -> list[Layer]:
    """By the numbers in their names, and otherwise as in the file."""
    first_seen: dict[str, int] = {}

    def place(layer: Layer) -> list[tuple[int, list[int]]]:
        path = layer.name.split(".")
        kinds = (re.sub(r"\d+", "", ".".join(path[: depth + 1])) for depth in range(len(path)))
        numbers = ([*map(int, re.findall(r"\d+", part))] for part in path)
        return [(first_seen.setdefault(kind, len(first_seen)), own) for kind, own in zip(kinds, numbers, strict=True)]

    return sorted(layers, key=place)


def _qk_norms(layers: list[Layer]) -> list[Layer]:
    """The norms that are named after the queries, and then those named after the keys."""
    norms = norms_in(layers)
    return [norm for hints in QK_NORMS for norm in norms if hints & set(words_of(norm.name.rpartition(".")[2]))]


def _is_enough_for_a_block(layers: list[Layer]) -> bool:
    return len(norms_in(_without(layers, _qk_norms(layers)))) >= 2 and len(matrices_in(layers)) >= 3


def _nested_blocks(layers: list[Layer]) -> list[list[Layer]]:
    """A block is a module with enough layers, that has no such module inside it."""
    modules = defaultdict(list)
    for layer in layers:
        for dot in re.finditer(r"\.", layer.name):
            modules[layer.name[: dot.end()]].append(layer)
    enough = [name for name, inside in modules.items() if _is_enough_for_a_block(inside)]
    return [modules[name] for name in enough if not any(other != name and other.startswith(name) for other in enough)]


def _numbered_blocks(layers: list[Layer]) -> list[list[Layer]]:
    """Some models keep a list for each kind of layer, and a block is the same place in each."""
    places = defaultdict(list)
    for layer in layers:
        if number := re.search(r"\.(\d+)(\.|$)", layer.name):
            places[int(number[1])].append(layer)
    return [places[number] for number in sorted(places) if _is_enough_for_a_block(places[number])]


class _BlockReader:
    def __init__(self, layers: list[Layer]) -> None:
        self._qk_norms = _qk_norms(layers)
        self._layers = _without(layers, self._qk_norms)
        self._width = len(norms_in(self._layers)[0].weight)
        self._prefix = commonprefix([layer.name for layer in layers]).rpartition(".")[0]
        self.shown: dict[str, Any] = {}

    def read(self) -> BlockLayers:
        projections = self._named_projections() or self._unnamed_projections()
        rest = _without(matrices_in(self._layers), projections)
        if len(norms_in(self._layers)) != 2 or not projections or not 2 <= len(rest) <= 4:
            raise self._refusal()
        output = self._attention_output(rest, projections[0])
        mlp = self._mlp(_without(rest, [output]), input_axis=0 if is_transposed(projections[0], self._width) else 1)
        self._check_qk_norms(query_width=self._width if output is None else output.weight.shape[1])
        return BlockLayers.of(self._norms(), projections, output, mlp)._replace(qk_norms=tuple(self._qk_norms))

    def _check_qk_norms(self, query_width: int) -> None:
        """A norm as wide as all the queries may span several heads, which the kernel's does not."""
        if len(self._qk_norms) not in (0, 2) or any(len(norm.weight) >= query_width for norm in self._qk_norms):
            raise NotServed("queries and keys do not have one norm each, as wide as a head", self._qk_norms)

    def _refusal(self) -> NotServed:
        return NotServed("a block does not consist of two norms, attention and an MLP", self._layers[::-1])

    def _own_name(self, layer: Layer) -> str:
        return layer.name.removeprefix(self._prefix)

    def _hinted(self, layer: Layer, pattern: str) -> bool:
        return bool(re.search(pattern, self._own_name(layer).lower()))

    def _named_projections(self) -> list[Layer]:
        """A matrix each for the queries, the keys and the values, or three for each head."""
        queries, keys, values = (
            [layer for layer in matrices_in(self._layers) if hints & set(words_of(self._own_name(layer)))]
            for hints in QUERY_KEY_VALUE
        )
        found = queries + keys + values
        if not (queries and keys and values) or len({layer.name for layer in found}) < len(found):
            return []
        if len(queries) > 1 and not self._hinted(queries[-1], r"\d"):
            raise self._refusal()
        self.shown |= USUAL_ROWS
        if self._hinted(queries[0], r"\.\d+\."):
            self.shown["heads"] = len(queries)
        return found

    def _unnamed_projections(self) -> list[Layer]:
        """One fused matrix, one for each head, or three whose names say nothing."""
        matrices, width = matrices_in(self._layers), self._width
        if fused := [layer for layer in matrices if self._hinted(layer, "qkv|kqv|query_?key_?value|in_proj|c_attn")]:
            if self._hinted(fused[0], "in_proj$"):  # torch's MultiheadAttention
                self.shown |= USUAL_ROWS | {"attention_scale": "head_size"}
            return fused
        if triple := [layer for layer in matrices if sorted(layer.weight.shape) == [width, 3 * width]]:
            return [max(triple, key=lambda layer: self._hinted(layer, "att"))]
        squares = [layer for layer in matrices if layer.weight.shape == (width, width)]
        return squares[:3] if len(squares) >= 3 else []

    def _attention_output(self, rest: list[Layer], projection: Layer) -> Layer | None:
        widening = [layer for layer in rest if layer.weight.shape[0] != self._width]
        if len(rest) == 2 or (len(rest) == 3 and len(widening) == 2):  # all belong to the MLP
            return None

        def likeness(layer: Layer) -> tuple[bool, bool, int, bool]:
            has_no_mirror = all(other.weight.shape != layer.weight.shape[::-1] for other in _without(rest, [layer]))
            kinship = commonprefix([layer.name, projection.name]).count(".")
            return len(layer.weight) == self._width, has_no_mirror, kinship, self._hinted(layer, "proj|out")

        return max(rest, key=likeness)

    def _mlp(self, layers: list[Layer], input_axis: int) -> list[Layer]:
        """The gate if it is named, what else expands, and last what contracts."""

        def place(layer: Layer) -> tuple[bool, bool, bool]:
            contracts = layer.weight.shape[input_axis] != self._width
            return contracts, not self._hinted(layer, GATE), self._hinted(layer, r"c_proj|\.proj|out|down")

        if len(layers) == 3 and sum(self._hinted(layer, GATE) for layer in layers) == 1:
            self.shown["gate"] = "first"
        return sorted(layers, key=place)

    def _norms(self) -> list[Layer]:
        """Attention's first, as far as the names tell."""
        first, second = sorted(norms_in(self._layers), key=lambda norm: self._hinted(norm, MLP_NORM))
        are_numbered = words_of(first.name) == words_of(second.name)
        if are_numbered or self._hinted(first, MLP_NORM) != self._hinted(second, MLP_NORM):
            self.shown["attention_norm"] = "first"
        return [first, second]


def _without(layers: list[Layer], others: Sequence[Layer | None]) -> list[Layer]:
    return [layer for layer in layers if all(layer is not other for other in others)]


def _position_table(matrices: list[Layer]) -> Layer | None:
    tables = [layer for layer in matrices if any(re.match("pos|w?pe$", word) for word in words_of(layer.name))]
    if len(tables) > 1:  # the hint is in the name of a module that holds both tables
        tables = [layer for layer in tables if re.search("pos|pe$", layer.name.rpartition(".")[2].lower())]
    if not tables:  # a head has the token table's shape, and the position table another
        shapes = [layer.weight.shape for layer in matrices]
        odd = [layer for layer in matrices if shapes.count(layer.weight.shape) == 1 and layer.bias is None]
        tables = odd[-1:] if len({shape for shape in shapes if all(shape)}) > 1 else []
    if len(tables) > 1 or (tables and tables[0].bias is not None):
        raise NotServed("positions do not come from one table", tables)
    return tables[0] if tables else None


def _token_table_and_head(matrices: list[Layer]) -> tuple[np.ndarray, Layer]:
    def like_head(layer: Layer) -> tuple[bool, bool, bool]:
        name = layer.name.lower()
        is_table = re.search("(?<!un)emb|wte|tok", name)
        return layer.bias is not None, not is_table, bool(re.search("head|out|logit", name))

    tables = sorted(matrices, key=like_head)
    if not 1 <= len(tables) <= 2 or (len(tables) == 2 and tables[0].bias is not None) or not tables[0].weight.size:
        raise NotServed("the tensors outside the blocks are not a token table and a head", tables)
    tokens, head = tables[0].weight, tables[-1]
    return tokens, head if head.weight.size else head._replace(weight=tokens)
