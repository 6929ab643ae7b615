"""/complete-line, against brute force over all lines."""

import numpy as np
import pytest
import tokenizers
import torch

import letterpress
from letterpress.service.search import budget
from tests.harness import random_model, serving
from tests.oracle import Oracle

LONGEST = 9  # letters that brute force adds to a prompt


@pytest.fixture(scope="module", params=[True, False], ids=["lines", "running text"])
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "small"
    return random_model(folder, letters="\na ", lines=request.param, window=8, tied=False)


def likeliest_lines(oracle, prompt, count):
    lines, unfinished = {}, {"": 1.0}
    context = prompt or "\n" * (oracle.start is None)
    for _ in range(LONGEST + 1):
        endings, unfinished = unfinished, {}
        for ending, probability in endings.items():
            line_break, *others = probability * oracle.probabilities(context + ending)
            lines[prompt + ending] = line_break
            unfinished |= {ending + letter: each for letter, each in zip(oracle.letters[1:], others, strict=True)}
    best = sorted((each for each in lines.items() if each[0].strip()), key=lambda each: -each[1])[:count]
    assert max(unfinished.values()) < best[-1][1], "a longer line could be among them"
    return best


def assert_equal(found, expected):
    assert [line for line, _ in found] == [line for line, _ in expected]
    assert [each for _, each in found] == pytest.approx([each for _, each in expected], rel=1e-4)


@pytest.mark.parametrize("prompt", ["", "a", "a aa  a a"])
def test_it_equals_brute_force_however_far_its_branches_run(folder, prompt, monkeypatch):
    expected = likeliest_lines(Oracle(folder), prompt, 8)
    for slots, run_surprise in [(64, budget.RUN_SURPRISE), (64, 0), (64, 100), (1, 100)]:
        monkeypatch.setattr(budget, "RUN_SURPRISE", run_surprise)
        with serving(folder, max_batch=slots) as client:
            reply = client.ask("/complete-line", prompt=prompt, count=8)
            assert client.metric("generated_tokens_total") == 0
            client.assert_idle()
        assert_equal([(each["line"], each["probability"]) for each in reply["lines"]], expected)
        assert (reply["typed"], reply["limit_reached"]) == (prompt, False)


@pytest.mark.parametrize("prompt", ["", "a", "ab", "bab", "ba"])
def test_on_subwords_a_line_may_begin_and_end_inside_a_token(prompt):
    pieces = ["<|endoftext|>", "\n", "a", "b", "ab", "c", "c\n", "ac\n", "ac", "<unk>"]
    merges = [("a", "b"), ("a", "c"), ("ac", "\n"), ("c", "\n")]
    vocabulary = tokenizers.Tokenizer(tokenizers.models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    vocabulary.decoder = tokenizers.decoders.Fuse()
    vocabulary.add_special_tokens([pieces[0], pieces[-1]])
    following = np.random.default_rng(0).uniform(0.1, 1, (len(pieces), len(pieces)))
    following[2, [3, 5, 6]] = following[[5, 8], 1] = following[:, 0] = 1e-20  # so that each line has one spelling
    following /= following.sum(1, keepdims=True)

    lines, begun, unfinished = {}, 0.0, [("", 0, 1.0)]
    for _ in range(7):
        paths, unfinished = unfinished, []
        for text, last, before in paths:
            for token, piece in enumerate(pieces[1:], 1):
                longer, probability = text + piece, before * following[last, token]
                begun += probability * (longer.startswith(prompt) and len(text) < len(prompt))
                if piece.endswith("\n") and longer.startswith(prompt) and longer != "\n":
                    lines[longer[:-1]] = lines.get(longer[:-1], 0) + probability
                elif piece.isalpha():
                    unfinished.append((longer, token, probability))
    expected = sorted(((line, each / (begun or 1)) for line, each in lines.items()), key=lambda each: -each[1])[:6]

    with letterpress.load(lambda tokens: torch.tensor(following).log()[tokens], vocabulary, window=16) as gpt:
        found = gpt.complete_line(prompt, count=6)
    assert_equal([(each.line, each.probability) for each in found.lines], expected)


def test_only_the_last_line_is_completed_and_banned_lines_give_way(folder):
    with letterpress.load(folder) as gpt:
        first, *others = gpt.complete_line("aa\r\na", count=4).lines
        reply = gpt.complete_line("aa\r\na", count=3, banned=first.line)
    assert (reply.typed, reply.lines) == ("a", others)


@pytest.mark.parametrize("limit", ["MAX_STEPS", "MAX_READ_WORK"])
def test_a_search_says_that_it_reached_its_limit(odd_folder, monkeypatch, limit):
    monkeypatch.setattr(budget, limit, 8)
    with serving(odd_folder) as client:
        for route, field in [("/complete-line", "lines"), ("/complete-word", "words")]:
            reply = client.ask(route, prompt="a", count=50)
            assert reply["limit_reached"] and 0 < len(reply[field]) < 50


def test_a_long_line_comes_back_whole_up_to_a_limit(folder):
    with serving(folder) as client:
        (line,) = client.ask("/complete-line", prompt="aa\n" * 3000 + "a " * 2048, count=1)["lines"]
        assert line["line"].startswith("a " * 2048)
        assert "at most 4,096" in client.refusal("/complete-line", prompt="a" * 4097)["message"]
