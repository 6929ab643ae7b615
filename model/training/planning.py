"""From the arguments of `letterpress train` to a run, new or resumed. Every mistake is found before the first step."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from letterpress.model.errors import LetterpressError
from letterpress.model.storage.folder import SHIPPED
from letterpress.model.storage.model import Model
from letterpress.model.training import corpus, starting
from letterpress.model.training.earlier_readings import earlier_readings
from letterpress.model.training.memory import check_memory
from letterpress.model.training.reading import Report, read_corpus
from letterpress.model.training.recipe import PRESETS, Options, Preset, Recipe, make_fine_tuning_recipe, make_recipe
from letterpress.model.training.run import Run
from letterpress.model.training.run_folder import RunFolder
from letterpress.model.training.writer import Machine

DISK_BYTES_PER_PARAMETER = 32  # the model and the run's state, each beside its next version


@dataclass(frozen=True)
class Arguments:
    corpus: Sequence[Path]
    column: str | None
    out: Path
    preset: Preset | None
    chosen: Options  # the recipe's options that the user gave
    command: str
    open_model: Callable[[str], Model]  # for --from and --teacher
    report: Report


def start_run(arguments: Arguments, machine: Machine, replace: bool) -> Run:
    preset, chosen = arguments.preset, arguments.chosen
    source = _open_beside(arguments, chosen["source"]) if "source" in chosen else None
    teachers = [_open_beside(arguments, name) for name in chosen.get("teachers", ())]
    folder = RunFolder.for_new_run(arguments.out, replace)
    if source and source.tokenizer.reads_lines:
        chosen = chosen | {"lines": True}
    lines = chosen.get("lines", False)
    whole_text = corpus.normalised(read_corpus(arguments.corpus, lines, arguments.column, arguments.report))
    text = _tidied(whole_text, lines)

    origin: dict[str, Any] = {
        "command": arguments.command,
        "preset": preset,
        "corpus_sha256": corpus.digest(whole_text),
    }
    if teachers:
        origin["teachers"] = [_lineage(teacher) for teacher in teachers]
    if source:
        origin["source"] = _lineage(source)
        tokenizer = starting.tokenizer_for(text, source, lines)
        shape = dataclasses.replace(source.architecture, vocabulary_size=len(tokenizer.pieces))
        recipe = make_fine_tuning_recipe(text, shape, preset, chosen)
    else:
        recipe = make_recipe(text, len(set(text)), preset, chosen)
    _check_resources(recipe, folder, machine)

    start = starting.adapted(text, source, tokenizer, recipe) if source else starting.untrained(text, recipe)
    run = Run(text, recipe, start, teachers, origin, folder, machine)
    run.begin()
    return run


def resume_run(arguments: Arguments, machine: Machine) -> Run:
    folder = RunFolder.of_saved_run(arguments.out)
    state = folder.read_state()
    origin, recipe = state["origin"], _resumed_recipe(state, arguments)
    text = _tidied(_text_of(origin, arguments, recipe.lines), recipe.lines)
    teachers = [_open_beside(arguments, name) for name in recipe.teachers]
    for teacher, lineage in zip(teachers, origin.get("teachers", []), strict=True):
        if teacher.fingerprint != lineage["fingerprint"]:
            raise LetterpressError(f"the teacher {teacher.name} has changed since the run was started")
    _check_resources(recipe, folder, machine)

    # A fine-tuning run saves its model at step 0, so it does not need its source again.
    kept = folder.read_model()
    if (kept and kept.origin.get("command") != origin["command"]) or (recipe.source and not kept):
        raise LetterpressError(f"the run's model in {folder.path} was replaced or removed; start anew with --force")
    start = kept if kept and recipe.source else starting.untrained(text, recipe)
    run = Run(text, recipe, start, teachers, origin | {"resumed_by": arguments.command}, folder, machine)
    run.restore(state)
    return run


def _resumed_recipe(state: dict[str, Any], arguments: Arguments) -> Recipe:
    options, steps_done = Recipe.from_options(state["options"]).options(), state["trainer"]["steps_done"]
    preset = arguments.preset
    if preset and preset != state["origin"].get("preset") and PRESETS[preset].items() - options.items():
        raise LetterpressError(f"the run in {arguments.out} was not started with --preset {preset}")
    for name, value in arguments.chosen.items():
        if name != "steps" and value != options[name]:
            raise LetterpressError(f"the run was started with {name} {options[name]}; --resume can change only --steps")
    if arguments.chosen.get("steps", steps_done) < steps_done:
        raise LetterpressError(f"the run has taken {steps_done:,} steps already; --steps cannot be fewer")
    return Recipe.from_options(options | arguments.chosen)


def _text_of(origin: dict[str, Any], arguments: Arguments, lines: bool) -> str:
    """Find the text as the run first read it."""
    for text in earlier_readings(arguments.corpus, arguments.column):
        if corpus.digest(text) == origin["corpus_sha256"]:
            return text
    text = corpus.normalised(read_corpus(arguments.corpus, lines, arguments.column, arguments.report))
    if corpus.digest(text) != origin["corpus_sha256"]:
        raise LetterpressError(f"the run in {arguments.out} was started on another text")
    return text


def _tidied(text: str, lines: bool) -> str:
    return "\n".join(corpus.lines_of(text)) if lines else text


def _open_beside(arguments: Arguments, name: str) -> Model:
    """A source or a teacher, which the run must leave as it is."""
    out = arguments.out
    for folder in (Path(name).expanduser(), SHIPPED / name):
        if folder.is_dir() and out.is_dir() and folder.samefile(out) and any(out.iterdir()):
            raise LetterpressError(f"{name} is a model that this run learns from, so it stays; choose another --out")
    return arguments.open_model(name)


def _lineage(model: Model) -> dict[str, Any]:
    return {"name": model.name, "fingerprint": model.fingerprint, "origin": model.origin}


def _check_resources(recipe: Recipe, folder: RunFolder, machine: Machine) -> None:
    shape = recipe.architecture
    folder.check_room(DISK_BYTES_PER_PARAMETER * shape.parameters)
    if machine.device.type == "cpu":
        check_memory(shape, batch_tokens=recipe.batch * shape.window)
