"""What steering costs: the share of the plain rate that each option keeps, and a new schema's first token."""

import contextlib
import itertools
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.contenders.letterpress import OverHTTP, serving
from benchmarks.report import table
from benchmarks.workloads import DISTILGPT2, GPT2, GPT2_BATCH, A, B, Workload
from letterpress.model.locating import open_model
from letterpress.model.storage.folder import write_model
from letterpress.model.storage.model import Model
from letterpress.model.tokenizers.letters import LetterTokenizer

NEW_SCHEMAS = 100
JSON_LETTERS = dict(zip("$&XZQJ", '{}"[]0', strict=True))  # the default model's rarest letters, and what it lacks


def an_object(**properties: dict) -> dict:
    return {"type": "object", "properties": properties, "required": list(properties)}


def asking_for(schema: dict) -> dict:
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


TEXT, WORD = {"type": "string"}, {"type": "string", "maxLength": 12}
SPEECH = an_object(name=WORD, mood={"enum": ["glad", "sad"]}, age={"type": "integer"}, speech=TEXT)
OPTIONS = {
    "`pattern`": {"pattern": "[A-Za-z ,.]{100,1000}"},
    "`banned`": {"banned": ["the", "and", "king"]},
    "Both": {"pattern": "[A-Za-z ,.]{100,1000}", "banned": ["the", "and", "king"]},
    "A schema": asking_for(SPEECH),
    "Penalties": {"frequency_penalty": 0.1, "repetition_penalty": 1.1},
    "`multinomial`": {"sampler": "multinomial"},
}


def shares(seconds: int) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        letters, folder = with_json_letters(open_model(None)), Path(scratch) / "letters"
        write_model(letters, folder)
        columns = [*_shares(letters, str(folder), [A, B], seconds)]
    columns += _shares(open_model(DISTILGPT2), DISTILGPT2, [GPT2, GPT2_BATCH], seconds)
    header, *lines = map(list, zip(["With", "Nothing, in tokens a second", *OPTIONS], *columns, strict=True))
    return table(header, lines)


def with_json_letters(model: Model) -> Model:
    """The same weights, with six letters renamed so that the model can write JSON."""
    return replace(model, tokenizer=LetterTokenizer([JSON_LETTERS.get(each, each) for each in model.tokenizer.letters]))


def _shares(model: Model, name: str, workloads: list[Workload], rounds: int) -> Iterator[list[str]]:
    """A column for each workload. The options take turns with the plain request, so that a drift falls on all alike."""
    with contextlib.ExitStack() as cleanup:
        server = OverHTTP(model, name, "cpu", "float32", cleanup)
        for workload in workloads:
            variants = [workload._replace(options=workload.options | more) for more in ({}, *OPTIONS.values())]
            timers = [server.timer(variant, cleanup) for variant in variants]
            seconds = 1 if model.tokenizer.letters else 3  # several requests' time
            plain, *steered = np.mean([[timer(seconds).rate for timer in timers] for _ in range(rounds)], axis=0)
            yield [workload.name, f"{plain:,.0f}", *(f"{rate / plain:.0%}" for rate in steered)]


def new_schema(number: int) -> dict:
    """One of 3 to 12 properties, of the kinds that tools commonly take. No two numbers give the same."""
    kinds = [*SPEECH["properties"].values(), TEXT | {"format": "date"}, {"type": "array", "items": SPEECH}]
    properties = zip(range(3 + number % 10), itertools.cycle(kinds))
    return an_object(**{f"field_{number}_{index}": kind for index, kind in properties})


def first_token_delay(seconds: int) -> Iterator[tuple[str, str]]:
    """Each stream is dropped at its first text."""
    with serving("--model", DISTILGPT2, "--device", "cpu") as running:

        def milliseconds(number: int, fields: dict) -> float:
            body, began = {"prompt": f"Item {number} as JSON:", "stream": True} | fields, time.perf_counter()
            with running.client.stream("POST", f"{running.url}/generate", json=body) as reply:
                next(line for line in reply.raise_for_status().iter_lines() if '"text"' in line)
                taken = time.perf_counter() - began
            time.sleep(0.05)  # for the server to drop the rest
            return taken * 1e3

        plain, steered = np.transpose(
            [
                (milliseconds(2 * number, {}), milliseconds(2 * number + 1, asking_for(new_schema(number))))
                for number in range(NEW_SCHEMAS)
            ]
        )
    yield "A plain request's first token on distilgpt2, p50", f"{np.median(plain):.1f} ms"
    yield "The same with a schema that the service has not seen", f"{np.median(steered):.1f} ms"
