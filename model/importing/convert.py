"""`letterpress import`: read a checkpoint, place its tensors, find its vocabulary, and decide its settings or ask."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from letterpress.model.config import Architecture, SamplerName
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing import layouts
from letterpress.model.importing.guessing.asking import Undecided, questions_without_corpus
from letterpress.model.importing.guessing.assembling import assemble
from letterpress.model.importing.guessing.clues import WINDOW_KEYS, gather_clues, recorded_number
from letterpress.model.importing.guessing.deciding import (
    Verdict,
    decide_by_loss,
    decide_without_corpus,
    lowest_loss,
    narrowed,
    settings_of,
    with_implied,
)
from letterpress.model.importing.guessing.evidence import Evidence
from letterpress.model.importing.guessing.fit import check_fit
from letterpress.model.importing.guessing.search import Options, check_shapes, options_for
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.reading.checkpoint import Records, read_checkpoint
from letterpress.model.importing.recognising.by_name import recognise
from letterpress.model.importing.recognising.layers import NotServed, causal_mask_size, is_sinusoidal
from letterpress.model.importing.recognising.parts import Parts
from letterpress.model.importing.vocabulary import Reading, readings
from letterpress.model.storage.known_lines import KnownLines
from letterpress.model.storage.model import Defaults, Model, Verification
from letterpress.model.training.corpus import digest, lines_of, read_text

LINES_LEAD = 0.15  # nats a letter, that reading by lines must gain over reading running text
SHORTEST_WINDOW = 8  # the corpus is read in rows of this length while the window is not known


@dataclass
class Request:
    """What the user told us."""

    command: str  # as typed
    checkpoint: Path
    corpus: list[Path] = field(default_factory=list)
    vocab: Path | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # by field of `Settings`
    window: int | None = None
    lines: bool | None = None
    causal: bool | None = None
    sampler: SamplerName | None = None


def convert(request: Request, report: Callable[[str], None] = lambda progress: None) -> Model:
    """The model's origin has `decisions`: what was decided, and on what evidence."""
    if request.causal is False:
        raise NotServed("in a GPT each token sees all the tokens before it, and none after it")
    checkpoint = read_checkpoint(request.checkpoint)
    tensors = dict(checkpoint.tensors)
    parts = recognise(tensors)
    layout, mask_size = layouts.identify(tensors, parts), causal_mask_size(tensors.values())
    window = _window(parts, request, recorded_number(checkpoint.records, WINDOW_KEYS) or mask_size)
    clues = gather_clues(parts, layout, checkpoint.records, request.settings)
    options = narrowed(options_for(parts), clues)
    check_shapes(parts, options)
    candidates = _candidate_readings(request, parts, checkpoint.records, window)

    questions = {} if window else {"window": Verdict(None, "")}
    if request.corpus:
        report("Searching for the settings with the lowest loss")
        evidence, settings = _best_reading(candidates, parts, options, window or SHORTEST_WINDOW)
        verdicts, reading = decide_by_loss(options, clues, evidence, settings, report), evidence.reading
        report("Checking the fit")
        check_fit(evidence, settings_of(verdicts))
        loss = f"{evidence.loss(settings_of(verdicts), sample=2):.4f} nats a token, on a sample of the corpus"
    else:
        verdicts, reading = decide_without_corpus(options, clues), _only_vocabulary(candidates)
        is_causal = bool(request.causal or mask_size or layout is not layouts.UNKNOWN)
        questions |= questions_without_corpus(candidates, layout, is_causal)
        loss = "not measured: no --corpus"

    verdicts = with_implied(verdicts, has_torch_norms=f"{parts.block_norms[0].name}.weight" in tensors)
    questions = {name: verdict for name, verdict in verdicts.items() if verdict.open_options} | questions
    if questions or window is None:
        raise Undecided(questions, request.command, has_corpus=bool(request.corpus))

    tokenizer = reading.tokenizer
    architecture, ours = assemble(parts, settings_of(verdicts), len(tokenizer.pieces), window)
    decisions = _decisions(layout, architecture, reading, verdicts) | {"weights": checkpoint.note, "loss": loss}
    origin: dict[str, Any] = {"decisions": {subject: text for subject, text in decisions.items() if text}}
    if request.corpus:
        origin["corpus_sha256"] = digest(read_text(request.corpus))
    return Model(
        architecture,
        tokenizer,
        ours,
        origin,
        defaults=Defaults(sampler=request.sampler or layout.sampler),
        verification=_verification(request, layout),
        known_lines=KnownLines.of(lines_of(reading.text)) if request.corpus and tokenizer.reads_lines else None,
        padding_ids=len(parts.token_table) - len(tokenizer.pieces),
    )


def _window(parts: Parts, request: Request, recorded: float | None) -> int | None:
    """A learned table is as long as the window. A table of sinusoids is made to be ample."""
    table, stated = parts.position_table, request.window or recorded
    if table is None:
        return int(stated) if stated else None
    if request.window and request.window > len(table):
        raise LetterpressError(f"--window is {request.window}, but the position table has only {len(table)} rows")
    if stated:
        return min(int(stated), len(table))
    return None if is_sinusoidal(table) else len(table)


def _candidate_readings(request: Request, parts: Parts, records: Records, window: int | None) -> list[Reading]:
    found = readings(len(parts.token_table), records, request.corpus, request.vocab, request.checkpoint.parent)
    found = [reading for reading in found if request.lines in (None, reading.tokenizer.reads_lines)]
    if not found:
        flag = "--lines" if request.lines else "--no-lines"
        raise LetterpressError(f"the vocabulary does not have the model's size with {flag}")

    def lines_are_too_long(reading: Reading) -> bool:
        """A model that reads lines has a window that holds the longest."""
        longest = max(map(len, lines_of(reading.text)), default=0)
        return reading.tokenizer.reads_lines and longest >= 2 * (window or longest + 1)

    return [reading for reading in found if not lines_are_too_long(reading)] or found


def _best_reading(candidates: list[Reading], parts: Parts, options: Options, window: int) -> tuple[Evidence, Settings]:
    first, *others = (Evidence(parts, reading, window) for reading in candidates)
    found = {first: lowest_loss(options, first)}
    # Under wrong settings any reading may seem the best, so each that shows promise gets a search of its own.
    for evidence in others:
        if evidence.loss(found[first], sample=1) < first.loss(found[first], sample=1):
            found[evidence] = lowest_loss(options, evidence)

    def handicapped_loss(evidence: Evidence) -> float:
        return evidence.loss(found[evidence], sample=2) + LINES_LEAD * evidence.reading.tokenizer.reads_lines

    best = min(found, key=handicapped_loss)
    return best, found[best]


def _only_vocabulary(candidates: list[Reading]) -> Reading:
    sources = list(dict.fromkeys(reading.source for reading in candidates))
    if len(sources) > 1:
        raise LetterpressError(f"{' and '.join(sources)} differ; give --corpus, or --vocab with the right one")
    return candidates[0]


def _decisions(
    layout: layouts.Layout, shape: Architecture, reading: Reading, verdicts: Mapping[str, Verdict]
) -> dict[str, str]:
    tokenizer, head = reading.tokenizer, "tied" if shape.tied else "untied"
    return {
        "layout": f"{layout.name}; {shape.blocks} blocks, width {shape.width}, window {shape.window}, {head} head",
        "vocabulary": f"{len(tokenizer.pieces):,} {tokenizer.unit}s, from {reading.source}",
        "reads": "lines; token 0, a newline, starts and ends each" if tokenizer.reads_lines else "running text",
        **{name.replace("_", " "): f"{value}, {why}" for name, (value, why, _) in verdicts.items() if why},
    }


def _verification(request: Request, layout: layouts.Layout) -> Verification:
    if request.corpus:
        return "corpus"
    is_as_known = all(layout.settings.get(name, value) == value for name, value in request.settings.items())
    return "known_layout" if layout is not layouts.UNKNOWN and is_as_known else "flags"
