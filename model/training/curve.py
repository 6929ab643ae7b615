"""The loss-curve picture."""

import io
from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

SOFTWARE = "Letterpress loss curve"  # in the picture's metadata


def draw_curve(history: Sequence[tuple[int, float, float]], kept_step: int) -> bytes:
    """A PNG of (step, training loss, validation loss) points."""
    steps, training, validation = zip(*history, strict=True)
    figure = Figure(figsize=(7, 4))
    axes = figure.subplots()
    axes.plot(steps, training, marker=".", label="training")
    axes.plot(steps, validation, marker=".", label="validation")
    axes.axvline(kept_step, color="grey", linestyle=":", label="kept weights")
    axes.set(xlabel="step", ylabel="nats per letter")
    axes.legend(loc="upper right")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", metadata={"Software": SOFTWARE})
    return picture.getvalue()


def is_our_curve(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SOFTWARE.encode() in file.read(256)
