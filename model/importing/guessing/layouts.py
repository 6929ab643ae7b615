"""What well-known code fixes. It is known by the names of all its layers, so that a changed copy is unknown code."""

import re
from collections.abc import Iterable
from os.path import commonprefix
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.config import SamplerName
from letterpress.model.importing.recognising.parts import Parts

# The head count is never here: every one of these programs takes it as an option.
PLAIN = {
    "attention_scale": "head_size",
    "norm": "layer",
    "norm_epsilon": 1e-5,
    "norm_place": "before",
    "attention_norm": "first",
    "final_norm": "used",
    "positions": "table",
    "token_scale": "one",
    "qkv_order": "qkv",
    "qkv_grouping": "whole",
}


class Layout(NamedTuple):
    name: str
    layers: str = ""  # a pattern for the name of every layer, with N for any number
    settings: dict[str, Any] = {}
    sampler: SamplerName = "multinomial"
    may_read_lines: bool = False


UNKNOWN = Layout("unknown")
NANOGPT = Layout(
    "nanoGPT",
    r"(transformer\.)?(wte|wpe|ln_f|h.N.(ln_N|attn|attn.c_attn|attn.c_proj|mlp.c_fc|mlp.c_proj))|lm_head",
    PLAIN | {"activation": "gelu"},
)
MINGPT = Layout("minGPT or makemore", settings=PLAIN | {"activation": "gelu_tanh"}, may_read_lines=True)
GPT2 = Layout("transformers' GPT-2", settings=PLAIN | {"activation": "gelu_tanh"})
LAYOUTS = (
    NANOGPT,
    Layout(
        "early minGPT",
        r"tok_emb|pos_emb|ln_f|head|blocks.N.(lnN|attn.(mask|key|query|value|proj)|mlp.N)",
        PLAIN | {"activation": "gelu"},
    ),
    Layout(
        "MiniGPT",
        r"(token|position)_embedding|final_ln|lm_head|blocks.N.(lnN|attn.(causal_mask|key|query|value|proj)|mlp.fcN)",
        PLAIN | {"activation": "gelu"},
        sampler="cumulative",
    ),
    Layout(
        "the story lesson",
        r"(token|position)_embedding|ln_f|lm_head|blocks.N.(lnN|attn.(heads.N.(mask|key|query|value)|proj)|ff.net.N)",
        PLAIN | {"activation": "relu"},
    ),
    # Its video scales by the width and its repository by the head size, and a well-known course moves its norms.
    Layout(
        "Karpathy's lecture",
        r"(token|position)_embedding_table|ln_f|lm_head|blocks.N.(lnN|sa.(heads.N.(tril|key|query|value)|proj)|ffwd.net.N)",
        {field: value for field, value in PLAIN.items() if field not in ("attention_scale", "norm_place")}
        | {"activation": "relu"},
    ),
    Layout(
        "Raschka's book",
        r"tok_emb|pos_emb|out_head|(final_norm|trf_blocks.N.normN).(scale|shift)"
        r"|trf_blocks.N.(att.(mask|W_key|W_query|W_value|out_proj)|ff.layers.N)",
        PLAIN | {"activation": "gelu_tanh"},
    ),
    Layout(
        "llama2.c",
        r"tok_embeddings|norm|output|freqs_(cos|sin|cis)"
        r"|layers.N.(attention_norm|ffn_norm|attention.(mask|w[qkvo])|feed_forward.wN)",
        PLAIN
        | {"activation": "silu", "norm": "rms", "positions": "rotary_pairs", "position_base": 10000.0, "gate": "first"},
    ),
)


def identify(tensor_names: Iterable[str], parts: Parts) -> Layout:
    names = [re.sub(r"\d+", "N", name) for name in tensor_names]
    wrapper = re.sub(r"[^.]*$|transformer\..*", "", commonprefix(names))  # such as _orig_mod.
    layers = {re.sub(r"\.(weight|bias|masked_bias)$", "", name.removeprefix(wrapper)) for name in names}
    layout = next((each for each in LAYOUTS if all(re.fullmatch(each.layers, layer) for layer in layers)), UNKNOWN)
    if layout is NANOGPT:
        layout = _among_gpt2s_names(layers, parts)
    return layout if _has_all_parts(layout, parts) else UNKNOWN


def _among_gpt2s_names(layers: set[str], parts: Parts) -> Layout:
    """Three programs share these names."""
    if parts.blocks[0].was_transposed:
        return GPT2
    if np.array_equal(parts.token_table, parts.head.weight):
        return NANOGPT
    has_masks = any(layer.endswith(".attn") for layer in layers)
    return MINGPT if has_masks else UNKNOWN


def _has_all_parts(layout: Layout, parts: Parts) -> bool:
    block = parts.blocks[0]
    return (
        (parts.position_table is not None) == (layout.settings.get("positions") == "table")
        and (len(block.mlp_inputs) == 2) == ("gate" in layout.settings)
        and parts.final_norm is not None
        and block.attention_output is not None
        and not block.qk_norms
    )
