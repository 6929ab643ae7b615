"""The models and the requests that are timed."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from letterpress.model.config import Architecture
from letterpress.model.locating import open_model
from letterpress.model.storage.folder import write_model
from letterpress.model.storage.model import Model

PROMPTS = 4096
MAX_PROMPT_TOKENS = 1 << 19  # of all a workload's prompts together
MAX_KEYSTROKES = 8000
RANDOM_SHAPES = {
    "lecture": Architecture(65, window=64, blocks=4, heads=4, width=64, tied=False, head_bias=False),
    "nanogpt": Architecture(65, window=256, blocks=6, heads=6, width=384, head_bias=False),
    "tinyllama": Architecture(
        65,
        window=256,
        blocks=6,
        heads=6,
        kv_heads=2,
        width=288,
        mlp_width=768,
        activation="silu",
        gated_mlp=True,
        norm="rms",
        positions="rotary",
        qkv_bias=False,
        linear_bias=False,
        norm_bias=False,
        head_bias=False,
    ),
}
DISTILGPT2, SMOLLM2 = "distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE_FILE = Path(__file__).with_name("page.txt")
PAGE = PAGE_FILE.read_text()
TYPING_CANDIDATES = 10


class Workload(NamedTuple):
    name: str
    model: str = "shakespeare"
    prompt: int = 8  # tokens, or letters before typing begins
    new: int = 100  # tokens a sample; 0 asks for the next letter, and counts requests
    connections: int = 1
    options: dict = {}  # more of /generate's fields
    typed: int = 0  # keystrokes in a passage of real text; each asks for the likeliest next letters
    counts_prompt: bool = False  # the rate is of the prompt's tokens that are read, and not of those written

    @property
    def samples(self) -> int:
        return self.connections * self.options.get("n", 1)

    @property
    def has_peers(self) -> bool:
        return "stride" not in self.options


class Measurement(NamedTuple):
    rate: float  # tokens a second, or requests for the next letter
    p50: float  # seconds a request
    p99: float
    memory: float | None = None  # resident MB of a server
    setting: str = ""  # the fastest of those that a peer was tried in
    bodies_used: int = 0  # of those that wrk was given to send


type Timer = Callable[[float], Measurement]  # runs one contender on one workload, for so many more seconds


class Suite(NamedTuple):
    workloads: list[Workload]
    peers: tuple[str, ...] = ("llama-server", "CTranslate2", "ONNX Runtime")
    device: str = "cpu"
    python_api: bool = False  # is timed too
    settings: dict[str, int] = {}  # of ours that are not the defaults


A = Workload("A. Letters, 1 stream")
B = Workload("B. Letters, 32 streams", connections=32)
C = Workload("C. Next letter, 32 connections", prompt=32, new=0, connections=32)
D = Workload("D. Letters past the window", prompt=128, new=200)
GPT2 = Workload("distilgpt2, 1 stream", DISTILGPT2, new=32, options={"top_k": 40})
GPT2_BATCH = GPT2._replace(name="distilgpt2, 16 streams", connections=16)

SUITES = {
    "main": Suite(
        [
            *(A, B, C, D),
            Workload("Typing, letters", prompt=60, new=0, typed=60),
            Workload("nanoGPT 10.7M, 1 stream", "nanogpt", new=50),
            Workload("nanoGPT 10.7M, 32 streams", "nanogpt", new=50, connections=32),
            *(GPT2, GPT2_BATCH),
            Workload("Typing, distilgpt2", DISTILGPT2, prompt=600, new=0, typed=200),
            GPT2._replace(name="SmolLM2-135M, 1 stream", model=SMOLLM2),
            GPT2_BATCH._replace(name="SmolLM2-135M, 16 streams", model=SMOLLM2),
            Workload("SmolLM2-135M, a prompt of 512", SMOLLM2, 512, new=1, options=GPT2.options, counts_prompt=True),
        ],
        peers=("llama-server", "llama-server, 8 bits", "CTranslate2", "ONNX Runtime"),
        python_api=True,
    ),
    "loads": Suite(
        [
            *(Workload(f"{count} streams", connections=count) for count in (2, 8, 256)),
            Workload("Streamed replies", options={"stream": True}),
            Workload("Streamed replies, 32 at once", connections=32, options={"stream": True}),
            Workload("Stop strings", options={"stop": ["\n\n", "."]}),
            Workload("n = 64", options={"n": 64}),
            Workload("D with stride 64", prompt=128, new=1000, options={"stride": 64}),
        ]
    ),
    "shapes": Suite(
        [
            workload
            for name, window in (("story", 64), ("lecture", 64), ("tinyllama", 256))
            for workload in (
                Workload(f"{name}, 1 stream", name, new=50),
                Workload(f"{name}, 32 streams", name, new=50, connections=32),
                Workload(f"{name}, past the window", name, prompt=window, new=20),
            )
        ]
    ),
    "torch": Suite([A, D, GPT2, GPT2_BATCH], peers=("Plain loop", "transformers")),
    "gpu": Suite(
        [
            base._replace(name=f"{name}, streams: {count}", connections=count)
            for name, base in (("Letters", A), ("distilgpt2", GPT2))
            for count in (1, 32, 512)
        ],
        peers=("transformers", "transformers, compiled", "torch.compile"),
        device="cuda",
        python_api=True,
        settings={"max_batch": 512, "max_queue": 2048, "max_request_tokens": 512 * A.new},
    ),
}


def random_tensors(shape: Architecture, seed: int) -> dict[str, np.ndarray]:
    generator = np.random.default_rng(seed)
    return {
        name: generator.normal(name.endswith("norm.weight"), 0.05, size).astype(np.float32)
        for name, size in shape.tensor_shapes().items()
    }


def prepare_model(name: str, kept: Path) -> tuple[Model, str]:
    """The model, and what `--model` calls it. Shapes that we ship no weights for get random ones."""
    if name not in RANDOM_SHAPES:
        return open_model(name), name
    shape = RANDOM_SHAPES[name]
    model = Model(shape, open_model(None).tokenizer, random_tensors(shape, seed=0))
    write_model(model, kept / name, replace=True)
    return model, str(kept / name)


def keystrokes(workload: Workload) -> list[str]:
    """The text after each key, in one passage after another. Each passage begins at another word of the page."""
    page = " ".join(PAGE.split())
    starts = [at + 1 for at, letter in enumerate(page) if letter == " "]
    passages = [(page[start:] + " " + page)[: workload.prompt + workload.typed] for start in starts]
    return [
        passage[:end]
        for passage in passages[: MAX_KEYSTROKES // workload.typed]
        for end in range(workload.prompt, len(passage))
    ]


def prompt_texts(model: Model, workload: Workload) -> list[str]:
    if workload.typed:
        return keystrokes(workload)
    return [model.tokenizer.decode(tokens) for tokens in prompts(model, workload.prompt)]


def prompts(model: Model, length: int, count: int = PROMPTS) -> list[list[int]]:
    """Distinct prompts of random letters, or of random common words."""
    tokenizer, chooser = model.tokenizer, random.Random(length)
    tokens = list(range(len(tokenizer.pieces)))
    if tokenizer.unit != "letter":
        tokens = [
            token
            for token in tokens[:5000]
            if tokenizer.pieces[token][:1] == b" " and tokenizer.pieces[token][1:].isalpha()
        ]
    return [chooser.choices(tokens, k=length) for _ in range(min(count, MAX_PROMPT_TOKENS // length))]
