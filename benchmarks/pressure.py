"""Loads that try to take the memory, the event loop or the cores from everyone else. All are on loopback, and end."""

import asyncio
import contextlib
import itertools
import json
import math
import multiprocessing
import random
import resource
import socket
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import httpx2
import psutil

from benchmarks.contenders.letterpress import serving
from benchmarks.load import Running
from benchmarks.report import table
from benchmarks.workloads import DISTILGPT2, PAGE

NEARLY_A_MIB = (1 << 20) - 200
LOGPROBS = {"messages": [{"role": "user", "content": "O "}], "logprobs": True, "top_logprobs": 20}


class Load(NamedTuple):
    name: str
    clients: int
    request: bytes
    reads: bool = True  # the reply; otherwise the client stays silent until the load ends


def post(route: str, **body) -> bytes:
    content = json.dumps(body, separators=(",", ":"), ensure_ascii=False).encode()
    head = f"POST {route} HTTP/1.1\r\nhost: localhost\r\nconnection: close\r\ncontent-length: {len(content)}\r\n\r\n"
    return head.encode() + content


def loads(longest_inspected: str) -> list[Load]:
    long_prompt = post("/generate", prompt=(PAGE * 900)[: NEARLY_A_MIB - 10_000], max_tokens=10)
    return [
        Load("150 prompts of 1 MiB", 150, long_prompt),
        Load("A request with 1 MiB of invalid list items", 1, post("/generate", allowed=[1] * (NEARLY_A_MIB // 2))),
        Load("A request with 1 MiB of token ids", 1, post("/v1/completions", prompt=[1] * (NEARLY_A_MIB // 2))),
        Load("A request with 1 MiB of messages", 1, post("/v1/chat/completions", messages=[{}] * (NEARLY_A_MIB // 3))),
        Load(
            "128 samples with log-probabilities",
            1,
            post("/v1/chat/completions", n=128, max_tokens=256, stride=64, **LOGPROBS),
        ),
        Load("500 word searches", 500, post("/complete-word", prompt="my good ", count=50)),
        Load("600 unfinished uploads", 600, long_prompt[:-10], reads=False),
        Load("13 unread `/inspect` replies", 13, post("/inspect", prompt=longest_inspected), reads=False),
        Load("1,100 silent connections", 1100, b"", reads=False),
    ]


def default_model(seconds: int) -> str:
    """Each load and then all together, at their size and then at ten times that, on one server."""
    each = loads(PAGE[:128])
    floods = {load.name: [load] for load in each} | {"All of these together": each}
    with serving("--device", "cpu", "--log-level", "warning") as running:
        columns = [[_withstand(running, flood, times, 2 * seconds) for flood in floods.values()] for times in (1, 10)]
        recovery = f"After the last flood, an ordinary request is answered in {_seconds_to_recover(running):.1f} s."
    header = ["Flood", "Peak memory, and the slowest `/health`", "With ten times the clients"]
    return f"{table(header, [*map(list, zip(floods, *columns, strict=True))])}\n\n{recovery}"


def _seconds_to_recover(running: Running) -> float:
    began = time.perf_counter()
    while (seconds := time.perf_counter() - began) < 60:
        with contextlib.suppress(httpx2.HTTPError):
            running.post("/generate", {})
            return time.perf_counter() - began
        time.sleep(0.1)
    raise SystemExit(f"the service did not recover in {seconds:.0f} seconds")


def large_model(seconds: int) -> Iterator[tuple[str, str]]:
    """With the 1 GiB that the Kubernetes file allows."""
    with serving("--model", DISTILGPT2, "--device", "cpu", "--memory-mb", "1024", "--log-level", "warning") as running:
        long_text = running.post(
            "/detokenize", {"tokens": running.post("/tokenize", {"prompt": PAGE * 4})["tokens"][:800]}
        )
        heavy = {
            "128 samples from a prompt of 800 tokens": post(
                "/generate", **long_text, n=128, max_tokens=200, temperature=1
            ),
            "128 samples with log-probabilities": post("/v1/chat/completions", n=128, max_tokens=256, **LOGPROBS),
            "`/score` on 30,000 tokens": post("/score", text=PAGE * 115),
            "a `stride` of 1 past the window": post(
                "/generate", prompt=PAGE * 5, stride=1, max_tokens=40, min_tokens=40
            ),
        }
        ordinary = {"/next-letter": {}, "/generate": {"max_tokens": 32, "min_tokens": 32, "top_k": 40}}
        for (name, request), (route, fields) in itertools.product(heavy.items(), ordinary.items()):
            alone = _median_seconds(running, route, fields, seconds / 3)
            with socket.create_connection(running.address) as connection:
                connection.sendall(request)
                time.sleep(1)
                beside = _median_seconds(running, route, fields, seconds)
                _check_is_unanswered(connection)
            time.sleep(0.2)
            yield f"`{route}` beside {name}", f"{beside * 1e3:.0f} ms, {beside / alone:.1f}x its time alone"

        each = [*loads(PAGE[:800]), *(Load(name, 1, request) for name, request in heavy.items())]
        for name, times in (("All of these and all the floods", 1), ("Ten times the clients", 10)):
            yield f"{name}: peak memory, and the slowest `/health`", _withstand(running, each, times, 4 * seconds)


def _check_is_unanswered(connection: socket.socket) -> None:
    with contextlib.suppress(BlockingIOError):
        raise SystemExit(f"the heavy request did not last: {connection.recv(400, socket.MSG_DONTWAIT)!r}")


_starts = itertools.count()


def _median_seconds(running: Running, route: str, fields: dict, seconds: float) -> float:
    """Each prompt is new, so none is reused."""
    times: list[float] = []
    while sum(times) < seconds:
        start, began = next(_starts) % (len(PAGE) - 40), time.perf_counter()
        running.post(route, {"prompt": PAGE[start : start + 40]} | fields)
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def _withstand(running: Running, together: list[Load], times: int, seconds: float) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    ours, theirs = multiprocessing.Pipe()
    watcher = multiprocessing.Process(target=_watch, args=(running.address, running.process.pid, theirs))
    watcher.start()
    ours.recv()
    clients = [load for load in together for _ in range(times * load.clients)]
    random.Random(0).shuffle(clients)
    with multiprocessing.Pool(2) as pool:  # one process could not open so many sockets
        each = [(running.address, clients[half::2], seconds) for half in (0, 1)]
        outcomes = sum(pool.starmap(_press_in_process, each), Counter())
    ours.send("stop")
    slowest, peak = ours.recv()
    watcher.join()
    time.sleep(1)
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(outcomes.items()))
    print(f"{len(clients):,} clients: {counts}", file=sys.stderr)
    return f"{peak / 1e6:,.0f} MB, " + (f"{slowest * 1e3:,.0f} ms" if math.isfinite(slowest) else "no answer")


def _watch(address: tuple[str, int], pid: int, pipe) -> None:
    """In a process of its own. Each probe is a new connection, as a kubelet's is."""
    process, slowest, peak = psutil.Process(pid), 0.0, 0
    pipe.send("ready")
    while not pipe.poll(0.02):
        began = time.perf_counter()
        try:
            with socket.create_connection(address, timeout=10) as connection:
                connection.sendall(b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\n")
                is_well = connection.recv(12) == b"HTTP/1.1 200"
        except OSError:
            is_well = False
        slowest = max(slowest, time.perf_counter() - began if is_well else float("inf"))
        peak = max(peak, process.memory_info().rss)
    pipe.send((slowest, peak))


def _press_in_process(*arguments) -> Counter:
    return asyncio.run(_press(*arguments))


async def _press(address: tuple[str, int], clients: list[Load], seconds: float) -> Counter:
    async def client(load: Load) -> str:
        loop = asyncio.get_running_loop()
        with socket.socket() as connection:
            connection.setblocking(False)
            try:
                await loop.sock_connect(connection, address)
                with contextlib.suppress(OSError):  # a refusal may come before the body is in
                    await loop.sock_sendall(connection, load.request)
                await asyncio.sleep(0 if load.reads else seconds)
                status = (await loop.sock_recv(connection, 12))[9:].decode()
                while status and await loop.sock_recv(connection, 1 << 18):
                    pass
            except OSError:
                return "dropped"
        return f"got {status}" if status else "dropped"

    tasks = [asyncio.create_task(client(load)) for load in clients]
    if not tasks:
        return Counter()
    finished, waiting = await asyncio.wait(tasks, timeout=seconds)
    for task in waiting:
        task.cancel()
    return Counter(task.result() for task in finished) + Counter({"still waiting": len(waiting)})
