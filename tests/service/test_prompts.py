"""Typed text: what the model reads of it, what is refused, and where a sample stops."""

import json
import random

import numpy as np
import pytest
import tokenizers
from safetensors.numpy import load_file

import letterpress
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.model import Defaults, Model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.tokenizers.subwords import SubwordTokenizer
from letterpress.model.tokenizers.words import from_definition, word_definition
from letterpress.service.core import long_texts
from tests.harness import random_model, serving
from tests.oracle import Oracle

LINE = "all is done, one line. "


@pytest.mark.parametrize(
    ("letters", "typed", "spelt"),
    [
        ("fineFI", "\ufb01ne", "fine"),
        ("straeS", "stra\u00dfe", "strasse"),
        ("STRAEs", "STRA\u1e9eE", "STRASSE"),
        ("FINE", "\ufb01ne", "FINE"),
        ("iI", "\u0130", "I"),
    ],
)
def test_a_letter_that_is_spelt_out_keeps_its_case(letters, typed, spelt):
    assert LetterTokenizer(letters).spell(typed).text == spelt


@pytest.mark.parametrize("stop", ["\t", "\u00e9", "\u2019", "\u00a0"])
def test_a_stop_that_the_model_cannot_write_stops_nothing(client, stop):
    assert client.generate(seed=1, stop=stop) == client.generate(seed=1)


@pytest.mark.parametrize(
    ("letters", "typed", "written"),
    [
        ("ab\n", "\r\n", "\n"),
        ("ab\r\n", "a\n", "a\r\n"),
        ("ab\u00e9", "e\u0301", "\u00e9"),
        ("ae\u0301", "\u00e9", "e\u0301"),
    ],
)
def test_a_stop_matches_whatever_its_line_end_and_composition(tmp_path, letters, typed, written):
    with letterpress.load(random_model(tmp_path / "model", letters)) as gpt:
        settings = {"prompt": "a", "seed": 1, "temperature": 50}
        whole, stopped = gpt.generate(**settings).text, gpt.generate(**settings, stop=typed).text
    assert written in whole and stopped == min(whole.split(written)[0], whole.split(typed)[0], key=len)


@pytest.mark.parametrize("route", ["/generate", "/next-letter", "/complete-word", "/inspect"])
@pytest.mark.parametrize("back", [128, 500, 9000])
def test_an_unknown_letter_that_the_model_cannot_see_is_no_reason_to_refuse(client, play, route, back):
    seed = {"seed": 1} if route in ("/generate", "/next-letter") else {}
    reply, clean = (client.ask(route, prompt=start + play[:back], **seed) for start in ("Act 1", "Act "))
    assert reply["prompt_changes"].pop("skipped") == ["1"] and clean["prompt_changes"].pop("skipped") == []
    assert reply == clean


def test_one_that_it_would_see_is_named_with_its_own_place(client, play):
    for before in (play[:5], play[:9000]):
        message = client.refusal("/next-letter", prompt="2" * 200 + before + "1" + play[:127])["message"]
        assert f"'1' at position {200 + len(before)}" in message
    assert "'1' at position 0" in client.refusal("/score", text="1" + play[:9000])["message"]


@pytest.mark.parametrize("stride", [1, 7])
def test_a_long_prompt_read_in_pieces_equals_the_plain_loop(odd_folder, stride):
    typed = (LINE + "cafe\u0301\r\n") * 1000
    with serving(odd_folder) as client:
        for end in (4095, 4097, 12_301, 30_000):
            spelt = typed[:end].replace("\u0301", "").replace("\r\n", "\n").replace("\r", "\n")
            reply = client.generate(prompt=typed[:end], stride=stride, seed=1, max_tokens=30)
            assert reply["text"] == Oracle(odd_folder).generate(spelt, 30, 1, stride=stride)
            assert reply["usage"]["prompt_tokens"] == len(spelt)


@pytest.mark.parametrize("kind", [tokenizers.ByteLevelBPETokenizer, tokenizers.SentencePieceBPETokenizer])
def test_the_pieces_of_a_long_text_add_up_to_the_whole_texts_subwords(kind, monkeypatch):
    chooser, library = random.Random(0), kind()
    text = "".join(chooser.choices(["the", " ", "  ", "\n", "re", "'s", ".", "\u65e5\u672c", "\u3002", "42"], k=5000))
    library.train_from_iterator([text], 400, show_progress=False)
    tokenizer = SubwordTokenizer(json.loads(library.to_str()))
    monkeypatch.setattr(long_texts, "PIECE", 100)
    spans = list(long_texts.pieces(text, tokenizer))
    tokens = [long_texts.encode_after(text[:start], text[start:end], tokenizer) for start, end in spans]
    assert len(spans) > 20 and sum(tokens, []) == library.encode(text).ids


def test_the_pieces_of_a_long_text_add_up_to_the_whole_texts_words(monkeypatch):
    words = ["whether", "isn't", "nobler,", "to"]
    tokenizer, ids = from_definition(word_definition(words), None, []), random.Random(0).choices(range(4), k=2000)
    text = " ".join(words[token] for token in ids)
    monkeypatch.setattr(long_texts, "PIECE", 100)
    spans = list(long_texts.pieces(text, tokenizer))
    tokens = [long_texts.encode_after(text[:start], text[start:end], tokenizer) for start, end in spans]
    assert len(spans) > 20 and sum(tokens, []) == ids


def test_a_model_of_lines_reads_only_the_last_line(tmp_path):
    with serving(random_model(tmp_path / "names", lines=True)) as client:
        for before, last in [("emma\n", ""), ("emma\nolga\r\n", "sa"), ("emma\n" * 2000, LINE)]:
            reply = client.generate(prompt=before + last, seed=3, n=4, stride=4)
            alone = client.generate(prompt=last, seed=3, n=4, stride=4)
            assert reply["samples"] == alone["samples"]
            assert reply["prompt_changes"]["outside_window"] >= len(before.replace("\r", "")) - 1
        assert client.ask("/next-letter", prompt="9\nem", seed=1)["candidates"]
        lines = [client.ask("/score", text=line)["logprobs"] for line in ("emma\n", "\nolga\n", "sa")]
        assert client.ask("/score", text="emma\nolga\nsa")["logprobs"] == lines[0] + lines[1][1:] + lines[2]


def test_a_folders_own_stride_and_sampler_are_the_defaults(odd_folder, tmp_path):
    model = read_model(odd_folder)
    model.defaults = Defaults(stride=5, sampler="multinomial")
    write_model(model, tmp_path / "own")
    with letterpress.load(tmp_path / "own") as own, letterpress.load(odd_folder) as plain:
        assert own.generate(seed=1).text == plain.generate(seed=1, stride=5, sampler="multinomial").text
        assert own.generate(seed=1, stride=1, sampler="cumulative").text == plain.generate(seed=1).text


def test_weights_that_overflow_on_one_letter_fail_that_request_alone(tmp_path):
    folder = random_model(tmp_path / "model", tied=False)
    model, tensors = read_model(folder), load_file(folder / "model.safetensors")
    tensors["token_table.weight"][model.tokenizer.encode("p")] = np.float32(3e38)
    write_model(Model(model.architecture, model.tokenizer, tensors), tmp_path / "spoilt")
    harmless = {"prompt": "all is", "allowed": "abc ", "seed": 1}
    with serving(tmp_path / "spoilt", threads=1, max_batch=4) as client:
        expected = client.generate(**harmless)
        connections = [client.begin(**harmless | ({"prompt": "all is p"} if index % 3 else {})) for index in range(30)]
        statuses = [connection.recv(12)[-3:] for connection in connections]
        assert statuses == [b"422" if index % 3 else b"200" for index in range(30)]
        for route in ("/generate", "/next-letter", "/complete-word", "/inspect"):
            assert client.refusal(route, prompt="p")["code"] == "model_overflow"
        assert client.generate(**harmless) == expected and client.get("/health").status_code == 200
