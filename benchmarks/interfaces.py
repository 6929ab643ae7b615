"""The same requests through each way of using Letterpress, so that a slow way stands out."""

import asyncio
import contextlib
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import letterpress
from benchmarks.contenders.letterpress import COMMAND, serving
from benchmarks.load import Running, repeat, server, settle, wrk
from benchmarks.report import table
from benchmarks.steering import SPEECH, asking_for, with_json_letters
from benchmarks.workloads import PROMPTS, Measurement
from letterpress.model.locating import open_model
from letterpress.model.storage.folder import write_model

LOADS = (1, 64)  # requests at once
NEW_TOKENS, PROMPT_LENGTH = 50, 16
KNOWN_LETTERS = "ABCDEFGHI "  # to each of the models
OWN_CODE = f"""
import sys
sys.path.append({str(Path(__file__).parents[1])!r})
from benchmarks.own_code import LETTERS, ParallelBlock, model_of
model, vocabulary, window = model_of(64, ParallelBlock(64)), LETTERS, 32
"""
OWN_SERVER = """
import sys, letterpress, uvicorn
uvicorn.run(letterpress.create_app(sys.argv[1], device="cpu"), port=int(sys.argv[-1]), access_log=False)
"""

Way = Callable[[int], Measurement]  # takes the count of requests at once, and runs for a second


def rates(seconds: int) -> str:
    """The library's requests a second, and each other way's as a share of those. They take turns of a second."""
    lines = []
    with tempfile.TemporaryDirectory() as scratch:
        letters, own_code = Path(scratch, "letters"), Path(scratch, "own.py")
        write_model(with_json_letters(open_model(None)), letters)
        own_code.write_text(OWN_CODE)
        features = {"Plain text": (letters, {}), "A schema": (letters, asking_for(SPEECH)), "Own code": (own_code, {})}
        for feature, (model, options) in features.items():
            with contextlib.ExitStack() as cleanup:
                ways = dict(_ways(str(model), {"max_tokens": NEW_TOKENS} | options, cleanup))
                for count in LOADS:
                    turns = [[_turn(way, count) for way in ways.values()] for _ in range(seconds)]
                    library, *others = np.mean(turns, axis=0)
                    shares = [f"{rate / library:.0%}" for rate in others]
                    lines.append([f"{feature}, {count} at once", f"{library:,.0f}", *shares])
    return table(["Work", *ways], lines)


def _turn(way: Way, count: int) -> float:
    settle()
    return way(count).rate


def _ways(model: str, fields: dict, cleanup: contextlib.ExitStack) -> Iterator[tuple[str, Way]]:
    chooser = random.Random(0)
    texts = ["".join(chooser.choices(KNOWN_LETTERS, k=PROMPT_LENGTH)) for _ in range(PROMPTS)]
    unsent = itertools.cycle(texts)

    def in_lists(generate: Callable[[list[str]], list]) -> Way:
        generate(texts[:1])
        return lambda count: repeat(lambda: len(generate(list(itertools.islice(unsent, count)))), 1)

    def over_http(running: Running) -> Way:
        bodies = [{"prompt": text} | fields for text in texts]
        return lambda count: wrk(running, "/generate", bodies, count, 1)

    gpt, runner = cleanup.enter_context(letterpress.load(model, device="cpu")), cleanup.enter_context(asyncio.Runner())
    ours = cleanup.enter_context(serving("--model", model, "--device", "cpu"))
    yield "Library, requests a second", in_lists(partial(gpt.generate, **fields))
    yield "`aio`", in_lists(lambda batch: runner.run(gpt.aio.generate(batch, **fields)))
    yield "HTTP", over_http(ours)
    yield "`create_app`", over_http(cleanup.enter_context(server([sys.executable, "-c", OWN_SERVER, model], "/ready")))
    for option, target in (("--model", model), ("--url", ours.url)):
        yield f"`generate {option}`", in_lists(cleanup.enter_context(_command(option, target, fields)))


@contextlib.contextmanager
def _command(option: str, target: str, fields: dict) -> Iterator[Callable[[list[str]], list[str]]]:
    """The command stays running, and is fed through a pipe, so that its start does not count."""
    flags = [f"--{name.replace('_', '-')}={json.dumps(value)}" for name, value in fields.items()]
    command, pipe = [COMMAND, "generate", "--prompts", "-", option, target, *flags], subprocess.PIPE
    environment = os.environ | {"LETTERPRESS_DEVICE": "cpu"}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def generate(texts: list[str]) -> list[str]:
            print(*texts, sep="\n", file=process.stdin, flush=True)
            return [json.loads(process.stdout.readline())["text"] for _ in texts]

        yield generate
