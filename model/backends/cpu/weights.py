"""The weights as the kernel reads them. `packing.py` makes them.

Every width is padded with zeros to whole vectors, and so is each attention head.
"""

from typing import NamedTuple

import numpy as np

from letterpress.model.config import Activation, QkNorm
from letterpress.model.native.addresses import SPAN

RELU, GELU, GELU_TANH, SILU = range(4)
ACTIVATIONS: dict[Activation, int] = {"relu": RELU, "gelu": GELU, "gelu_tanh": GELU_TANH, "silu": SILU}
NO_NORM, LAYER_NORM, RMS_NORM = range(3)
NORMS: dict[QkNorm, int] = {"none": NO_NORM, "layer": LAYER_NORM, "rms": RMS_NORM}

# Layers are records that point into an arena, so passing one to a function costs one register. All zeros is no layer.
NORM = np.dtype([("kind", "i8"), ("width", "i8"), ("epsilon", "f4"), ("gain", SPAN), ("shift", SPAN)], align=True)
LINEAR = np.dtype(
    [
        ("kind", "i8"),  # of its numbers; see products.py
        ("vectors", "i8"),  # of outputs
        ("depth", "i8"),  # inputs
        ("panel_bytes", "i8"),
        ("step_bytes", "i8"),
        ("rows_to_prefetch", "i8"),  # from so many rows on, fetching the weights ahead pays
        ("panels", SPAN),  # floats [vectors, depth, 16], or bytes [vectors, words, 16, channels of a word]
        ("bias", SPAN),
        ("scales", SPAN),  # these three are int8's; see int8.py
        ("column_factors", SPAN),
        ("column_means", SPAN),  # empty if all are 0
    ],
    align=True,
)
# A norm after a residual sum is the norm of whatever comes next, so the kernel knows norms by what they lead into.
BLOCK = np.dtype(
    [
        ("norm_into_attention", NORM),
        ("query", LINEAR),
        ("key", LINEAR),
        ("value", LINEAR),
        ("query_norm", NORM),
        ("key_norm", NORM),
        ("attention_output", LINEAR),
        ("norm_into_mlp", NORM),
        ("mlp_gate", LINEAR),
        ("mlp_expand", LINEAR),
        ("mlp_contract", LINEAR),
    ],
    align=True,
)
ENDS = np.dtype(
    [
        ("token_table", LINEAR),  # a tied head's panels
        ("norm_out_of_blocks", NORM),
        ("final_norm", NORM),
        ("head", LINEAR),
    ],
    align=True,
)


class Heads(NamedTuple):
    queries: int
    keys: int  # and as many of values
    size: int
    vectors: int  # in each head


class Weights(NamedTuple):
    """All that the kernel reads of a model. A table that the model has no use for is empty."""

    width: int
    heads: Heads
    activation: int
    norms_follow_sums: bool
    blocks: np.ndarray  # BLOCK
    ends: np.ndarray  # one ENDS
    position_table: np.ndarray  # [window, width]
    rotary_table: np.ndarray  # [window, cosine or signed sine, head size]
    first_tables: np.ndarray  # [query, key or value, 1 + window + vocabulary, attention width]
