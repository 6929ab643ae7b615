"""/score, /complete-word and /inspect."""

import math

import numpy as np
import pytest

from tests.harness import random_model, serving
from tests.oracle import Oracle, softmax


@pytest.mark.parametrize(("lines", "stride"), [(False, 1), (False, 7), (True, 1)])
def test_score_follows_the_window_along_the_text(tmp_path, lines, stride):
    folder, text = random_model(tmp_path / "model", lines=lines), "all is done, one line. " * 3
    oracle = Oracle(folder)
    ids = oracle.ids(text)
    expected = [math.log(softmax(oracle.scores(ids[:end], stride))[ids[end]]) for end in range(1, len(ids))]
    with serving(folder) as client:
        reply = client.ask("/score", text=text, stride=stride)
        assert client.ask("/score", text="")["logprobs"] == []
    assert reply["logprobs"] == pytest.approx([None] * (not lines) + expected, abs=1e-4)
    assert reply["bits_per_letter"] == pytest.approx(-np.mean(expected) / math.log(2), rel=1e-5)
    assert reply["perplexity"] == pytest.approx(math.exp(-np.mean(expected)), rel=1e-5)
    assert reply["tokens"] == list(text)


def every_word(oracle, prompt, ending="", probability=1.0):
    p = dict(zip(oracle.letters, oracle.probabilities(prompt + ending), strict=True))
    yield (
        prompt.split(" ")[-1] + ending,
        probability * sum(value for letter, value in p.items() if not letter.isalnum()),
    )
    for letter in "ab5" if len(ending) < 5 else "":
        yield from every_word(oracle, prompt, ending + letter, probability * p[letter])


@pytest.mark.parametrize("slots", [1, 3, 64])
@pytest.mark.parametrize("prompt", ["a", "5", "5ab ", "ab 5a b", "ab5 ab5 ab5 ab"])
def test_complete_word_equals_an_exhaustive_search(tmp_path, prompt, slots):
    folder = random_model(tmp_path / "model", letters="\n .ab5", window=8, tied=False)
    words = sorted((each for each in every_word(Oracle(folder), prompt) if each[0]), key=lambda each: -each[1])[:8]
    with serving(folder, max_batch=slots) as client:
        found = client.ask("/complete-word", prompt=prompt, count=8)["words"]
    assert [each["word"] for each in found] == [word for word, _ in words]
    assert [each["probability"] for each in found] == pytest.approx([probability for _, probability in words], rel=1e-4)


def test_my_good_lord(client):
    assert client.ask("/complete-word", prompt="my good lo")["words"][0]["word"] == "lord"


@pytest.mark.parametrize("length", [1, 40, 200])
def test_inspect_matches_the_definition(client, oracle, play, length):
    reply, seen = client.ask("/inspect", prompt=play[:length]), play[:length][-128:]
    _, attention, lengths = oracle.run(oracle.ids(seen))
    assert (reply["tokens"], reply["unfinished"]) == (list(seen), [])
    np.testing.assert_allclose(reply["attention"], attention, atol=1e-4)
    np.testing.assert_allclose(reply["vector_lengths"], lengths, rtol=1e-4)


def test_an_apostrophe_or_an_accent_alone_is_no_word(tmp_path):
    with serving(random_model(tmp_path / "model", letters="\n 'a\ufe0f")) as client:
        reply = client.ask("/complete-word", prompt="a \ufe0f", count=10)
    assert reply["typed"] == "" and len(reply["words"]) == 10
    assert all("a" in each["word"] and each["word"][0] != "\ufe0f" for each in reply["words"])
