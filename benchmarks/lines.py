"""A model of product titles: how long /complete-line takes, and the rate and memory of `letterpress score`."""

import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import psutil

import letterpress
from benchmarks.contenders.letterpress import COMMAND, serving
from benchmarks.kept import KEPT, written_once
from benchmarks.load import Running
from benchmarks.titles import titles

MODEL = KEPT / "titles"
TRAINING_TITLES, TRAINING_STEPS = 4000, 400
TYPED_TITLES = 40
FEW_LINES, LIBRARY_LINES = 10_000, 20_000
MANY_LINES = 200_000  # for each of the seconds that a figure is given


def latencies(seconds: int) -> Iterator[tuple[str, str]]:
    yield from while_typing(written_once(MODEL, _train), list(itertools.islice(titles(seed=1), TYPED_TITLES)))


def scoring(seconds: int) -> Iterator[tuple[str, str]]:
    yield from score_files(written_once(MODEL, _train), titles(seed=1), MANY_LINES * seconds)


def while_typing(model: Path, lines: list[str]) -> Iterator[tuple[str, str]]:
    """Five lines are asked for in the empty box, and after each key."""
    with serving("--model", str(model), "--device", "cpu") as running:
        prompts = [line[:end] for line in lines for end in range(len(line) + 1)]
        milliseconds, limits_reached = np.array([_complete(running, prompt) for prompt in prompts]).T
    lengths = np.array([*map(len, prompts)])
    for name, chosen in (("After any key", lengths > 0), ("The first key", lengths == 1), ("No key", lengths == 0)):
        p50, p99 = np.percentile(milliseconds[chosen], (50, 99))
        yield f"{name}, {chosen.sum():,} requests", f"p50 {p50:.1f} ms, p99 {p99:.1f} ms"
    yield "Searches that reached their limit", f"{limits_reached.sum():.0f}"


def score_files(model: Path, lines: Iterator[str], many: int) -> Iterator[tuple[str, str]]:
    """The command's time includes its start. The library's does not, and is taken before the command and after it."""
    texts = [f"{line}\n" for line in itertools.islice(lines, LIBRARY_LINES)]
    with letterpress.load(model, device="cpu") as gpt:

        def library_rate() -> float:
            began = time.perf_counter()
            return len(gpt.score(texts)) / (time.perf_counter() - began)

        _, few_megabytes = _score_file(model, itertools.islice(lines, FEW_LINES))
        before = library_rate()
        seconds, many_megabytes = _score_file(model, itertools.islice(lines, many))
        library = max(before, library_rate())
    rate = many / seconds
    yield "`gpt.score` on a list, at its best", f"{library:,.0f} lines a second"
    yield f"`letterpress score` on {many:,} lines", f"{rate:,.0f} lines a second ({rate / library:.2f}x)"
    yield f"Its peak memory on {FEW_LINES:,} lines", f"{few_megabytes:.0f} MB"
    yield f"Its peak memory on {many:,} lines", f"{many_megabytes:.0f} MB"


def _train(folder: Path) -> None:
    corpus = folder.with_name("titles.txt")
    corpus.write_text("\n".join(itertools.islice(titles(seed=0), TRAINING_TITLES)), encoding="utf-8")
    options = "--lines", "--steps", str(TRAINING_STEPS), "--threads", "1", "--out", folder
    subprocess.run([COMMAND, "train", corpus, *options], stdout=sys.stderr, check=True)


def _complete(running: Running, prompt: str) -> tuple[float, bool]:
    """The milliseconds that a request takes, and whether its search reached the limit."""
    began = time.perf_counter()
    reply = running.post("/complete-line", {"prompt": prompt, "count": 5})
    return (time.perf_counter() - began) * 1e3, reply["limit_reached"]


def _score_file(model: Path, lines: Iterable[str]) -> tuple[float, float]:
    """The command's seconds, and the most megabytes that were seen resident."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(f"{line}\n" for line in lines)
        file.flush()
        began, peak = time.perf_counter(), 0
        command, environment = [COMMAND, "score", file.name, "--model", model], {"LETTERPRESS_DEVICE": "cpu"}
        with psutil.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | environment) as process:
            while process.poll() is None:
                peak = max(peak, process.memory_info().rss)
                time.sleep(0.05)
        if process.returncode:
            raise SystemExit("letterpress score failed")
        return time.perf_counter() - began, peak / 1e6
