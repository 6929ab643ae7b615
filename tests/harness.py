"""Small models, and real servers on loopback."""

import contextlib
import json
import re
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import httpx
import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from letterpress.model.config import Architecture
from letterpress.model.storage.folder import write_model
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.service.app import Service
from letterpress.service.cli import commands
from letterpress.service.server import Server, bind
from letterpress.service.settings import Settings

ROOT = Path(__file__).parent.parent
SHAKESPEARE, STORY = ROOT / "weights/shakespeare", ROOT / "weights/story"
COMMAND = str(Path(sys.executable).with_name("letterpress"))
LETTERS = "\n ,.abcdefghijklmnopqrs"
ODD = {"window": 19, "blocks": 2, "heads": 3, "width": 18}


def random_model(folder, letters=LETTERS, lines=False, **shape):
    architecture, generator = Architecture(len(letters), **(ODD | shape)), np.random.default_rng(1)
    tensors = {
        name: generator.normal(name.endswith("norm.weight"), 1.3 / size[-1] ** 0.5, size).astype(np.float32)
        for name, size in architecture.tensor_shapes().items()
    }
    write_model(Model(architecture, LetterTokenizer(letters, *((0, 0) if lines else ())), tensors), folder)
    return folder


class Client(httpx.Client):
    service = process = None

    def __init__(self, port):
        super().__init__(base_url=f"http://127.0.0.1:{port}", timeout=60, limits=httpx.Limits(max_connections=None))
        self.port, self.url = port, f"http://127.0.0.1:{port}"

    @property
    def backend(self):
        return self.service.registry.pick(None).backend

    def ask(self, route, **body):
        reply = self.post(route, json=body)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def generate(self, **body):
        return self.ask("/generate", **body)

    def refusal(self, route, status=422, **body):
        reply = self.post(route, json=body)
        assert reply.status_code == status, reply.text
        assert list(reply.json()["error"]) == ["message", "type", "param", "code"]
        return reply.json()["error"]

    def events(self, route="/generate", **body):
        reply = self.post(route, json=body | {"stream": True})
        assert reply.headers["content-type"].startswith("text/event-stream"), reply.text
        *events, last, nothing = reply.text.split("\n\n")
        assert (last, nothing) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]

    def streamed_text(self, **body):
        return "".join(event.get("text", "") for event in self.events(**body))

    def metric(self, name, /, **labels):
        samples = [
            each for family in text_string_to_metric_families(self.get("/metrics").text) for each in family.samples
        ]
        return sum(
            each.value
            for each in samples
            if each.name == f"letterpress_{name}" and labels.items() <= each.labels.items()
        )

    def in_progress(self):
        return self.metric("requests_running") + self.metric("requests_waiting")

    def assert_idle(self):
        """Nothing is left in the queue, the slots or the memory budget."""
        registry, limits = self.service.registry, self.service.limits
        wait_until(lambda: not (limits.admission.requests or limits.memory.used or registry.engine.kv_memory.held))
        wait_until(lambda: not any(model.kv_cache.held for model in registry.by_name.values()))

    def raw(self, data=b""):
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=20)
        connection.sendall(data)
        return connection

    def begin(self, route="/generate", **body):
        """Send a request on a bare socket, and read nothing."""
        content = json.dumps(body).encode()
        return self.raw(
            b"POST %s HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%s" % (route.encode(), len(content), content)
        )


@contextlib.contextmanager
def serving(model=SHAKESPEARE, **settings):
    """A server in a thread of this process. `client.service` is its inside."""
    models = [*map(str, model)] if isinstance(model, list) else str(model)
    settings = Settings.read(
        model=models, **({"device": "cpu", "shutdown_grace": 0, "log_level": "warning"} | settings)
    )
    service = Service(settings.model, settings)
    server = Server(service, settings, bind("127.0.0.1", 0))
    thread = threading.Thread(target=server.run, daemon=True)
    thread.start()
    try:
        with Client(server.port) as client:
            client.service = service
            wait_until(lambda: server.started)
            yield client
    finally:
        server.should_exit = True
        thread.join(20)
        service.registry.close()


@contextlib.contextmanager
def serving_process(log, *options, command=(COMMAND,), **popen):
    """`letterpress serve` as users run it. Its log goes to the file `log`."""
    with log.open("w") as file:
        process = subprocess.Popen([*command, "serve", "--port", "0", *map(str, options)], stderr=file, **popen)
    try:
        wait_until(lambda: "serving" in log.read_text() or process.poll() is not None, 120)
        assert process.poll() is None, log.read_text()
        with Client(int(re.search(r"http://\S+:(\d+)", log.read_text())[1])) as client:
            client.process = process
            yield client
    finally:
        process.kill()
        process.wait()


def letterpress(*arguments):
    """Run a command in this process, and return what it printed. Its errors are raised."""
    result = CliRunner().invoke(commands.app, [*map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]
