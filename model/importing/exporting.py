"""`letterpress.export`: a live torch module becomes a model folder, verified against its own logits."""

import os
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor

from letterpress.model.config import LARGEST, SamplerName
from letterpress.model.errors import LetterpressError
from letterpress.model.importing.guessing import layouts
from letterpress.model.importing.guessing.assembling import assemble
from letterpress.model.importing.guessing.clues import WINDOW_KEYS, recorded_number
from letterpress.model.importing.guessing.live import LiveModel, evaluating
from letterpress.model.importing.guessing.matching import Probe, match_attention, match_single_tokens
from letterpress.model.importing.guessing.search import check_shapes, options_for
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.recognising.by_use import possible_parts
from letterpress.model.importing.recognising.layers import NotServed, is_sinusoidal, layers_of
from letterpress.model.importing.recognising.parts import Parts
from letterpress.model.importing.vocabulary import tokenizer_for
from letterpress.model.storage.folder import check_vacant, write_model
from letterpress.model.storage.model import Defaults, Model
from letterpress.model.tokenizers.base import Tokenizer

SHORT_TEXT = 8  # tokens
CHECKED_TOKENS = 1024  # in texts that fill the window
LONG_TABLE = 2048  # rows of sinusoids; a longer table was made to be ample, and is not the window


def export(
    model: Any,
    vocabulary: Any,
    folder: str | os.PathLike[str],
    window: int | None = None,
    *,
    lines: bool | None = None,
    sampler: SamplerName | None = None,
    force: bool = False,
) -> Path:
    """Write a model folder whose logits equal the model's own, or raise a LetterpressError that says why none does.

    `model(tokens)` gives logits, or a tuple that begins with them, for every position or only the last.
    `vocabulary` is a string, a list, a `stoi` or `itos` dict, or a `tokenizers.Tokenizer`.
    `window` is the most tokens that your loop gives the model, if the model itself does not show that.
    `lines` says that token 0 starts and ends each sample, as in makemore. `force` replaces a model in `folder`.
    """
    if not isinstance(folder, str | os.PathLike):
        raise LetterpressError(f"folder must be a path, not a {type(folder).__name__}")
    if window is not None and not (isinstance(window, int) and 1 <= window <= LARGEST["window"]):
        raise LetterpressError(f"window must be a whole number from 1 to {LARGEST['window']:,}")
    if sampler not in (None, *get_args(SamplerName)):
        raise LetterpressError(f"sampler must be {' or '.join(get_args(SamplerName))}")
    folder = Path(folder).expanduser()
    check_vacant(folder, force, how_to_replace="force=True")
    with evaluating(model) as live:
        write_model(_convert(live, vocabulary, window, lines, sampler), folder, replace=force)
    return folder


def _convert(
    live: LiveModel, vocabulary: Any, window: int | None, lines: bool | None, sampler: SamplerName | None
) -> Model:
    one_token = torch.zeros(1, 1, dtype=torch.int64)
    logits_width = live.logits(one_token).shape[-1]
    tokenizer = tokenizer_for(vocabulary, logits_width, lines)
    texts = _Texts(tokenizer)
    used = live.used_tensors(texts.random(1, min(2, window or 2))[0])

    failures = []
    for parts in possible_parts(layers_of(used), logits_width):
        try:
            check_shapes(parts, options_for(parts))
            size = window or _window(live, parts, texts)
            settings, difference = _verified_settings(live, parts, texts, size)
        except NotServed as failure:
            failures.append(failure)
            continue
        architecture, tensors = assemble(parts, settings, len(tokenizer.pieces), size)
        layout = layouts.identify(live.module.state_dict(), parts)
        decisions = {field.replace("_", " "): str(value) for field, value in settings._asdict().items()}
        return Model(
            architecture,
            tokenizer,
            tensors,
            {"class": type(live.module).__name__, "decisions": decisions, "largest_difference": difference},
            defaults=Defaults(sampler=sampler or layout.sampler),
            verification="live_model",
            padding_ids=logits_width - len(tokenizer.pieces),
        )
    raise max(failures, key=lambda failure: isinstance(failure, _Mismatch))


class _Texts:
    """Random texts, which between them hold as many different tokens as they can."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        # Some models hide their pad token from attention. No real text has one.
        pads = {token for token in tokenizer.special if b"pad" in tokenizer.pieces[token].lower()}
        self._tokens = [token for token in range(len(tokenizer.pieces)) if token not in pads]
        self._generator = np.random.default_rng(0)

    def random(self, count: int, length: int) -> Tensor:
        tokens = np.resize(self._generator.permutation(self._tokens), count * length)
        return torch.from_numpy(self._generator.permutation(tokens).reshape(count, length))


def _window(live: LiveModel, parts: Parts, texts: _Texts) -> int:
    """What the model records, else the most that it can read."""
    table = parts.position_table
    rows = None if table is None or (is_sinusoidal(table) and len(table) > LONG_TABLE) else len(table)
    if sizes := [int(size) for size in (recorded_number(live.records(), WINDOW_KEYS), live.mask_size(), rows) if size]:
        return min(sizes)
    for size in sorted(size for size in live.table_lengths() if size <= LONG_TABLE):
        if _can_read(live, texts.random(1, size)) and not _can_read(live, texts.random(1, size + 1)):
            return size
    raise LetterpressError("the model does not show how many tokens your loop gives it at most; give window=")


def _can_read(live: LiveModel, tokens: Tensor) -> bool:
    try:
        live.logits(tokens)
    except LetterpressError:
        return False
    return True


class _Mismatch(NotServed):
    """The shapes fit, and the numbers do not."""


def _verified_settings(live: LiveModel, parts: Parts, texts: _Texts, window: int) -> tuple[Settings, float]:
    """The settings, and the largest difference in a logit that they leave."""
    if parts.position_table is not None and window > len(parts.position_table):
        raise NotServed(f"the window is {window}, but the position table has {len(parts.position_table)} rows")
    single = Probe(live, texts.random(16, 1), parts)
    short = Probe(live, texts.random(8, min(SHORT_TEXT, window)), parts)
    _check_attention(live, short)
    settings = match_single_tokens(single, parts)
    if not single.matches(settings):
        raise _Mismatch(
            f"no settings give the model's logits for a single token (the nearest are off by "
            f"{single.largest_difference(settings):.2g}), so its activation, norms, residual sums or output differ"
        )
    whole = Probe(live, texts.random(1, window), parts)
    settings = match_attention(single, short, whole, parts, settings)

    more = [texts.random(1, window) for _ in range(CHECKED_TOKENS // max(window, 64))]
    more += [texts.random(1, length) for length in (2, 3, window // 2, window - 1) if 1 <= length < window]
    largest = 0.0
    for probe in chain([single, short, whole], (Probe(live, tokens, parts) for tokens in more)):
        difference = probe.largest_difference(settings)
        if not difference <= probe.tolerance:
            raise _Mismatch(
                f"no settings give the model's logits for a text of {probe.tokens.shape[1]} tokens (the nearest are "
                f"off by {difference:.2g}), so its attention or its positions differ"
            )
        largest = max(largest, difference)
    return settings, largest


def _check_attention(live: LiveModel, probe: Probe) -> None:
    """Name the common faults, which no setting could match."""
    tokens, expected = probe.tokens, probe.expected

    def equals(logits: Tensor, others: Tensor) -> bool:
        return bool((logits - others).abs().max() <= probe.tolerance)

    if not expected.isfinite().all():
        raise LetterpressError("the model's logits hold NaN or infinity")
    if not equals(live.logits(tokens), expected):
        raise LetterpressError("the model gives other logits each time, even after eval(); is some dropout always on?")
    if tokens.shape[1] == 1:
        return
    other_beginnings = torch.cat([tokens[:, :-1].roll(1, dims=0), tokens[:, -1:]], dim=1)
    if torch.equal(live.logits(other_beginnings)[:, -1], expected[:, -1]) and not torch.equal(other_beginnings, tokens):
        raise _Mismatch("each token sees only itself, as when torch's attention lacks batch_first=True")
    if expected.shape[1] > 1 and not equals(live.logits(tokens[:, :-1]), expected[:, :-1]):
        raise _Mismatch("later tokens change earlier logits, so the model has no causal mask")
