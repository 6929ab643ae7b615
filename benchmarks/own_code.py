"""The module backend beside its owner's own loop, on models that the kernel cannot run."""

import time
from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import letterpress
from benchmarks.load import repeat
from benchmarks.report import table

LETTERS = "".join(map(chr, range(32, 97)))
HEADS, STREAMS, TOKENS = 4, 8, 16


class ParallelBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, hidden: Tensor) -> Tensor:
        normed = self.norm(hidden)
        query, key, value = self.qkv(normed).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        return hidden + self.out(attended.transpose(1, 2).flatten(2)) + self.mlp(normed)


class Recurrent(nn.LSTM):
    def forward(self, hidden: Tensor) -> Tensor:
        return super().forward(hidden)[0]


def model_of(width: int, *layers: nn.Module) -> nn.Module:
    return nn.Sequential(nn.Embedding(len(LETTERS), width), *layers, nn.Linear(width, len(LETTERS))).eval()


def rates(seconds: int) -> str:
    header = ["Model", "The loop's tokens a second", "1 stream", f"{STREAMS} streams", f"Cores busy with {STREAMS}"]
    return table(header, [[name, *_compare(model, window, seconds)] for name, model, window in _models()])


def _models() -> Iterator[tuple[str, nn.Module, int]]:
    """Each one's description, the model, and its window."""
    for width, blocks, window in [(64, 4, 32), (128, 4, 64), (256, 4, 128), (384, 6, 128)]:
        model = model_of(width, *(ParallelBlock(width) for _ in range(blocks)))
        yield f"{blocks} parallel blocks of width {width}, a window of {window}", model, window
    lstm = model_of(256, Recurrent(256, 256, num_layers=2, batch_first=True))
    yield "An LSTM of 2 layers of width 256, a window of 64", lstm, 64


def _compare(model: nn.Module, window: int, seconds: int) -> list[str]:
    """Each text fills the window from the start. The three ways take turns of a second."""
    prompt = (LETTERS * window)[:window]

    @torch.no_grad()
    def own_loop() -> list[str]:
        torch.manual_seed(1)
        tokens = torch.tensor([[LETTERS.index(letter) for letter in prompt]])
        for _ in range(TOKENS):
            probabilities = model(tokens[:, -window:])[:, -1].softmax(-1)
            tokens = torch.cat([tokens, torch.multinomial(probabilities, 1)], dim=1)
        return ["".join(LETTERS[token] for token in tokens[0, window:].tolist())]

    with letterpress.load(model, LETTERS, window, backend="module") as gpt:

        def ours(streams: int) -> list[str]:
            return [each.text for each in gpt.generate([prompt] * streams, max_tokens=TOKENS, seed=1, temperature=1)]

        if ours(STREAMS) != own_loop() * STREAMS:
            raise SystemExit("the module backend's text differs from the own loop's")
        turns = [[_turn(way) for way in (own_loop, lambda: ours(1), lambda: ours(STREAMS))] for _ in range(seconds)]
    (own, _), (one, _), (several, cores) = np.mean(turns, axis=0)
    return [f"{own:,.0f}", f"{one / own:.2f}x", f"{several / own:.2f}x", f"{cores:.1f}"]


def _turn(generate: Callable[[], list[str]]) -> tuple[float, float]:
    """Tokens a second, and the cores that were busy."""
    began, cpu_began = time.perf_counter(), time.process_time()
    rate = repeat(lambda: TOKENS * len(generate()), seconds=1).rate
    return rate, (time.process_time() - cpu_began) / (time.perf_counter() - began)
