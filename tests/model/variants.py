"""Architectures that differ from the harness's odd model in every way that the kernel can."""

import random
from typing import get_args

from letterpress.model.config import CHOICES

LLAMA = {"norm": "rms", "positions": "rotary", "activation": "silu", "gated_mlp": True}
LLAMA |= {"heads": 9, "kv_heads": 3, "width": 162, "mlp_width": 150}


def random_variant(seed):
    choose = random.Random(seed).choice
    heads, kv_heads = choose([(2, 2), (3, 1), (4, 2), (6, 3)])
    switches = ("tied", "gated_mlp", "final_norm", "qkv_bias", "linear_bias", "norm_bias", "head_bias")
    return {
        **{name: choose(get_args(choices)) for name, choices in CHOICES.items()},
        **{name: choose([False, True]) for name in switches},
        "heads": heads,
        "kv_heads": kv_heads,
        "head_size": choose([4, 16, 22]),
        "width": choose([16, 24, 40]),
        "blocks": choose([1, 2, 3]),
        "norm_epsilon": choose([1e-6, 1e-2]),
        "rotary_base": choose([30.0, 1e5]),
    }


SHAPES = {
    "3 heads of 6": {},
    "one block, one head": {"blocks": 1, "heads": 1, "width": 33, "window": 33, "activation": "relu"},
    "no biases": dict.fromkeys(("qkv_bias", "linear_bias", "norm_bias", "head_bias"), False),
    "untied, tanh": {"tied": False, "activation": "gelu_tanh", "width": 80, "heads": 2, "window": 16},
    "no attention output": {"attention_output": False},
    "narrow heads, odd MLP": {"width": 20, "head_size": 5, "mlp_width": 37},
    "window of 1": {"window": 1},
    "llama": LLAMA,
    "qwen3": LLAMA | {"qk_norm": "rms", "head_size": 22},
    "a plain GPT with norms on queries and keys": {"qk_norm": "layer"},
    "norms after sums": {"norm_place": "after", "final_norm": False, "width": 36, "norm_epsilon": 0.01},
    "no positions, one key head": {"positions": "none", "kv_heads": 1, "activation": "silu"},
    **{f"random variant {seed}": random_variant(seed) for seed in range(8)},
}
