import argparse
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from letterpress.model.errors import LetterpressError
from letterpress.model.importing import evidence
from tests.harness import SHAKESPEARE, STORY, letterpress, serving
from tests.model.layouts import HOME_MADE, LECTURE, NAMELESS, NANOGPT, TORCH_LAYERS, on_projections, state_dict
from tests.oracle import Oracle

LETTERS = Oracle(SHAKESPEARE).letters


@pytest.fixture(autouse=True)
def files(own_folder_and_signals, play, monkeypatch):
    monkeypatch.setattr(evidence, "MOST_TOKENS", 1024)
    Path("play.txt").write_text(play)
    Path("meta.pkl").write_bytes(pickle.dumps({"vocab_size": 65, "itos": dict(enumerate(LETTERS))}))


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
    ("names", "change", "printed"),
    [
        (NANOGPT, torch.clone, "heads: 4, by loss"),
        (HOME_MADE, torch.clone, "a GELU by loss"),
        (NAMELESS, torch.clone, "layout: unknown"),
        (TORCH_LAYERS, head_by_head, "fused order: head by head, by loss"),
        (LECTURE, scaled_by_width, "attention scale: width, by loss"),
        (LECTURE, torch.clone, "attention scale: head_size, by loss"),
    ],
)
def test_the_corpus_reveals_what_the_file_hides(names, change, printed):
    output = run_import(state_dict(SHAKESPEARE, names, change=on_projections(change)), "--corpus", "play.txt")
    assert printed in " ".join(output.split())
    assert_imported()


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


class Config:
    def __init__(self):
        self.n_head = 4


@pytest.mark.parametrize("prefix", ["_orig_mod.", "module.", "module._orig_mod."])
@pytest.mark.parametrize("config", [{"n_head": 4}, argparse.Namespace(num_heads=4), Config()])
def test_wrappers_prefixes_and_records(prefix, config):
    state = {prefix + name: tensor for name, tensor in state_dict(SHAKESPEARE, NANOGPT).items()}
    stoi = {letter: token for token, letter in enumerate(LETTERS)}
    optimizer = {"state": {0: {"exp_avg": torch.zeros(3, 3)}}}
    wrapped = {
        "model_state_dict": state,
        "config": config,
        "stoi": stoi,
        "loss": np.float64(1.5),
        "optimizer": optimizer,
    }
    assert "4, recorded in the file" in run_import(wrapped)
    assert_imported()


@pytest.mark.parametrize("vocab", ["meta.pkl", "list.json", "stoi.json", "itos.json"])
def test_safetensors_that_kept_one_of_the_tied_matrices(vocab):
    Path("list.json").write_text(json.dumps(LETTERS))
    Path("itos.json").write_text(json.dumps({"itos": dict(enumerate(LETTERS))}))
    Path("stoi.json").write_text(json.dumps({letter: token for token, letter in enumerate(LETTERS)}), "utf-8-sig")
    state = state_dict(SHAKESPEARE, NANOGPT)
    del state["transformer.wte.weight"]
    run_import(safetensors.torch.save(state), "--vocab", vocab)
    assert_imported()


def test_it_asks_when_nothing_can_decide():
    state = state_dict(SHAKESPEARE, HOME_MADE)
    with pytest.raises(LetterpressError, match="give --corpus or --heads"):
        run_import(state, "--vocab", "meta.pkl")
    run_import(state, "--vocab", "meta.pkl", "--heads", 4, "--activation", "gelu")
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
        run_import(state_dict(SHAKESPEARE, NANOGPT) | {name: tensor}, "--vocab", "meta.pkl")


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
    run_import({"model": state_dict(SHAKESPEARE, NANOGPT), "extra": LeavesAFile()}, "--vocab", "meta.pkl")
    Path("meta.pkl").write_bytes(pickle.dumps(LeavesAFile()))
    with pytest.raises(LetterpressError, match="more than plain data"):
        run_import(state_dict(SHAKESPEARE, NANOGPT), "--vocab", "meta.pkl")
    assert not Path("ran").exists()


def test_a_post_norm_model_is_refused_although_its_tensors_fit(play):
    torch.manual_seed(0)
    nn, ids = torch.nn, torch.tensor([LETTERS.index(letter) for letter in play])
    layers = nn.ModuleList(nn.TransformerEncoderLayer(32, 2, 64, dropout=0, batch_first=True) for _ in range(2))
    parts = {
        "embed": nn.Embedding(65, 32),
        "pos": nn.Embedding(16, 32),
        "norm": nn.LayerNorm(32),
        "fc": nn.Linear(32, 65),
    }
    net, mask = nn.ModuleDict(parts | {"layers": layers}), nn.Transformer.generate_square_subsequent_mask(16)
    optimizer = torch.optim.Adam(net.parameters(), 1e-2)
    for _ in range(200):
        rows = ids[torch.randint(len(ids) - 17, (32, 1)) + torch.arange(17)]
        hidden = layers[1](layers[0](net.embed(rows[:, :-1]) + net.pos.weight, mask), mask)
        optimizer.zero_grad()
        nn.functional.cross_entropy(net.fc(net.norm(hidden)).mT, rows[:, 1:]).backward()
        optimizer.step()
    with pytest.raises(LetterpressError, match="LayerNorm after each residual sum"):
        run_import(net.state_dict(), "--corpus", "play.txt", "--heads", 2, "--activation", "relu")
