"""How long a start takes, beside an empty FastAPI app that imports Numba.

It needs nothing but Letterpress, so it also runs in the image, where it adds a new container's first start:

    docker run --rm -i --entrypoint python letterpress - < benchmarks/starting.py
"""

import contextlib
import http.client
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from letterpress.model.storage.cache import READY_MADE

TURNS_A_SECOND = 3  # of the seconds that a figure is given
EMPTY_APP = """
import sys, fastapi, numba, uvicorn
app = fastapi.FastAPI()
@app.get("/ready")
async def ready(): pass
uvicorn.run(app, port=int(sys.argv[-1]))
"""


def figures(seconds: int) -> Iterator[tuple[str, str]]:
    """The servers take turns. Each figure is a median, from starting the process to its first reply."""
    serve = [str(Path(sys.executable).with_name("letterpress")), "serve", "--device", "cpu"]
    with tempfile.TemporaryDirectory() as scratch:

        def turn(number: int) -> dict[str, float]:
            commands = {"An empty FastAPI app that imports Numba": [sys.executable, "-c", EMPTY_APP]}
            commands["A warm start"] = serve
            if READY_MADE.is_dir():
                commands["A first start, with an empty cache"] = [*serve, "--cache-dir", f"{scratch}/{number}"]
            return {name: _seconds_to_ready(command) for name, command in commands.items()}

        _warming, *turns = [turn(number) for number in range(1 + TURNS_A_SECOND * seconds)]
    medians = {name: statistics.median(each[name] for each in turns) for name in turns[0]}
    empty = next(iter(medians.values()))
    for name, median in medians.items():
        yield name, f"{median:.2f} s, {median / empty:.2f}x"


def _seconds_to_ready(command: list[str]) -> float:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}  # a checkout gets bytecode, as installed packages have
    began, silent = time.perf_counter(), subprocess.DEVNULL
    with subprocess.Popen([*command, "--port", str(port)], stdout=silent, stderr=silent, env=environment) as process:
        try:
            while not _is_ready(port):
                if process.poll() is not None:
                    raise SystemExit(f"{command[0]} did not start")
                time.sleep(0.005)
            return time.perf_counter() - began
        finally:
            process.kill()


def _is_ready(port: int) -> bool:
    with contextlib.suppress(ConnectionError), contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as web:
        web.request("GET", "/ready")
        return web.getresponse().status == 200
    return False


if __name__ == "__main__":
    for figure in figures(seconds=3):
        print(*figure, sep=": ")
