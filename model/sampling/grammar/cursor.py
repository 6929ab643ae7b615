"""A compiled grammar, and the cursor with which one sample follows it."""

import weakref
from typing import NamedTuple

import numpy as np

from letterpress.model.native.addresses import span_of
from letterpress.model.sampling.grammar.banned import BYTES
from letterpress.model.sampling.grammar.errors import GrammarError
from letterpress.model.sampling.grammar.matcher import Matcher, error_of, free_matcher
from letterpress.model.sampling.grammar.state import CURSOR, FRAME
from letterpress.model.sampling.grammar.vocabulary import MAX_PIECE_BYTES, Vocabulary

SPARE_ENDING_BYTES = 512  # an ending may be this much longer than twice the grammar's example
SCRATCH_BYTES = 3 * 4 + FRAME.itemsize  # for each byte that an ending may have


class Grammar(NamedTuple):
    """What may be generated. It never changes, so any number of samples and threads can share it."""

    vocabulary: Vocabulary
    start: np.ndarray  # one CURSOR, as it stands before the first token
    arrays: dict[str, np.ndarray]  # those that it points to, by field
    matcher: Matcher | None = None
    shortest_json: int = 0  # the tokens of the shortest JSON that was found; 0 if the text is not JSON

    @property
    def nbytes(self) -> int:
        """The grammar's memory, without the vocabulary's."""
        return self.matcher_bytes + sum([array.nbytes for array in self.arrays.values()])

    @property
    def matcher_bytes(self) -> int:
        """The memory of the matcher. A cursor has a clone of that from its first token until it is closed."""
        return self.matcher.nbytes if self.matcher else 0

    @property
    def cursor_bytes(self) -> int:
        """The memory of each cursor, without its matcher."""
        return CURSOR.itemsize + self.arrays["mask"].nbytes + SCRATCH_BYTES * self.capacity

    @property
    def capacity(self) -> int:
        """The most bytes in an ending."""
        return 2 * len(self.arrays["example"]) + SPARE_ENDING_BYTES if "moves" in self.arrays else MAX_PIECE_BYTES

    @property
    def can_end(self) -> bool:
        """Whether the text may be empty."""
        return bool(self.start[0]["can_end"])

    @property
    def healed(self) -> int:
        """The bytes of the first token that belong to the prompt."""
        return int(self.start[0]["healed"])

    @property
    def example(self) -> bytes:
        """The first ending, which is a short whole text."""
        return self.vocabulary.utf8[self.vocabulary.offsets[self.arrays["example"][:-1]]].tobytes()

    def following(self, matcher: Matcher) -> "Grammar":
        return self.changed(prototype=matcher.address)._replace(matcher=matcher)

    def changed(self, **fields: np.ndarray | int) -> "Grammar":
        """A grammar whose start has other values in these fields."""
        start, arrays = self.start.copy(), self.arrays.copy()
        for field, value in fields.items():
            if isinstance(value, np.ndarray):
                arrays[field] = value
            start[0][field] = span_of(value) if isinstance(value, np.ndarray) else value
        return self._replace(start=start, arrays=arrays)


class Cursor:
    """One sample's place in a grammar. Compiled code finds it at `address`, and advances it in place."""

    def __init__(self, grammar: Grammar, max_tokens: int = 0, capacity: int = 0) -> None:
        """JSON is finished within `max_tokens`, if they are enough. `capacity` makes room for longer endings."""
        self.grammar, self.memory = grammar, np.frombuffer(bytearray(grammar.start.data), CURSOR)
        self.address, self.state = self.memory.ctypes.data, self.memory[0]
        self.state["address"] = self.address
        capacity = max(capacity, grammar.capacity) + 1
        self.arrays = {
            "mask": grammar.arrays["mask"].copy(),
            "draft": np.empty(capacity, np.uint32),
            "by_byte": np.empty(BYTES, np.uint16),
        }
        if "moves" in grammar.arrays:
            example = grammar.arrays["example"]
            self.arrays["ending"] = np.concatenate([example, np.zeros(capacity - len(example), np.uint32)])
            self.arrays["frames"] = np.empty(capacity + 1, FRAME)
            self.arrays["counts"] = np.empty(capacity, np.int32)
        for field, array in self.arrays.items():
            self.state[field] = span_of(array)
        if 0 < grammar.shortest_json <= max_tokens:
            self.state["tokens_left"] = max_tokens
        self.close = weakref.finalize(self, _free_clone, self.memory)  # to free the matcher early, at the sample's end
        self.close.atexit = False

    @property
    def error(self) -> GrammarError | None:
        """Why the grammar could not be followed any further, if that is so."""
        if not self.state["has_failed"]:
            return None
        return error_of(int(self.state["matcher"])) or GrammarError("is too large to follow")


def _free_clone(memory: np.ndarray) -> None:
    state = memory[0]
    if state["matcher"] != state["prototype"]:
        free_matcher(int(state["matcher"]))
        state["matcher"] = 0
