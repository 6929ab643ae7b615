"""GPT-2's architecture and subwords, against transformers. A tiny random one needs no download."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tokenizers
import torch
import transformers

from letterpress.model.locating import open_model
from tests.harness import letterpress, serving

PROMPTS = ["The quick brown fox", "naïve café — 日本語 😀", "a\n\nb  "]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, subwords = tmp_path_factory.mktemp("models") / "tiny-gpt2", tokenizers.ByteLevelBPETokenizer()
    text = ["the then there these other quick brown fox café 日本語 😀 naïve"] * 9
    subwords.train_from_iterator(text, 320, special_tokens=["<|endoftext|>"], show_progress=False)
    torch.manual_seed(0)
    sizes = {"vocab_size": subwords.get_vocab_size(), "n_positions": 48, "n_embd": 24, "n_layer": 2, "n_head": 3}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)
    subwords.save(str(folder / "tokenizer.json"))
    subwords.save_model(str(folder))
    return folder


class Reference:
    def __init__(self, name):
        self.model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        self.model.eval().requires_grad_(False)
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    def continuation(self, ids, **settings):
        new = self.model.generate(torch.tensor([ids]), max_new_tokens=20, **settings)[0, len(ids) :]
        return self.tokenizer.decode(new, skip_special_tokens=True, clean_up_tokenization_spaces=False)

    def logprobs(self, ids):
        return self.model(torch.tensor([ids])).logits[0].double().log_softmax(-1).numpy()


@pytest.fixture(scope="module")
def tiny(folder):
    with serving(folder) as client:
        yield client


def assert_equals_transformers(client, reference):
    for prompt in PROMPTS:
        ids = reference.tokenizer.encode(prompt)
        expected = reference.logprobs(ids)[range(len(ids) - 1), ids[1:]]
        assert client.ask("/score", text=prompt)["logprobs"] == pytest.approx([None, *expected], abs=1e-3)
        text = reference.continuation(ids, do_sample=False)
        assert client.generate(prompt=prompt, max_tokens=20, temperature=0)["text"] == text
        for seed, settings in enumerate([{"temperature": 1.0, "top_k": 50}, {"temperature": 0.7, "top_p": 0.9}]):
            torch.manual_seed(seed)
            text = reference.continuation(ids, do_sample=True, **{"top_k": 0} | settings)
            assert client.generate(prompt=prompt, max_tokens=20, seed=seed, **settings)["text"] == text


def assert_same_bits_under_load(client):
    def ask(seed):
        return client.ask(
            "/v1/completions", prompt=PROMPTS[seed % 3] * (1 + seed), seed=seed, logprobs=2, max_tokens=8
        )["choices"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == list(map(ask, range(8)))


def test_scores_and_greedy_and_sampled_text(tiny, folder):
    assert_equals_transformers(tiny, Reference(folder))
    assert_same_bits_under_load(tiny)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "openai-community/gpt2"])
def test_the_real_models(name):
    with serving(name) as client:
        assert_equals_transformers(client, Reference(name))
        assert_same_bits_under_load(client)
        assert client.ask("/next-letter", prompt="The United States of Ameri", temperature=0)["letter"] == "c"
        assert client.ask("/complete-word", prompt="The United States of Ameri")["words"][0]["word"] == "America"
        emoji = {"prompt": "😀😀😀😀😀😀", "temperature": 0, "max_tokens": 10}
        assert client.streamed_text(**emoji) == client.generate(**emoji)["text"]
        assert client.generate(prompt=" the" + " cat and the dog" * 257 + " ran", max_tokens=8, temperature=0)["text"]


@pytest.mark.hub
def test_a_real_llama_and_its_chat_template():
    name, messages = "HuggingFaceTB/SmolLM2-135M-Instruct", [{"role": "user", "content": "What is 12 + 30? Explain."}]
    reference = Reference(name)
    ids = reference.tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    expected = reference.logprobs(ids)[range(len(ids) - 1), ids[1:]]
    with serving(name) as client:
        scored = client.ask("/score", text=reference.tokenizer.decode(ids))
        assert scored["logprobs"] == pytest.approx([None, *expected], abs=1e-3)
        reply = client.ask("/v1/chat/completions", messages=messages, temperature=0, max_tokens=20)
    assert reply["choices"][0]["message"]["content"] == reference.continuation(ids, do_sample=False)


def test_streams_keep_characters_whole_and_stops_cross_tokens(tiny):
    for seed in range(10):
        body = {"prompt": "日本", "seed": seed, "max_tokens": 200}
        text = tiny.generate(**body)["text"]
        assert tiny.streamed_text(**body) == text
        for stop in [pair for pair in map("".join, zip(text, text[1:], strict=False)) if "\ufffd" not in pair][5:6]:
            assert (
                tiny.streamed_text(**body, stop=stop) == tiny.generate(**body, stop=stop)["text"] == text.split(stop)[0]
            )


def test_the_end_token_ends_a_sample(tiny):
    samples = tiny.generate(n=32, seed=0, max_tokens=300, temperature=3, stride=24)["samples"]
    assert "stop" in {sample["finish_reason"] for sample in samples}
    assert not any("endoftext" in sample["text"] for sample in samples)


@pytest.mark.parametrize(("before", "word"), [("the quick", " ther"), ("other", " "), ("fox", " bro")])
def test_next_letter_adds_up_every_token_that_continues_the_word(tiny, folder, before, word):
    reference, expected = Reference(folder), Counter()
    context, own = reference.tokenizer.encode(before), reference.tokenizer.encode(word)
    probabilities, path = np.exp(reference.logprobs(context + own)[len(context) - 1 :]), 1.0
    for kept, line in enumerate(probabilities):
        for token in range(1, len(line)):
            text = reference.tokenizer.decode([*own[:kept], token])
            if text.startswith(word) and text != word:
                expected[text[len(word)]] += path * line[token]
        path *= line[own[kept]] if kept < len(own) else 0
    reply = tiny.ask("/next-letter", prompt=before + word, allowed="abcdefghijklmnopqrstuvwxyz")
    total = sum(expected[letter] for letter in "abcdefghijklmnopqrstuvwxyz")
    for candidate in reply["candidates"]:
        assert candidate["probability"] == pytest.approx(expected[candidate["letter"]] / total, rel=1e-3)


@pytest.mark.parametrize("prompt", ["", "th", "日本", "the quick " * 30])
def test_every_route_works(tiny, prompt):
    assert all(len(each["letter"]) <= 1 for each in tiny.ask("/next-letter", prompt=prompt)["candidates"])
    words = tiny.ask("/complete-word", prompt=prompt, count=2)["words"]
    assert len(words) == 2 and all(each["word"].startswith(prompt.split(" ")[-1]) for each in words)
    (line,) = tiny.ask("/complete-line", prompt=prompt, count=1, stride=24)["lines"]
    assert line["line"].startswith(prompt) and "\n" not in line["line"]
    assert "".join(tiny.ask("/inspect", prompt=prompt)["tokens"]).endswith(prompt[-20:])
    assert tiny.ask("/detokenize", **tiny.ask("/tokenize", prompt=prompt))["prompt"] == prompt
    assert tiny.refusal("/generate", allowed="ab")["param"] == "allowed"


def test_a_folder_imports_with_or_without_tokenizer_json(tiny, folder):
    (shutil.copytree(folder, Path("older")) / "tokenizer.json").unlink()
    letterpress("import", "older", "--out", "out")
    with serving("out") as client:
        assert client.generate(prompt=PROMPTS[1], seed=1)["text"] == tiny.generate(prompt=PROMPTS[1], seed=1)["text"]


def test_a_nanogpt_checkpoint_loses_its_padding_ids(folder):
    state = {
        name: tensor.T if ".c_" in name and tensor.ndim == 2 else tensor
        for name, tensor in Reference(folder).model.state_dict().items()
    }
    state["transformer.wte.weight"] = state["lm_head.weight"] = torch.cat(
        [state["lm_head.weight"], torch.full((47, 24), 9.0)]
    )
    torch.save({"model": state, "model_args": {"n_head": 3}}, "ckpt.pt")
    letterpress("import", "ckpt.pt", "--vocab", folder / "tokenizer.json", "--activation", "gelu_tanh", "--out", "out")
    ours, theirs = open_model("out"), open_model(str(folder))
    assert (ours.checksum, ours.tokenizer.ends, ours.padding_ids) == (theirs.checksum, (0,), 47)
