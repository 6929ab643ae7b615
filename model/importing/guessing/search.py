"""What each setting may be, and the search for the settings with the lowest error."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, get_args

from letterpress.model.importing.guessing.assembling import assemble
from letterpress.model.importing.guessing.settings import PositionKind, Settings
from letterpress.model.importing.recognising.parts import Parts

type Options = Mapping[str, Sequence[Any]]  # by field of `Settings`, the usual option first
type Error = Callable[[Settings], float]  # infinite for impossible settings

MIN_HEAD_SIZE, MAX_HEADS, USUAL_HEADS = 2, 64, 4
POSITION_BASES = (10_000.0, 100.0, 1000.0, 100_000.0, 1_000_000.0)
NORM_EPSILONS = (1e-5, 1e-6, 1e-8, 1e-12, 1e-4, 1e-3)
# Settings that can hide each other: getting only one of them right need not lower the error.
COUPLED = (
    ("norm_place", "positions", "token_scale"),
    ("heads", "positions"),
    ("heads", "attention_scale"),
    ("heads", "qkv_grouping", "qkv_order"),
    ("activation", "gate", "norm"),
)


def options_for(parts: Parts) -> dict[str, Sequence[Any]]:
    options: dict[str, Sequence[Any]] = {field: get_args(kind) for field, kind in Settings.__annotations__.items()}
    options |= {"heads": _head_counts(parts), "norm_epsilon": NORM_EPSILONS, "position_base": POSITION_BASES}
    has_table = parts.position_table is not None
    options["positions"] = ("table", "none") if has_table else get_args(PositionKind)[1:]
    if parts.final_norm is None:
        options["final_norm"] = ("unused",)
    if len(parts.blocks[0].mlp_inputs) == 1:
        options["gate"] = ("first",)
    options["qk_norm"] = ("rms", "layer") if parts.blocks[0].qk_norms else ("none",)
    return options | {field: (value,) for field, value in parts.shown.items()}


def _head_counts(parts: Parts) -> list[int]:
    width, qk_norms = parts.query_width, parts.blocks[0].qk_norms
    if qk_norms:  # each is as wide as a head
        return [max(1, width // len(qk_norms[0].weight))]
    counts = [
        count
        for count in range(1, min(MAX_HEADS, width // MIN_HEAD_SIZE) + 1)
        if width % count == 0 and parts.key_width % (width // count) == 0
    ]
    return sorted(counts, key=lambda count: abs(count - USUAL_HEADS)) or [width]


def usual_settings(options: Options) -> Settings:
    return Settings(**{field: values[0] for field, values in options.items()})


def check_shapes(parts: Parts, options: Options) -> None:
    """Refuse a tensor, or a flag, that fits under no settings."""
    fewest_heads = min(options["heads"])  # rotary positions rule out only some of the larger counts
    assemble(parts, usual_settings(options)._replace(heads=fewest_heads), len(parts.token_table), window=1)


def combinations(settings: Settings, options: Options, fields: Sequence[str]) -> list[Settings]:
    """`settings` with each combination of these fields' options."""
    choices = itertools.product(*(options[field] for field in fields))
    return [settings.changed(dict(zip(fields, choice, strict=True))) for choice in choices]


def descend(settings: Settings, options: Options, error: Error, good_enough: float = 0, margin: float = 0) -> Settings:
    """Change one setting at a time while that lowers the error by `margin`, and several at once when it does not."""

    def improved(best: Settings, trials: Sequence[Settings]) -> Settings:
        leader = min(trials, key=error, default=best)
        return leader if error(leader) < error(best) - margin else best

    def after_trying(groups: Sequence[Sequence[str]], best: Settings) -> Settings:
        for fields in groups:
            best = improved(best, combinations(best, options, fields))
        return best

    while error(settings) > good_enough:
        better = after_trying([[field] for field in options], settings)
        if better == settings:
            better = after_trying(COUPLED, settings)
        if better == settings:
            better = improved(settings, _pairs_of_runners_up(settings, options, error))
        if better == settings:
            break
        settings = better
    return settings


def _pairs_of_runners_up(settings: Settings, options: Options, error: Error) -> list[Settings]:
    """Two wrong settings can make up for each other, so that mending either alone does harm."""
    runners_up = {}
    for field in options:
        others = [trial for trial in combinations(settings, options, [field]) if error(trial) != error(settings)]
        if others:
            runners_up[field] = getattr(min(others, key=error), field)
    return [settings.changed(dict(pair)) for pair in itertools.combinations(runners_up.items(), 2)]
