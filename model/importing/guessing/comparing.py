"""Comparing our logits with a live model's, on texts from one token to the whole window."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import torch
from torch import Tensor

from letterpress.model.errors import DoesNotFit
from letterpress.model.importing.guessing.live import LiveModel
from letterpress.model.importing.guessing.matching import Probe, match_attention, match_single_tokens
from letterpress.model.importing.guessing.search import Options
from letterpress.model.importing.guessing.settings import Settings
from letterpress.model.importing.recognising.layers import NotServed
from letterpress.model.importing.recognising.parts import Parts
from letterpress.model.tokenizers.base import Tokenizer

SHORT_TEXT = 8  # tokens
CHECKED_TOKENS = 1024  # in texts that fill the window
MAX_MARKERS = 32


class Mismatch(NotServed):
    """The model's shapes fit the kernel, and its numbers do not."""


class Texts:
    """Random texts, which between them hold as many different tokens as they can."""

    def __init__(self, tokenizer: Tokenizer, skip_pad_tokens: bool) -> None:
        pads = {token for token in tokenizer.special if skip_pad_tokens and b"pad" in tokenizer.pieces[token].lower()}
        self._tokens = [token for token in range(len(tokenizer.pieces)) if token not in pads]
        self._markers = sorted({0, *tokenizer.special} - pads)[:MAX_MARKERS]
        self._generator = np.random.default_rng(0)

    def random(self, count: int, length: int) -> Tensor:
        tokens = np.resize(self._generator.permutation(self._tokens), count * length)
        return torch.from_numpy(self._generator.permutation(tokens).reshape(count, length))

    def with_markers(self, length: int) -> Iterator[Tensor]:
        """A text around token 0 and around each special token, at which some models restart or mask attention."""
        for marker, text in zip(self._markers, self.random(len(self._markers), length), strict=True):
            text[(length - 1) // 2] = marker
            yield text[None]


def verified_settings(
    live: LiveModel, parts: Parts, options: Options, texts: Texts, window: int
) -> tuple[Settings, float]:
    """The settings under which our logits equal the model's, and the largest difference that they leave."""
    if parts.position_table is not None and window > len(parts.position_table):
        raise NotServed(f"the window is {window}, but the position table has {len(parts.position_table)} rows")
    single = Probe(live, texts.random(16, 1), parts)
    short = Probe(live, texts.random(8, min(SHORT_TEXT, window)), parts)
    _check_attention(live, short)
    settings = match_single_tokens(single, options)
    if not single.matches(settings):
        raise Mismatch(
            f"no settings give the model's logits for a single token (the nearest are off by "
            f"{single.largest_difference(settings):.2g}), so its activation, norms, residual sums or output differ "
            "from the kernel's"
        )
    whole = Probe(live, texts.random(1, window), parts)
    settings = match_attention(single, short, whole, options, settings)

    more = [texts.random(1, window) for _ in range(CHECKED_TOKENS // max(window, 64))]
    more += [texts.random(1, length) for length in (2, 3, window // 2, window - 1) if 1 <= length < window]
    more += texts.with_markers(min(4, window))
    largest = 0.0
    for probe in chain([single, short, whole], (Probe(live, tokens, parts) for tokens in more)):
        difference = probe.largest_difference(settings)
        if not difference <= probe.tolerance:
            raise Mismatch(
                f"no settings give the model's logits for a text of {probe.tokens.shape[1]} tokens (the nearest are "
                f"off by {difference:.2g}), so its attention or its positions differ from the kernel's"
            )
        largest = max(largest, difference)
    return settings, largest


def _check_attention(live: LiveModel, probe: Probe) -> None:
    """Name the common faults, which no setting could match."""
    tokens, expected = probe.tokens, probe.expected

    def equals(logits: Tensor, others: Tensor) -> bool:
        return bool((logits - others).abs().max() <= probe.tolerance)

    if not expected.isfinite().all():
        raise DoesNotFit("the model's logits hold NaN or infinity")
    if not equals(live.logits(tokens), expected):
        raise DoesNotFit("the model gives other logits each time, even after eval(), as when a dropout is always on")
    if tokens.shape[1] == 1:
        return
    other_beginnings = torch.cat([tokens[:, :-1].roll(1, dims=0), tokens[:, -1:]], dim=1)
    if torch.equal(live.logits(other_beginnings)[:, -1], expected[:, -1]) and not torch.equal(other_beginnings, tokens):
        raise Mismatch("each token sees only itself, as when torch's attention lacks batch_first=True")
    if expected.shape[1] > 1 and not equals(live.logits(tokens[:, :-1]), expected[:, :-1]):
        raise Mismatch("later tokens change earlier logits, so the model has no causal mask")
