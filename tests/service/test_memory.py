"""One budget for uploads, prompts, slots and unsent replies. benchmarks/pressure.py measures the process itself."""

import contextlib
import json
import resource
import signal
import time
import urllib.request

import pytest

from letterpress.model.errors import LetterpressError
from letterpress.service.http.json_pieces import LongList, in_slices, json_pieces
from letterpress.service.registry import memory_plan
from letterpress.service.registry.memory_plan import MIB, plan_memory, room_for_drafts
from letterpress.service.search import budget
from letterpress.service.settings import ModelSettings
from tests.engine.toy import ToyBackend
from tests.harness import random_model, serving, serving_process, wait_until

UPLOAD = b"POST /generate HTTP/1.1\r\nhost: x\r\ncontent-length: 1000000\r\n\r\n{"
LOGPROBS = {"messages": [{"role": "user"}], "logprobs": True, "top_logprobs": 20, "stride": 64}


@pytest.fixture
def tight():
    with serving() as client:
        client.service.registry.request_memory.limit = 16 * MIB
        yield client
        client.assert_idle()


def test_uploads_that_never_finish_take_a_bounded_share_and_leave_room_for_small_requests(tight):
    with contextlib.ExitStack() as stack:
        uploads = [stack.enter_context(tight.raw(UPLOAD)) for _ in range(40)]
        assert uploads[-1].recv(12) == b"HTTP/1.1 429"
        assert tight.service.registry.request_memory.used <= 12 * MIB
        assert tight.refusal("/generate", 429, prompt="a" * 10**6)["code"] == "queue_full"
        tight.generate(max_tokens=5)


def test_a_client_that_asks_to_close_still_gets_an_early_refusal(client):
    with pytest.raises(urllib.error.HTTPError, match="413"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{client.url}/generate", b" " * 8 * MIB)


def test_what_could_never_fit_is_told_the_limit(tight):
    tight.service.registry.request_memory.limit = 4 * MIB
    assert "limit for one is 3 MiB" in tight.refusal("/generate", 413, prompt="a" * 10**6)["message"]
    assert tight.post("/generate", content=iter([b" " * 2**16] * 15)).status_code == 413
    error = tight.refusal("/v1/chat/completions", 400, n=128, max_tokens=256, **LOGPROBS)
    assert "limit for one is 3 MiB" in error["message"] and tight.metric("prompt_tokens_total") == 0


def test_a_long_prompt_keeps_only_what_the_model_can_see(client, monkeypatch):
    lengths, submit = [], client.service.registry.engine.submit
    monkeypatch.setattr(
        client.service.registry.engine,
        "submit",
        lambda request, sequences: (
            lengths.extend(len(each.context) for each in sequences) or submit(request, sequences)
        ),
    )
    client.generate(prompt="a" * 10**6, max_tokens=1)
    assert max(lengths) < 150


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("/generate", {"allowed": [1] * 300_000}),
        ("/generate", {"stop": [1] * 300_000}),
        ("/generate", {f"{index}": 1 for index in range(60_000)}),
        ("/detokenize", {"tokens": [""] * 200_000}),
        ("/v1/completions", {"prompt": [[""] * 1500] * 128}),
        ("/v1/chat/completions", {"messages": [{}] * 2000}),
        ("/v1/chat/completions", {"messages": [{f"{index}": 1 for index in range(60_000)}]}),
    ],
    ids=["allowed", "stop", "fields", "ids", "prompts", "messages", "a message's fields"],
)
def test_validation_stops_at_the_first_bad_element(client, route, body, monkeypatch):
    counts, least = [], min

    def counting(problems, **options):
        counts.append(len(problems))
        return least(problems, **options)

    monkeypatch.setattr("letterpress.service.validation.min", counting, raising=False)
    assert client.post(route, json=body).status_code in (400, 422) and counts[0] < 8


def test_unread_replies_count_and_are_made_only_as_they_are_taken(tight):
    budget, body = tight.service.registry.request_memory, LOGPROBS | {"n": 64, "max_tokens": 200}
    with tight.begin("/v1/chat/completions", **body) as unread:
        assert unread.recv(12) == b"HTTP/1.1 200"
        assert 2 * MIB < budget.used < 5 * MIB  # of a reply of 15 MB
    reply = tight.post("/v1/chat/completions", json=body)
    assert len(reply.content) > 12 * 10**6 and "content-length" not in reply.headers
    assert [len(choice["logprobs"]["content"]) for choice in reply.json()["choices"]] == [200] * 64


def test_json_in_pieces_is_the_whole_json():
    lazy = {"a": LongList([[], [{"b": in_slices(list(range(9)), 2)}, 1], [], ["]"]]), "c": [LongList([])]}
    assert json.loads(b"".join(json_pieces(lazy))) == {"a": [{"b": list(range(9))}, 1, "]"], "c": [[]]}


@pytest.mark.parametrize(
    ("settings", "cgroup", "kv_cache", "requests"),
    [
        ({}, None, 256, 64),
        ({}, 800, 156, 64),
        ({"memory_mb": 800}, None, 156, 64),
        ({"memory_mb": 4000}, 800, 156, 64),
        ({"memory_mb": 4000}, None, 2304, 796),
        ({"cache_mb": 100}, None, 100, 64),
        ({}, 600, 20, 20),
    ],
)
def test_the_budget_follows_the_setting_and_the_cgroup(monkeypatch, settings, cgroup, kv_cache, requests):
    backend = ToyBackend(window=1024, slots=64)
    backend.kv_bytes = lambda positions: positions * 36 * 1024  # as distilgpt2's
    monkeypatch.setattr(memory_plan, "memory_limit", lambda: cgroup and cgroup * MIB)
    plan = plan_memory(ModelSettings(**settings), [backend], loaded=500 * MIB)
    assert [round(part / MIB) for part in plan] == [kv_cache, requests]
    has_room = room_for_drafts(ModelSettings(**settings), [backend], loaded=500 * MIB) > 0
    assert has_room == (cgroup is None and settings != {"memory_mb": 800})
    with pytest.raises(LetterpressError, match="needs at least"):
        plan_memory(ModelSettings(memory_mb=520), [backend], loaded=500 * MIB)


def test_a_text_whose_cache_could_never_fit_is_told_the_limit(tmp_path):
    with serving(random_model(tmp_path / "long", window=4096), cache_mb=1) as client:
        assert "KV cache" in client.refusal("/generate", max_tokens=4000)["message"]
        client.generate(n=30, max_tokens=300)
        assert client.service.registry.engine.kv_memory.used <= MIB


def test_a_word_search_has_a_bounded_cost(odd_folder, monkeypatch):
    monkeypatch.setattr(budget, "MAX_READ_WORK", 1)
    with serving(odd_folder) as client:
        assert client.ask("/complete-word", prompt="a", count=50)["words"]
        assert client.metric("batch_size_sum") == 1 + budget.BATCH


def test_silent_connections_are_timed_out(odd_folder):
    with serving(odd_folder, read_timeout=0.2) as client, client.raw() as silent:
        assert silent.recv(1) == b""


def test_probes_get_past_silent_connections_and_a_slow_reader_gets_its_whole_reply_at_shutdown(tmp_path):
    def few_files():
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 1024))

    log = tmp_path / "log"
    with serving_process(log, "--device", "cpu", "--shutdown-grace", 60, preexec_fn=few_files) as client:
        with contextlib.ExitStack() as stack:
            for _ in range(400):
                stack.enter_context(client.raw())
            assert client.get("/health").status_code == 200

        with client.stream("POST", "/v1/chat/completions", json=LOGPROBS | {"n": 64, "max_tokens": 200}) as reply:
            client.process.send_signal(signal.SIGTERM)
            wait_until(lambda: "shutting down" in log.read_text())
            time.sleep(1.5)  # longer than uvicorn itself waits
            assert len(json.loads(reply.read())["choices"]) == 64
        assert client.process.wait(20) == 0


def test_a_flood_of_headers_or_of_pipelined_requests_is_cut_off(tight):
    with tight.raw(b"GET /health HTTP/1.1\r\nhost: x\r\n" + b"a: b\r\n" * 5000 + b"\r\n") as connection:
        assert connection.recv(12) == b"HTTP/1.1 431"
    request = b"POST /next-letter HTTP/1.1\r\nhost: x\r\ncontent-length: 2\r\n\r\n{}"
    with tight.raw(request * 1000) as connection, contextlib.suppress(ConnectionResetError):
        assert connection.makefile("rb").read().count(b"HTTP/1.1 200") < 40
    with tight.raw(request * 16) as connection:
        received = b""
        while received.count(b"HTTP/1.1 200") < 16:
            assert (more := connection.recv(1 << 16))
            received += more
