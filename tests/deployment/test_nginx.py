"""deploy/nginx on the real nginx, in front of real replicas and stand-ins for broken ones."""

import contextlib
import http.server
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.deployment.programs import DEPLOY, dropping_packets, running, serving_http
from tests.harness import Client, free_port, serving_process, wait_until

pytestmark = pytest.mark.deployment


@contextlib.contextmanager
def nginx(*ports):
    """A client of nginx, in front of the replicas at these ports. Its log is nginx.log."""
    here, front = Path.cwd(), free_port()
    site = (DEPLOY / "nginx/letterpress.conf").read_text().replace("listen 8000", f"listen 127.0.0.1:{front}")
    site = re.sub(
        "server letterpress:8000(.*?);",
        lambda line: " ".join(f"server 127.0.0.1:{port}{line[1]};" for port in ports),
        site,
    )
    temporary = "".join(f"{kind}_temp_path {here};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    Path("nginx.conf").write_text(f"daemon off; pid {here}/pid; events {{}} http {{ {temporary} {site} }}")
    with running(["nginx", "-e", here / "nginx.log", "-c", here / "nginx.conf"], front), Client(front) as proxy:
        yield proxy


def answering(status, port=0):
    """A replica that gives every request this status."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"the replica's own words")

    return serving_http(Handler, port)


def test_replicas_restart_in_turn_with_no_failed_request(tmp_path):
    ports, stack = [free_port(), free_port()], contextlib.ExitStack()
    body, finished = {"prompt": "ROMEO:", "seed": 3, "max_tokens": 140}, threading.Event()

    def start(port):
        return stack.enter_context(serving_process(tmp_path / f"{port}.log", "--port", port, "--threads", 1))

    def keep_asking(streams):
        texts = []
        while not finished.is_set() and len(texts) < 100_000:
            texts.append(proxy.streamed_text(**body) if streams else proxy.generate(**body)["text"])
        return texts

    with stack, nginx(*ports) as proxy, ThreadPoolExecutor(4) as pool:
        replicas = [start(port) for port in ports]
        askers = [pool.submit(keep_asking, index % 2) for index in range(4)]
        try:
            for index, port in enumerate(ports):
                wait_until(
                    lambda: all(each.metric("requests_total", route="/generate", status="200") > 5 for each in replicas)
                )
                replicas[index].process.send_signal(signal.SIGTERM)
                assert replicas[index].process.wait(20) == 0
                replicas[index] = start(port)
        finally:
            finished.set()
        assert {text for asker in askers for text in asker.result()} == {replicas[0].generate(**body)["text"]}


def test_a_stream_is_passed_on_as_it_is_written(client):
    body = {"max_tokens": 4096, "n": 4, "stream": True}
    with nginx(client.port) as proxy, proxy.stream("POST", "/generate", json=body) as reply:
        lines = reply.iter_lines()
        assert next(lines).startswith('data: {"text"')
        assert client.in_progress() == 1


def test_a_replica_that_drops_packets_is_passed_over(client):
    with dropping_packets() as silent, nginx(silent, client.port) as proxy:
        texts = {proxy.generate(max_tokens=1, seed=1)["text"] for _ in range(40)}
    assert texts == {client.generate(max_tokens=1, seed=1)["text"]}
    assert 1 <= Path("nginx.log").read_text().count("upstream timed out") <= 5  # of the 20 that were its turn


def test_with_no_replica_left_the_reply_is_a_json_503():
    with dropping_packets() as silent, nginx(silent, free_port()) as proxy:
        for _ in range(4):
            assert proxy.refusal("/generate", 503)["code"] == "unavailable"


def test_a_replica_that_is_back_is_used_at_once():
    port = free_port()
    with nginx(port, free_port()) as proxy:
        proxy.refusal("/generate", 503)
        with answering(200, port):
            assert proxy.post("/generate", json={}).status_code == 200


@pytest.mark.parametrize("status", [429, 503])
def test_a_request_that_one_replica_refuses_goes_to_another(client, status):
    with answering(status) as refusing, nginx(refusing, client.port) as proxy:
        assert {proxy.generate(prompt="ROMEO:")["usage"]["prompt_tokens"] for _ in range(4)} == {6}


@pytest.mark.parametrize("status", [400, 413, 429, 503, 504])
def test_an_error_that_every_replica_gives_reaches_the_client(status):
    with answering(status) as first, answering(status) as second, nginx(first, second) as proxy:
        replies = [proxy.post("/generate", json={}) for _ in range(4)]
    assert {(reply.status_code, reply.text) for reply in replies} == {(status, "the replica's own words")}


def test_nginxs_own_refusals_are_json(client):
    with nginx(client.port) as proxy:
        assert proxy.refusal("/generate", 413, prompt="a" * 2**21)["code"] == "body_too_large"
        long = "a" * 20_000
        for reply in (proxy.get(f"/{long}"), proxy.get("/", headers={"cookie": long}), proxy.request("TRACE", "/")):
            assert reply.is_client_error and reply.json()["error"]["code"] == "malformed_request"
