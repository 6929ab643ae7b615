"""The one sampler: a request's settings, and the state that travels with each of its samples."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from letterpress.model.config import SamplerName
from letterpress.model.native.addresses import span_of
from letterpress.model.native.compiler import entry
from letterpress.model.native.vectors import LANES
from letterpress.model.sampling import distribution
from letterpress.model.sampling.distribution import log_softmax, order_by_weight
from letterpress.model.sampling.generator import seed_generator
from letterpress.model.sampling.grammar import entries, preparing
from letterpress.model.sampling.grammar.cursor import Cursor, Grammar
from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.sampling.rounding import DROPPED_BITS
from letterpress.model.sampling.step import SEEN, STATE, draw_token, note_token
from letterpress.model.sampling.stops import Stops

OBJECT_BYTES = 1536  # Python's own objects around a sampler's arrays
MIN_PENALTY, MAX_PENALTY = 1e-30, 1e30  # float32 holds these, and sees no difference beyond them


class Sampling(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0  # 0 keeps all
    top_p: float = 1.0
    mask: np.ndarray | None = None  # from `token_mask`: the allowed tokens and the logit bias
    end_tokens: tuple[int, ...] = ()  # generating one ends the sample
    sampler: SamplerName = "cumulative"
    logits_width: int = 0  # of the owner's model, if it had padding ids: torch.multinomial draws for those too
    logits_type: str = "float32"  # of the owner's model: its loop rounds the probabilities to it
    noise_type: str = "float32"  # of torch.multinomial's random numbers in that loop
    min_p: float = 0.0
    min_tokens: int = 0  # before an end token may be generated
    repetition_penalty: float = 1.0
    frequency_penalty: float = 0.0
    presence_penalty: float = 0.0
    grammar: Grammar | None = None  # what may be generated; the sample also ends where nothing more can follow
    stops: Stops | None = None  # a row may pause where one of these seems to end

    @property
    def has_penalties(self) -> bool:
        return bool(self.repetition_penalty != 1 or self.frequency_penalty or self.presence_penalty)


class Draw(NamedTuple):
    token: int
    candidates: list[int]  # the tokens that it could have been, likeliest first
    probabilities: list[float]  # theirs
    ends: bool = False  # the sample is over with this token


class Sampler:
    """One sample's state. A backend finds it at `address`, and advances it in place as it generates."""

    def __init__(self, sampling: Sampling, seed: int, max_tokens: int, context: Sequence[int] = ()) -> None:
        """A seed's low 32 bits count. `context` is the prompt's tokens, which the repetition penalty covers."""
        self.sampling = sampling
        grammar = sampling.grammar
        self.tokens_left = max_tokens + bool(grammar and grammar.healed)  # a healed token may add nothing
        self.highest_token = 0  # that compiled code will use as an index
        self._arrays: dict[str, np.ndarray] = {}  # that the state points to, by field
        self._memory = np.frombuffer(bytearray(STATE.itemsize), STATE)  # np.zeros would go through every field
        temperature, top_p, min_p = float(sampling.temperature), float(sampling.top_p), float(sampling.min_p)
        self.address = _start(self._memory, seed & 0xFFFFFFFF, temperature, sampling.top_k, top_p, min_p)
        self._state = state = self._memory[0]
        if sampling.sampler == "multinomial":
            state["multinomial"] = True
            state["logits_width"] = sampling.logits_width
            state["dropped_bits"] = DROPPED_BITS[sampling.logits_type]
            state["dropped_noise_bits"] = DROPPED_BITS[sampling.noise_type]
        if sampling.mask is not None:
            self._attach("mask", sampling.mask, highest_token=len(sampling.mask) - LANES)
        if sampling.min_tokens:
            state["min_tokens"] = sampling.min_tokens
        if sampling.end_tokens:
            self._attach("end_tokens", np.array(sampling.end_tokens, np.int32), max(sampling.end_tokens))
        if sampling.stops:
            for field, array in sampling.stops._asdict().items():
                self._attach(field, array)
        if sampling.has_penalties:
            self._start_penalties(context)
        self._cursor = Cursor(grammar, max_tokens) if grammar else None
        if self._cursor:
            state["cursor"] = self._cursor.address
            self.highest_token = max(self.highest_token, len(self._cursor.grammar.vocabulary.pieces) - 1)

    @property
    def error(self) -> GrammarError | None:
        """Why the grammar ended the sample before its text was finished, if it did."""
        return self._cursor.error if self._cursor else None

    @property
    def follows_grammar(self) -> bool:
        """Whether a grammar has a say in the next token. One that only heals the prompt leaves after the first."""
        return bool(self._cursor and self._state["cursor"])

    def copy_without_grammar(self) -> "Sampler":
        """A sampler that goes on from here with the same random numbers, and leaves this one as it is."""
        memory = np.frombuffer(bytearray(self._memory.data), STATE)
        memory[0]["cursor"] = 0
        arrays = {field: array.copy() if field == "seen" else array for field, array in self._arrays.items()}
        copy = Sampler.__new__(Sampler)
        copy.__setstate__(vars(self) | {"_memory": memory, "_arrays": arrays, "_cursor": None})
        return copy

    def close(self) -> None:
        """Give back the grammar's memory as soon as the sample is over."""
        self.tokens_left = 0
        if self._cursor:
            self._cursor.close()

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        """A copy must point to its own arrays. One with a grammar cannot be copied."""
        vars(self).update(attributes)
        self.address, self._state = self._memory.ctypes.data, self._memory[0]
        for field, array in self._arrays.items():
            self._state[field] = span_of(array)

    @staticmethod
    def size_of(sampling: Sampling, max_tokens: int, context_length: int = 0) -> int:
        """The bytes that one sample's sampler takes, apart from the arrays in `sampling`, which samples share."""
        seen = context_length + max_tokens if sampling.has_penalties else 0
        cursor = OBJECT_BYTES + sampling.grammar.cursor_bytes if sampling.grammar else 0
        return OBJECT_BYTES + STATE.itemsize + seen * SEEN.itemsize + cursor

    def draw(self, logits: np.ndarray, vocabulary_size: int) -> Draw:
        """Draw the next token from Python, and move past it. This overwrites the logits."""
        if max(self.highest_token, vocabulary_size - 1) >= len(logits):
            raise ValueError("the sampler's tokens are out of range")
        if self.tokens_left <= 0:
            raise ValueError("the sampler has no tokens left")
        self.tokens_left -= 1
        candidates, probabilities = np.empty(vocabulary_size, np.int64), np.empty(vocabulary_size)
        token, count, ends = _draw(self._memory, logits, np.empty_like(logits), candidates, probabilities)
        return Draw(token, candidates[:count].tolist(), probabilities[:count].tolist(), ends)

    def _start_penalties(self, context: Sequence[int]) -> None:
        sampling, state = self.sampling, self._state
        state["repetition_penalty"] = min(max(sampling.repetition_penalty, MIN_PENALTY), MAX_PENALTY)
        state["frequency_penalty"] = sampling.frequency_penalty
        state["presence_penalty"] = sampling.presence_penalty
        prompt_tokens = sorted(set(context)) if sampling.repetition_penalty != 1 else []
        seen = np.zeros(len(prompt_tokens) + self.tokens_left, SEEN)
        seen["token"][: len(prompt_tokens)] = prompt_tokens
        state["seen_count"] = len(prompt_tokens)
        self._attach("seen", seen, highest_token=max(prompt_tokens, default=0))

    def _attach(self, field: str, array: np.ndarray, highest_token: int = 0) -> None:
        self._arrays[field] = array
        self._state[field] = span_of(array)
        self.highest_token = max(self.highest_token, highest_token)


def draw_one(
    logits: np.ndarray, vocabulary_size: int, sampling: Sampling, seed: int, context: Sequence[int] = ()
) -> Draw:
    """Draw the first token that a seed gives. This overwrites the logits."""
    if sampling.end_tokens and not (sampling.min_tokens or sampling.grammar):
        sampling = sampling._replace(end_tokens=())  # they cannot matter, and take time to set up
    return Sampler(sampling, seed, 1, context).draw(logits, vocabulary_size)


def warm_up() -> None:
    """Compile the sampler and the grammars, or load their machine code."""
    logits = np.zeros((1, LANES), np.float32)
    draw_one(logits[0], 1, Sampling(), 0)
    log_softmax(logits, 1)
    preparing.warm_up()


@entry
def _start(memory: np.ndarray, seed: int, temperature: float, top_k: int, top_p: float, min_p: float) -> int:
    """Set what every sample has, and return the state's address. Python would take a microsecond for each."""
    state = memory[0]
    state.temperature, state.top_k, state.top_p, state.min_p = temperature, top_k, top_p, min_p
    seed_generator(state.generator, seed)
    return memory.ctypes.data


@entry
def _draw(
    memory: np.ndarray, logits: np.ndarray, weights: np.ndarray, candidates: np.ndarray, probabilities: np.ndarray
) -> tuple[int, int, bool]:
    """Returns the token, the count of candidates, and whether the token ends the sample."""
    token, total = draw_token(memory[0], logits, len(candidates), weights)
    count = order_by_weight(weights, candidates)
    for place in range(count):
        probabilities[place] = weights[candidates[place]] / total
    return token, count, note_token(memory[0], token)


ENTRIES = (_start, _draw, *distribution.ENTRIES, *entries.ENTRIES)
