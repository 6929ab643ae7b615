"""Letterpress with its default settings, in one precision: over HTTP, and through the Python API."""

import contextlib
import functools
import itertools
import sys
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import letterpress
from benchmarks.load import over_http, repeat, server
from benchmarks.workloads import TYPING_CANDIDATES, Timer, Workload, prompt_texts
from letterpress.model.storage.model import Model
from letterpress.service.settings import ModelSettings

COMMAND = str(Path(sys.executable).with_name("letterpress"))
COMPLETION_TOKENS = '"completion_tokens":(%d+)'


def serving(*options: str, environment: dict[str, str] | None = None):
    return server([COMMAND, "serve", *options], "/ready", environment)


def fields_of(workload: Workload, model: Model) -> dict:
    if not workload.new:
        return {"top_k": TYPING_CANDIDATES} if workload.typed else {}
    never_early = {"min_tokens": workload.new} if model.tokenizer.ends else {}  # no peer ends a text either
    return {"max_tokens": workload.new} | never_early | workload.options


class OverHTTP:
    def __init__(
        self,
        model: Model,
        name: str,
        device: str,
        precision: str,
        cleanup: contextlib.ExitStack,
        environment: dict[str, str] | None = None,
        settings: Mapping[str, int] = {},
    ) -> None:
        self.name, self._model = precision, model
        options = ["--model", name, "--device", device, "--precision", precision]
        options += [f"--{setting.replace('_', '-')}={value}" for setting, value in settings.items()]
        self._running = cleanup.enter_context(serving(*options, environment=environment))

    def likeliest(self, tokens: list[int]) -> dict[int, float]:
        """The probabilities of the five likeliest next tokens, which each peer must match."""
        body = {"prompt": tokens, "max_tokens": 1, "temperature": 0, "logprobs": 5}
        top = self._running.post("/v1/completions", body)["choices"][0]["logprobs"]["top_logprobs"][0]
        return {self._model.tokenizer.pieces.index(text.encode()): np.exp(logprob) for text, logprob in top.items()}

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer:
        fields = fields_of(workload, self._model)
        bodies = [{"prompt": text} | fields for text in prompt_texts(self._model, workload)]
        route, pattern = ("/generate", COMPLETION_TOKENS) if workload.new else ("/next-letter", "")
        self._running.post(route, bodies[-1] | ({"stream": False} if workload.new else {}))
        return over_http(self._running, route, bodies, workload.connections, pattern)


class PythonAPI:
    """A workload's connections become one list of prompts, as CTranslate2's do."""

    def __init__(
        self,
        model: Model,
        name: str,
        device: str,
        precision: str,
        cleanup: contextlib.ExitStack,
        settings: Mapping[str, int] = {},
    ) -> None:
        self.name, self._model = f"Python API, {precision}", model
        settings = {setting: value for setting, value in settings.items() if setting in ModelSettings.model_fields}
        self._gpt = cleanup.enter_context(letterpress.load(name, device=device, precision=precision, **settings))

    def timer(self, workload: Workload, cleanup: contextlib.ExitStack) -> Timer:
        fields, texts = fields_of(workload, self._model), itertools.cycle(prompt_texts(self._model, workload))
        method = self._gpt.generate if workload.new else self._gpt.next_letter

        def call() -> int:
            if workload.connections == 1:
                results = [method(next(texts), **fields)]
            else:
                results = method(list(itertools.islice(texts, workload.connections)), **fields)
            return sum(result.usage.completion_tokens for result in results) if workload.new else len(results)

        call()
        return functools.partial(repeat, call)
