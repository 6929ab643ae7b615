"""Saying what may be written, through the routes, the library and the command line."""

import itertools
import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

import pytest

import letterpress as library
from letterpress.model.sampling.grammar.compiler import GrammarCompiler
from letterpress.model.storage.folder import read_model, write_model
from letterpress.model.storage.known_lines import KnownLines
from letterpress.service.core import grammars
from tests.harness import letterpress, random_model, serving, serving_process, wait_until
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
        ({"pattern": "((a{1,100}){1,100}){1,100}"}, "too large"),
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


def test_a_flood_of_large_patterns_holds_up_no_small_one(client, monkeypatch):
    compile_now, began, release = GrammarCompiler.compile, threading.Event(), threading.Event()

    def compile_slowly(compiler, constraints):
        if constraints.pattern.startswith("slow"):
            began.set()
            release.wait(20)
        return compile_now(compiler, constraints)

    monkeypatch.setattr(GrammarCompiler, "compile", compile_slowly)
    with ThreadPoolExecutor(12) as pool:
        flood = [pool.submit(client.generate, pattern=f"slow|{'9' * 3000}{number}") for number in range(12)]
        wait_until(began.is_set)
        assert client.generate(pattern="quick")["text"] == "quick"
        assert client.generate(prompt="a long prompt " * 20_000, max_tokens=1)["text"]
        assert not any(each.done() for each in flood)
        release.set()
        assert {each.result()["text"] for each in flood} == {"slow"}


@pytest.mark.slow
def test_a_server_that_stops_answers_those_who_wait_for_a_pattern(tmp_path):
    words = list(map("".join, itertools.product("abcdefghijklmnopqr", repeat=3)))
    with serving_process(tmp_path / "log") as served, ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(served.post, "/generate", json={"pattern": "|".join(words[n:])}) for n in range(8)]
        for _ in zip(range(2), as_completed(replies), strict=False):  # by then, all have arrived
            pass
        served.process.terminate()
        for reply in (each.result().json() for each in replies):
            assert reply.get("text") in words or reply["error"]["code"] == "unavailable"


def test_a_pattern_that_grows_too_costly_on_the_way_fails_alone(client):
    costly = {"pattern": "x{200}((a{1,100}){1,100}){1,100}", "max_tokens": 1000}
    assert "pattern or schema is too large" in client.refusal("/generate", **costly)["message"]
    assert client.generate(**costly | {"max_tokens": 200})["text"] == "x" * 200
    client.assert_idle()


def test_only_the_last_grammars_are_kept(odd_folder, monkeypatch):
    compile_now, compiled = GrammarCompiler.compile, []
    monkeypatch.setattr(GrammarCompiler, "compile", lambda *both: compiled.append(both[1]) or compile_now(*both))
    monkeypatch.setattr(grammars, "MAX_CACHED", 2)
    with serving(odd_folder) as client:
        assert [client.generate(pattern=letter)["text"] for letter in "abacab"] == list("abacab")
    assert [each.pattern for each in compiled] == list("abcb")


def test_steered_texts_are_the_same_under_load(client):
    bodies = [STEERED | {"seed": seed, "pattern": f"[a-z ]{{{20 + seed % 3}}}(the|thy) end"} for seed in range(24)]
    with ThreadPoolExecutor(12) as pool:
        together = list(pool.map(lambda body: client.generate(**body), bodies))
    assert together == [client.generate(**body) for body in bodies]
    assert all(reply["text"].endswith("thy end") for reply in together)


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


def test_a_healed_token_that_adds_nothing_does_not_count(tiny):  # noqa: F811
    for count in (1, 2, 5):  # "the" is a token, and begins longer ones
        body = {"prompt": "fox the", "heal": True, "max_tokens": count, "min_tokens": count, "n": 16, "seed": 0}
        reply = tiny.generate(**body, pattern="[a-z]{30}|[0-9]{30}")
        assert reply["usage"]["completion_tokens"] == 16 * count
        assert all(texts(reply))
        assert count in {len(text) for text in texts(reply) if text.isdigit()}
        assert all(texts(tiny.generate(**body)))


def test_json_closes_within_few_tokens(tiny):  # noqa: F811
    schema = {"type": "object", "properties": dict.fromkeys("abc", {"type": "string"}), "required": list("abc")}
    shortest = len(tiny.ask("/tokenize", prompt='{"a":"","b":"","c":""}')["tokens"])
    asked = {"type": "json_schema", "json_schema": {"schema": schema}}
    for sample in tiny.generate(response_format=asked, max_tokens=shortest, n=8, seed=0)["samples"]:
        assert (sample["finish_reason"], list(json.loads(sample["text"]))) == ("stop", list("abc"))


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
        assert client.generate(prompt="Hello world", heal=True, max_tokens=1, temperature=0)["text"]
        assert all(text.isascii() for text in texts(client.generate(pattern=r"\d{2}", n=24, seed=0)))
        for prompt in ("Wednesd", "See you on Wednesd"):
            assert client.generate(prompt=prompt, heal=True, max_tokens=3, temperature=0)["text"].startswith("ay")


def test_the_servers_seed_stands_in_for_a_missing_one(client):
    expected = client.generate(seed=5, temperature=1)["text"]
    with serving(seed=5) as seeded:
        assert seeded.generate(temperature=1)["text"] == expected
        assert seeded.ask("/v1/completions", max_tokens=200)["choices"][0]["text"] == expected
        assert seeded.ask("/next-letter")["seed"] == 5
        assert seeded.generate(seed=6)["seed"] == 6
