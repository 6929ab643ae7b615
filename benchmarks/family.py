"""Many small models in one service, and reloading them under load."""

import signal
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.contenders.letterpress import COMPLETION_TOKENS, serving
from benchmarks.load import Running, wrk
from benchmarks.workloads import random_tensors
from letterpress.model.config import Architecture
from letterpress.model.storage.folder import write_model
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.letters import LetterTokenizer

MODELS, SPREAD, CONNECTIONS, RELOADS = 50, 8, 32, 100
NAMES_SHAPE = Architecture(27, window=16, blocks=4, heads=4, width=64)  # what `train --lines` gives a list of names
CHECKED = {"model": "names-00", "seed": 1, "n": 16, "max_tokens": 15}


def figures(seconds: int) -> Iterator[tuple[str, str]]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for index in range(MODELS):
            _write_names_model(folder / f"names-{index:02}", seed=index)
        with serving("--model", str(folder / "names-00"), "--device", "cpu"):
            pass  # so that the compile cache is warm
        with serving("--model", scratch, "--device", "cpu") as running:
            yield f"{MODELS} name models: ready", f"{running.seconds_to_ready:.1f} s"
            _rate(running, MODELS, 1)
            yield "Resident, after a load on all of them", f"{running.memory:.0f} MB"
            yield _spread("name", running, seconds)
            yield from _reloads(running, folder / "names-00")

    with tempfile.TemporaryDirectory() as scratch:
        shape = Architecture(27, window=128, blocks=4, heads=4, width=128)
        for index in range(SPREAD):
            _write_names_model(Path(scratch, f"names-{index:02}"), index, shape, lines=False)
        with serving("--model", scratch, "--device", "cpu") as running:
            yield _spread("default-shaped", running, seconds, max_tokens=100)


def _write_names_model(folder: Path, seed: int, shape: Architecture = NAMES_SHAPE, lines: bool = True) -> None:
    tokenizer = (LetterTokenizer.of_lines if lines else LetterTokenizer)("\nabcdefghijklmnopqrstuvwxyz")
    write_model(Model(shape, tokenizer, random_tensors(shape, seed)), folder, replace=True)


def _rate(running: Running, models: int, seconds: int, max_tokens: int = 15) -> float:
    bodies = [{"model": f"names-{index:02}", "max_tokens": max_tokens} for index in range(models)]
    return wrk(running, "/generate", bodies, CONNECTIONS, seconds, COMPLETION_TOKENS, extend=False).rate


def _spread(kind: str, running: Running, seconds: int, max_tokens: int = 15) -> tuple[str, str]:
    one, spread = (_rate(running, count, seconds, max_tokens) for count in (1, SPREAD))
    figure = f"{spread:,.0f} letters/s ({spread / one:.0%} of one model's)"
    return f"{CONNECTIONS} connections spread over {SPREAD} {kind} models", figure


def _reloads(running: Running, folder: Path) -> Iterator[tuple[str, str]]:
    """One model changes between two sets of weights, while clients check that each reply is wholly one's."""
    replies, readings = set(), []

    def keep_asking() -> int:
        count = 0
        while len(readings) < RELOADS and count < 10**6:
            replies.add(str(running.post("/generate", CHECKED)["samples"]))  # it raises for any status but 200
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking) for _ in range(4)]
        while len(readings) < RELOADS:
            before = running.client.get(f"{running.url}/model").json()["fingerprint"]
            _write_names_model(folder, seed=1 - len(readings) % 2)
            running.process.send_signal(signal.SIGHUP)
            for _ in range(3000):
                if running.client.get(f"{running.url}/model").json()["fingerprint"] != before:
                    break
                time.sleep(0.02)
            readings.append(running.memory)
        requests = sum(asker.result() for asker in askers)
    yield f"{RELOADS} reloads under load", f"{requests:,} requests, none lost, with {len(replies)} distinct replies"
    yield "Resident after the 10th, 50th and last", ", ".join(f"{readings[at]:.0f}" for at in (9, 49, -1)) + " MB"
