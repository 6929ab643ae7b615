"""What to train and how: the presets, and the defaults that follow from the text."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, Literal

from letterpress.model.config import Architecture
from letterpress.model.errors import LetterpressError

Preset = Literal["story", "minigpt", "shakespeare"]
Keep = Literal["best", "last"]
type Options = dict[str, Any]  # a recipe's fields and its architecture's, side by side

_SMALL = {"blocks": 4, "heads": 4, "width": 128, "window": 128}
PRESETS: dict[Preset, Options] = {
    "story": _SMALL | {"window": 64, "activation": "relu", "qkv_bias": False},
    "minigpt": _SMALL | {"tied": False},
    "shakespeare": _SMALL,
}
MAX_PARAMETERS = 200_000_000
FEWEST_LINES, LONGEST_LINE = 10, 1023
FEWEST_LETTERS = 20

# The defaults that differ by job.
LIST_WIDTH, LIST_DROPOUT = 64, 0.15
SMALLEST_LIST_BATCH, LARGEST_LIST_BATCH = 64, 256  # between them, a hundredth of the lines
FINE_TUNING_RATE, FINE_TUNING_BATCH_TOKENS = 0.005, 2048
EPOCHS, FEWEST_STEPS, MAX_STEPS = 30, 300, 4000
FINE_TUNING_EPOCHS, FEWEST_FINE_TUNING_STEPS = 10, 100


@dataclass(frozen=True)
class Recipe:
    architecture: Architecture
    steps: int
    lines: bool = False
    batch: int = 32  # rows a step
    rate: float = 0.02
    weight_decay: float = 0.1
    dropout: float = 0.1
    noise: float = 0.0  # the share of input letters that are swapped for random ones
    double_spaces: float = 0.0  # the share of input spaces that are read twice
    keep: Keep = "best"
    seed: int = 0
    source: str | None = None  # the model that is fine-tuned
    teachers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise LetterpressError("--rate must be above 0, and at most 1")
        if not 0 <= self.weight_decay <= 1:
            raise LetterpressError("--weight-decay must be from 0 to 1")
        if not all(0 <= share < 0.9 for share in (self.dropout, self.noise, self.double_spaces)):
            raise LetterpressError("--dropout, --noise and --double-spaces must be at least 0, and below 0.9")
        if self.teachers and self.lines:
            raise LetterpressError("--teacher is for running text, and this model reads one line at a time")
        if self.architecture.parameters > MAX_PARAMETERS:
            raise LetterpressError(
                f"that shape has {self.architecture.parameters:,} parameters, over the limit of {MAX_PARAMETERS:,}"
            )

    def options(self) -> Options:
        others = {name: value for name, value in dataclasses.asdict(self).items() if name != "architecture"}
        return self.architecture.to_json() | others

    @classmethod
    def from_options(cls, options: Options) -> "Recipe":
        architecture = Architecture(**{name: value for name, value in options.items() if name in SHAPE_OPTIONS})
        return cls(architecture, **{name: value for name, value in options.items() if name not in SHAPE_OPTIONS})


SHAPE_OPTIONS = {field.name for field in dataclasses.fields(Architecture)}
OPTIONS = SHAPE_OPTIONS | {field.name for field in dataclasses.fields(Recipe)} - {"architecture"}


def make_recipe(text: str, vocabulary_size: int, preset: Preset | None, chosen: Options) -> Recipe:
    """For a new model. `chosen` holds the options that the user gave; they win over the preset."""
    defaults = PRESETS[preset or "shakespeare"] | {"vocabulary_size": vocabulary_size, "batch": Recipe.batch}
    if chosen.get("lines"):
        batch = min(max(text.count("\n") // 100, SMALLEST_LIST_BATCH), LARGEST_LIST_BATCH)
        defaults |= {"window": _window_for_lines(text, chosen), "batch": batch, "dropout": LIST_DROPOUT}
        if not preset:
            defaults["width"] = LIST_WIDTH
    else:
        window = (defaults | chosen)["window"]
        if len(text) < (needed := max(FEWEST_LETTERS, math.ceil((window + 2) / 0.9))):
            raise LetterpressError(
                f"the text has {len(text):,} letters, and a window of {window} needs at least {needed:,}; "
                "give more text or a smaller --window"
            )
    return _with_steps(text, defaults | chosen, EPOCHS, FEWEST_STEPS)


def make_fine_tuning_recipe(text: str, shape: Architecture, preset: Preset | None, chosen: Options) -> Recipe:
    """For a model that has `shape` already. Only its window may grow."""
    if fixed := sorted(chosen.keys() & SHAPE_OPTIONS - {"window"}) + ["preset"] * bool(preset):
        raise LetterpressError(f"--from keeps the model's shape; leave out --{', --'.join(fixed)}")
    if chosen.get("window", shape.window) < shape.window:
        raise LetterpressError(f"with --from, --window cannot be less than the model's {shape.window}")
    defaults = dataclasses.asdict(shape) | {"rate": FINE_TUNING_RATE}
    if chosen.get("lines"):
        defaults |= {"window": max(shape.window, _window_for_lines(text, chosen)), "batch": SMALLEST_LIST_BATCH}
    elif len(text) < FEWEST_LETTERS:
        raise LetterpressError(f"the text has {len(text)} letters, and fine-tuning needs at least {FEWEST_LETTERS}")
    else:
        defaults["batch"] = max(1, FINE_TUNING_BATCH_TOKENS // chosen.get("window", shape.window))
    return _with_steps(text, defaults | chosen, FINE_TUNING_EPOCHS, FEWEST_FINE_TUNING_STEPS)


def _window_for_lines(text: str, chosen: Options) -> int:
    """Room for the start token and the longest line."""
    lengths = [len(line) for line in text.split("\n") if line]
    if len(lengths) < FEWEST_LINES:
        raise LetterpressError(
            f"--lines needs at least {FEWEST_LINES} lines that are not blank, and the text has {len(lengths)}"
        )
    if max(lengths) > (limit := chosen.get("window", LONGEST_LINE + 1) - 1):
        raise LetterpressError(
            f"the longest line has {max(lengths):,} letters and the window holds {limit:,}; "
            "raise --window, shorten the line, or leave out --lines"
        )
    return max(lengths) + 1


def _with_steps(text: str, options: Options, epochs: int, fewest_steps: int) -> Recipe:
    rows_per_epoch = text.count("\n") + 1 if options.get("lines") else len(text) / options["window"]
    steps = min(max(round(epochs * rows_per_epoch / options["batch"]), fewest_steps), MAX_STEPS)
    return Recipe.from_options({"steps": steps} | options)
