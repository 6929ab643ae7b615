"""Banned strings as an automaton over bytes, after Aho and Corasick."""

from collections import defaultdict, deque
from collections.abc import Collection

import numpy as np

from letterpress.model.sampling.grammar.errors import GrammarError

BYTES = 256
DEAD, START = 0, 1  # a text that reaches DEAD holds a banned string
MAX_STATES = 30_000


def banned_transitions(strings: Collection[bytes]) -> np.ndarray:
    """The next state for each [state, byte]. A state is the longest beginning of a string that the text ends with."""
    banned, followers = set(strings), defaultdict(set)
    for string in banned:
        for length in range(len(string)):
            followers[string[:length]].add(string[length])
        if len(followers) > MAX_STATES:
            raise GrammarError(f"is too large: the banned strings have over {MAX_STATES:,} distinct beginnings")

    transitions = np.zeros((START + max(len(followers), 1), BYTES), np.uint16)
    transitions[START] = START
    waiting, count = deque([(b"", START, START)]), START + 1  # a beginning, its state, and that of its longest ending
    while waiting:
        begun, state, shorter = waiting.popleft()
        transitions[state] = transitions[shorter]
        for byte in followers[begun]:
            longer, fallback = begun + bytes([byte]), transitions[state, byte]
            if longer in banned or fallback == DEAD:
                transitions[state, byte] = DEAD
            else:
                transitions[state, byte] = count
                waiting.append((longer, count, fallback))
                count += 1
    return transitions
