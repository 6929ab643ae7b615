import argparse
import json
import pickle
import re
import shlex
import sys
from collections import OrderedDict, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.gpt import GPT
from letterpress.model.importing.guessing import evidence
from letterpress.model.importing.reading.checkpoint import read_checkpoint
from letterpress.model.importing.vocabulary import readings
from letterpress.model.storage.folder import read_model
from tests.harness import SHAKESPEARE, STORY, letterpress, serving
from tests.model import home_made
from tests.model.layouts import (
    HOME_MADE,
    LECTURE,
    MINIGPT,
    NAMELESS,
    NANOGPT,
    RASCHKA,
    TORCH_LAYERS,
    on_projections,
    state_dict,
)
from tests.oracle import Oracle

LETTERS = Oracle(SHAKESPEARE).letters
TRUE_SETTINGS = {
    "heads": 4,
    "activation": "gelu",
    "attention-scale": "head_size",
    "norm": "layer",
    "positions": "table",
}
TRUE_SETTINGS |= {"norm-place": "before", "token-scale": "one", "qkv-order": "qkv", "qkv-grouping": "whole"}
STOI = {letter: token for token, letter in enumerate(LETTERS)}


@pytest.fixture(autouse=True)
def files(own_folder_and_signals, play, monkeypatch):
    monkeypatch.setattr(evidence, "SAMPLE_TOKENS", (128, 512, 1024, 2048))
    monkeypatch.setattr(evidence, "FEWEST_TOKENS", 128)
    Path("play.txt").write_text(play)
    Path("letters.pkl").write_bytes(pickle.dumps({"vocab_size": 65, "itos": dict(enumerate(LETTERS))}))


def run_import(content, *options):
    if isinstance(content, bytes):
        Path("model.pt").write_bytes(content)
    else:
        torch.save(content, "model.pt")
    return letterpress("import", "model.pt", "--out", "out", "--force", *options)


def assert_imported(folder=SHAKESPEARE, text="ROMEO:\nWhat say"):
    np.testing.assert_allclose(Oracle(Path("out")).probabilities(text), Oracle(folder).probabilities(text), atol=1e-5)


def head_by_head(rows):
    return rows.unflatten(0, (3, 4, 32)).transpose(0, 1).flatten(0, 2)


def scaled_by_width(rows):
    return torch.cat([rows[:128] * 2, rows[128:]])


@pytest.mark.parametrize(
    ("names", "change", "left_open", "printed"),
    [
        (NANOGPT, torch.clone, "heads", "heads: 4, by loss"),
        (HOME_MADE, torch.clone, "activation", "a GELU by loss"),
        (NAMELESS, torch.clone, "qkv-order", "qkv order: qkv, by loss"),
        (TORCH_LAYERS, torch.clone, "norm-place", "norm place: before, by loss"),
        (
            TORCH_LAYERS | {"query_key_value": "self_attn.qkv"},
            head_by_head,
            "qkv-grouping",
            "qkv grouping: by_head, by loss",
        ),
        (LECTURE, scaled_by_width, "attention-scale", "attention scale: width, by loss"),
        (LECTURE, torch.clone, "attention-scale", "attention scale: head_size, by loss"),
    ],
)
def test_the_corpus_reveals_what_the_file_hides(names, change, left_open, printed):
    flags = [f"--{flag}={value}" for flag, value in TRUE_SETTINGS.items() if flag != left_open]
    output = run_import(state_dict(SHAKESPEARE, names, change=on_projections(change)), "--corpus", "play.txt", *flags)
    assert printed in " ".join(output.split())
    assert_imported()
    assert read_model(Path("out")).verification == "corpus"


def test_a_relu_model_with_a_module_for_each_head():
    with serving(STORY) as client:
        text = client.generate(max_tokens=3000, stride=32, seed=0)["text"]
    Path("story.txt").write_bytes(
        b"\xef\xbb\xbf" + (text + "".join(Oracle(STORY).letters)).replace("\n", "\r\n").encode()
    )
    assert "tied head" in run_import(state_dict(STORY, LECTURE, mask="sa.heads.0.tril"), "--corpus", "story.txt")
    assert_imported(STORY, "The sun")


def test_a_list_model_gets_its_start_and_end_token():
    Path("names.txt").write_text("ada\nbob\ncleo\ndora\nabel\n" * 20)
    letterpress(
        "train", "names.txt", "--out", "names", "--lines", "--steps", 60, "--blocks", 1, "--width", 16, "--untied"
    )
    options = ("--corpus", "names.txt", "--heads", 4, "--activation", "gelu")
    assert "lines; token 0" in run_import(state_dict(Path("names"), NANOGPT, mask="attn.bias"), *options)
    assert_imported(Path("names"), "ad")
    assert [name in read_model(Path("out")).known_lines for name in ("cleo", "leo")] == [True, False]


class Config:
    def __init__(self):
        self.n_head = 4


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
@pytest.mark.parametrize("config", [{"n_head": 4}, argparse.Namespace(num_heads=4), Config()])
def test_wrappers_prefixes_and_records(prefix, config):
    state = {prefix + name: tensor for name, tensor in state_dict(SHAKESPEARE, NANOGPT).items()}
    optimizer = {"state": {0: {"exp_avg": torch.zeros(3, 3)}}}
    wrapped = {
        "model_state_dict": state,
        "config": config,
        "stoi": STOI,
        "loss": np.float64(1.5),
        "optimizer": optimizer,
    }
    assert "4, recorded in the file" in run_import(wrapped)
    assert_imported()


@pytest.mark.parametrize("vocab", ["letters.pkl", "list.json", "stoi.json", "itos.json"])
def test_safetensors_that_kept_one_of_the_tied_matrices(vocab):
    Path("list.json").write_text(json.dumps(LETTERS))
    Path("itos.json").write_text(json.dumps({"itos": dict(enumerate(LETTERS))}))
    Path("stoi.json").write_text(json.dumps(STOI), "utf-8-sig")
    state = state_dict(SHAKESPEARE, NANOGPT)
    del state["transformer.wte.weight"]
    run_import(safetensors.torch.save(state), "--vocab", vocab, "--heads", 4)
    assert_imported()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("z", "s"), "64 distinct letters, but the model has 65"),
        (lambda text: text.replace("$", "~"), "vocabulary is wrong"),
        (lambda text: text.replace("Z", "0"), "vocabulary is wrong"),  # only the capitals shift
    ],
)
def test_a_wrong_vocabulary_is_refused(play, change, message):
    Path("play.txt").write_text(change(play))
    with pytest.raises(LetterpressError, match=message):
        run_import(state_dict(SHAKESPEARE, NANOGPT), "--corpus", "play.txt", "--heads", 4)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("transformer.h.1.attn.gate.weight", torch.ones(128, 128), "attn.gate"),
        ("transformer.h.1.attn.temperature", torch.tensor(2.0), "attn.temperature"),
        ("transformer.h.1.attn.bias", torch.ones(128, 128).tril().triu(-8), "attn"),  # a sliding window
        ("transformer.h.1.ln_1.running_mean", torch.ones(128), "running_mean"),
        ("transformer.segments.weight", torch.ones(2, 128), "segments"),
        ("transformer.h.1.ln_1.weight", torch.full((128,), torch.nan), "NaN"),
        ("transformer.h.1.mlp.c_fc.weight", torch.ones(1).expand(10**6, 10**6), "absurd"),
        ("transformer.h.1.mlp.c_fc.weight", torch.ones(500, 128), "does not fit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_no_tensor_is_ignored_or_trusted(name, tensor, message):
    with pytest.raises(LetterpressError, match=message):
        run_import(state_dict(SHAKESPEARE, NANOGPT) | {name: tensor}, "--vocab", "letters.pkl")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 3\n", "git lfs pull"),
        (b"<!DOCTYPE html><html>", "web page"),
        (b"", "empty"),
        (b"just some text", "neither"),
        (safetensors.torch.save({"a": torch.ones(9, 9)})[:-9], "truncated"),
        (torch.nn.Sequential(torch.nn.Linear(2, 2)), "bigram"),
        ({"token_embedding_table.weight": torch.randn(65, 65)}, "bigram"),
        ({"epoch": 3}, "no model weights"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_get_advice(content, message):
    with pytest.raises(LetterpressError, match=message):
        run_import(content, "--corpus", "play.txt")


def test_a_truncated_checkpoint():
    torch.save(state_dict(STORY, NANOGPT), "whole.pt")
    with pytest.raises(LetterpressError, match="truncated"):
        run_import(Path("whole.pt").read_bytes()[:100_000], "--corpus", "play.txt")


class LeavesAFile:
    def __reduce__(self):
        return open, ("ran", "w")


def test_code_in_a_file_never_runs():
    run_import(
        {"model": state_dict(SHAKESPEARE, NANOGPT), "extra": LeavesAFile()}, "--vocab", "letters.pkl", "--heads", 4
    )
    Path("letters.pkl").write_bytes(pickle.dumps(LeavesAFile()))
    with pytest.raises(LetterpressError, match="holds no vocabulary"):
        run_import(state_dict(SHAKESPEARE, NANOGPT), "--vocab", "letters.pkl")
    assert not Path("ran").exists()


def test_one_message_asks_for_all_that_nothing_decides(monkeypatch):
    torch.save(state_dict(SHAKESPEARE, HOME_MADE), "my model.pt")
    command = ["import", "my model.pt", "--vocab", "letters.pkl", "--out", "out"]
    monkeypatch.setattr(sys, "argv", ["letterpress", *command])
    with pytest.raises(LetterpressError) as refusal:
        letterpress(*command)
    offered = shlex.split(str(refusal.value).partition("run: letterpress")[2])
    answers = {"heads": 4, "activation": "gelu", "attention-scale": "head_size", "norm-place": "before"}
    answers |= {"token-scale": "one", "causal": "yes"}
    assert offered[:6] == command and offered[6::2] == [f"--{flag}" for flag in answers]
    assert all(str(answer) in choices for answer, choices in zip(answers.values(), offered[7::2], strict=True))
    letterpress(*command, *(f"--{flag}={answer}" for flag, answer in answers.items()))
    assert_imported()
    assert read_model(Path("out")).verification == "flags"


def test_torchs_own_layers_are_not_taken_to_be_causal():
    flags = [
        "--vocab",
        "letters.pkl",
        "--heads",
        4,
        "--activation",
        "gelu",
        "--norm-place",
        "before",
        "--token-scale",
        "one",
    ]
    with pytest.raises(LetterpressError, match="batch first.*--causal"):
        run_import(state_dict(SHAKESPEARE, TORCH_LAYERS), *flags)
    with pytest.raises(LetterpressError, match="serve the model as it is"):
        run_import(state_dict(SHAKESPEARE, TORCH_LAYERS), *flags, "--causal", "no")


@pytest.mark.parametrize(
    ("names", "activation", "sampler"),
    [(NANOGPT, "gelu", "multinomial"), (MINIGPT, "gelu", "cumulative"), (RASCHKA, "gelu_tanh", "multinomial")],
)
def test_a_known_layout_leaves_only_the_head_count_to_ask(names, activation, sampler):
    state = state_dict(SHAKESPEARE, names)
    if names is RASCHKA:
        kinds = {"weight": "scale", "bias": "shift"}
        state = {re.sub(r"(norm\d?\.)(\w+)", lambda end: end[1] + kinds[end[2]], name): state[name] for name in state}
    with pytest.raises(LetterpressError, match=r"settings: heads\. "):
        run_import(state, "--vocab", "letters.pkl")
    run_import(state, "--vocab", "letters.pkl", "--heads", 4)
    model = read_model(Path("out"))
    assert (model.architecture.activation, model.defaults.sampler) == (activation, sampler)
    assert model.verification == "known_layout"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("meta.pkl", pickle.dumps({"stoi": OrderedDict(STOI), "vocab_size": 65}, protocol=0)),
        ("meta.pkl", pickle.dumps({"stoi": defaultdict(int, STOI)}, protocol=5)),
        ("vocab.json", json.dumps(STOI).encode()),
    ],
    ids=["protocol 0", "defaultdict", "JSON"],
)
def test_a_vocabulary_beside_the_checkpoint_is_tried(name, content):
    Path(name).write_bytes(content)
    assert f"65 letters, from {name}" in run_import(state_dict(SHAKESPEARE, NANOGPT), "--heads", 4)
    assert_imported()


@pytest.mark.parametrize(
    "save",
    [
        partial(torch.save, pickle_protocol=4),
        partial(torch.save, _use_new_zipfile_serialization=False),
        lambda content, path: Path(path).write_bytes(pickle.dumps(content)),
        lambda content, path: Path(path).write_bytes(pickle.dumps(content, protocol=0)),
    ],
)
def test_every_way_of_saving_gives_the_same_tensors(save):
    wide = torch.randn(6, 8)
    state = {"view": wide[1:, ::2].T, "bfloat16": wide.bfloat16(), "half": torch.nn.Parameter(wide.half())}
    save({"model": state, "act": torch.nn.GELU("tanh"), "losses": defaultdict(list, train=[1.0])}, "model.pt")
    checkpoint = read_checkpoint(Path("model.pt"))
    assert {name: tensor.tolist() for name, tensor in checkpoint.tensors.items()} == {
        name: tensor.tolist() for name, tensor in state.items()
    }


def test_an_activation_saved_beside_the_weights_is_evidence():
    content = {"model": state_dict(SHAKESPEARE, NANOGPT), "config": {"n_head": 4, "act": torch.nn.GELU("tanh")}}
    assert "gelu_tanh, from the classes" in run_import(content, "--vocab", "letters.pkl")
    with pytest.raises(LetterpressError, match="Mish"):
        run_import(content | {"config": {"act": torch.nn.Mish}}, "--vocab", "letters.pkl")


def assert_same_logits(model, ids):
    ours, tokens = read_model(Path("out")), torch.tensor([ids])
    with torch.no_grad():
        torch.testing.assert_close(
            GPT.from_tensors(ours.architecture, ours.tensors)(tokens), model(tokens), atol=1e-4, rtol=0
        )


class TorchLayers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.pos, self.fc = torch.nn.Embedding(9, 8), torch.nn.Embedding(6, 8), torch.nn.Linear(8, 9)
        self.layer = torch.nn.TransformerEncoderLayer(8, 2, 16, 0, "gelu", layer_norm_eps=1e-2, batch_first=True)
        self.register_buffer("mask", torch.ones(6, 6).triu(1).bool(), persistent=False)

    def forward(self, tokens):
        return self.fc(self.layer(self.embed(tokens) + self.pos.weight, self.mask))


@pytest.mark.parametrize("as_bytes", [pickle.dumps, lambda model: model], ids=["pickle", "torch.save"])
def test_a_pickled_module_shows_its_settings_and_words_are_tokens(as_bytes):
    model, words = TorchLayers().eval(), ["<PAD>", "<UNK>", "To", "be,", "or", "not", "to", "be", "that"]
    Path("words.json").write_text(json.dumps(words))
    run_import(as_bytes(model), "--vocab", "words.json", "--token-scale", "one")
    assert_same_logits(model, [2, 3, 4, 5, 6, 7])
    assert read_model(Path("out")).tokenizer.encode("To be, or what") == [2, 3, 4, 1]


def trained_on(text, steps=150, **chosen):
    letters = sorted(set(text))
    ids = [letters.index(letter) for letter in text]
    Path("text.txt").write_text(text)
    model = home_made.trained(home_made.design(letters=len(letters), blocks=1, **chosen), ids, steps)
    state = {name.replace("layers.0", "qkv"): tensor for name, tensor in model.state_dict().items()}
    return model, state, ids[:12]


@pytest.mark.parametrize(
    ("chosen", "flags"),
    [
        ({"post_norm": True, "final_norm": False, "positions": "sinusoids"}, ["--window", 12]),
        ({"final_norm": "never called", "scaled_tokens": True}, []),
        ({"qk_norm": "layer"}, []),
        (
            {"rms": True, "gated": True, "positions": "pairs", "heads": (4, 2), "activation": "silu"},
            ["--window", 12, "--norm-epsilon", 1e-5, "--activation", "silu"],
        ),
    ],
)
def test_the_corpus_reveals_the_variants(play, chosen, flags):
    model, state, ids = trained_on(play[:900], **chosen)
    run_import(state, "--corpus", "text.txt", *flags)
    assert_same_logits(model, ids)


def with_a_final_norm_that_does_harm(model):
    model.shape.final_norm = True
    model.part.last_norm.weight.data.uniform_(0.8, 1.2)


def with_a_position_table_that_does_harm(model):
    model.shape.positions = "table"
    model.positions = model.part.positions = torch.nn.Embedding(model.shape.window, model.shape.width)
    model.positions.weight.data *= 0.3


def exchange_weights(one, other):
    for mine, theirs in zip(one.parameters(), other.parameters(), strict=True):
        mine.data, theirs.data = theirs.data, mine.data


def with_its_norms_exchanged(model):
    exchange_weights(model.blocks[0].norm1, model.blocks[0].norm2)


def with_the_halves_of_its_gate_exchanged(model):
    for parameter in model.blocks[0].mlp.up.parameters():
        parameter.data = parameter.data.roll(len(parameter) // 2, dims=0)


@pytest.mark.parametrize(
    ("chosen", "change", "flag", "answer"),
    [
        ({"post_norm": True, "final_norm": "never called"}, with_a_final_norm_that_does_harm, "final-norm", "used"),
        ({"positions": "none"}, with_a_position_table_that_does_harm, "positions", "table"),
        ({}, with_its_norms_exchanged, "attention-norm", "first"),
        ({"gated": "fused"}, with_the_halves_of_its_gate_exchanged, "gate", "first"),
    ],
)
def test_a_lower_loss_never_drops_or_moves_a_trained_tensor(play, chosen, change, flag, answer):
    """The model that the owner runs would predict better with one tensor left out or in another place."""
    model, _, ids = trained_on(play[:900], steps=100, **chosen)
    change(model)
    names = {"layers.0": "qkv", "norm1": "one_norm", "norm2": "another_norm"}  # these hint at no order
    state = {re.sub("|".join(names), lambda old: names[old[0]], name): it for name, it in model.state_dict().items()}
    known = TRUE_SETTINGS | {"activation": "relu", "attention-norm": "first"}
    known["norm-place"] = "after" if "post_norm" in chosen else "before"
    flags = ["--corpus", "text.txt", *(f"--{name}={value}" for name, value in known.items() if name != flag)]
    with pytest.raises(LetterpressError, match=rf"no reason to drop or move a trained tensor.* --{flag} {{{answer},"):
        run_import(state, *flags)
    assert not Path("out").exists()
    run_import(state, *flags, f"--{flag}", answer)
    assert_same_logits(model, ids)


def test_a_short_text_learnt_by_heart_is_enough(play):
    model, state, ids = trained_on(play[:179])
    run_import(state, "--corpus", "text.txt")
    assert_same_logits(model, ids)


@pytest.mark.parametrize(
    ("twist", "message"),
    [("no mask", "no causal mask|no setting fits well"), ("normed residuals", "residual path"), ("tanh", "tanh")],
)
def test_another_design_is_refused_although_its_tensors_fit(play, twist, message):
    _, state, _ = trained_on(play[:900], twist=twist)
    with pytest.raises(LetterpressError, match=message):
        run_import(state, "--corpus", "text.txt")


def test_a_corpus_whose_accents_were_taken_apart_still_gives_the_vocabulary():
    Path("text.txt").write_text("ne\u0301e a\u0300 e\u0300a")
    reading = readings(7, [], [Path("text.txt")], None, Path())[-1]
    assert "".join(reading.tokenizer.letters) == " aen\u00e0\u00e8\u00e9"


def test_a_poor_fit_is_refused(play):
    _, state, _ = trained_on(play, steps=5)
    with pytest.raises(LetterpressError, match="no setting fits well"):
        run_import(state, "--corpus", "text.txt")
