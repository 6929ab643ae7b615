"""What is known about well-known code, and what a checkpoint records about itself."""

from typing import Any, NamedTuple

import torch

from letterpress.model.config import Activation, AttentionScale
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.recognising import Parts

ACTIVATION_NAMES: dict[str, Activation] = {
    "relu": "relu",
    "gelu": "gelu",
    **dict.fromkeys(("gelu_tanh", "gelu_new", "new_gelu", "gelu_fast", "gelu_pytorch_tanh"), "gelu_tanh"),
}
HEAD_KEYS = ("n_head", "n_heads", "num_heads", "num_head", "nhead", "nheads", "heads", "num_attention_heads")
WINDOW_KEYS = ("block_size", "context_length", "context_size", "max_seq_len", "n_positions")
ACTIVATION_KEYS = ("activation", "activation_function", "hidden_act")
# (blocks, width) -> heads, in the configurations that come with nanoGPT and minGPT
GPT2_HEADS = {(3, 48): 3, (4, 128): 4, (6, 192): 6, (6, 384): 6, (12, 768): 12, (24, 1024): 16, (36, 1280): 20}


class Layout(NamedTuple):
    """None stands for a setting that the code does not fix."""

    name: str
    activation: Activation | None = None
    attention_scale: AttentionScale | None = "head_size"
    heads: int | None = None
    may_read_lines: bool = False
    is_loose: bool = False  # recognised by a hint only, so that more may differ


def identify(parts: Parts) -> Layout:
    def named(*hints: str) -> bool:
        return all(hint in parts.names for hint in hints)

    size = (len(parts.blocks), parts.token_table.shape[1])
    if named("wpe.", "c_attn", "c_fc"):
        if torch.equal(parts.token_table, parts.head.weight):
            return Layout("nanoGPT", "gelu", heads=GPT2_HEADS.get(size))
        if parts.mask_size:
            heads = 4 if size == (4, 64) else GPT2_HEADS.get(size)
            return Layout("minGPT or makemore", "gelu_tanh", heads=heads, may_read_lines=True)
    if named("tok_emb", "pos_emb", "attn.key", "mlp.0"):
        return Layout("early minGPT", "gelu")
    if named("causal_mask", "final_ln", "mlp.fc1"):
        return Layout("MiniGPT", "gelu", heads=4 if size == (4, 128) else None)
    if named("attn.heads.0.mask", "ff.net.0"):
        return Layout("the story lesson", "relu")
    if named("tril") or named(".sa.", ".net.0."):  # its video scales by the width, and its repository by the head size
        return Layout("Karpathy's lecture", "relu", attention_scale=None, is_loose=True)
    return Layout("unknown", attention_scale=None if parts.heads else "head_size", is_loose=True)


def recorded_number(records: list[tuple[str, Any]], keys: tuple[str, ...]) -> int | None:
    values = (value for key, value in records if key in keys and type(value) in (int, str) and str(value).isdigit())
    return next((int(value) for value in values if int(value)), None)


def recorded_activation(records: list[tuple[str, Any]]) -> Activation | None:
    name = next((value.lower() for key, value in records if key in ACTIVATION_KEYS and isinstance(value, str)), None)
    if name is not None and name not in ACTIVATION_NAMES:
        raise LetterpressError(f"the model's activation is {name[:40]!r}; Letterpress serves ReLU and GELU only")
    return ACTIVATION_NAMES.get(name or "")
