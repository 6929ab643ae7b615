"""letterpress train and letterpress eval"""

import math
import shlex
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from letterpress.model.config import Activation, Device
from letterpress.model.errors import LetterpressError
from letterpress.model.training.recipe import Keep, Preset
from letterpress.service.settings import Settings

if TYPE_CHECKING:
    from letterpress.model.training.run import Run

Texts = Annotated[list[Path], typer.Argument(help="UTF-8 text files, read one after the other.", metavar="CORPUS...")]
Count = Annotated[int | None, Option(min=1)]
Threads = Annotated[int | None, Option(min=1, help="By default the usable cores.")]


def train(
    corpus: Texts,
    out: Annotated[Path, Option(help="The model folder to write.")],
    preset: Annotated[Preset | None, Option(help="The shape to start from.  [default: shakespeare]")] = None,
    lines: Annotated[
        bool, Option("--lines", help="Each line is a sample that ends by itself, such as a name.")
    ] = False,
    steps: Annotated[int | None, Option(min=1, help="By default 300 to 4,000, by the text's length.")] = None,
    blocks: Annotated[int | None, Option("--blocks", "--layers", min=1)] = None,
    heads: Count = None,
    width: Count = None,
    window: Count = None,
    activation: Activation | None = None,
    tied: Annotated[bool | None, Option("--tied/--untied", help="Whether the head is the token table.")] = None,
    batch: Annotated[int | None, Option(min=1, max=4096, help="Windows or lines a step.")] = None,
    rate: Annotated[float | None, Option(help="Muon's peak learning rate.")] = None,
    weight_decay: float | None = None,
    dropout: float | None = None,
    noise: Annotated[float | None, Option(help="The share of input letters swapped for random ones.")] = None,
    keep: Annotated[
        Keep | None, Option(help="The weights with the best validation loss (default), or the last.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1)] = None,
    device: Device = "auto",
    threads: Threads = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the model in --out.")] = False,
) -> None:
    """Train a letter model on text files."""
    from letterpress.model.hardware import prepare
    from letterpress.model.training.corpus import read_text
    from letterpress.model.training.run import CURVE, Run

    shape = {"blocks": blocks, "heads": heads, "width": width, "window": window, "activation": activation, "tied": tied}
    method = {"steps": steps, "batch": batch, "rate": rate, "weight_decay": weight_decay, "dropout": dropout}
    options = {**shape, **method, "noise": noise, "keep": keep, "seed": seed, "lines": lines or None}
    chosen = {name: value for name, value in options.items() if value is not None}
    origin = {"command": shlex.join(["letterpress", *sys.argv[1:]]), "preset": preset}
    run = Run(read_text(corpus), out, preset, chosen, prepare(device, threads), origin, resume, force)
    if not _train_with_progress(run):
        run.save_state()
        print(f"Stopped at step {run.trainer.steps_done:,}. Add --resume to the command to go on.", file=sys.stderr)
        raise typer.Exit(130)
    if run.kept:
        print(f"Kept step {run.kept.step:,}, with a validation loss of {run.kept.validation_loss:.4f} nats per letter.")
        print(f"The curve is {out / CURVE}. Serve the model with: letterpress serve --model {shlex.quote(str(out))}")


def _train_with_progress(run: "Run") -> bool:
    """False if Ctrl-C or SIGTERM asked for a stop, which waits for the end of a step."""
    from rich import progress

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, frame: signals.append(received))
    recipe, shown = run.trainer.recipe, len(run.history)
    print(f"Training {recipe.architecture.parameters:,} parameters for {recipe.steps:,} steps.", flush=True)
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}", progress.TimeRemainingColumn()
    with progress.Progress(*columns, refresh_per_second=2) as bar:
        task = bar.add_task("", total=recipe.steps, completed=run.trainer.steps_done)
        for loss in run.steps():
            bar.update(task, advance=1, description=f"loss {loss:.3f}, time left")
            for step, training, validation in run.history[shown:]:
                report = f"step {step:>6,}  training {training:.3f}  validation {validation:.4f}  {run.sample()!r}"
                bar.console.print(report, markup=False, highlight=False, emoji=False, soft_wrap=True)
            shown = len(run.history)
            if signals:
                return False
    return True


def evaluate(
    corpus: Texts,
    model: Annotated[str | None, Option(help="As for `letterpress serve`.")] = None,
    stride: Annotated[int | None, Option(min=1, help="Move the window by so many tokens, as the service does.")] = None,
    whole: Annotated[bool, Option("--whole", help="Score all of the text, and not only its validation tenth.")] = False,
    skip_unknown: Annotated[bool, Option("--skip-unknown", help="Leave out letters that the model lacks.")] = False,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Print a model's loss on the tenth of a text that `letterpress train` holds back."""
    from letterpress.model.gpt import GPT
    from letterpress.model.hardware import prepare
    from letterpress.model.storage.locating import open_model
    from letterpress.model.tokenizers.spelling import UnknownLetters
    from letterpress.model.training.corpus import read_text, split
    from letterpress.model.training.evaluation import nats_per_letter

    opened = open_model(Settings.read(model=model).model)
    try:
        text = opened.tokenizer.spell(read_text(corpus), skip_unknown).text
    except UnknownLetters as error:
        raise LetterpressError(f"{error}; --skip-unknown leaves such letters out") from None
    scored = text if whole else split(text, lines=opened.tokenizer.start is not None)[1]
    gpt = GPT.from_tensors(opened.architecture, opened.tensors).to(prepare(device, threads))
    nats, letters = nats_per_letter(gpt, opened.tokenizer, scored, stride)
    part = "the whole text" if whole else "the validation tenth"
    print(f"{nats:.4f} nats per letter, {nats / math.log(2):.4f} bits per letter, on {letters:,} letters of {part}")
