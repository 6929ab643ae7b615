"""Letterpress over HTTP, with its default settings."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.load import server, wrk
from benchmarks.workloads import Measurement, Workload, prompts
from letterpress.model.storage.folder import Model

COMPLETION_TOKENS = '"completion_tokens":(%d+)'


def serving(*options: str):
    return server([str(Path(sys.executable).with_name("letterpress")), "serve", *options], "/ready")


class Letterpress:
    name = "Letterpress"

    def __init__(self, model: Model, name: str, device: str = "cpu") -> None:
        self._model, self._options = model, ("--model", name, "--device", device)

    def likeliest(self, tokens: list[int]) -> dict[int, float]:
        """The probabilities of the five likeliest next tokens, which each peer must match."""
        with serving(*self._options) as running:
            body = {"prompt": tokens, "max_tokens": 1, "temperature": 0, "logprobs": 5}
            top = running.post("/v1/completions", body)["choices"][0]["logprobs"]["top_logprobs"][0]
        return {self._model.tokenizer.pieces.index(text.encode()): np.exp(logprob) for text, logprob in top.items()}

    def measure(self, workload: Workload, seconds: int) -> Measurement:
        fields = {"max_tokens": workload.new} | workload.options if workload.new else {}
        bodies = [
            {"prompt": self._model.tokenizer.decode(each)} | fields for each in prompts(self._model, workload.prompt)
        ]
        route, pattern = ("/generate", COMPLETION_TOKENS) if workload.new else ("/next-letter", "")
        with serving(*self._options) as running:
            running.post(route, bodies[0] | ({"max_tokens": 1, "stream": False} if workload.new else {}))
            return wrk(running, route, bodies, workload.connections, seconds, pattern)
