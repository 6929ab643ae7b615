"""Clients that leave, steps that fail, and shutdowns."""

import json
import signal
import sys
import threading

import pytest

from tests.harness import serving, serving_process, wait_until

LONGEST = {"max_tokens": 4096, "n": 8}


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_work_running_or_queued(stream):
    with serving(max_batch=1, request_timeout=1e6) as client:
        with client.begin(**LONGEST, stream=stream), client.begin(**LONGEST, stream=stream):
            wait_until(lambda: client.in_progress() == 2 and client.metric("generated_tokens_total"))
        wait_until(
            lambda: client.metric("requests_total", status="499") == 2 and client.metric("cache_usage_ratio") == 0
        )
        assert client.in_progress() == 0 and client.metric("generated_tokens_total") < 8192


def test_after_1000_abandoned_requests_nothing_is_left():
    with serving(request_timeout=1e6) as client:
        for index in range(1000):
            client.begin(max_tokens=4096, stream=index % 2 == 0).close()
        wait_until(lambda: client.metric("requests_total", route="/generate") == 1000)
        assert len(client.generate(max_tokens=5)["text"]) == 5
        assert client.metric("requests_total", route="/generate", status="200") == 1
        client.assert_idle()


def test_a_failing_step_fails_its_requests_and_the_service_recovers(odd_folder, monkeypatch):
    with serving(odd_folder, max_batch=2) as client:
        expected = client.generate(seed=1)
        with monkeypatch.context() as patch:
            patch.setattr(client.backend, "advance", lambda *arguments: 1 / 0)
            assert client.refusal("/generate", 500, n=5)["type"] == "server_error"
            assert client.post("/generate", json={"stream": True}).text.startswith('data: {"error"')
            client.refusal("/next-letter", 500)
            assert client.get("/health").status_code == client.get("/ready").status_code == 503
        assert client.generate(seed=1) == expected
        assert client.get("/health").status_code == 200 and client.metric("cache_usage_ratio") == 0


def test_a_step_that_hangs_fails_health(odd_folder, monkeypatch):
    release = threading.Event()
    with serving(odd_folder, request_timeout=0.5) as client:
        monkeypatch.setattr("letterpress.service.engine.engine.MAX_STEP_SECONDS", 0.1)
        monkeypatch.setattr(client.backend, "advance", lambda *arguments: release.wait(20))
        client.refusal("/generate", 504)
        wait_until(lambda: client.get("/health").status_code == 503)
        release.set()
        client.assert_idle()


def test_sigterm_finishes_accepted_work_then_ends_streams_with_an_error(tmp_path):
    log, options = (
        tmp_path / "log",
        ("--shutdown-delay", 2, "--shutdown-grace", 1.5, "--request-timeout", 1e6, "--device", "cpu"),
    )
    with serving_process(log, *options) as client:
        endless = client.begin(**LONGEST, stream=True)
        stalled = client.raw(b"POST /generate HTTP/1.1\r\nhost: x\r\ncontent-length: 50\r\n\r\n")
        wait_until(client.in_progress)
        client.process.send_signal(signal.SIGTERM)
        wait_until(lambda: client.get("/ready").status_code == 503)
        accepted = client.post(
            "/generate", json={"prompt": "my secret", "max_tokens": 100}, headers={"x-request-id": "abc-1"}
        )
        assert (accepted.status_code, accepted.headers["x-request-id"]) == (200, "abc-1")
        assert client.post("/my secret", headers={"x-request-id": '"quoted'}).status_code == 404
        wait_until(lambda: client.post("/next-letter").status_code == 503)
        assert b'data: {"error":{"message":"the server shut down' in endless.makefile("rb").read()
        assert client.process.wait(10) == 0
        stalled.close()
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert [entry["status"] for entry in entries if entry.get("request_id") == "abc-1"] == [200]
    assert "secret" not in log.read_text()


def test_a_sighup_during_the_first_imports_does_not_end_the_server(tmp_path):
    script = """
import os, signal, sys
from letterpress.service.cli import main
sys.addaudithook(lambda event, names: event == "import" and names[0] in ("typer", "fastapi", "numba")
                 and os.kill(os.getpid(), signal.SIGHUP))
main()
"""
    with serving_process(tmp_path / "log", "--device", "cpu", command=(sys.executable, "-c", script)) as client:
        assert client.get("/ready").is_success
