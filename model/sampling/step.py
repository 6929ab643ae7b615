"""One step of one sample, in compiled code: adjust the logits, weigh them, draw a token, and take note of it."""

from typing import Any

import numpy as np

from letterpress.model.native.addresses import SPAN, array_in, record_at
from letterpress.model.native.compiler import compiled, inlined
from letterpress.model.sampling.distribution import LARGEST, add_mask, mask_padding, weigh
from letterpress.model.sampling.generator import GENERATOR, draw_cumulative, draw_multinomial
from letterpress.model.sampling.grammar.following import accept, look_ahead, mask_logits, take_sure_token
from letterpress.model.sampling.grammar.state import CURSOR
from letterpress.model.sampling.rounding import divide_and_round

MAX_REDRAWS = 8  # of tokens that a grammar turns down, before one is taken that it is sure to accept
MIN_ROUNDED_TEMPERATURE = 1e-20  # beyond this and its inverse, the quotients would leave float32's range

# The settings are `Sampling`'s.
STATE = np.dtype(
    [
        ("temperature", "f8"),
        ("top_k", "i8"),
        ("top_p", "f8"),
        ("min_p", "f8"),
        ("mask", SPAN),  # float32
        ("end_tokens", SPAN),  # int32
        ("min_tokens", "i8"),
        ("multinomial", "?"),
        ("logits_width", "i8"),
        ("dropped_bits", "i8"),  # by the logits' type
        ("dropped_noise_bits", "i8"),
        ("repetition_penalty", "f4"),
        ("frequency_penalty", "f4"),
        ("presence_penalty", "f4"),
        ("seen", SPAN),  # SEEN, with room for the tokens to come; empty without penalties
        ("seen_count", "i8"),
        ("cursor", "i8"),  # the address of its place in a grammar; 0 without one
        ("pieces", SPAN),  # these three are those of `Stops`; empty without stop strings
        ("piece_offsets", SPAN),
        ("stop_tails", SPAN),
        ("latest_bytes", "i8"),  # of the new text, the last one lowest
        ("generated", "i8"),
        ("generator", GENERATOR),
    ],
    align=True,
)
type State = Any  # a record of that type

# A token of the prompt or of the new text.
SEEN = np.dtype([("token", "i4"), ("times_generated", "i4")], align=True)


@compiled
def draw_token(state: State, logits: np.ndarray, vocabulary_size: int, weights: np.ndarray) -> tuple[int, float]:
    """Draw the next token, and return it with the sum of the `weights` that it was drawn from.

    This overwrites the logits, and moves the sample's cursor past the token.
    """
    mask_padding(logits, vocabulary_size)
    add_mask(logits, array_in(state.mask, np.float32))
    _penalise(state, logits)
    end_tokens = array_in(state.end_tokens, np.int32)
    if state.generated < state.min_tokens:
        for token in end_tokens:
            logits[token] = -np.inf
    if state.cursor:
        mask_logits(record_at(state.cursor, CURSOR), end_tokens, logits)

    for _ in range(MAX_REDRAWS):
        total = _weigh(state, logits, weights)
        if state.multinomial:
            width = max(state.logits_width, vocabulary_size)
            token = draw_multinomial(state.generator, weights, width, state.dropped_noise_bits)
        else:
            token = draw_cumulative(state.generator, weights, total)
        if not state.cursor or _is_end(state, token) or accept(record_at(state.cursor, CURSOR), token):
            return token, total
        logits[token] = -np.inf
    token = take_sure_token(record_at(state.cursor, CURSOR))
    weights.fill(0)
    weights[token] = 1
    return token, 1.0


@compiled
def note_token(state: State, token: int) -> bool:
    """Take note of the token that `draw_token` gave, and say whether it ends the sample."""
    if _is_end(state, token):
        return True
    if state.seen.length:
        _count(state, token)
    if not state.cursor:
        state.generated += 1
        return False
    cursor = record_at(state.cursor, CURSOR)
    state.generated += cursor.has_text
    if not cursor.prototype and not cursor.banned.length:  # it was only there to heal the first token
        state.cursor = 0
        return False
    return cursor.has_failed or not look_ahead(cursor)


@inlined
def _is_end(state: State, token: int) -> bool:
    found = False
    for end_token in array_in(state.end_tokens, np.int32):
        found |= token == end_token
    return found


@inlined
def _weigh(state: State, logits: np.ndarray, weights: np.ndarray) -> float:
    """A 16-bit model's loop rounds twice: after it divides by the temperature, and after the softmax."""
    is_rounded = state.dropped_bits and MIN_ROUNDED_TEMPERATURE < state.temperature < 1 / MIN_ROUNDED_TEMPERATURE
    if is_rounded:
        divide_and_round(logits, state.temperature, state.dropped_bits)
    total = weigh(logits, 1.0 if is_rounded else state.temperature, state.top_k, state.top_p, state.min_p, weights)
    return divide_and_round(weights, total, state.dropped_bits) if is_rounded else total


@inlined
def _penalise(state: State, logits: np.ndarray) -> None:
    """The repetition penalty is transformers', and covers the prompt. The other two are OpenAI's, and do not."""
    seen = array_in(state.seen, SEEN)
    for index in range(state.seen_count):
        token, times = seen[index].token, np.float32(seen[index].times_generated)
        logit = logits[token]
        if logit == -np.inf:
            continue
        logit = logit * state.repetition_penalty if logit < 0 else logit / state.repetition_penalty
        if times:
            logit = logit - state.frequency_penalty * times - state.presence_penalty
        logits[token] = min(max(logit, -LARGEST), LARGEST)


@inlined
def _count(state: State, token: int) -> None:
    seen = array_in(state.seen, SEEN)
    index = 0
    while index < state.seen_count and seen[index].token != token:
        index += 1
    seen[index].token = token
    seen[index].times_generated += 1
    state.seen_count = max(state.seen_count, index + 1)
