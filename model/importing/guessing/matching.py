"""Finding the settings under which our logits equal a live model's."""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor

from letterpress.model.gpt import GPT, attend_to_the_past
from letterpress.model.importing.guessing.assembling import Impossible, assemble
from letterpress.model.importing.guessing.live import LiveModel, floor_of
from letterpress.model.importing.guessing.search import Options, combinations, descend, options_for, usual_settings
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.guessing.tracing import Trace
from letterpress.model.importing.recognising.parts import Parts

TOLERANCE, RELATIVE_TOLERANCE = 1e-4, 2e-5  # of a logit; the second counts where logits are above 5
ROUNDING = 1e-6  # the share of the logits' size that float32 alone may explain
NEARLY = 10  # times that
CLOSE = 1e5  # times that too; a larger error is not mended by an epsilon between two that were tried
MAX_EPSILON = 0.1
WIRING = ("heads", "qkv_grouping", "qkv_order", "gate", "token_scale")
ADDING_NOTHING = ("rotary_pairs", "rotary_halves", "none")  # kinds of positions that are alike for a single token
RESTARTS = 6
GOLDEN_SECTION = 0.382


class Probe:
    """Some texts, and the live model's logits for them."""

    def __init__(self, live: LiveModel, tokens: Tensor, parts: Parts) -> None:
        self.tokens, self.expected, self._parts = tokens, live.logits(tokens), parts
        self._positions = live.kept_positions(tokens.shape[1])[-self.expected.shape[1] :]
        floor = floor_of(self.expected)
        self._floors = floor.where(self.expected == floor, -math.inf)  # of the tokens that the model rules out
        self._is_log_softmax = bool(self.expected.logsumexp(-1).abs().max() < TOLERANCE)
        self.tolerance = max(TOLERANCE, RELATIVE_TOLERANCE * self.expected.abs().max().item())
        self.rounding = ROUNDING * self.expected.square().mean().sqrt().item()
        self._cached_error = cache(self._error)

    def error(self, settings: Settings) -> float:
        """The root mean square of the differences."""
        return self._cached_error(self._simplest(settings))

    def _simplest(self, settings: Settings) -> Settings:
        """One choice for all the settings that give the same logits here. A token alone uses no query and no key."""
        if self.tokens.shape[1] > 1:
            return settings
        parts, order = self._parts, settings.qkv_order
        changes: dict[str, Any] = {"positions": "none"} if settings.positions in ADDING_NOTHING else {}
        if parts.key_width == parts.query_width:
            changes["qkv_order"] = ("vqk", "qvk", "qkv")[order.index("v")]
            if settings.qkv_grouping == "whole" and not parts.blocks[0].qk_norms:
                changes["heads"] = 1
        return settings.changed(changes)

    def _error(self, settings: Settings) -> float:
        try:
            return self._differences(settings).square().mean().sqrt().nan_to_num(math.inf).item()
        except Impossible:
            return math.inf

    def largest_difference(self, settings: Settings) -> float:
        return self._differences(self._simplest(settings)).abs().max().item()

    def matches(self, settings: Settings) -> bool:
        return self.largest_difference(settings) <= self.tolerance

    def _differences(self, settings: Settings) -> Tensor:
        gpt = GPT.from_tensors(*assemble(self._parts, settings, len(self._parts.token_table), self.tokens.shape[1]))
        hidden = gpt.hidden_states(self.tokens, torch.arange(self.tokens.shape[1]), attend_to_the_past)[-1]
        logits = gpt.logits(hidden[:, self._positions])
        return (logits.log_softmax(-1) if self._is_log_softmax else logits).maximum(self._floors) - self.expected


def live_options(parts: Parts, traced: Trace) -> Options:
    """What each setting may be, as far as the forward pass has not shown it."""
    options = options_for(parts)
    # The order of use has shown which norm is which, and that all the tensors are used.
    shown = ["attention_norm", "final_norm"]
    if parts.position_table is not None:
        shown.append("positions")
    options |= {field: options[field][:1] for field in shown}
    if "multi_head_attention_forward" not in traced.calls:  # which hides its tensors; elsewhere a head's size is seen
        seen = [heads for heads in options["heads"] if parts.query_width // heads in traced.sizes]
        options["heads"] = seen or options["heads"]
    epsilons = [number for number in sorted(traced.floats) if 0 < number <= MAX_EPSILON]
    return options | {"norm_epsilon": list(dict.fromkeys([*options["norm_epsilon"], *epsilons]))}


def match_single_tokens(probe: Probe, options: Options) -> Settings:
    """A token alone attends only to itself, so most of attention's settings cannot hide the others."""
    options = {**options, **{field: options[field][:1] for field in ("attention_scale", "position_base", "qk_norm")}}
    settings = _polished(usual_settings(options), options, probe)
    if not probe.matches(settings):  # the search may be stuck, so it begins again from other ways to read the rows
        starts = combinations(usual_settings(options), options, WIRING)
        by_error = {probe.error(start): start for start in reversed(starts)}  # many come to the same
        for error in sorted(by_error)[:RESTARTS]:
            settings = min(settings, _polished(by_error[error], options, probe), key=probe.error)
            if probe.matches(settings):
                break
    return settings


def _polished(settings: Settings, options: Options, probe: Probe) -> Settings:
    """A wrong epsilon can favour the wrong GELU and the reverse, so the two are sought in turn."""
    for _ in range(3):
        settings = descend(settings, options, probe.error, good_enough=probe.rounding)
        if not probe.rounding < probe.error(settings) < CLOSE * probe.rounding:
            break
        before, settings = settings, _fitted(settings, "norm_epsilon", probe, low=1e-9, high=MAX_EPSILON)
        if settings == before:
            break
    return settings


def match_attention(single: Probe, short: Probe, whole: Probe, options: Options, settings: Settings) -> Settings:
    """Try every combination of attention's settings that a single token cannot tell from the one found."""
    options, as_good = dict(options), 2 * single.error(settings) + single.rounding
    trials = combinations(settings, options, ["heads", "qkv_grouping", "qkv_order"])
    trials = [trial for trial in trials if single.error(trial) <= as_good]
    options["positions"] = ADDING_NOTHING if settings.positions in ADDING_NOTHING else [settings.positions]
    unseen = ["positions", "attention_scale", "qk_norm"]
    trials = [each for trial in trials for each in combinations(trial, options, unseen)]

    best = min(trials, key=short.error)
    tried: set[Settings] = set()
    # A wrong base can favour wrong settings and the reverse, so the two are sought in turn.
    while len(tried) < RESTARTS and short.error(best) > NEARLY * short.rounding:
        untried = [trial for trial in trials if trial.has_position_base and trial not in tried]
        if not untried:
            break
        trial = min(untried, key=lambda trial: short.error(trial._replace(position_base=best.position_base)))
        tried.add(trial)
        trial = min(combinations(trial, options, ["position_base"]), key=short.error)
        trial = _fitted(trial, "position_base", short, trial.position_base / 10, trial.position_base * 10)
        best = min(best, trial, key=short.error)
    if best.has_position_base and short.matches(best) and not whole.matches(best):  # a long text shows more digits
        best = _fitted(best, "position_base", whole, best.position_base / 1.1, best.position_base * 1.1)
    return best


def _fitted(settings: Settings, field: str, probe: Probe, low: float, high: float) -> Settings:
    """The best value of a number, by golden-section search on its logarithm, in as few digits as will do."""

    def error(value: float) -> float:
        return probe.error(settings.changed({field: value}))

    best = math.sqrt(low * high)
    while high / low > 1.00001:
        farther = high if high / best > best / low else low
        trial = best * (farther / best) ** GOLDEN_SECTION
        best, worse = sorted((best, trial), key=error)
        low, high = (worse, high) if worse < best else (low, worse)
    values = [getattr(settings, field), *(float(f"{best:.{digits}g}") for digits in range(1, 7))]
    as_good = 1.1 * min(map(error, values))
    return settings.changed({field: next(value for value in values if error(value) <= as_good)})
