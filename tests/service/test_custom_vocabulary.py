"""A live model with its owner's encode and decode, against the owner's own loop."""

import re

import pytest
import torch

import letterpress
from tests.model.vocabularies import CUSTOM, PROMPTS

WINDOW = 16


def bigram(size):
    table = torch.randn(size, size, generator=torch.Generator().manual_seed(0))
    return lambda tokens: table[tokens]


def own_loop(model, vocabulary, prompt, count, seed):
    torch.manual_seed(seed)
    tokens = torch.as_tensor(vocabulary.encode(prompt)).flatten().tolist()
    before = vocabulary.decode(tokens)
    for _ in range(count):
        tokens.append(torch.multinomial(model(torch.tensor([tokens[-WINDOW:]]))[:, -1].softmax(-1), 1).item())
    return vocabulary.decode(tokens)[len(before) :]


@pytest.mark.parametrize("name", [name for name in CUSTOM if name != "ids that do not decode"])
def test_the_owners_text_whole_streamed_and_up_to_a_stop(name):
    vocabulary = CUSTOM[name][0]()
    model = bigram(vocabulary.size)
    with letterpress.load(model, vocabulary, window=WINDOW) as gpt:
        for seed, prompt in enumerate([PROMPTS[0], " ".join([PROMPTS[1]] * 70)]):
            expected = own_loop(model, vocabulary, prompt, 40, seed)
            settings = {"max_tokens": 40, "seed": seed, "temperature": 1}
            assert gpt.generate(prompt, **settings).text == expected
            assert "".join(gpt.stream(prompt, **settings)) == expected
            stop = re.findall("[a-z]", expected)[-1]
            assert gpt.generate(prompt, stop=stop, **settings).text == expected.partition(stop)[0]


@pytest.mark.parametrize("name", ["letters", "ids that do not decode", "byte pairs", "a decoder that strips"])
def test_patterns_scores_and_the_keyboard(name):
    vocabulary = CUSTOM[name][0]()
    model = bigram(vocabulary.size + 5)
    with letterpress.load(model, vocabulary, window=WINDOW) as gpt:
        assert re.fullmatch(" [a-e]{3}é ", gpt.generate("the", pattern=" [a-e]{3}é ", seed=0).text)
        tokens = vocabulary.encode("the fox")
        logprobs = model(torch.tensor(tokens))[:, : vocabulary.size].log_softmax(-1)
        expected = logprobs[range(len(tokens) - 1), tokens[1:]].tolist()
        assert gpt.score("the fox").logprobs == pytest.approx([None, *expected], abs=1e-5)
        assert gpt.next_letter("the fo", allowed="x").letter == "x"
        assert all(each.word.startswith("fo") for each in gpt.complete_word("the fo", count=2).words)


def test_an_unknown_word_is_named_or_skipped():
    vocabulary = CUSTOM["words"][0]()
    with letterpress.load(bigram(vocabulary.size), vocabulary, window=WINDOW) as gpt:
        with pytest.raises(letterpress.LetterpressError, match="'zebra' at position 4"):
            gpt.generate("the zebra fox")
        skipping = gpt.generate("the fox zebra", unknown="skip", seed=0)
        assert (skipping.text, skipping.prompt_changes.skipped) == (gpt.generate("the fox", seed=0).text, ["zebra"])
