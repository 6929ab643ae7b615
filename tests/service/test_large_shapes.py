"""Long windows and large vocabularies keep to the step's budget, and to the memory's."""

import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness import random_model, serving, serving_process, wait_until

MANY_LETTERS = "".join(map(chr, [*range(0x4E00, 0x9FA5), *range(0xAC00, 0xD7A3), *range(0x20000, 0x246B9)]))


def watch_steps(client, monkeypatch):
    """The rows of each step, and the threads that ran any."""
    steps, threads, advance = [], set(), client.backend.advance

    def watched(rows, *rest):
        steps.append(rows)
        threads.add(threading.current_thread().name)
        return advance(rows, *rest)

    monkeypatch.setattr(client.backend, "advance", watched)
    return steps, threads


def test_a_step_counts_attention_and_never_runs_on_the_event_loop(tmp_path, monkeypatch):
    folder = random_model(tmp_path / "long", window=16384, width=16, heads=1, blocks=1)
    with serving(folder, threads=2) as client:
        steps, threads = watch_steps(client, monkeypatch)
        client.generate(prompt="a" * 16384, max_tokens=1)
    attention = [2 * 16 * sum(range(row.cached, len(row.tokens))) for (row,) in steps]  # multiply-adds
    assert threads == {"worker"} and max(attention) < 4 * 256e6 < sum(attention) / 4


@pytest.mark.slow
def test_scoring_with_a_large_vocabulary_stays_within_the_memory_budget(tmp_path):
    assert len(MANY_LETTERS) > 50_000
    folder = random_model(tmp_path / "wide", MANY_LETTERS, window=8192, blocks=4, heads=4, width=64)
    with serving_process(tmp_path / "log", "--model", folder, "--device", "cpu", "--memory-mb", 450) as client:
        with open(f"/proc/{client.process.pid}/clear_refs", "w") as file:  # noqa: PTH123
            file.write("5")  # forget the start's peak
        assert len(client.ask("/score", text=MANY_LETTERS[:8000])["logprobs"]) == 8000
        with open(f"/proc/{client.process.pid}/status") as file:  # noqa: PTH123
            assert int(next(line for line in file if line.startswith("VmHWM")).split()[1]) < 450 * 1024


def test_a_prompt_that_needs_the_whole_cache_ends_beside_light_requests(tmp_path):
    folder = random_model(tmp_path / "long", window=4096, width=32, heads=1, blocks=4)  # 4 MiB of KV cache
    with serving(folder, cache_mb=4) as client, ThreadPoolExecutor(1) as pool:
        heavy = pool.submit(client.generate, prompt="a" * 4096, max_tokens=3)
        wait_until(lambda: client.ask("/next-letter", prompt="b") and heavy.done(), 60)
        assert len(heavy.result()["text"]) == 3


def test_a_stream_on_a_removed_model_ends_on_its_weights_though_the_cache_shrinks(tmp_path):
    long = random_model(tmp_path / "family/long", window=16384, width=64, heads=1, blocks=5)  # 40 MiB of KV cache
    random_model(tmp_path / "family/short")
    with serving(tmp_path / "family") as client:
        model = client.service.registry.pick("long")
        release, advance = threading.Event(), model.backend.advance
        model.backend.advance = lambda *arguments: release.wait(60) and advance(*arguments)
        body = {"model": "long", "prompt": "a" * 12500, "max_tokens": 4000, "pattern": "abc", "n": 2, "stream": True}
        with client.stream("POST", "/generate", json=body) as reply:
            long.rename(tmp_path / "gone")
            client.service.reload()
            client.service.reload()
            assert model.engine.kv_memory.limit < model.backend.kv_bytes(16384)
            release.set()
            assert reply.read().count(b'"finish_reason":"stop"') == 3


@pytest.mark.slow
def test_a_long_window_starts_under_a_limit_on_the_address_space(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (6 * 10**9,) * 2)

    folder = random_model(tmp_path / "long", window=8192, blocks=12, heads=4, width=256, mlp_width=16)
    with serving_process(tmp_path / "log", "--model", folder, "--device", "cpu", preexec_fn=limit) as client:
        assert len(client.generate(max_tokens=5, n=20)["samples"]) == 20
