"""Each model type's config as our architecture, and its tensors' names as ours."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

from letterpress.model.config import LARGEST, Activation, Architecture
from letterpress.model.errors import DoesNotFit

ACTIVATION_NAMES: dict[str, Activation] = {
    "relu": "relu",
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_tanh", "gelu_new", "new_gelu", "gelu_fast", "gelu_accurate"), "gelu_tanh"),
    **dict.fromkeys(("gelu_pytorch_tanh", "gelu_python_tanh"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish", "swiglu"), "silu"),
}
# What transformers takes where a Qwen config says nothing, and a Llama's default is another.
QWEN_DEFAULTS = {"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32}
QWEN_DEFAULTS |= {"max_position_embeddings": 32768, "sliding_window": 4096, "max_window_layers": 28}


class Translation(NamedTuple):
    architecture: Architecture  # with the whole token table, whatever the tokenizer's size
    layers: dict[str, str]  # ours -> theirs, where "q k v" stands for three matrices to be joined
    block_prefix: str  # before a block's number
    default_end: int | None  # the end token of a config that names none
    transposed: bool = False  # the blocks' matrices are stored [inputs, outputs]
    query_factor: Callable[[int], float] = lambda block: 1.0


def translate(config: dict[str, Any]) -> Translation:
    kind = config.get("model_type")
    if kind not in TYPES:
        raise DoesNotFit(f"it is a {kind} model, and the kernel runs the types {', '.join(TYPES)}")
    _require(config, quantization_config=None, is_causal=True)
    return TYPES[kind](config)


def activation_named(name: str) -> Activation:
    if name.lower() not in ACTIVATION_NAMES:
        raise DoesNotFit(f"the model's activation is {name[:40]!r}, and the kernel has ReLU, GELU and SiLU")
    return ACTIVATION_NAMES[name.lower()]


def _require(config: dict[str, Any], **served: Any) -> None:
    for option, value in served.items():
        if config.get(option) not in (None, value):
            raise DoesNotFit(f"it sets {option} to {str(config[option])[:80]}, which the kernel does not have")


def _gpt2(config: dict[str, Any]) -> Translation:
    """Defaults are those of transformers, which also takes each size under a second name."""
    _require(config, add_cross_attention=False, pruned_heads={})
    architecture = Architecture(
        vocabulary_size=config.get("vocab_size", 50257),
        window=config.get("max_position_embeddings", config.get("n_positions", 1024)),
        blocks=config.get("num_hidden_layers", config.get("n_layer", 12)),
        heads=config.get("num_attention_heads", config.get("n_head", 12)),
        width=config.get("hidden_size", config.get("n_embd", 768)),
        mlp_width=config.get("n_inner") or 0,
        activation=activation_named(config.get("activation_function", "gelu_new")),
        norm_epsilon=float(config.get("layer_norm_epsilon", 1e-5)),
        tied=config.get("tie_word_embeddings", True),
        head_bias=False,
    )

    def query_factor(block: int) -> float:
        factor = 1.0 if config.get("scale_attn_weights", True) else architecture.head_size**0.5
        return factor / (block + 1) if config.get("scale_attn_by_inverse_layer_idx") else factor

    layers = {
        "token_table": "wte",
        "position_table": "wpe",
        "attention_norm": "ln_1",
        "query_key_value": "attn.c_attn",
        "attention_output": "attn.c_proj",
        "mlp_norm": "ln_2",
        "mlp_expand": "mlp.c_fc",
        "mlp_contract": "mlp.c_proj",
        "final_norm": "ln_f",
        "head": "lm_head",
    }
    return Translation(architecture, layers, "h", default_end=50256, transposed=True, query_factor=query_factor)


def _llama(config: dict[str, Any]) -> Translation:
    """A longer window than ours is cut to ours. Rotary positions have no table, so shorter texts are unchanged."""
    rotary = config.get("rope_scaling") or config.get("rope_parameters") or {}
    _require(rotary, rope_type="default", type="default", partial_rotary_factor=1)
    _require(config, partial_rotary_factor=1)
    architecture = Architecture(
        vocabulary_size=config.get("vocab_size", 32000),
        window=min(config.get("max_position_embeddings", 2048), LARGEST["window"]),
        blocks=config.get("num_hidden_layers", 32),
        heads=config.get("num_attention_heads", 32),
        kv_heads=config.get("num_key_value_heads") or 0,
        width=config.get("hidden_size", 4096),
        head_size=config.get("head_dim") or 0,
        mlp_width=config.get("intermediate_size", 11008),
        activation=activation_named(config.get("hidden_act", "silu")),
        gated_mlp=True,
        norm="rms",
        norm_epsilon=float(config.get("rms_norm_eps", 1e-6)),
        positions="rotary",
        rotary_base=float(rotary.get("rope_theta") or config.get("rope_theta") or 10000),
        tied=config.get("tie_word_embeddings", False),
        qkv_bias=bool(config.get("attention_bias")),
        linear_bias=bool(config.get("attention_bias") or config.get("mlp_bias")),
        norm_bias=False,
        head_bias=False,
    )
    layers = {
        "token_table": "embed_tokens",
        "attention_norm": "input_layernorm",
        "query_key_value": "self_attn.q_proj self_attn.k_proj self_attn.v_proj",
        "attention_output": "self_attn.o_proj",
        "mlp_norm": "post_attention_layernorm",
        "mlp_gate": "mlp.gate_proj",
        "mlp_expand": "mlp.up_proj",
        "mlp_contract": "mlp.down_proj",
        "final_norm": "norm",
        "head": "lm_head",
    }
    return Translation(architecture, layers, "layers", default_end=2)


def _qwen(config: dict[str, Any]) -> Translation:
    """What both generations share: a Llama with no biases in its MLP, and with no end token of its own."""
    config = QWEN_DEFAULTS | config | {"mlp_bias": False}
    llama = _llama(config)
    shape, reach = llama.architecture, config.get("use_sliding_window") and config["sliding_window"]
    kinds = config.get("layer_types")
    has_local_layers = "sliding_attention" in kinds if kinds else shape.blocks > config["max_window_layers"]
    if has_local_layers and reach and reach < shape.window:
        raise DoesNotFit(f"it has a sliding window of {reach:,} tokens, which the kernel does not have")
    return llama._replace(default_end=None)


def _qwen2(config: dict[str, Any]) -> Translation:
    """Qwen2 and Qwen2.5 have biases on their queries, keys and values, and nowhere else."""
    qwen = _qwen(config | {"attention_bias": False})
    return qwen._replace(architecture=dataclasses.replace(qwen.architecture, qkv_bias=True))


def _qwen3(config: dict[str, Any]) -> Translation:
    """Qwen3 has a norm on each head's queries and keys."""
    qwen = _qwen({"head_dim": 128} | config)
    layers = qwen.layers | {"query_norm": "self_attn.q_norm", "key_norm": "self_attn.k_norm"}
    return qwen._replace(architecture=dataclasses.replace(qwen.architecture, qk_norm="rms"), layers=layers)


TYPES = {"gpt2": _gpt2, "llama": _llama, "qwen2": _qwen2, "qwen3": _qwen3}
