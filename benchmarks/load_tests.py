"""Overload, abandoned requests and a soak, on loopback."""

import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.contenders.letterpress import COMPLETION_TOKENS, serving
from benchmarks.load import Running, wrk
from benchmarks.workloads import prompts
from letterpress.model.locating import open_model

CAPACITY = 32  # requests in progress
SOAK_MINUTES = 5


def _bodies(**fields) -> list[dict]:
    model = open_model(None)
    return [{"prompt": model.tokenizer.decode(tokens)} | fields for tokens in prompts(model, 8)]


def overload(seconds: int) -> Iterator[tuple[str, str]]:
    with serving("--device", "cpu", "--max-queue", str(CAPACITY)) as running:

        def goodput(connections: int, pause: int) -> float:
            options = {"pattern": COMPLETION_TOKENS, "pause_after_429": pause}
            return wrk(running, "/generate", _bodies(max_tokens=100), connections, seconds, **options).rate

        peak = goodput(CAPACITY, 0)
        yield f"Goodput with `--max-queue {CAPACITY}` and as many connections", f"{peak:,.0f} letters/s"
        for pause, manners in ((1000, "obey `Retry-After`"), (0, "retry at once")):
            rate = goodput(10 * CAPACITY, pause)
            yield f"With ten times as many, that {manners}", f"{rate:,.0f} letters/s ({rate / peak:.0%})"

        for _ in range(1000):
            _abandon(running)
        began = time.perf_counter()
        running.post("/next-letter", {})
        yield "The next request after 1,000 abandoned ones", f"{(time.perf_counter() - began) * 1e3:.0f} ms"


def soak(seconds: int) -> Iterator[tuple[str, str]]:
    loads = [
        ("/generate", _bodies(max_tokens=100) + _bodies(stream=True, stop=".", n=2)),
        ("/complete-word", _bodies()),
        ("/v1/completions", _bodies(logprobs=5, echo=True)),
    ]
    with serving("--device", "cpu") as running, ThreadPoolExecutor() as pool:
        runs = [pool.submit(wrk, running, *load, 16, 60 * SOAK_MINUTES, extend=False) for load in loads]
        readings = []
        for _ in range(SOAK_MINUTES):
            for _ in range(60):
                _abandon(running)
                time.sleep(0.99)
            readings.append(f"{running.memory:.0f}")
        requests = sum(run.result().rate for run in runs) * 60 * SOAK_MINUTES
        yield f"Resident after each minute of a mixed load ({requests:,.0f} requests)", f"{', '.join(readings)} MB"


def _abandon(running: Running) -> None:
    with socket.create_connection(running.address) as connection:
        connection.sendall(b'POST /generate HTTP/1.1\r\nhost: x\r\ncontent-length: 19\r\n\r\n{"max_tokens":4096}')
