"""The promise: the same bits under any load. And nobody waits behind long requests."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import serving, wait_until


def mixed_requests(play):
    chooser = random.Random(0)
    for seed in range(32):
        text = play[100 * seed : 100 * seed + chooser.choice([1, 8, 100, 127, 128, 129, 200])]
        sampling = {"seed": seed, "temperature": chooser.choice([0, 0.8, 1.5]), "top_k": chooser.choice([0, 5])}
        length = {"max_tokens": chooser.randint(1, 60), "stride": chooser.choice([1, 7, 64])}
        yield [
            ("/generate", {"prompt": text, "stop": chooser.choice([None, "e "])} | sampling | length),
            ("/v1/completions", {"prompt": text, "logprobs": 3, "echo": seed % 3 == 0} | sampling | length),
            ("/next-letter", {"prompt": text} | sampling),
            chooser.choice(
                [
                    ("/score", {"text": text}),
                    ("/complete-word", {"prompt": text[:40]}),
                    ("/inspect", {"prompt": text[:20]}),
                ]
            ),
        ][seed % 4]


def answer(client, route, body):
    reply = client.ask(route, **body)
    return reply.get("choices", reply)


@pytest.fixture(scope="module")
def alone(play):
    with serving(threads=1) as client:
        return [(route, body, answer(client, route, body)) for route, body in mixed_requests(play)]


@pytest.mark.parametrize(
    "settings", [{"threads": 1}, {"threads": 2}, {"threads": 3, "max_batch": 3}, {"max_batch": 1}], ids=str
)
def test_the_same_bits_alone_and_among_31_others(alone, settings):
    def check(case):
        route, body, expected = case
        assert answer(client, route, body) == expected
        if route == "/generate":
            assert client.streamed_text(**body) == expected["text"]

    with serving(**settings) as client, ThreadPoolExecutor(32) as pool:
        list(pool.map(check, random.Random(str(settings)).sample(alone, len(alone))))
        assert client.metric("cache_usage_ratio") == client.in_progress() == 0


@pytest.mark.gpu
def test_the_same_text_under_load_on_a_gpu(alone):
    cases = [(body, expected["text"]) for route, body, expected in alone if route == "/generate"]
    with serving(device="cuda") as client, ThreadPoolExecutor(32) as pool:
        assert list(pool.map(lambda case: client.generate(**case[0])["text"], cases)) == [text for _, text in cases]


def test_separate_requests_share_steps():
    with serving(threads=1) as client:
        connections = [client.begin(max_tokens=120) for _ in range(32)]
        assert all(connection.recv(20).startswith(b"HTTP/1.1 200") for connection in connections)
        assert client.metric("batch_size_sum") > 4 * client.metric("batch_size_count")


def test_one_bad_request_harms_no_other(client):
    bodies = [{"seed": 1, "max_tokens": 50}] * 7 + [{"prompt": "☃"}]
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda body: client.post("/generate", json=body), bodies))
    assert [reply.status_code for reply in replies] == [200] * 7 + [422]
    assert len({reply.text for reply in replies[:7]}) == 1


@pytest.mark.parametrize("stride", [1, 2])
def test_a_short_request_passes_long_ones_that_outnumber_the_slots(stride):
    with serving(max_batch=2, request_timeout=1e6) as client:
        long_ones = [client.begin(max_tokens=4096, stride=stride) for _ in range(8)]
        wait_until(lambda: client.in_progress() == 8)
        client.generate(max_tokens=5)
        assert client.metric("requests_total", route="/generate", status="200") == 1
        for connection in long_ones:
            connection.close()
