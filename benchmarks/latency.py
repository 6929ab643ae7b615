"""The figures that have no peer: start-up, memory, idling, single requests, and the machine's ceiling."""

import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.contenders.letterpress import serving
from benchmarks.load import repeat, wrk
from benchmarks.workloads import Measurement, prompts
from letterpress.model.backends.base import Row
from letterpress.model.backends.cpu.products import ABSENT, FLOAT32, SET, VECTOR_BYTES, Right, corner, multiply
from letterpress.model.backends.cpu.thread_group import ThreadGroup, barrier
from letterpress.model.backends.startup import Launcher
from letterpress.model.hardware import usable_cores
from letterpress.model.locating import open_model
from letterpress.model.native.compiler import entry_without_gil
from letterpress.model.native.pages import untouched_zeros


def figures(seconds: int) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as cache:
        yield from _figures(seconds, Path(cache))


def _figures(seconds: int, cache: Path) -> Iterator[tuple[str, str]]:
    model = open_model(None)

    def texts(length: int, field: str = "prompt", **more: int) -> list[dict]:
        return [{field: model.tokenizer.decode(tokens)} | more for tokens in prompts(model, length)]

    with serving("--device", "cpu", "--cache-dir", str(cache)) as running:
        yield "Ready, with a cold compile cache", f"{running.seconds_to_ready:.1f} s"
        memory = wrk(running, "/generate", texts(8, max_tokens=100), 256, seconds).memory
        yield "Resident after that start, at 256 connections", f"{memory:.0f} MB"

    with Launcher("kernel", "cpu", "float32", usable_cores(), cache) as launcher:
        backend = launcher.start(model, slots=1)

    def kernel_time(length: int) -> float:
        row = Row(0, prompts(model, length, 1)[0], 0, length - 1, keep_logits=True)
        return repeat(lambda: len(backend.advance([row])), 0.5).p50

    with serving("--device", "cpu", "--cache-dir", str(cache)) as running:
        yield "Ready, with a warm compile cache", f"{running.seconds_to_ready:.1f} s"
        before = sum(running.process.cpu_times()[:2])
        time.sleep(5)
        yield "CPU while idle", f"{(sum(running.process.cpu_times()[:2]) - before) / 5:.1%} of a core"

        def p50(route: str, bodies: list[dict]) -> str:
            return _milliseconds(wrk(running, route, bodies, 1, seconds).p50)

        yield "An empty route, p50", p50("/detokenize", [{"tokens": []}])
        yield "`/next-letter` on 32 letters, p50", p50("/next-letter", texts(32))
        yield "The kernel's part of that", _milliseconds(kernel_time(32))
        yield "`/score` on 128 letters, p50", p50("/score", texts(128, "text"))
        yield "`/inspect` on 128 letters, p50", p50("/inspect", texts(128))
        speech = running.post("/generate", {"max_tokens": 4000, "seed": 1})["text"]
        for length in (60, 300):
            bodies = [{"prompt": speech[at : at + length]} for at in range(0, 3600, 7)]
            words = wrk(running, "/complete-word", bodies, 1, seconds)
            yield from _percentiles(f"`/complete-word` on any {length} letters of a text", words)
        with ThreadPoolExecutor() as pool:
            pool.submit(wrk, running, "/generate", texts(128, max_tokens=2000), 32, seconds + 2, extend=False)
            time.sleep(1)
            beside = wrk(running, "/next-letter", texts(32), 1, seconds)
        yield from _percentiles("`/next-letter` beside 32 long generations", beside)
    yield "A barrier between two cores", f"{_barrier_seconds() * 1e9:.0f} ns"
    yield "One core's ceiling in float32", f"{_ceiling() / 1e9:.0f} GFLOP/s"


def _percentiles(name: str, measured: Measurement) -> list[tuple[str, str]]:
    return [(f"{name}, p50", _milliseconds(measured.p50)), ("The same, p99", _milliseconds(measured.p99))]


def _milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms"


@entry_without_gil
def _multiply_often(left: np.ndarray, right: np.ndarray, out: np.ndarray, times: int) -> None:
    rows, (vectors, depth, _) = len(left), right.shape
    address, panel_bytes = corner(right, 0, 0)
    panels = Right(FLOAT32, address, panel_bytes, VECTOR_BYTES, scales=ABSENT, bias=ABSENT, ahead=ABSENT)
    for _ in range(times):
        multiply(corner(left, 0, 0), panels, corner(out, 0, 0), SET, rows, depth, vectors)


@entry_without_gil
def _meet_often(group: ThreadGroup, times: int) -> None:
    for _ in range(times):
        barrier(group)


def _barrier_seconds() -> float:
    """One stream's rate depends on it, and it changes with where a virtual machine's cores happen to lie."""
    (leader, helper), times = ThreadGroup.of(2), 200_000
    _meet_often(leader, 0)
    with ThreadPoolExecutor() as pool:
        pool.submit(_meet_often, helper, times)
        return repeat(lambda: _meet_often(leader, times) or 1, 1e-9).p50 / times


def _ceiling() -> float:
    """The rate of a product that stays in the core's caches."""
    arrays = untouched_zeros(48, 144), untouched_zeros(4, 128, 16), untouched_zeros(48, 80)
    _multiply_often(*arrays, 1)
    return repeat(lambda: _multiply_often(*arrays, 1000) or 2 * 48 * 128 * 64 * 1000, 1).rate
