"""Finding out, with a few short calls, how an owner's code must be called."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from letterpress.model.errors import LetterpressError
from letterpress.model.own_code.calling import CallFailed, OwnCode
from letterpress.model.tokenizers.base import Tokenizer

PROBE_LENGTHS = (16, 7, 4)  # tokens; the later ones are for code that refuses some length or token
TOKENS_IN_A_PROBE = 3  # distinct ones
ROUNDING = 1e-5  # of the largest logit; a greater difference between two calls is no accident
TIME_FIRST = (
    "the model reads [time, batch]: given [1, time], each token sees only itself. Pass a function in its place:\n"
    "    lambda tokens: model(tokens.T)\n"
    "If your loop really gives it [1, time], pass lambda tokens: model(tokens.reshape(1, -1))"
)
PROBABILITIES = (
    "the model gives probabilities, and not logits. Pass a function in its place:\n"
    "    lambda tokens: model(tokens).log()\n"
    "If your loop really takes their softmax again, pass lambda tokens: model(tokens) - 1"
)
OTHER_CALL = (
    "If it needs more than tokens of shape [1, time], such as a mask, a hidden state or a full window, pass a "
    "function in its place, such as lambda tokens: model(tokens, None)"
)


class Findings(NamedTuple):
    text: list[int]  # one that the code can read
    logits: Tensor  # of that text
    is_causal: bool  # one call gives the logits that each of the text's beginnings would get alone
    is_bigram: bool  # only the last token counts


def trial_texts(window: int | None) -> list[list[int]]:
    """Texts that a model can read whatever its vocabulary, unless it refuses their length or their token."""
    return [[token] * min(length, window or length) for token in (0, 1) for length in (2, 3, 1)]


def logits_width(code: OwnCode, window: int | None) -> int:
    _, logits = _first_readable(code, trial_texts(window))
    return logits.shape[-1]


def probe(code: OwnCode, tokenizer: Tokenizer, window: int | None) -> Findings:
    """Raises a LetterpressError for code that would give wrong or unrepeatable text."""
    text, logits = _first_readable(code, list(_probe_texts(tokenizer, window or min(PROBE_LENGTHS))))
    if not logits.amax(-1).isfinite().all():
        raise LetterpressError("the model's logits hold NaN or infinity")
    if _are_probabilities(logits):
        raise LetterpressError(PROBABILITIES)
    if not _are_close(code.logits(text), logits):
        raise LetterpressError(
            "the model gives other logits each time for the same tokens, so no seed could fix its text. Call "
            "model.eval(), add noise or dropout only while self.training, and keep no state from one call to the next"
        )
    sees_context = _sees_context(code, text)
    if not sees_context and _reads_time_first(code, text):
        raise LetterpressError(TIME_FIRST)
    is_bigram = not sees_context and _gives(code, text[-1:], logits[-1:], slice(None))
    return Findings(text, logits, _is_causal(code, text, logits), is_bigram)


def _probe_texts(tokenizer: Tokenizer, window: int) -> Iterator[list[int]]:
    """Each has tokens of its own, and none is special: a model may treat its pad or end token otherwise."""
    special = {*tokenizer.special, *tokenizer.ends, tokenizer.start}
    ordinary = [token for token in range(len(tokenizer.pieces)) if token not in special] or [0]
    shuffled = np.random.default_rng(0).permutation(ordinary)
    for tokens, length in zip(np.resize(shuffled, (len(PROBE_LENGTHS), TOKENS_IN_A_PROBE)), PROBE_LENGTHS, strict=True):
        yield np.resize(tokens, min(length, window)).tolist()


def _first_readable(code: OwnCode, texts: list[list[int]]) -> tuple[list[int], Tensor]:
    failures = []
    for text in texts:
        try:
            return text, code.logits(text).clone()  # the code may fill the same tensor on each call
        except CallFailed as failure:
            failures.append(failure)
    if _reads_time_first(code, texts[0]):
        raise LetterpressError(TIME_FIRST) from failures[0]
    raise LetterpressError(f"on tokens of shape (1, {len(texts[0])}), {failures[0]}. {OTHER_CALL}") from failures[0]


def _are_probabilities(logits: Tensor) -> bool:
    sums = logits.float().sum(-1)
    return bool(logits.min() >= 0 and logits.amax(-1).min() < 1 and (sums - 1).abs().max() < 0.01)


def _sees_context(code: OwnCode, text: list[int], time_first: bool = False) -> bool:
    """Whether earlier tokens change the logits after the last."""
    return _differ_at_the_end(code, text, _changed(text)[:-1] + text[-1:], time_first)


def _reads_time_first(code: OwnCode, text: list[int]) -> bool:
    """The last token must count too, since code that reads tokens[0] sees only the first of [time, 1]."""
    sees_the_last = _differ_at_the_end(code, text, text[:-1] + _changed(text)[-1:], time_first=True)
    return sees_the_last and _sees_context(code, text, time_first=True)


def _differ_at_the_end(code: OwnCode, text: list[int], other: list[int], time_first: bool) -> bool:
    with contextlib.suppress(CallFailed):
        last, other_last = (code.logits(each, time_first)[-1:].clone() for each in (text, other))
        return not _are_close(other_last, last)
    return False


def _is_causal(code: OwnCode, text: list[int], logits: Tensor) -> bool:
    """Neither the later tokens nor their count may change a position's logits."""
    half = len(text) // 2
    if len(logits) < len(text) or not half:
        return False
    other_end, first_half = text[:half] + _changed(text)[half:], slice(half)
    # A text of another length is summed in another order, which a 16-bit model's few digits show.
    other_order = max(10 * ROUNDING, 4 * max(torch.finfo(each).eps for each in _float_types(code, logits)))
    return _gives(code, other_end, logits, first_half) and _gives(code, text[:half], logits, first_half, other_order)


def _float_types(code: OwnCode, logits: Tensor) -> set[torch.dtype]:
    return {tensor.dtype for tensor in (logits, *code.parameters) if tensor.is_floating_point()}


def _changed(text: list[int]) -> list[int]:
    """A probe's text with another of its tokens in each place."""
    return [max(text) if token == min(text) else min(text) for token in text]


def _gives(code: OwnCode, text: list[int], expected: Tensor, positions: slice, tolerance: float = ROUNDING) -> bool:
    try:
        return _are_close(code.logits(text)[positions], expected[positions], tolerance)
    except CallFailed:
        return False


def _are_close(logits: Tensor, expected: Tensor, tolerance: float = ROUNDING) -> bool:
    scale = max(1.0, expected.amax(-1).abs().max().item())  # of the likeliest tokens, since others may be at -inf
    return logits.shape == expected.shape and torch.allclose(logits, expected, rtol=tolerance, atol=tolerance * scale)
