"""From a checkpoint to a model: read, recognise, find the vocabulary, decide, check."""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from letterpress.model.config import Activation, AttentionScale
from letterpress.model.errors import LetterpressError
from letterpress.model.importing import layouts
from letterpress.model.importing.assembling import Hidden, assemble
from letterpress.model.importing.deciding import FLAGS, decide, first_guess, lowest_loss, questions
from letterpress.model.importing.evidence import Evidence
from letterpress.model.importing.hugging_face.convert import read_hugging_face
from letterpress.model.importing.hugging_face.files import FolderFiles
from letterpress.model.importing.reading.checkpoint import read_checkpoint
from letterpress.model.importing.recognising import Parts, recognise
from letterpress.model.importing.vocabulary import Reading, readings
from letterpress.model.storage.folder import Model, is_hugging_faces
from letterpress.model.training.corpus import digest, lines_of, read_text

LINES_LEAD = 0.1  # nats a letter, that reading by lines must gain over reading running text


class Flags(NamedTuple):
    heads: int | None = None
    activation: Activation | None = None
    attention_scale: AttentionScale | None = None
    lines: bool | None = None
    window: int | None = None


def convert(path: Path, corpus: list[Path], vocab: Path | None, flags: Flags) -> Model:
    """The model's origin has `decisions`: what was decided, and on what evidence."""
    if path.is_dir():
        if not is_hugging_faces(path):
            raise LetterpressError(f"{path} is a folder; name the checkpoint file in it")
        if corpus or vocab or flags != Flags():
            raise LetterpressError("a Hugging Face folder records its vocabulary and settings; give only --out")
        return read_hugging_face(FolderFiles(path))

    checkpoint = read_checkpoint(path)
    parts = recognise({name: torch.from_numpy(tensor) for name, tensor in checkpoint.tensors.items()})
    layout, window = layouts.identify(parts), _window(parts, checkpoint.records, flags.window)
    known, reasons = _known(parts, checkpoint.records, flags)
    asked = questions(parts, layout, known)
    hidden = first_guess(asked, known)
    assemble(parts, hidden, len(parts.token_table), window)  # a wrong shape is the first thing to report

    options = readings(len(parts.token_table), checkpoint.records, corpus, vocab)
    reading, evidence = _choose_reading(options, parts, hidden, window, flags.lines, layout)
    if evidence:
        hidden = lowest_loss(asked, hidden, evidence)
        evidence.check(hidden)
    hidden, decided = decide(asked, hidden, layout, evidence)

    architecture, tensors = assemble(parts, hidden, len(reading.tokenizer.pieces), window)
    shape = f"{architecture.blocks} blocks, width {architecture.width}, window {window}"
    decisions = {
        "layout": f"{layout.name}; {shape}, {'tied' if architecture.tied else 'untied'} head",
        **({"weights": checkpoint.note} if checkpoint.note else {}),
        "vocabulary": reading.source,
        "reads": "running text"
        if reading.tokenizer.start is None
        else "lines; token 0, a newline, starts and ends each",
        **{field.replace("_", " "): f"{getattr(hidden, field)}, {why}" for field, why in (reasons | decided).items()},
        "loss": f"{evidence.overall_loss(hidden):.4f} nats a token, on windows from the whole corpus"
        if evidence
        else "not measured: no --corpus",
    }
    origin = {"decisions": decisions} | ({"corpus_sha256": digest(read_text(corpus))} if corpus else {})
    return Model(architecture, reading.tokenizer, tensors, origin)


def _known(parts: Parts, records: list[tuple[str, Any]], flags: Flags) -> tuple[dict[str, Any], dict[str, str]]:
    if parts.heads and flags.heads not in (None, parts.heads):
        raise LetterpressError(
            f"--heads is {flags.heads}, but the checkpoint has a module for each of {parts.heads} heads"
        )
    known, reasons = {}, {}
    for field, value, why in (
        ("heads", layouts.recorded_number(records, layouts.HEAD_KEYS), "recorded in the file"),
        ("heads", parts.heads, "one module each"),
        ("activation", flags.activation or layouts.recorded_activation(records), "recorded in the file"),
        *((field, getattr(flags, field), "by flag") for field in FLAGS),
    ):
        if value:
            known[field], reasons[field] = value, why
    return known, reasons


def _window(parts: Parts, records: list[tuple[str, Any]], flag: int | None) -> int:
    table = parts.position_table
    if flag and flag > len(table):
        raise LetterpressError(f"--window is {flag}, but the position table has only {len(table)} rows")
    stated = flag or layouts.recorded_number(records, layouts.WINDOW_KEYS) or parts.mask_size
    if not stated and torch.equal(table[0], torch.arange(table.shape[1]) % 2.0):
        raise LetterpressError(
            "the position table is sinusoidal, so it does not tell the trained length; give --window"
        )
    return min(stated or len(table), len(table))


def _choose_reading(
    options: list[Reading], parts: Parts, hidden: Hidden, window: int, lines: bool | None, layout: layouts.Layout
) -> tuple[Reading, Evidence | None]:
    def by_lines(reading: Reading) -> bool:
        return reading.tokenizer.start is not None

    options = [reading for reading in options if lines in (None, by_lines(reading))]
    if not options:
        raise LetterpressError(f"the vocabulary does not have the model's size with --{'' if lines else 'no-'}lines")
    if not options[0].text:
        if len(options) > 1 and layout.may_read_lines and options[0].tokenizer.pieces[0] in (b"\n", b"."):
            raise LetterpressError("the model may read lines or running text; give --corpus, --lines or --no-lines")
        return options[0], None

    # A model that reads lines has a window that holds the longest.
    possible = [
        each for each in options if not by_lines(each) or max(map(len, lines_of(each.text)), default=0) < 2 * window
    ]
    trials = [Evidence(parts, reading, window) for reading in possible or options]
    best = min(trials, key=lambda trial: trial.loss(hidden) + LINES_LEAD * by_lines(trial.reading))
    return best.reading, best
