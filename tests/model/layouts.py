"""Our shipped models, saved again under other programs' names and conventions."""

import re

import torch

from tests.oracle import Oracle

NANOGPT = {
    "token_table": "transformer.wte",
    "position_table": "transformer.wpe",
    "blocks": "transformer.h",
    "attention_norm": "ln_1",
    "query_key_value": "attn.c_attn",
    "attention_output": "attn.c_proj",
    "mlp_norm": "ln_2",
    "mlp_expand": "mlp.c_fc",
    "mlp_contract": "mlp.c_proj",
    "final_norm": "transformer.ln_f",
    "head": "lm_head",
}
LECTURE = NANOGPT | {
    "token_table": "token_embedding_table",
    "position_table": "position_embedding_table",
    "blocks": "blocks",
    "query_key_value": "sa.heads.{head}.{part}",
    "attention_output": "sa.proj",
    "mlp_expand": "ffwd.net.0",
    "mlp_contract": "ffwd.net.2",
    "final_norm": "ln_f",
}
HOME_MADE = {
    "token_table": "net.inputs.letters",
    "position_table": "net.inputs.positions",
    "blocks": "net.stack",
    "attention_norm": "self_attention.layer_norm",
    "query_key_value": "self_attention.inner.W_{part}",
    "attention_output": "self_attention.inner.dense",
    "mlp_norm": "feed_forward.layer_norm",
    "mlp_expand": "feed_forward.up",
    "mlp_contract": "feed_forward.down",
    "final_norm": "net.output.0",
    "head": "net.output.1",
}
TORCH_LAYERS = NANOGPT | {
    "token_table": "embed",
    "position_table": "pos",
    "blocks": "encoder.layers",
    "attention_norm": "norm1",
    "query_key_value": "self_attn.in_proj",
    "attention_output": "self_attn.out_proj",
    "mlp_norm": "norm2",
    "mlp_expand": "linear1",
    "mlp_contract": "linear2",
    "final_norm": "norm",
    "head": "fc",
}
MINIGPT = {
    "token_table": "token_embedding",
    "position_table": "position_embedding",
    "blocks": "blocks",
    "attention_norm": "ln1",
    "query_key_value": "attn.{part}",
    "attention_output": "attn.proj",
    "mlp_norm": "ln2",
    "mlp_expand": "mlp.fc1",
    "mlp_contract": "mlp.fc2",
    "final_norm": "final_ln",
    "head": "lm_head",
}
RASCHKA = {
    "token_table": "tok_emb",
    "position_table": "pos_emb",
    "blocks": "trf_blocks",
    "attention_norm": "norm1",
    "query_key_value": "att.W_{part}",
    "attention_output": "att.out_proj",
    "mlp_norm": "norm2",
    "mlp_expand": "ff.layers.0",
    "mlp_contract": "ff.layers.2",
    "final_norm": "final_norm",
    "head": "out_head",
}
NAMELESS = {name: f"part_{letter}" for name, letter in zip(NANOGPT, "zyxwvutsrqp", strict=True)} | {
    "query_key_value": "m.{index}"
}


def state_dict(folder, names, mask=None, change=lambda name, tensor: tensor):
    oracle, state = Oracle(folder), {}
    oracle.w.pop("known_lines", None)
    for ours in sorted(oracle.w, key=lambda name: [[*names, part].index(part) for part in name.split(".")]):
        tensor = change(ours, torch.tensor(oracle.w[ours]).float())
        name = ".".join(names.get(part, part) for part in ours.split(".")).replace("in_proj.", "in_proj_")
        if "{" not in name:
            state[name] = tensor
            continue
        for index, (part, rows) in enumerate(zip(("query", "key", "value"), tensor.chunk(3), strict=True)):
            for head, own in enumerate(rows.chunk(oracle.shape["heads"] if "{head}" in name else 1)):
                state[name.format(head=head, part=part, index=index)] = own.clone()
    for block in range(oracle.shape["blocks"] if mask else 0):
        state[f"{names['blocks']}.{block}.{mask}"] = torch.ones(oracle.window, oracle.window).tril()
    return state


def on_projections(change):
    return lambda name, tensor: change(tensor) if re.search("query_key_value", name) else tensor
