"""The models and the requests that are timed."""

import random
from pathlib import Path
from typing import NamedTuple

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.storage.folder import Model, write_model
from letterpress.model.storage.locating import open_model
from letterpress.model.tokenizers.letters import LetterTokenizer

PROMPTS = 4096
RANDOM_SHAPES = {
    "lecture": Architecture(65, window=64, blocks=4, heads=4, width=64, tied=False, head_bias=False),
    "nanogpt": Architecture(65, window=256, blocks=6, heads=6, width=384, head_bias=False),
}
DISTILGPT2 = "distilbert/distilgpt2"


class Workload(NamedTuple):
    name: str
    model: str = "shakespeare"
    prompt: int = 8  # tokens
    new: int = 100  # tokens a sample; 0 asks for the next letter, and counts requests
    connections: int = 1
    options: dict = {}  # more of /generate's fields

    @property
    def samples(self) -> int:
        return self.connections * self.options.get("n", 1)


class Measurement(NamedTuple):
    rate: float  # tokens a second, or requests for the next letter
    p50: float  # seconds a request
    p99: float
    memory: float | None = None  # resident MB of a server


SUITES = {
    "main": [
        Workload("A. 1 connection"),
        Workload("B. 32 connections", connections=32),
        Workload("C. Next letter, 32 connections", prompt=32, new=0, connections=32),
        Workload("D. Past the window", prompt=128, new=200),
        Workload("E. D with stride 64", prompt=128, new=1000, options={"stride": 64}),
    ],
    "connections": [Workload(f"{count} connections", connections=count) for count in (2, 4, 8, 16, 64, 256)],
    "options": [
        Workload("Streaming", options={"stream": True}),
        Workload("Streaming, 32 connections", connections=32, options={"stream": True}),
        Workload("Stop strings", options={"stop": ["\n\n", "."]}),
        Workload("n = 64", options={"n": 64}),
        Workload("4,000 letters", new=4000),
    ],
    "shapes": [
        workload
        for name, window in (("story", 64), ("lecture", 64), ("nanogpt", 256))
        for workload in (
            Workload(f"{name}, 1 connection", name, new=50),
            Workload(f"{name}, 32 connections", name, new=50, connections=32),
            Workload(f"{name}, past the window", name, prompt=window, new=20),
        )
    ],
    "gpt2": [
        Workload("distilgpt2, 1 connection", DISTILGPT2, new=32, options={"top_k": 40}),
        Workload("distilgpt2, 16 connections", DISTILGPT2, new=32, connections=16, options={"top_k": 40}),
    ],
}
GPU_SUITE = [*(SUITES["main"][index] for index in (0, 1, 3)), Workload("512 connections", connections=512)]


def prepare_model(name: str, scratch: Path) -> tuple[Model, str]:
    """The model, and what `--model` calls it. Shapes that we ship no weights for get random ones."""
    if name not in RANDOM_SHAPES:
        return open_model(name), name
    shape, generator = RANDOM_SHAPES[name], np.random.default_rng(0)
    tensors = {
        tensor: generator.normal(tensor.endswith("norm.weight"), 0.05, size).astype(np.float32)
        for tensor, size in shape.tensor_shapes().items()
    }
    model = Model(shape, open_model(None).tokenizer, tensors)
    write_model(model, scratch / name, replace=True)
    return model, str(scratch / name)


def prompts(model: Model, length: int, count: int = PROMPTS) -> list[list[int]]:
    """Distinct prompts of random letters, or of random common words."""
    tokenizer, chooser = model.tokenizer, random.Random(length)
    tokens = list(range(len(tokenizer.pieces)))
    if not isinstance(tokenizer, LetterTokenizer):
        tokens = [
            token
            for token in tokens[:5000]
            if tokenizer.pieces[token][:1] == b" " and tokenizer.pieces[token][1:].isalpha()
        ]
    return [chooser.choices(tokens, k=length) for _ in range(count)]
