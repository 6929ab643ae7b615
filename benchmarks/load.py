"""Servers on loopback, and timing them with wrk or in process."""

import contextlib
import json
import math
import os
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import httpx2
import numpy as np
import psutil

from benchmarks.workloads import Measurement, Timer

LATENCIES_A_RUN = 4  # a run lasts at least so many times a request's latency
LONGEST_RUN = 64
GLANCE = 0.05  # seconds in which a process is seen to be idle: five ticks of its CPU time
LONGEST_SETTLING = 10
# A server has its default settings, but the instruction set and the compile cache are those of this process.
NOT_INHERITED = re.compile("OPENBLAS|LETTERPRESS_(?!INSTRUCTION_SET|CACHE_DIR)")


class Running(NamedTuple):
    url: str
    process: psutil.Process
    seconds_to_ready: float
    client: httpx2.Client

    @property
    def address(self) -> tuple[str, int]:
        return "127.0.0.1", int(self.url.rpartition(":")[2])

    def post(self, route: str, body: dict) -> dict:
        return self.client.post(self.url + route, json=body).raise_for_status().json()

    @property
    def memory(self) -> float:
        return self.process.memory_info().rss / 1e6


@contextlib.contextmanager
def server(command: list[str], ready_route: str, environment: dict[str, str] | None = None) -> Iterator[Running]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    inherited = {name: value for name, value in os.environ.items() if not NOT_INHERITED.match(name)}
    environment = inherited | (environment or {})
    with tempfile.TemporaryFile() as log, httpx2.Client(timeout=120) as client:
        began = time.perf_counter()
        process = subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log, env=environment)
        try:
            while process.poll() is None:
                with contextlib.suppress(httpx2.TransportError):
                    if client.get(url + ready_route).is_success:
                        break
                time.sleep(0.02)
            else:
                log.seek(0)
                raise SystemExit(f"{command[0]} did not start:\n{log.read().decode()[-2000:]}")
            yield Running(url, psutil.Process(process.pid), time.perf_counter() - began, client)
        finally:
            process.kill()
            process.wait()


def wrk(
    running: Running,
    route: str,
    bodies: list[dict],
    connections: int,
    seconds: int,
    pattern: str = "",
    extend: bool = True,
    pause_after_429: int | None = None,
) -> Measurement:
    """`pattern` is Lua's, and captures a reply's count of tokens. A slow server is given longer.

    A 429 is a failure, unless `pause_after_429` says for how many milliseconds its connection then rests.
    """
    with tempfile.NamedTemporaryFile("w") as file:
        file.write("".join(json.dumps(body) + "\n" for body in bodies))
        file.flush()
        script = Path(__file__).with_name("requests.lua")
        command = f"wrk -t1 -c{connections} -d{seconds}s --timeout {LONGEST_RUN}s -s".split()
        arguments = [file.name, pattern, *([] if pause_after_429 is None else [str(pause_after_429)])]
        output = subprocess.check_output([*command, script, running.url + route, "--", *arguments], text=True)
    requests, tokens, failures, elapsed, p50, p99 = map(float, output.rpartition("RESULT")[2].split())
    if failures:
        raise SystemExit(f"{failures:.0f} requests to {route} failed")
    used = int(requests) + connections + 1  # each connection abandons one, and wrk draws one to check its script
    needed = min(math.ceil(LATENCIES_A_RUN * p50) if tokens else 2 * seconds + 1, LONGEST_RUN)
    if (extend and needed > seconds * 1.3) or (not tokens and seconds < LONGEST_RUN):
        settle()
        longer = wrk(running, route, _unused_first(bodies, used), connections, needed, pattern, extend, pause_after_429)
        return longer._replace(bodies_used=used + longer.bodies_used)
    return Measurement(tokens / elapsed if tokens else 0, p50, p99, running.memory, bodies_used=used)


def _unused_first(bodies: list[dict], used: int) -> list[dict]:
    """Move the used bodies to the end, so that no prompt cache sees a text again soon."""
    start = used % len(bodies)
    return bodies[start:] + bodies[:start]


def over_http(running: Running, route: str, bodies: list[dict], connections: int, pattern: str) -> Timer:
    """Each run goes on where the last one ended."""
    least_seconds = 0

    def run(seconds: float) -> Measurement:
        nonlocal bodies, least_seconds
        measured = wrk(running, route, bodies, connections, math.ceil(max(seconds, least_seconds)), pattern)
        bodies = _unused_first(bodies, measured.bodies_used)
        least_seconds = min(LATENCIES_A_RUN * measured.p50, LONGEST_RUN)
        settle()
        return measured

    return run


def settle() -> None:
    """Wait until this process and those that it started are idle: no thread spins, and no abandoned request runs."""
    us = psutil.Process()
    processes, deadline = [us, *us.children(recursive=True)], time.perf_counter() + LONGEST_SETTLING

    def cpu_seconds() -> float:
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    while time.perf_counter() < deadline:
        before = cpu_seconds()
        time.sleep(GLANCE)
        if cpu_seconds() - before < GLANCE / 4:
            return


def repeat(call: Callable[[], int], seconds: float) -> Measurement:
    """Time calls in this process. Each returns its count of tokens."""
    latencies, tokens = [], 0
    while sum(latencies) < seconds:
        began = time.perf_counter()
        tokens += call()
        latencies.append(time.perf_counter() - began)
    return Measurement(tokens / sum(latencies), *np.percentile(latencies, (50, 99)))
