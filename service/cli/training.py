"""letterpress train and letterpress eval"""

import io
import math
import shlex
import signal
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from letterpress.model.config import Activation, Device, Positions
from letterpress.model.errors import LetterpressError
from letterpress.model.training.recipe import OPTIONS, Keep, Preset
from letterpress.service.settings import Settings

if TYPE_CHECKING:
    from letterpress.model.training.run import Run
    from letterpress.model.training.writer import Machine

Texts = Annotated[list[Path], typer.Argument(help="UTF-8 text files, read one after the other.", metavar="CORPUS...")]
Count = Annotated[int | None, Option(min=1)]
Threads = Annotated[int | None, Option(min=1, help="By default the usable cores.")]
Column = Annotated[
    str | None,
    Option(metavar="NAME", help="Take the lines from this column of a CSV or TSV, or from this key of JSON objects."),
]


def train(
    context: typer.Context,
    corpus: Texts,
    out: Annotated[Path, Option(help="The model folder to write.")],
    source: Annotated[
        str | None, Option("--from", metavar="MODEL", help="Fine-tune this model, which is left as it is.")
    ] = None,
    teachers: Annotated[
        list[str] | None, Option("--teacher", metavar="MODEL", help="Learn this model's probabilities. Repeatable.")
    ] = None,
    preset: Annotated[Preset | None, Option(help="The shape to start from.  [default: shakespeare]")] = None,
    lines: Annotated[
        bool, Option("--lines", help="Each line is a sample that ends by itself, such as a name.")
    ] = False,
    column: Column = None,
    steps: Annotated[int | None, Option(min=1, help="By default it follows the text's length.")] = None,
    blocks: Annotated[int | None, Option("--blocks", "--layers", min=1)] = None,
    heads: Count = None,
    width: Count = None,
    window: Count = None,
    activation: Activation | None = None,
    positions: Positions | None = None,
    tied: Annotated[bool | None, Option("--tied/--untied", help="Whether the head is the token table.")] = None,
    batch: Annotated[int | None, Option(min=1, max=4096, help="Windows or lines a step.")] = None,
    rate: Annotated[float | None, Option(help="Muon's peak learning rate.")] = None,
    weight_decay: float | None = None,
    dropout: float | None = None,
    noise: Annotated[float | None, Option(help="The share of input letters swapped for random ones.")] = None,
    double_spaces: Annotated[
        float | None, Option(help="The share of input spaces typed twice, so that the model overlooks a second one.")
    ] = None,
    keep: Annotated[
        Keep | None, Option(help="The weights with the best validation loss (default), or the last.")
    ] = None,
    seed: Annotated[int | None, Option(min=0, max=2**32 - 1)] = None,
    device: Device = "auto",
    threads: Threads = None,
    resume: Annotated[bool, Option("--resume", help="Go on with the run in --out.")] = False,
    force: Annotated[bool, Option("--force", help="Replace the model in --out, when the run has finished.")] = False,
) -> None:
    """Train a letter model on text files, or fine-tune a model on them."""
    from letterpress.model.locating import open_model
    from letterpress.model.training.memory import naming_out_of_memory
    from letterpress.model.training.planning import Arguments, resume_run, start_run
    from letterpress.model.training.run_folder import curve_in

    _escape_unprintable_letters()
    flags = context.params | {"teachers": tuple(teachers or ()) or None, "lines": lines or column is not None or None}
    chosen = {name: value for name, value in flags.items() if name in OPTIONS and value is not None}
    command = shlex.join(["letterpress", *sys.argv[1:]])
    arguments = Arguments(corpus, column, out, preset, chosen, command, open_model, report=print)
    machine = _machine(device, threads)
    with naming_out_of_memory():
        run = resume_run(arguments, machine) if resume else start_run(arguments, machine, replace=force)
        finished = _train_with_progress(run)
    if not finished:
        run.save_state()
        print(f"Stopped at step {run.trainer.steps_done:,}. Add --resume to the command to go on.", file=sys.stderr)
        raise typer.Exit(130)
    print(f"Kept step {run.kept.step:,}, with a validation loss of {run.kept.validation_loss:.4f} nats per letter.")
    print(f"The curve is {curve_in(out)}. Serve the model with: letterpress serve --model {shlex.quote(str(out))}")


def _escape_unprintable_letters() -> None:
    """A sample may hold a letter that the terminal's encoding lacks, which must not end the run."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _machine(device: Device, threads: int | None) -> "Machine":
    from letterpress.model.hardware import prepare
    from letterpress.model.training.writer import Machine

    return Machine(prepare(device, threads), kernel_cache=Settings.read().cache_dir)


def _train_with_progress(run: "Run") -> bool:
    """False if Ctrl-C or SIGTERM asked for a stop, which waits for the end of a step."""
    from rich import progress

    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, frame: signals.append(received))
    print(f"Training {run.recipe.architecture.parameters:,} parameters for {run.recipe.steps:,} steps.", flush=True)
    if run.recipe.source:
        print(f"Before fine-tuning, the validation loss is {run.history[0].validation_loss:.4f}.")
    columns = progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}", progress.TimeRemainingColumn()
    with progress.Progress(*columns, refresh_per_second=2) as bar:
        task = bar.add_task("", total=run.recipe.steps, completed=run.trainer.steps_done)
        for loss in run.steps():
            bar.update(task, advance=1, description=f"loss {loss:.3f}, time left")
            if run.history and run.history[-1].step == run.trainer.steps_done:
                step, training, validation = run.history[-1]
                report = f"step {step:>6,}  training {training:.3f}  validation {validation:.4f}  {run.sample()!r}"
                bar.console.print(report, markup=False, highlight=False, emoji=False, soft_wrap=True)
            if signals:
                return False
    return True


def evaluate(
    corpus: Texts,
    model: Annotated[str | None, Option(help="As for `letterpress serve`.")] = None,
    column: Column = None,
    stride: Annotated[int | None, Option(min=1, help="Move the window by so many tokens, as the service does.")] = None,
    whole: Annotated[bool, Option("--whole", help="Score all of the text, and not only its validation tenth.")] = False,
    skip_unknown: Annotated[bool, Option("--skip-unknown", help="Leave out letters that the model lacks.")] = False,
    samples: Annotated[
        int, Option(min=0, max=100_000, help="How many samples of a letter model to search for impossible words.")
    ] = 2000,
    device: Device = "auto",
    threads: Threads = None,
) -> None:
    """Print a model's loss on the tenth of a text that `letterpress train` holds back, and how well it spells."""
    from letterpress.model.gpt import GPT
    from letterpress.model.locating import open_model
    from letterpress.model.tokenizers.spelling import UnknownLetters
    from letterpress.model.training.corpus import normalised, split
    from letterpress.model.training.evaluation import loss_on_text
    from letterpress.model.training.misspellings import find_misspellings
    from letterpress.model.training.reading import read_corpus

    _escape_unprintable_letters()
    opened, machine = open_model(model or next(iter(Settings.read().model), None)), _machine(device, threads)
    tokenizer = opened.tokenizer
    text = read_corpus(corpus, tokenizer.reads_lines, column, report=partial(print, file=sys.stderr))
    try:
        text = tokenizer.spell(normalised(text), skip_unknown).text
    except UnknownLetters as error:
        raise LetterpressError(f"{error}; --skip-unknown leaves such letters out") from None
    scored = text if whole else split(text, tokenizer.reads_lines)[1]
    gpt = GPT.from_tensors(opened.architecture, opened.tensors).to(machine.device)
    nats, letters = loss_on_text(gpt, tokenizer, scored, stride)
    part = "the whole text" if whole else "the validation tenth"
    print(f"{nats:.4f} nats per letter, {nats / math.log(2):.4f} bits per letter, on {letters:,} letters of {part}")

    if samples and tokenizer.unit == "letter":
        impossible, word_count = find_misspellings(opened, text, samples, machine)
        share = len(impossible) / max(1, word_count)
        examples = f", such as {', '.join(word[:30] for word in impossible[:5])}" if impossible else ""
        print(f"{share:.2%} impossible words, {len(impossible):,} of {word_count:,} in {samples:,} samples{examples}")
