"""Reads one pickled `Order`, and writes its `Answer` or a `PatternError`. Past its limits, the system ends it."""

import contextlib
import gc
import pickle
import resource
import signal
import sys
from array import array

from letterpress.model.sampling.patterns import automata
from letterpress.model.sampling.patterns.columns import Columns
from letterpress.model.sampling.patterns.json_schema import schema_to_pattern
from letterpress.model.sampling.patterns.protocol import CPU_SECONDS, MEMORY_BYTES, NEVER, Answer, Order, PatternError
from letterpress.model.sampling.patterns.regex import MARKER, Translator, alphabet_of

MOST_NAMED = 8  # lacking letters in one message


def answer(order: Order) -> Answer:
    alphabet = alphabet_of(order.pieces)
    pattern = order.pattern if order.schema is None else schema_to_pattern(order.schema, alphabet)
    translator = Translator([alphabet])
    any_text = translator.translate("(?s).*")
    regex = any_text if pattern is None else translator.translate(pattern)
    columns = Columns([*translator.range_ends, *order.banned, MARKER])

    automaton = automata.matching(regex, columns)
    if automata.includes(automaton, automata.matching(any_text, columns)):
        automaton = automata.anything(len(columns))  # even bytes that are not UTF-8, so that no probability changes
    if order.banned:
        banned = [columns.spell(text.encode()) for text in order.banned]
        automaton = automata.intersect(automaton, automata.avoiding(banned, len(columns)))

    distances, is_last = automata.distances_to_finish(automaton, {columns.spell(piece) for piece in order.pieces})
    if distances[automaton.start] == NEVER or is_last[automaton.start]:
        raise PatternError(_why_nothing_can_be_written(order, translator.lacking))
    transitions = b"".join([array("H", row) for row in automaton.transitions])
    return Answer(automaton.start, transitions, columns.of_byte, distances, is_last)


def _why_nothing_can_be_written(order: Order, lacking: list[str]) -> str:
    cause = "leaves nothing that this model can write"
    if order.banned and (order.pattern is not None or order.schema is not None):
        cause += " without a banned string"
    return f"{cause}: the model lacks {', '.join(lacking[:MOST_NAMED])}" if lacking else cause


def _limit_this_process() -> None:
    signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)  # time on a CPU, so a busy machine refuses nothing more
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS has no such limit; there the time bounds the memory
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def main() -> None:
    _limit_this_process()
    gc.disable()  # it would only walk the tables again and again
    reply: Answer | PatternError
    try:
        reply = answer(pickle.load(sys.stdin.buffer))
    except PatternError as error:
        reply = error
    except RecursionError:
        reply = PatternError("is nested too deeply")
    except MemoryError:
        signal.raise_signal(signal.SIGABRT)  # as outlines-core does
    pickle.dump(reply, sys.stdout.buffer)


if __name__ == "__main__":
    main()
