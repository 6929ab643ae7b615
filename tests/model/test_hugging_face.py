"""Folders in Hugging Face's format, against transformers."""

import json
from pathlib import Path

import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.locating import open_model
from tests.harness import letterpress, serving
from tests.model.vocabularies import chat_tokens

FOLDER = Path("theirs")
TEXT = "the other<sep>fox<|endoftext|> then"
SIZES = {"vocab_size": 270, "bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.3}
GPT2 = SIZES | {"n_positions": 12, "n_embd": 12, "n_layer": 2, "n_head": 3}
LLAMA = SIZES | {"max_position_embeddings": 12, "hidden_size": 16, "intermediate_size": 20, "num_hidden_layers": 2}
LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2}
CHAT_ML = (
    "{% for each in messages %}<|im_start|>{{ each.role }}\n{{ each.content }}<|im_end|>\n{% endfor %}"
    "<|im_start|>assistant\n"
)


def save(kind="gpt2", dtype=torch.float32, **changes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(GPT2 if kind == "gpt2" else LLAMA) | changes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(FOLDER)
    subwords = tokenizers.ByteLevelBPETokenizer()
    subwords.train_from_iterator([TEXT] * 3, 266, special_tokens=["<|endoftext|>"], show_progress=False)
    subwords.save(str(FOLDER / "tokenizer.json"))
    subwords.save_model(str(FOLDER))
    return model


def edit(name, **changes):
    path = FOLDER / name
    content = (json.loads(path.read_text()) if path.exists() else {}) | changes
    path.write_text(json.dumps({key: value for key, value in content.items() if value is not None}))


def assert_same_logits(name=FOLDER):
    theirs = transformers.AutoModelForCausalLM.from_pretrained(FOLDER, dtype=torch.float32).requires_grad_(False)
    ours, tokens = open_model(str(name)), torch.arange(12)[None] * 20
    rows = theirs.config.vocab_size
    logits = GPT.from_tensors(ours.architecture, ours.tensors)(tokens)
    torch.testing.assert_close(logits, theirs(tokens).logits[..., :266], atol=1e-4, rtol=0)
    assert (ours.verification, ours.logits_width, ours.defaults.stride) == ("recorded_config", rows, 6)


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        ("gpt2", {"n_inner": 20, "layer_norm_epsilon": 1e-2, "activation_function": "silu"}),
        ("gpt2", {"scale_attn_weights": False, "scale_attn_by_inverse_layer_idx": True, "tie_word_embeddings": False}),
        ("llama", {"tie_word_embeddings": True, "dtype": torch.bfloat16}),
        ("llama", {"head_dim": 6, "attention_bias": True, "rope_parameters": {"rope_theta": 50.0}}),
        ("llama", {"mlp_bias": True, "rms_norm_eps": 1e-2, "dtype": torch.float16}),
        ("gpt2", {"activation_function": "gelu_python_tanh", "vocab_size": 5000}),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 2}),
        ("qwen3", {"head_dim": 6, "attention_bias": True, "tie_word_embeddings": True}),
    ],
)
def test_the_config_gives_transformers_logits(kind, changes):
    save(kind, **changes)
    assert_same_logits()
    letterpress("import", FOLDER, "--out", "out")
    assert_same_logits("out")


@pytest.mark.parametrize(("kind", "format_version"), [("qwen2", 2), ("qwen3", 3)])
def test_a_qwen_chats_as_in_transformers(kind, format_version):
    model = save(kind, head_dim=8, max_position_embeddings=40960).eval()
    theirs = transformers.AutoTokenizer.from_pretrained(
        FOLDER, additional_special_tokens=["<|im_start|>", "<|im_end|>"]
    )
    theirs.chat_template = CHAT_ML
    theirs.save_pretrained(FOLDER)
    messages = [{"role": "system", "content": "then"}, {"role": "user", "content": "the other fox, 2027"}]
    prompt = theirs.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    written = model.generate(**prompt, max_new_tokens=16, do_sample=False, suppress_tokens=[268, 269])
    expected = theirs.decode(written[0, prompt["input_ids"].shape[1] :])

    letterpress("import", FOLDER, "--out", "out")
    config = json.loads(Path("out/config.json").read_text())
    assert (config["format_version"], config["architecture"]["window"]) == (format_version, 16384)
    assert ("qk_norm" in config["architecture"]) == (format_version == 3)  # a reader of format 2 refuses the key
    with serving(model=[str(FOLDER)]) as client:
        reply = client.ask("/v1/chat/completions", messages=messages, max_tokens=16, temperature=0)
    assert (reply["choices"][0]["message"]["content"], reply["usage"]["completion_tokens"]) == (expected, 16)


def test_a_head_for_another_task_is_left_out():
    save()
    tensors = safetensors.torch.load_file(FOLDER / "model.safetensors")
    tensors |= {"v_head.summary.weight": torch.ones(1, 12), "v_head.summary.bias": torch.ones(1)}
    safetensors.torch.save_file(tensors, FOLDER / "model.safetensors", {"format": "pt"})
    assert_same_logits()


def test_sizes_under_their_other_names():
    save()
    edit("config.json", n_head=None, num_attention_heads=2)
    assert_same_logits()


def test_shards_of_the_older_format():
    state = save().state_dict()
    (FOLDER / "model.safetensors").unlink()
    shard_of = {name: f"part-{index % 2}.bin" for index, name in enumerate(state)}
    for shard in set(shard_of.values()):
        torch.save({name: state[name] for name in state if shard_of[name] == shard}, FOLDER / shard)
    edit("pytorch_model.bin.index.json", weight_map=shard_of, metadata={})
    assert_same_logits()


def test_end_tokens_may_be_a_list_or_only_in_the_generation_config():
    save()
    edit("generation_config.json", eos_token_id=[7, 9])
    letterpress("import", FOLDER, "--out", "out")
    assert open_model("out").tokenizer.ends == (7, 9)
    (FOLDER / "generation_config.json").unlink()
    edit("config.json", eos_token_id=[5, 6])
    assert open_model(str(FOLDER)).tokenizer.ends == (5, 6)


@pytest.mark.parametrize("has_tokenizer_json", [True, False])
@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("tokenizer_config.json", {"add_bos_token": True}),
        ("tokenizer_config.json", {"add_prefix_space": True}),
        ("tokenizer_config.json", {"added_tokens_decoder": {"266": {"content": "<sep>", "special": True}}}),
        ("special_tokens_map.json", {"sep_token": "<sep>"}),
        ("special_tokens_map.json", {"additional_special_tokens": ["<sep>"]}),
        ("added_tokens.json", {"<sep>": 266}),
    ],
)
def test_the_tokenizers_options_give_transformers_tokens(has_tokenizer_json, file, options):
    save()
    edit(file, **options)
    if not has_tokenizer_json:
        (FOLDER / "tokenizer.json").unlink()
    ours = open_model(str(FOLDER)).tokenizer
    assert ours.context(ours.encode(TEXT)) == transformers.AutoTokenizer.from_pretrained(FOLDER).encode(TEXT)


def test_a_start_token_a_chat_template_and_a_pad_token_without_a_row():
    save(vocab_size=266)
    theirs = transformers.AutoTokenizer.from_pretrained(FOLDER, pad_token="[PAD]")
    theirs.add_bos_token = True
    theirs.chat_template = "{% for each in messages %}{{ each.role + each.content + eos_token }}{% endfor %}>"
    theirs.save_pretrained(FOLDER)
    letterpress("import", FOLDER, "--out", "out")
    ours, messages = open_model("out").tokenizer, [{"role": "user", "content": "the fox"}]
    assert (len(ours.pieces), ours.start, ours.has_chat_template, ours.reads_lines) == (266, 0, True, False)
    assert ours.context(ours.encode("fox")) == theirs.encode("fox")
    assert chat_tokens(ours, messages) == theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "bert"}, "(?s)is a bert model.*gpt.serve"),
        ({"model_type": "qwen2", "use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}, "sliding"),
        ({"hidden_act": "mish"}, "mish"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8}}, "rope_type to llama3"),
        ({"quantization_config": {"bits": 4}}, "quantization_config"),
        ({"num_hidden_layers": 1}, "hold layers.1"),
        ({"num_hidden_layers": 3}, "lack layers.2"),
        ({"intermediate_size": 21}, "does not fit"),
        ({"hidden_size": "wide"}, "cannot read the model theirs"),
    ],
)
def test_what_is_not_served_is_refused_by_name(change, message):
    save("llama")
    edit("config.json", **change)
    with pytest.raises(LetterpressError, match=message):
        open_model(str(FOLDER))
