"""What each peer's rounded precisions cost, on the text and in the pieces that our int8 is measured on."""

from pathlib import Path

import numpy as np

from benchmarks.comparison import installed_peers
from benchmarks.int8_loss import MODELS, pieces_of
from benchmarks.report import table
from benchmarks.workloads import Suite, prepare_model


def losses(text_file: Path, kept: Path) -> str:
    """In nats a token. The cost is over the loss in float32, for which CTranslate2 stands."""
    lines = []
    for name in MODELS:
        model, _ = prepare_model(name, kept)
        pieces, peers = pieces_of(model, text_file), installed_peers(Suite([]), model, kept)
        (reference,) = installed_peers(Suite([], peers=("CTranslate2",)), model, kept)
        exact = np.mean(reference.losses("float32", pieces))
        for peer in peers:
            for precision in peer.rounded:
                loss = np.mean(peer.losses(precision, pieces))
                lines.append(
                    [name.rpartition("/")[2], f"{peer.name} {precision}", f"{exact:.4f}", f"{loss - exact:.4f}"]
                )
    return table(["Model", "Peer", "Loss in float32", "Cost"], lines)
