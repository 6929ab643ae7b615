"""Saying what may be written, through the routes, the library and the command line."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import letterpress as library
from letterpress.model.sampling import constraints
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.known_lines import KnownLines
from tests.harness import letterpress, random_model, serving, wait_until
from tests.service.test_gpt2 import folder, tiny  # noqa: F401
from tests.test_docs import blocks

STEERED = {
    "pattern": "[a-z ]{30}[.!]",
    "banned": ["the", " a"],
    "min_p": 0.02,
    "logit_bias": {"43": -1.5},
    "repetition_penalty": 1.2,
    "frequency_penalty": 0.1,
    "presence_penalty": 0.2,
    "sampler": "multinomial",
    "temperature": 1,
    "seed": 3,
}
# Half of the names that NAME allows with up to two letters in its middle.
KNOWN = [f"k{''.join(middle)}a" for count in (1, 2) for middle in itertools.product("abcdefghi", repeat=count)]
NAME = "k[a-s]{1,2}a"


def texts(reply):
    return [sample["text"] for sample in reply["samples"]]


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    place = tmp_path_factory.mktemp("names")
    model = read_model(random_model(place / "random", lines=True))
    write_model(replace(model, known_lines=KnownLines.of(KNOWN)), place / "names")
    with serving(place / "names") as client:
        yield client


def test_every_door_gives_the_same_steered_text(client):
    reply = client.generate(prompt="my lord", **STEERED)
    text = reply["text"]
    assert re.fullmatch(STEERED["pattern"], text)
    assert not re.search("the| a", text)
    assert (reply["finish_reason"], reply["usage"]["completion_tokens"]) == ("stop", 31)

    assert client.streamed_text(prompt="my lord", **STEERED) == text
    assert client.ask("/v1/completions", prompt="my lord", max_tokens=40, **STEERED)["choices"][0]["text"] == text
    with library.load("shakespeare") as gpt:
        assert gpt.generate("my lord", **STEERED | {"logit_bias": {43: -1.5}}).text == text
    flags = [
        f"--{name.replace('_', '-')}={json.dumps(each) if isinstance(each, dict) else each}"
        for name, value in STEERED.items()
        for each in (value if isinstance(value, list) else [value])
    ]
    assert letterpress("generate", "my lord", "--url", client.url, *flags) == f"my lord{text}\n"


@pytest.mark.parametrize("field", sorted(STEERED.keys() - {"temperature", "seed"}))
def test_each_field_changes_the_text_and_next_letter_gives_its_first(client, field):
    body = {"prompt": "I have", "temperature": 1, field: STEERED[field]}
    steered = client.generate(**body, seed=0, n=8, max_tokens=60)
    assert texts(steered) != texts(client.generate(prompt="I have", temperature=1, seed=0, n=8, max_tokens=60))
    for sample in steered["samples"]:
        assert client.ask("/next-letter", **body, seed=sample["seed"])["letter"] == sample["text"][0]


def test_a_pattern_that_forbids_nothing_changes_no_bit(client, tiny):  # noqa: F811
    for served in (client, tiny):
        body = {"prompt": "the", "seed": 1, "n": 4, "max_tokens": 60}
        assert served.generate(**body, pattern=r"[\s\S]*") == served.generate(**body)
        assert served.ask("/next-letter", seed=1, pattern="(?s).*") == served.ask("/next-letter", seed=1)


def test_a_sample_that_is_cut_short_says_length(client):
    for max_tokens, reason in ((9, "length"), (10, "stop")):
        assert client.generate(pattern="[a-z]{10}", max_tokens=max_tokens)["finish_reason"] == reason


def test_min_tokens_holds_off_end_tokens_and_stop_strings(client, names):
    assert min(map(len, texts(names.generate(n=64, seed=0, logit_bias={"0": 9}, min_tokens=7)))) == 7
    whole = client.generate(prompt="ROMEO:", seed=2)["text"]
    for least in (0, 1, 17, 40):
        body = {"prompt": "ROMEO:", "seed": 2, "stop": "e ", "min_tokens": least}
        assert client.generate(**body)["text"] == client.streamed_text(**body) == whole[: whole.index("e ", least)]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pattern": "[a-"}, "not a valid regular expression"),
        ({"pattern": "[0-2]+"}, r"lacks '\[0-2\]'"),
        ({"pattern": "[ab]*a[ab]{40}"}, "too large"),
        ({"pattern": "a" * 40_000}, "at most 32768"),
        ({"pattern": "b", "allowed": "a"}, "lacks 'b'"),
        ({"pattern": "a", "response_format": {"type": "json_object"}}, "not both"),
        ({"response_format": {"type": "json_object"}}, "lacks '{'"),
        ({"response_format": {"type": "json_schema"}}, "json_schema must be given"),
        ({"banned": ["a", ""]}, "at least 1 character"),
        ({"banned": "a", "allowed": "a"}, "leaves nothing"),
        ({"logit_bias": {"a": 1}}, "token ids"),
        ({"logit_bias": {"1": 101}}, "100"),
        ({"logit_bias": dict.fromkeys(map(str, range(2000)), 0)}, "at most 1,024"),
        ({"min_tokens": 9, "max_tokens": 8}, "at most max_tokens"),
        ({"repetition_penalty": 0}, "greater than 0"),
        ({"novel": True}, "its folder has none"),
    ],
)
def test_refusals_name_the_field_and_the_cause(client, fields, cause):
    error = client.refusal("/generate", stream=True, **fields)
    assert error["param"] == next(iter(fields))
    assert re.search(cause, error["message"])
    client.assert_idle()


def test_a_slow_pattern_holds_up_no_other_request(client, monkeypatch):
    ask, began, release = constraints._ask, threading.Event(), threading.Event()

    def slow(order):
        if order.pattern == "slow":
            began.set()
            release.wait(20)
        return ask(order)

    monkeypatch.setattr(constraints, "_ask", slow)
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(client.generate, pattern="slow")
        wait_until(began.is_set)
        assert client.generate(pattern="quick")["text"] == "quick"
        assert not waiting.done()
        release.set()
        assert waiting.result()["text"] == "slow"


def test_novel_samples_are_new_distinct_and_replayed_by_their_seeds(names):
    body = {"pattern": NAME, "banned": ["ss", "ko"], "temperature": 4}
    reply = names.generate(**body, novel=True, n=100, seed=1)
    found = texts(reply)
    assert len(set(found) - set(KNOWN)) == 100
    assert all(re.fullmatch(NAME, name) and not re.search("ss|ko", name) for name in found)
    assert names.generate(**body, novel=True, n=100, seed=1) == reply
    assert texts(names.generate(**body, novel=True, n=7, seed=1)) == found[:7]
    assert [event["text"] for event in names.events(**body, novel=True, n=100, seed=1)[:-1]] == found
    for sample in reply["samples"][::20]:
        assert names.generate(**body, seed=sample["seed"])["text"] == sample["text"]


def test_novel_counts_the_prompts_part_of_the_line(names):
    reply = names.generate(prompt="ada\nk", pattern="[a-k]a", novel=True, n=2, seed=0, temperature=9)
    assert sorted(texts(reply)) == ["ja", "ka"]


def test_too_few_novel_samples_are_refused(names):
    error = names.refusal("/generate", pattern="k[a-k]a", novel=True, n=3, temperature=9, seed=0, stream=True)
    assert (error["param"], "only 2 new samples of the 3" in error["message"]) == ("novel", True)
    names.assert_idle()


def test_banned_words_are_never_offered(client):
    def words(**fields):
        return [each["word"] for each in client.ask("/complete-word", prompt="my good l", **fields)["words"]]

    best = words(count=5)
    assert words(count=3, banned=[best[0], best[2], "l"]) == [best[1], *best[3:]]


def test_subwords_follow_patterns_inside_characters(tiny):  # noqa: F811
    pattern = "(日本|é|😀|the){3}"
    for text in texts(tiny.generate(pattern=pattern, banned="éé", n=16, seed=0)):
        assert re.fullmatch(pattern, text)
        assert "éé" not in text
    assert {each["letter"] for each in tiny.ask("/next-letter", pattern="[a-c]x", banned="b")["candidates"]} == {*"ac"}
    assert tiny.refusal("/next-letter", logit_bias={"1": 1})["code"] == "unsupported_option"


@pytest.mark.parametrize("prompt", ["the quic", " quic"])
def test_heal_finishes_the_prompts_last_token(tiny, prompt):  # noqa: F811
    body = {"prompt": prompt, "heal": True, "seed": 0}
    assert tiny.generate(**body, max_tokens=1, pattern="k.*")["text"] == "k"
    assert tiny.generate(**body, pattern="k[0-9]", stop="quic")["text"][:-1] == "k"
    assert tiny.streamed_text(**body) == tiny.generate(**body)["text"]
    assert tiny.refusal("/v1/completions", 400, **body, logprobs=1)["param"] == "heal"


def assert_clients_get_instances(client):
    exec(blocks("docs/clients.md", "python")[2].replace("http://localhost:8000", client.url), {})
    messages = [{"role": "user", "content": "Describe a dog as JSON."}]
    reply = client.ask(
        "/v1/chat/completions", messages=messages, response_format={"type": "json_object"}, seed=1, max_tokens=20
    )
    assert isinstance(json.loads(reply["choices"][0]["message"]["content"]), dict)


def test_even_a_random_model_gives_the_clients_instances(tiny):  # noqa: F811
    assert_clients_get_instances(tiny)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def test_real_models_give_the_clients_instances_and_heal(name):
    with serving(name) as client:
        assert_clients_get_instances(client)
        for prompt in ("Wednesd", "See you on Wednesd"):
            assert client.generate(prompt=prompt, heal=True, max_tokens=3, temperature=0)["text"].startswith("ay")


def test_the_servers_seed_stands_in_for_a_missing_one(client):
    expected = client.generate(seed=5, temperature=1)["text"]
    with serving(seed=5) as seeded:
        assert seeded.generate(temperature=1)["text"] == expected
        assert seeded.ask("/v1/completions", max_tokens=200)["choices"][0]["text"] == expected
        assert seeded.ask("/next-letter")["seed"] == 5
        assert seeded.generate(seed=6)["seed"] == 6
