"""Placing a live model's tensors by the order in which its forward pass uses them. Names play no part."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from letterpress.model.importing.recognising.layers import Layer, NotServed, matrices_in, norms_in
from letterpress.model.importing.recognising.parts import BlockLayers, Parts

NORMS_IN_A_BLOCK = (2, 4, 3)  # attention's and the MLP's; with one each for queries and keys; or with one for both


class Factors(NamedTuple):
    """The numbers by which a forward pass multiplies the outputs of its first two layers and of its head."""

    first: float = 1.0
    second: float = 1.0
    head: float = 1.0


def possible_parts(layers: list[Layer], logits_width: int, factors: Factors) -> list[Parts]:
    """The ways to read the layers as one or two tables, equal blocks, and perhaps a final norm and a head."""
    if len(norms_in(layers)) < 2:
        raise NotServed("the model has no blocks with two norms that have weights", layers)
    # A factor is folded into its layer. It may have been part of a norm, so the layers are also tried as they are.
    found = [
        parts
        for folded in dict.fromkeys([factors, Factors()])
        for norms_in_a_block in NORMS_IN_A_BLOCK
        for parts in _readings(layers, logits_width, folded, norms_in_a_block)
    ]
    if not found:
        raise NotServed(
            "the model's layers, in the order in which it uses them, are not tables, then equal blocks "
            "of two norms, attention and an MLP, then a head",
            layers,
        )
    return found


def _readings(layers: list[Layer], logits_width: int, factors: Factors, norms_in_a_block: int) -> Iterator[Parts]:
    block_count, final_norms = divmod(len(norms_in(layers)), norms_in_a_block)
    if not block_count or final_norms > 1:
        return

    def scaled_table(table: Layer) -> np.ndarray:
        return table.times(factors.first if table is layers[0] else factors.second).weight

    for tokens, positions, after_tables in _beginnings(layers, logits_width):
        tables = scaled_table(tokens), positions and scaled_table(positions)
        for middle, final_norm, head in _endings(after_tables, tokens, bool(final_norms)):
            for blocks, place in _blocks(middle, block_count):
                yield Parts(*tables, blocks, final_norm, head.times(factors.head), shown={"norm_place": place})


def _beginnings(layers: list[Layer], logits_width: int) -> Iterator[tuple[Layer, Layer | None, list[Layer]]]:
    """The token table, the position table if there is one, and the layers after them."""
    first, second = layers[:2]
    for tokens, positions in ((first, second), (second, first), (first, None)):
        if tokens.is_norm or len(tokens.weight) != logits_width:
            continue
        if positions is None:
            yield tokens, None, layers[1:]
        elif not positions.is_norm and positions.bias is None:
            yield tokens, positions, layers[2:]


def _endings(
    layers: list[Layer], tokens: Layer, has_final_norm: bool
) -> Iterator[tuple[list[Layer], Layer | None, Layer]]:
    """The blocks' layers, the final norm if there is one, and the head. A tied head is the token table's layer."""
    if len(layers) < 3:
        return
    last = layers[-1] if layers[-1].weight.size else layers[-1]._replace(weight=tokens.weight)
    for rest, head in ((layers[:-1], last), (layers, tokens)):
        if head.weight.shape != tokens.weight.shape:
            continue
        if not has_final_norm:
            yield rest, None, head
        elif rest[-1].is_norm:
            yield rest[:-1], rest[-1], head


def _blocks(layers: list[Layer], count: int) -> Iterator[tuple[list[BlockLayers], str]]:
    """The ways to read the layers as `count` equal blocks, each with the place of the blocks' norms."""
    size = len(layers) // count
    runs = [layers[index * size : (index + 1) * size] for index in range(count)]
    shapes = [layer.weight.shape for layer in runs[0]]
    norms = [index for index, layer in enumerate(runs[0]) if layer.is_norm]
    if len(norms) < 2 or [layer.weight.shape for layer in layers] != shapes * count:
        return
    if norms[0] == 0:
        place, attention, mlp = "before", slice(1, norms[-1]), slice(norms[-1] + 1, size)
    elif norms[-1] == size - 1:
        place, attention, mlp = "after", slice(0, norms[-2]), slice(norms[-2] + 1, norms[-1])
    else:
        return
    matrices = len(matrices_in(runs[0][attention]))
    qk_shapes = {norm.weight.shape for norm in norms_in(runs[0][attention])}
    if len(runs[0][mlp]) not in (2, 3) or len(qk_shapes) > 1:
        return
    # Projections usually come in threes, and then one matrix more is the output layer.
    for has_output in (False, True) if matrices % 3 == 0 else (True, False):
        with contextlib.suppress(NotServed):
            if matrices > has_output:
                blocks = [_block(run, attention, has_output, mlp) for run in runs]
                yield blocks, place
                if len(norms) == 4:  # the keys' norm may be used first
                    yield [block._replace(qk_norms=block.qk_norms[::-1]) for block in blocks], place


def _block(run: list[Layer], attention: slice, has_output: bool, mlp: slice) -> BlockLayers:
    matrices, qk_norms = matrices_in(run[attention]), norms_in(run[attention])
    projections, output = (matrices[:-1], matrices[-1]) if has_output else (matrices, None)
    norms = norms_in(run[: attention.start] + run[attention.stop :])
    block = BlockLayers.of(norms, projections, output, run[mlp])
    return block._replace(qk_norms=(qk_norms[0], qk_norms[-1])) if qk_norms else block
