"""What to train and how: the presets, and the defaults that follow from the text."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError

Preset = Literal["story", "minigpt", "shakespeare"]
Keep = Literal["best", "last"]

_SMALL = {"blocks": 4, "heads": 4, "width": 128, "window": 128}
PRESETS: dict[Preset, dict[str, Any]] = {
    "story": _SMALL | {"window": 64, "activation": "relu", "qkv_bias": False},
    "minigpt": _SMALL | {"tied": False},
    "shakespeare": _SMALL,
}
LIST_WIDTH, LIST_BATCH = 64, 64
MOST_PARAMETERS = 200_000_000
LONGEST_LINE = 1023
FEWEST_STEPS, MOST_STEPS, EPOCHS = 300, 4000, 30  # the default count of steps


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    steps: int
    lines: bool = False
    batch: int = 32  # rows a step
    rate: float = 0.02
    weight_decay: float = 0.1
    dropout: float = 0.05
    noise: float = 0.02  # the share of input letters that are swapped for random ones
    keep: Keep = "best"
    seed: int = 0

    def __post_init__(self) -> None:
        if not (
            0 < self.rate <= 1 and 0 <= self.weight_decay <= 1 and 0 <= self.dropout < 0.9 and 0 <= self.noise < 0.9
        ):
            raise LetterpressError(
                "--rate must be in (0, 1], --weight-decay in [0, 1], and --dropout and --noise in [0, 0.9)"
            )

        if self.architecture.parameters > MOST_PARAMETERS:
            raise LetterpressError(
                f"that shape has {self.architecture.parameters:,} parameters, over the limit of {MOST_PARAMETERS:,}"
            )

    def options(self) -> dict[str, Any]:
        flat = dataclasses.asdict(self)
        return flat.pop("architecture") | flat

    @classmethod
    def from_options(cls, options: dict[str, Any]) -> "Recipe":
        shape = {field.name for field in dataclasses.fields(Architecture)}
        architecture = Architecture(**{name: value for name, value in options.items() if name in shape})
        return cls(architecture, **{name: value for name, value in options.items() if name not in shape})


def make_recipe(text: str, vocabulary_size: int, preset: Preset | None, chosen: dict[str, Any]) -> Recipe:
    """`chosen` holds the options that the user gave; they win over the preset."""
    options = PRESETS[preset or "shakespeare"] | {"vocabulary_size": vocabulary_size, "batch": Recipe.batch}
    if chosen.get("lines"):
        lengths = [len(line) for line in text.split("\n")]
        if len(lengths) < 10:
            raise LetterpressError(
                f"--lines needs at least 10 lines that are not blank, and the text has {len(lengths)}"
            )
        if max(lengths) > (limit := chosen.get("window", LONGEST_LINE + 1) - 1):
            raise LetterpressError(
                f"the longest line has {max(lengths):,} letters and the window holds {limit:,}; "
                "raise --window, shorten the line, or leave out --lines"
            )
        options |= {"window": max(lengths) + 1, "batch": LIST_BATCH} | ({} if preset else {"width": LIST_WIDTH})
        options |= chosen
        rows = float(len(lengths))
    else:
        options |= chosen
        if len(text) < (needed := max(20, math.ceil((options["window"] + 2) / 0.9))):
            raise LetterpressError(
                f"the text has {len(text):,} letters, and a window of {options['window']} needs at least {needed:,}; "
                "give more text or a smaller --window"
            )
        rows = len(text) / options["window"]
    steps = min(max(round(EPOCHS * rows / options["batch"]), FEWEST_STEPS), MOST_STEPS)
    return Recipe.from_options({"steps": steps} | options)
