"""/generate and /next-letter, against the plain loop."""

import itertools
import json

import pytest

from tests.harness import SHAKESPEARE, serving
from tests.oracle import Oracle


@pytest.fixture(scope="module", params=["kernel", "torch", pytest.param("cuda", marks=pytest.mark.gpu)])
def odd(request, odd_folder):
    with serving(
        odd_folder, **({"device": "cuda"} if request.param == "cuda" else {"backend": request.param})
    ) as client:
        yield client


def test_the_default_request(client, oracle):
    reply = client.generate(prompt="ROMEO:", seed=7)
    assert reply == {
        "text": oracle.generate("ROMEO:", 200, 7),
        "finish_reason": "length",
        "seed": 7,
        "model": "shakespeare",
        "usage": {"prompt_tokens": 6, "completion_tokens": 200},
        "prompt_changes": {"replaced": {}, "skipped": [], "outside_window": 0},
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0},
        {"top_k": 3},
        {"top_p": 0.6, "top_k": 9},
        {"allowed": "abc "},
        {"stride": 4},
        {"stride": 9},
    ],
    ids=str,
)
@pytest.mark.parametrize("length", [0, 18, 19, 20, 57])
def test_three_windows_of_text_equal_the_plain_loops(odd, odd_folder, settings, length):
    body = {"prompt": ("all is done, one line. " * 3)[:length], "max_tokens": 57, "seed": length} | settings
    assert odd.generate(**body)["text"] == Oracle(odd_folder).generate(**body)


@pytest.mark.parametrize(("length", "outside"), [(127, 0), (128, 0), (129, 1), (1280, 1152)])
def test_a_long_prompt_is_not_cut_silently(client, oracle, play, length, outside):
    reply = client.generate(prompt=play[:length], max_tokens=3, seed=1)
    assert reply["text"] == oracle.generate(play[:length], 3, 1)
    assert (reply["prompt_changes"]["outside_window"], reply["usage"]["prompt_tokens"]) == (outside, length)


@pytest.mark.parametrize(
    ("typed", "plain", "replaced"),
    [("it’s", "it's", {"’": "'"}), ("café", "cafe", {"é": "e"}), ("a\r\nb", "a\nb", {"\r\n": "\n"})],
)
def test_typed_forms_become_the_plain_spelling(client, typed, plain, replaced):
    reply = client.generate(prompt=typed, seed=1, max_tokens=20)
    assert reply["text"] == client.generate(prompt=plain, seed=1, max_tokens=20)["text"]
    assert reply["prompt_changes"]["replaced"] == replaced


@pytest.mark.parametrize("route", ["/generate", "/next-letter", "/complete-word", "/complete-line", "/inspect"])
def test_an_unknown_letter_is_named_or_skipped(client, route):
    error = client.refusal(route, prompt="Act 1")
    assert "'1' at position 4" in error["message"] and '"unknown": "skip"' in error["message"]
    assert client.ask(route, prompt="Act 1", unknown="skip")["prompt_changes"]["skipped"] == ["1"]


def test_defaults_that_are_settings(odd_folder):
    with serving(odd_folder, stride=5, unknown="skip", max_tokens=40) as client:
        assert client.generate(prompt="a9", seed=1)["text"] == Oracle(odd_folder).generate("a", 40, 1, stride=5)
        client.refusal("/generate", prompt="a9", unknown="error")


def test_an_empty_prompt_and_no_tokens(client):
    assert client.generate(seed=1, max_tokens=9)["text"] == client.generate(prompt="\n", seed=1, max_tokens=9)["text"]
    assert client.generate(max_tokens=0)["text"] == client.streamed_text(max_tokens=0) == ""


@pytest.mark.parametrize(
    "settings", [{"temperature": value} for value in (0, 1e-5, 1e-40, 5e-324)] + [{"top_k": 1}, {"top_p": 0}]
)
def test_the_greedy_text(client, oracle, settings):
    assert client.generate(prompt="KING", max_tokens=30, **settings)["text"] == oracle.generate(
        "KING", 30, 0, temperature=0
    )


def test_a_top_k_that_keeps_all(client):
    assert (
        len({client.generate(top_k=top_k, seed=3, max_tokens=50)["text"] for top_k in (None, 0, 65.0, 200, 10**30)})
        == 1
    )


@pytest.mark.parametrize("seed", [None, 0, -1, 2**63 + 12345, 2**64 - 1, -(2**63)])
def test_the_replys_seed_replays_it_even_from_javascript(client, oracle, seed):
    reply = client.generate(seed=seed, max_tokens=30)
    assert client.generate(seed=int(float(reply["seed"])), max_tokens=30) == reply
    assert reply["text"] == oracle.generate("", 30, reply["seed"] if seed is None else seed)


@pytest.mark.parametrize("stop", ["\n\n", "e", ["the", "th", "he "], ["zzzz", "1"], ". "])
def test_stop_strings_never_leak(client, stop):
    body, stops = (
        {"prompt": "ROMEO:", "seed": 2, "max_tokens": 400, "stride": 64},
        [stop] if isinstance(stop, str) else stop,
    )
    whole = client.generate(**body)["text"]
    end, start = min(
        ((whole.find(each) + len(each), whole.find(each)) for each in stops if each in whole), default=(400, None)
    )
    reply = client.generate(**body, stop=stop)
    assert reply["text"] == whole[:start] == client.streamed_text(**body, stop=stop)
    assert (reply["finish_reason"], reply["usage"]["completion_tokens"]) == ("length" if start is None else "stop", end)


def test_a_stream_that_runs_out_inside_a_stop_string(client):
    body = {"prompt": "ROMEO:", "temperature": 0, "max_tokens": 1, "stop": "\n\n"}
    assert client.streamed_text(**body) == client.generate(**body)["text"] == "\n"


def test_a_stream_comes_in_pieces_and_ends_with_the_other_fields(client):
    *pieces, summary = client.events(seed=4, max_tokens=300)
    assert len(pieces) > 1 and all(list(piece) == ["text"] for piece in pieces)
    assert summary | {"text": "".join(piece["text"] for piece in pieces)} == client.generate(seed=4, max_tokens=300)


def test_a_streams_count_of_tokens_replays_it_as_far_as_it_came(client):
    *pieces, _ = client.events(seed=4, max_tokens=150, stream_usage=True)
    texts = [client.generate(seed=4, max_tokens=piece["completion_tokens"])["text"] for piece in pieces]
    assert len(texts) > 1 and texts == list(itertools.accumulate(piece["text"] for piece in pieces))
    assert client.refusal("/generate", stream_usage=True)["param"] == "stream_usage"


def test_each_sample_has_its_own_seed_and_neighbouring_seeds_share_none(client):
    samples, others = (client.generate(n=100, seed=seed, max_tokens=25)["samples"] for seed in (1, 2))
    texts = [sample["text"] for sample in samples]
    assert samples[0]["seed"] == 1 and len({sample["seed"] for sample in samples + others}) == 200
    assert texts == [client.generate(seed=sample["seed"], max_tokens=25)["text"] for sample in samples]
    assert len(set(texts) - {sample["text"] for sample in others}) > 90
    events = client.events(n=100, seed=1, max_tokens=25)[:-1]
    assert texts == ["".join(event["text"] for event in events if event["index"] == index) for index in range(100)]


@pytest.mark.parametrize(
    "settings", [{}, {"temperature": 0}, {"top_k": 4, "temperature": 2}, {"top_p": 0.5}, {"allowed": "ab9"}], ids=str
)
def test_next_letter(odd, odd_folder, settings):
    oracle = Oracle(odd_folder)
    for seed, prompt in enumerate(["", "a line", "all is done, one line. " * 2]):
        reply = odd.ask("/next-letter", prompt=prompt, seed=seed, **settings)
        expected = {
            letter: p for letter, p in zip(oracle.letters, oracle.probabilities(prompt, **settings), strict=True) if p
        }
        got = {each["letter"]: each["probability"] for each in reply["candidates"]}
        assert got == pytest.approx(expected, abs=1e-5)
        assert list(got.values()) == sorted(got.values(), reverse=True)
        assert (
            reply["letter"]
            == odd.generate(prompt=prompt, seed=seed, max_tokens=1, **({"temperature": 1} | settings))["text"]
        )


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *[("top_k", value) for value in (0.01, -1, True, "3")],
        *[("temperature", value) for value in (-1, float("nan"), float("inf"))],
        *[("max_tokens", value) for value in (-1, 4097)],
        *[("stop", value) for value in ("", ["a"] * 17, "a" * 257, 5)],
        ("prompt", ["a" * 100_000]),
        ("seed", 2**64),
        ("n", 129),
        ("stride", 65),
        ("allowed", "19"),
        ("unknown", "ignore"),
        ("max_token", 5),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_field_is_named_without_an_echo(client, field, value):
    reply = client.post("/generate", content=json.dumps({field: value}))
    assert (reply.status_code, reply.json()["error"]["param"]) == (422, field)
    assert field in reply.json()["error"]["message"] and len(reply.content) < 400


@pytest.mark.parametrize(
    "body", [b"ROMEO:", b"[]", b'{"prompt": "\xff"}', b'{"prompt": "\\ud800"}', b"[" * 5000, b'{"seed": 1e999}']
)
def test_a_bad_body_is_a_422(client, body):
    assert client.post("/generate", content=body).status_code == 422


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"content-type": "application/x-www-form-urlencoded"},
        {"connection": "Upgrade, HTTP2-Settings", "upgrade": "h2c"},
    ],
)
def test_bodies_as_curl_windows_and_java_send_them(client, headers):
    reply = client.post("/generate", content=b'\xef\xbb\xbf{"max_tokens": 7}', headers=headers)
    assert len(reply.json()["text"]) == 7


def test_the_other_routes(client):
    model = client.get("/model").json()
    assert (model["parameters"], model["tied"], model["vocabulary"]) == (818_113, True, Oracle(SHAKESPEARE).letters)
    assert [client.get(route).status_code for route in ("/health", "/ready", "/docs", "/")] == [200] * 4
    assert client.refusal("/nowhere", 404)["code"] == "not_found"
    assert client.get("/generate").json()["error"]["message"] == "this route takes POST"
