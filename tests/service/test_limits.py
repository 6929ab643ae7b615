"""Overload, slow clients, and who may call."""

import contextlib
import http.client
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from letterpress.service.engine.throughput import Throughput
from tests.harness import serving, wait_until

LONG = {"max_tokens": 4096, "n": 8}


def test_a_full_queue_gives_429_before_any_stream_and_probes_still_answer():
    with serving(max_queue=2, request_timeout=1e6) as client, client.begin(**LONG), client.begin(**LONG):
        wait_until(lambda: client.in_progress() == 2)
        for route, body in [
            ("/generate", {"stream": True}),
            ("/v1/completions", {"stream": True}),
            ("/next-letter", {}),
        ]:
            reply = client.post(route, json=body)
            assert (reply.status_code, reply.headers["retry-after"], reply.json()["error"]["code"]) == (
                429,
                "1",
                "queue_full",
            )
        assert [client.get(route).status_code for route in ("/health", "/ready", "/metrics")] == [200] * 3


def test_work_that_cannot_meet_the_deadline_is_refused_but_short_work_is_not(monkeypatch):
    with serving(request_timeout=100) as client, client.begin(**LONG):
        wait_until(client.in_progress)
        monkeypatch.setattr(Throughput, "likely_seconds", lambda throughput, cost: cost * 20e-6)  # LONG takes 80 s
        assert "too much work" in client.refusal("/generate", 429, **LONG)["message"]
        client.generate(max_tokens=200)


def test_at_ten_times_capacity_each_reply_is_right_or_429(client):
    expected = client.generate(seed=1, max_tokens=150)
    with serving(max_queue=4) as small, ThreadPoolExecutor(40) as pool:
        replies = list(pool.map(lambda _: small.post("/generate", json={"seed": 1, "max_tokens": 150}), range(120)))
    assert {reply.status_code for reply in replies} == {200, 429}
    assert all(reply.json() == expected for reply in replies if reply.is_success)


def test_work_that_could_never_meet_the_deadline_is_refused_at_once_with_the_remedy():
    with serving(request_timeout=1) as client:
        error = client.refusal("/generate", **LONG)
        assert error["code"] == "too_much_work" and "stride of up to 64" in error["message"]
        assert client.metric("generated_tokens_total") == 0


def test_the_deadline(monkeypatch):
    monkeypatch.setattr(Throughput, "min_seconds", lambda throughput, cost: 0)
    with serving(request_timeout=0.05) as client:
        assert client.refusal("/generate", 504, **LONG)["code"] == "deadline_exceeded"
        last = client.post("/generate", json=LONG | {"stream": True}).text.split("\n\n")[-2]
        assert last.startswith('data: {"error"') and "deadline_exceeded" in last
        wait_until(lambda: client.metric("cache_usage_ratio") == 0)


def test_the_caps_on_a_body_and_on_its_work(client):
    assert client.generate(prompt="a" * (2**20 - 100), max_tokens=1)["prompt_changes"]["outside_window"] == 2**20 - 228
    assert client.refusal("/generate", 413, prompt="a" * 2**20)["code"] == "body_too_large"
    assert client.post("/generate", content=iter([b" " * 2**16] * 17)).status_code == 413
    assert "32,768" in client.refusal("/generate", n=128, max_tokens=4096)["message"]
    assert client.refusal("/score", text="a" * 40_000)["param"] == "text"


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"POST /generate HTTP/1.1\r\nho", b"408"),
        (b"POST /generate HTTP/1.1\r\nhost: x\r\ncontent-length: 50\r\n\r\n{", b"408"),
        (b"GET /health HTTP/1.1\r\nhost: x\r\nlong: " + b"a" * 70_000, b"431"),
        (b"hello\r\n\r\n", b"400"),
    ],
    ids=["half a header", "half a body", "huge header", "not HTTP"],
)
def test_a_stalled_or_garbled_sender_holds_nothing_and_is_dropped(odd_folder, sent, status):
    with serving(odd_folder, read_timeout=0.2, max_queue=1) as client, client.raw(sent) as connection:
        client.generate(max_tokens=5)
        reply = connection.makefile("rb").read()
        assert reply.split()[1] == status and b'{"error":{"message"' in reply


def test_a_stalled_reader_holds_no_slot_and_is_dropped(odd_folder):
    with (
        serving(odd_folder, max_batch=1, max_queue=1, keep_alive=1) as client,
        client.begin(
            "/v1/chat/completions",
            messages=[{"role": "user"}],
            stream=True,
            max_tokens=4096,
            n=2,
            stride=9,
            logprobs=True,
            top_logprobs=20,
        ) as stalled,
    ):
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        wait_until(lambda: client.metric("generated_tokens_total") == 8192)
        assert client.metric("cache_usage_ratio") == 0
        client.generate(max_tokens=5)
        wait_until(lambda: client.metric("requests_total", route="/v1/chat/completions"))


def test_a_connection_outlives_the_keep_alive_time_only_while_it_is_used(odd_folder):
    with serving(odd_folder, keep_alive=1) as client, client.raw() as connection:
        for _ in range(6):
            connection.sendall(b"POST /next-letter HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n{}")
            reply = http.client.HTTPResponse(connection)
            reply.begin()
            assert reply.status == 200 and reply.read().endswith(b"}}")
            time.sleep(0.3)
        assert connection.recv(1) == b""


def test_the_api_key(odd_folder):
    with serving(odd_folder, api_key="sésame") as client:
        assert client.refusal("/generate", 401)["code"] == "invalid_api_key"
        assert client.get("/model", headers={"authorization": "Bearer wrong"}).status_code == 401
        assert client.post("/generate", headers={"authorization": "Bearer sésame".encode()}).status_code == 200
        assert {client.get(route).status_code for route in ("/", "/playground/main.js", "/ready", "/metrics")} == {200}


def test_cross_site_posts_need_an_allowed_origin(client, odd_folder):
    body = {"max_tokens": 1}
    assert client.post("/generate", json=body, headers={"origin": "https://game.example"}).status_code == 403
    assert client.post("/generate", json=body, headers={"origin": client.url}).status_code == 200
    with serving(odd_folder, cors_origins="https://game.example/, https://b.example", api_key="k") as open_one:
        asking = {"access-control-request-method": "POST", "access-control-request-headers": "authorization"}
        assert open_one.options("/generate", headers={"origin": "https://game.example"} | asking).status_code == 200
        reply = open_one.post(
            "/generate", json=body, headers={"origin": "https://game.example", "authorization": "Bearer k"}
        )
        assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (200, "https://game.example")
        assert open_one.post("/generate", json=body, headers={"origin": "https://other.example"}).status_code == 403


def test_long_work_leaves_places_in_the_queue_for_short_work():
    with serving(max_queue=8, request_timeout=1e6) as client, contextlib.ExitStack() as stack:
        for _ in range(7):
            stack.enter_context(client.begin(**LONG))
        wait_until(lambda: client.in_progress() == 7)
        assert "long requests" in client.refusal("/generate", 429, **LONG)["message"]
        client.generate(max_tokens=130)
