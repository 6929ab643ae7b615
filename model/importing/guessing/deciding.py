"""Deciding each setting from its clue and the loss. What neither decides is left open, to be asked."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from letterpress.model.config import NORM_EPSILON
from letterpress.model.importing.guessing.clues import Clue
from letterpress.model.importing.guessing.evidence import CLEAR_LEAD, SMALL_LEAD, Evidence
from letterpress.model.importing.guessing.search import Options, combinations, descend, usual_settings
from letterpress.model.importing.guessing.settings import Settings

GELUS = {"gelu", "gelu_tanh"}
NO_USUAL_CHOICE = ("heads", "positions", "gate")  # their first option is only where the search begins
# The loss shows what predicts better, and not what the owner ran. So it may confirm where a trained tensor acts, but a
# setting that would drop one, or move it from where the file has it, is asked.
PLACED_BY_THE_FILE = ("final_norm", "attention_norm", "gate")
PLACED_BY_A_CLUE = ("positions", "norm_place")  # without one, the file says nothing about them
MAX_ROUNDS = 3


class Verdict(NamedTuple):
    """On one setting."""

    value: Any  # the best guess, if the question is open
    reason: str
    open_options: Sequence[Any] = ()


def narrowed(options: Options, clues: Mapping[str, Clue]) -> dict[str, Sequence[Any]]:
    """A certain clue leaves one option, and any other puts its own first."""
    left = dict(options)
    for setting, clue in clues.items():
        others = [] if clue.is_certain else [option for option in options[setting] if option != clue.value]
        left[setting] = [clue.value, *others]
    return left


def decide_without_corpus(options: Options, clues: Mapping[str, Clue]) -> dict[str, Verdict]:
    verdicts = {}
    for setting, choices in options.items():
        if setting in clues:
            verdicts[setting] = Verdict(clues[setting].value, clues[setting].reason)
        else:
            verdicts[setting] = Verdict(choices[0], "", open_options=choices if len(choices) > 1 else ())
    return verdicts


def lowest_loss(options: Options, evidence: Evidence) -> Settings:
    """A first answer, from the smallest sample."""
    return descend(usual_settings(options), _measurable(options), evidence.loss, margin=CLEAR_LEAD)


def _measurable(options: Options) -> Options:
    """An epsilon changes the loss far too little to be told by it."""
    return {**options, "norm_epsilon": options["norm_epsilon"][:1]}


def decide_by_loss(
    options: Options, clues: Mapping[str, Clue], evidence: Evidence, settings: Settings, report: Callable[[str], None]
) -> dict[str, Verdict]:
    """Try each setting's options with the others held at their best, until none moves."""
    verdicts = decide_without_corpus(options, clues)
    in_doubt = [setting for setting, choices in _measurable(options).items() if len(choices) > 1]
    for round_number in range(MAX_ROUNDS):
        before = settings
        for setting in in_doubt:
            if setting == "position_base" and not settings.has_position_base:
                continue
            if round_number == 0:
                report(f"Checking the {setting.replace('_', ' ')}")
            verdicts[setting] = _Contest(setting, options, settings, clues.get(setting), evidence).verdict()
            settings = settings.changed({setting: verdicts[setting].value})
        if settings == before:
            break
    return verdicts


class _Contest:
    """One setting's options on ever larger samples, each dropping out when another is clearly ahead of it."""

    def __init__(
        self, setting: str, options: Options, settings: Settings, clue: Clue | None, evidence: Evidence
    ) -> None:
        self._setting, self._clue, self._evidence, self._usual = setting, clue, evidence, options[setting][0]
        trials = combinations(settings, options, [setting])
        self._trials = {getattr(trial, setting): trial for trial in trials if evidence.loss(trial) < math.inf}
        self._left, self._sample = list(self._trials), 0  # the lowest loss first
        for sample in evidence.samples:
            self._run(sample)
            if self._is_settled():
                break

    def _loss(self, option: Any) -> float:
        return self._evidence.loss(self._trials[option], self._sample)

    def _run(self, sample: int) -> None:
        self._sample = sample
        self._left.sort(key=self._loss)
        self._figures = "loss " + ", ".join(f"{self._loss(option):.4f} with {option}" for option in self._left[:4])
        best = self._trials[self._left[0]]
        self._left = [
            option
            for option in self._left
            if not self._evidence.beats(best, self._trials[option], sample, self._lead(option))
        ]

    def _lead(self, option: Any) -> float:
        """What it takes to rule an option out."""
        is_favoured = option == self._usual and (self._clue or self._setting not in ("activation", *NO_USUAL_CHOICE))
        return CLEAR_LEAD if is_favoured or self._sample == 0 else SMALL_LEAD

    def _is_settled(self) -> bool:
        """More text would not part the two GELUs, nor unseat a clue that leads."""
        clue_leads = self._clue is not None and self._left[0] == self._usual and self._sample > 0
        return len(self._left) == 1 or clue_leads or (set(self._left) == GELUS and self._sample > 0)

    def _leads(self, option: Any) -> bool:
        """By a small margin, though perhaps by chance, over every other that does not come to the very same."""
        loss = self._loss(option)
        gaps = [self._loss(other) - loss for other in self._left]
        return all(gap == 0 or gap >= SMALL_LEAD * min(1, loss) for gap in gaps)

    def verdict(self) -> Verdict:
        best, usual = self._left[0], self._usual
        lag = self._loss(usual) - self._loss(best) if usual in self._left else math.inf
        if self._clue and lag <= CLEAR_LEAD:
            return Verdict(usual, f"{self._clue.reason}, and the loss agrees")
        is_placed = self._setting in PLACED_BY_THE_FILE or (self._clue and self._setting in PLACED_BY_A_CLUE)
        if is_placed and best != usual:
            reason = f"{self._figures}; but loss alone is no reason to drop or move a trained tensor"
            return Verdict(best, reason, open_options=list(self._trials))
        if set(self._left) == GELUS:
            gelu = "gelu_tanh" if self._evidence.reading.tokenizer.reads_lines else "gelu"  # as in makemore
            return Verdict(gelu, "a GELU by loss, and the usual one; the loss cannot tell the two apart")
        if self._setting == "position_base":  # any number is possible, so the best of a few is no answer
            if lag <= CLEAR_LEAD:
                return Verdict(usual, f"the usual one, and the loss agrees ({self._figures})")
            return Verdict(best, self._figures, open_options=self._left)
        if len(self._left) == 1:
            return Verdict(best, f"by loss ({self._figures})")
        if best == usual and self._setting not in NO_USUAL_CHOICE and self._leads(usual):
            return Verdict(usual, f"the usual one, and the loss agrees ({self._figures})")
        return Verdict(best, self._figures, open_options=self._left)


def settings_of(verdicts: Mapping[str, Verdict]) -> Settings:
    return Settings(**{name: verdict.value for name, verdict in verdicts.items()})


def with_implied(verdicts: dict[str, Verdict], has_torch_norms: bool) -> dict[str, Verdict]:
    """Some settings follow from others."""
    settings, settled = settings_of(verdicts), {}
    if not settings.has_position_base and not verdicts["positions"].open_options:
        settled["position_base"] = Verdict(settings.position_base, "")
    is_layer_norm = settings.norm == "layer" and not verdicts["norm"].open_options
    if verdicts["norm_epsilon"].open_options and is_layer_norm and has_torch_norms:
        settled["norm_epsilon"] = Verdict(NORM_EPSILON, "as in torch's LayerNorm, whose names its tensors have")
    return verdicts | settled
