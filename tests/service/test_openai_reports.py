"""Under /v1, nothing is dropped in silence, and offsets and fingerprints mean what they say."""

import dataclasses
import json
import shutil

import pytest

from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Defaults
from tests.harness import serving
from tests.model.vocabularies import byte_level
from tests.service.chat_models import chat_model

WINDOW = 48
CHAT = "/v1/chat/completions"


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "llama"
    model, tokenizer = chat_model(folder, WINDOW)
    with serving(folder) as client:
        client.folder, client.model, client.tokenizer = folder, model, tokenizer
        yield client


def chat_of(llama, length):
    """Messages that transformers turns into so many tokens, and those tokens."""
    for words in range(length):
        messages = [{"role": "system", "content": "the"}, {"role": "user", "content": " ".join(["fox"] * words)}]
        prompt = llama.tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
        if prompt["input_ids"].shape[1] == length:
            return messages, prompt
    raise AssertionError(length)


@pytest.mark.parametrize("length", [128, 129, 300])
def test_a_prompt_longer_than_the_window_is_reported(client, length):
    expected = {"replaced": {}, "skipped": [], "outside_window": length - 128} if length > 128 else None
    prompt = "a" * length
    for route, body in (
        ("/v1/completions", {"prompt": prompt}),
        (CHAT, {"messages": [{"role": "user", "content": prompt}]}),
    ):
        assert client.ask(route, max_tokens=1, **body).get("prompt_changes") == expected
        assert client.events(route, max_tokens=1, **body)[0].get("prompt_changes") == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("length", [WINDOW + 1, WINDOW + 20, 3 * WINDOW])
def test_a_chat_that_outgrows_the_window_is_refused(llama, length, stream):
    error = llama.refusal(CHAT, 400, messages=chat_of(llama, length)[0], stream=stream)
    assert (error["code"], error["param"]) == ("context_length_exceeded", "messages")
    assert f"is {WINDOW} tokens. The prompt has {length};" in error["message"]


@pytest.mark.parametrize("limit", [{}, {"max_tokens": 100}])
@pytest.mark.parametrize("length", [WINDOW - 6, WINDOW])
def test_a_reply_ends_before_it_would_push_the_system_message_out(llama, length, limit):
    messages, prompt = chat_of(llama, length)
    written = llama.model.generate(**prompt, max_length=WINDOW + 1, do_sample=False)[0, length:]
    reply = llama.ask(CHAT, messages=messages, temperature=0, logprobs=True, **limit)
    (choice,) = reply["choices"]
    assert (choice["finish_reason"], reply["usage"]["completion_tokens"]) == ("length", len(written))
    pieces = llama.service.registry.pick(None).tokenizer.pieces
    assert [bytes(each["bytes"]) for each in choice["logprobs"]["content"]] == [pieces[token] for token in written]
    error = llama.refusal(CHAT, 400, messages=messages, min_tokens=len(written) + 1, **limit)
    assert error["code"] == "context_length_exceeded"


def test_letters_that_a_chats_tokenizer_lacks_are_reported_or_refused(tmp_path):
    _, tokenizer = chat_model(
        tmp_path / "llama", 4096, "<s>{{ messages[0].content }}", byte_level(whole_alphabet=False)
    )
    with serving(tmp_path / "llama") as client:
        for text in ("the # fox", "the fox " * 600 + "#"):
            body = {"messages": [{"role": "user", "content": text}], "max_tokens": 0}
            reply, known = client.ask(CHAT, **body), tokenizer.encode("<s>" + text.replace("#", ""))
            assert (reply["prompt_changes"]["skipped"], reply["usage"]["prompt_tokens"]) == (["#"], len(known))
            assert client.refusal(CHAT, 400, unknown="error", **body)["code"] == "unknown_letter"


@pytest.mark.parametrize("prompt", ["the end the", "The quick\nfox, and the dog", "Zebra"])
def test_offsets_are_places_in_the_text(llama, prompt):
    places = llama.tokenizer(prompt, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    body = {"prompt": prompt, "echo": True, "logprobs": 0, "max_tokens": 6, "seed": 1, "pattern": "[a-z ]{40}"}
    (choice,) = llama.ask("/v1/completions", **body)["choices"]
    tokens, offsets = choice["logprobs"]["tokens"], choice["logprobs"]["text_offset"]
    assert offsets[: len(places) + 1] == [start for start, _ in places] + [len(prompt)]
    for token, offset in list(zip(tokens, offsets, strict=True))[len(places) :]:
        assert choice["text"].startswith(token, offset)
    chunks = llama.events("/v1/completions", **body)
    assert [offset for chunk in chunks for offset in chunk["choices"][0]["logprobs"]["text_offset"]] == offsets


def fingerprints(folder, **settings):
    with serving(folder, **settings) as client:
        return client.ask("/v1/completions", max_tokens=0)["system_fingerprint"], client.get("/model").json()[
            "fingerprint"
        ]


def test_the_system_fingerprint_differs_where_the_text_may(odd_folder, tmp_path):
    model = read_model(odd_folder)
    changes = [{"defaults": Defaults(stride=2)}, {"defaults": Defaults(sampler="multinomial")}]
    for index, change in enumerate([*changes, {"known_lines": KnownLines.of(["a"])}]):
        write_model(dataclasses.replace(model, **change), tmp_path / str(index))
    of_folders = [fingerprints(folder) for folder in (odd_folder, *(tmp_path / name for name in "012"))]
    settings = [{"stride": 3}, {"seed": 0}, {"seed": 1}, {"max_tokens": 9}, {"max_request_tokens": 8}]
    systems, models = zip(*of_folders, *(fingerprints(odd_folder, **each) for each in settings), strict=True)
    assert (len(set(systems)), set(models)) == (len(systems), {model.fingerprint})
    assert fingerprints(odd_folder, max_batch=3, prefix_reuse=False) == of_folders[0]
    assert fingerprints(odd_folder, stride=2) == of_folders[1]


def test_the_system_fingerprint_covers_the_template_and_the_tokenizers_rules(llama, tmp_path):
    same, template, rules = (shutil.copytree(llama.folder, tmp_path / name) for name in ("same", "template", "rules"))
    (template / "chat_template.jinja").write_text("{{ messages[0].content }}")
    definition = json.loads((rules / "tokenizer.json").read_text())
    definition["model"]["merges"].pop()
    (rules / "tokenizer.json").write_text(json.dumps(definition))
    systems, models = zip(*map(fingerprints, (same, template, rules)), strict=True)
    assert (len(set(systems)), len(set(models))) == (3, 1)
    assert llama.ask("/v1/completions", max_tokens=0)["system_fingerprint"] == systems[0]
