"""What each peer's rounded precisions cost, beside our int8 on the same text."""

from pathlib import Path

import numpy as np

from benchmarks.comparison import installed_peers
from benchmarks.int8_loss import MODELS, mean_losses, pieces_of
from benchmarks.report import table
from benchmarks.workloads import Suite, prepare_model

LETTERS = 5000  # llama-server and ONNX Runtime are asked for one token at a time, which is slow


def losses(text_file: Path, kept: Path) -> str:
    """Each cost is in nats a token, over our loss in float32."""
    costs = {name.rpartition("/")[2]: _costs(name, text_file, kept) for name in MODELS}
    ways = dict.fromkeys(way for column in costs.values() for way in column)
    lines = [[way, *(f"{column[way]:.3f}" if way in column else "" for column in costs.values())] for way in ways]
    return table(["Cost of rounding", *costs], lines)


def _costs(name: str, text_file: Path, kept: Path) -> dict[str, float]:
    model, _ = prepare_model(name, kept)
    # llama-server refuses a prompt that fills the whole window, so no piece is longer than that.
    pieces = [piece[: model.architecture.window] for piece in pieces_of(model, text_file, LETTERS)]
    exact, in_int8, _ = mean_losses(model, pieces)
    return {"Letterpress int8": in_int8 - exact} | {
        f"{peer.name} {precision}": np.mean(peer.losses(precision, pieces)) - exact
        for peer in installed_peers(Suite([]), model, kept)
        for precision in peer.rounded
    }
