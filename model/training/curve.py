"""The loss-curve picture."""

import io
from collections.abc import Sequence

from matplotlib.figure import Figure


def draw_curve(history: Sequence[tuple[int, float, float]], kept_step: int) -> bytes:
    """A PNG of (step, training loss, validation loss) points."""
    steps, training, validation = zip(*history, strict=True)
    figure = Figure(figsize=(7, 4))
    axes = figure.subplots()
    axes.plot(steps, training, marker=".", label="training, with dropout and noise")
    axes.plot(steps, validation, marker=".", label="validation")
    axes.axvline(kept_step, color="grey", linestyle=":", label="kept weights")
    axes.set(xlabel="step", ylabel="nats per letter")
    axes.legend(loc="upper right")
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
