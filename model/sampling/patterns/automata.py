"""Deterministic automata: making them, combining them, and measuring the way to their ends.

They read text that `Columns` has spelt.
"""

from collections import defaultdict, deque
from operator import itemgetter
from typing import NamedTuple

from outlines_core import Index, Vocabulary

from letterpress.model.sampling.patterns.columns import Columns
from letterpress.model.sampling.patterns.protocol import DEAD, FREE, MOST_STATES, NEVER, PatternError
from letterpress.model.sampling.patterns.regex import MARKER


class Automaton(NamedTuple):
    start: int
    transitions: list[list[int]]  # [state][column]
    accepting: set[int]


def anything(width: int) -> Automaton:
    return Automaton(FREE, [[DEAD] * width, [FREE] * width], {FREE})


def matching(regex: str | None, columns: Columns) -> Automaton:
    """The texts that a translated pattern matches as a whole.

    The pattern stands between two markers. outlines-core stops at its first match, so without the second `a|ab` would
    lose `ab`. It also builds a search from every position, which without the first makes `a.{30}` exponential.
    """
    width = len(columns)
    if regex is None:
        return anything(width)._replace(start=DEAD)
    marker, end = width, width + 1
    tokens = {bytes([byte]): [column] for column, byte in enumerate(columns.first_bytes)}
    tokens[MARKER.encode()] = [marker]
    try:
        index = Index(f"{MARKER}(?:{regex}){MARKER}", Vocabulary(end, tokens))
    except ValueError:  # the syntax is ours, so it is one of the library's limits
        raise PatternError("is too large, or nested too deeply") from None

    moves = index.get_transitions()
    _check_size(len(moves))
    numbers = {state: number for number, state in enumerate(moves, FREE + 1)}
    transitions = anything(width).transitions
    for targets in moves.values():
        row = [DEAD] * (end + 1)
        for token, target in targets.items():
            row[token] = numbers[target]
        transitions.append(row[:width])
    accepting = {numbers[state] for state, targets in moves.items() if marker in targets}
    start = moves[index.get_initial_state()][marker]
    return Automaton(numbers[start], transitions, {FREE, *accepting})


def avoiding(strings: list[bytes], width: int) -> Automaton:
    """The texts that hold none of the strings, after Aho and Corasick. A state is the longest begun string."""
    banned = set(strings)
    followers = defaultdict(set)
    for string in banned:
        for length in range(len(string)):
            followers[string[:length]].add(string[length])
    _check_size(len(followers))

    start = FREE + 1
    transitions = anything(width).transitions
    waiting = deque([(b"", start)])  # what is begun, and the state of its longest shorter ending
    while waiting:
        begun, shorter = waiting.popleft()
        fallback = transitions[shorter] if begun else [start] * width
        row = fallback.copy()
        transitions.append(row)
        for column in followers[begun]:
            longer = begun + bytes([column])
            if longer in banned or fallback[column] == DEAD:
                row[column] = DEAD
            else:
                row[column] = len(transitions) + len(waiting)
                waiting.append((longer, fallback[column]))
    return Automaton(start, transitions, set(range(FREE, len(transitions))))


class _Pairs(dict[tuple[int, int], int]):
    """Numbers pairs of states as they are met."""

    def __init__(self) -> None:
        self.live = [(DEAD, DEAD), (FREE, FREE)]

    def __missing__(self, pair: tuple[int, int]) -> int:
        if DEAD in pair:
            self[pair] = DEAD
        else:
            self[pair] = len(self.live)
            self.live.append(pair)
            _check_size(len(self.live))
        return self[pair]


def intersect(first: Automaton, second: Automaton) -> Automaton:
    if first.start == FREE:
        return second
    pairs, transitions, accepting = _Pairs(), first.transitions[: FREE + 1], {FREE}
    start = pairs[first.start, second.start]
    while len(transitions) < len(pairs.live):
        one, other = pairs.live[len(transitions)]
        if one in first.accepting and other in second.accepting:
            accepting.add(len(transitions))
        targets = zip(first.transitions[one], second.transitions[other], strict=True)
        transitions.append(list(map(pairs.__getitem__, targets)))
    return Automaton(start, transitions, accepting)


def includes(outer: Automaton, inner: Automaton) -> bool:
    """Whether `outer` accepts every text that `inner` does."""
    waiting = [(outer.start, inner.start)]
    seen = set(waiting)
    while waiting:
        one, other = waiting.pop()
        if other != DEAD and (one == DEAD or (other in inner.accepting and one not in outer.accepting)):
            return False
        new = set(zip(outer.transitions[one], inner.transitions[other], strict=True)) - seen
        seen |= new
        waiting += [pair for pair in new if pair[1] != DEAD]
    return True


def distances_to_finish(automaton: Automaton, pieces: set[bytes]) -> tuple[list[int], list[bool]]:
    """For each state, the fewest pieces that lead to an accepting one, and whether no piece can follow it."""
    successors = _successors(automaton, pieces)
    predecessors = defaultdict(list)
    for state, targets in successors.items():
        for target in targets:
            predecessors[target].append(state)

    count = len(automaton.transitions)
    distances = [0 if state in automaton.accepting else NEVER for state in range(count)]
    waiting = deque(automaton.accepting)
    while waiting:
        state = waiting.popleft()
        for earlier in predecessors[state]:
            if distances[earlier] == NEVER:
                distances[earlier] = distances[state] + 1
                waiting.append(earlier)

    is_last = [False] * count
    for state in automaton.accepting & successors.keys():
        is_last[state] = all(distances[target] == NEVER for target in successors[state])
    return distances, is_last


def _successors(automaton: Automaton, pieces: set[bytes]) -> dict[int, set[int]]:
    """The states that one piece leads to, from each state that pieces can reach."""
    last_columns = defaultdict(list)  # pieces that differ only there are looked up together, at C's speed
    for piece in pieces:
        last_columns[piece[:-1]].append(piece[-1])
    groups = [(stem, itemgetter(*ends, ends[0])) for stem, ends in last_columns.items()]  # twice, for a tuple always

    successors: dict[int, set[int]] = {}
    waiting = {automaton.start}
    while waiting:
        state = waiting.pop()
        targets = successors[state] = set()
        for stem, take_ends in groups:
            reached = state
            for column in stem:
                reached = automaton.transitions[reached][column]
            if reached != DEAD:
                targets.update(take_ends(automaton.transitions[reached]))
        waiting.update([target for target in targets if target not in successors])
    return successors


def _check_size(states: int) -> None:
    if states > MOST_STATES:
        raise PatternError(f"is too large: it needs over {MOST_STATES:,} states")
