"""From what a request says may be written to a table of states, for one model's tokens."""

import os
import pickle
import signal
import subprocess
import sys
from bisect import bisect_left, bisect_right
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.patterns.protocol import (
    BYTES,
    CPU_SECONDS,
    DEAD,
    FREE,
    MEMORY_BYTES,
    NEVER,
    Answer,
    Order,
    PatternError,
)
from letterpress.model.sampling.table import TABLE_STATE, StateTable, TokenTrie
from letterpress.model.tokenizers.base import Tokenizer

MOST_TRIED = 1000  # tokens, for one ending of a prompt


class Constraints(NamedTuple):
    """All that a table depends on, so it is a cache's key too."""

    pattern: str | None = None
    schema: str | None = None  # JSON, in place of a pattern
    banned: tuple[str, ...] = ()
    allowed: tuple[int, ...] | None = None  # the tokens that the sampler's mask lets through


class TableMaker:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._pieces, self._ends = tokenizer.pieces, set(tokenizer.ends)
        self._not_text = {tokenizer.start, *tokenizer.ends, *tokenizer.special}
        self._trie = TokenTrie(tokenizer.pieces, tokenizer.ends)
        self._basic_pieces = _basic(self._trie.sorted_pieces)
        transitions = np.array([[DEAD] * BYTES, [FREE] * BYTES], np.uint16)
        self.anything = self._table(transitions, distances=[NEVER, 0], is_last=[False, False], start=FREE)

    def make(self, constraints: Constraints) -> StateTable:
        """Waits for another process, without the GIL, for up to a second. Raises a `PatternError`."""
        if constraints == Constraints():
            return self.anything
        pieces = self._basic_pieces
        if constraints.allowed is not None:
            pieces = _basic([self._pieces[token] for token in constraints.allowed if token not in self._ends])
        answer = _ask(Order(constraints.pattern, constraints.schema, constraints.banned, pieces))
        by_column = np.frombuffer(answer.transitions, np.uint16).reshape(len(answer.distances), -1)
        transitions = by_column.take(list(answer.columns), axis=1)
        table = self._table(transitions, answer.distances, answer.is_last, answer.start)
        return table._replace(closes_in_time=constraints.schema is not None)

    def unfinished_tokens(self, prompt: list[int], table: StateTable) -> int:
        """The most of the prompt's last tokens that together are the beginning of a longer one."""
        found, ending = 0, b""
        for count, token in enumerate(reversed(prompt), 1):
            ending = self._pieces[token] + ending
            if token in self._not_text or not ending or len(ending) >= self._trie.longest:
                break
            if any(table.allows(piece[len(ending) :]) for piece in self._longer_pieces(ending)):
                found = count
        return found

    def _longer_pieces(self, beginning: bytes) -> list[bytes]:
        """Some of them, where there are thousands."""
        pieces = self._trie.sorted_pieces
        first, last = bisect_right(pieces, beginning), bisect_left(pieces, beginning + b"\xff")
        return pieces[first : last : 1 + (last - first) // MOST_TRIED]

    def _table(self, transitions: np.ndarray, distances: list[int], is_last: list[bool], start: int) -> StateTable:
        states = np.zeros(len(distances), TABLE_STATE)
        states["distance"], states["is_last"] = distances, is_last
        return StateTable(self._trie, transitions, states, start)


def _basic(pieces: list[bytes]) -> list[bytes]:
    """Leaves out the pieces that one-byte pieces can spell. Of GPT-2's 50,257, that keeps 256."""
    single_bytes = b"".join([piece for piece in pieces if len(piece) == 1])
    return [piece for piece in pieces if len(piece) == 1 or piece.strip(single_bytes)]


def _ask(order: Order) -> Answer:
    command = [sys.executable, "-S", "-P", "-m", "letterpress.model.sampling.patterns"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    # In a group of its own, so that it outlasts a Ctrl-C that lets the server finish its requests.
    process = subprocess.run(command, input=pickle.dumps(order), capture_output=True, env=environment, process_group=0)
    was_ended = -process.returncode in (signal.SIGPROF, signal.SIGABRT, signal.SIGKILL)
    if was_ended or b"PanicException" in process.stderr:  # that is how outlines-core passes a MemoryError on
        raise PatternError(f"is too large: it needs over {CPU_SECONDS} s or {MEMORY_BYTES >> 20} MB to compile")
    if process.returncode:
        raise RuntimeError(f"compiling a pattern failed: {process.stderr.decode(errors='replace')}")
    reply = pickle.loads(process.stdout)
    if isinstance(reply, PatternError):
        raise reply
    return reply
