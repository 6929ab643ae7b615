"""A backend with no model in it, and a scheduler that is stepped by hand."""

import numpy as np

from letterpress.model.backends.base import Backend, Result
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.window import Window
from letterpress.service.engine.job import Job, ModelQueue, Monitor
from letterpress.service.engine.kv_slots import KVMemory, KVSlots
from letterpress.service.engine.output import Output
from letterpress.service.engine.scheduler import Scheduler
from letterpress.service.engine.sequence import Decoding, TokenSequence

TOKENIZER = LetterTokenizer(" abcdefg")


def next_token(seen):
    return sum((at + 3) * (token + 1) for at, token in enumerate(seen)) % 11 % 8


def visible(tokens, window, stride):
    while len(tokens) > window:
        tokens = tokens[stride:]
    return tokens


def plain_loop(tokens, count, window, stride=1):
    tokens = list(tokens)
    for _ in range(count):
        tokens.append(next_token(visible(tokens, window, stride)))
    return TOKENIZER.decode(tokens[len(tokens) - count :])


class ToyBackend(Backend):
    """A slot holds the tokens themselves, so a row that trusts a wrong cache is caught. A position is one byte."""

    name, device = "toy", "cpu"

    def __init__(self, window=16, slots=8, threads=1, burst_positions=64, is_small=True):
        super().__init__(window, 8, slots, threads)
        self.workers = threads if is_small else 1
        self.step_budget, self.pass_cost = burst_positions, burst_positions / (8 if is_small else 1)
        self.held = [[] for _ in range(slots)]
        self.computed = 0  # positions

    def token_cost(self, kind, context):
        return 1

    def advance(self, rows, worker=0, all_threads=True):
        assert len({row.slot for row in rows}) == len(rows)
        return [self._advance(row) for row in rows]

    def _advance(self, row):
        tokens, logits, window = list(row.tokens), [], self.window
        assert self.held[row.slot][: row.cached] == tokens[: row.cached]
        start, cached, end = 0, row.cached, len(tokens) + max(row.steps - 1, 0)
        for length in range(min(row.first_scored + 1, end), end + 1):
            seen = visible(tokens[:length], window, row.stride)
            if length - len(seen) != start:
                start = cached = length - len(seen)
            self.computed, cached, self.held[row.slot] = self.computed + length - cached, length, seen
            if length > row.first_scored:
                logits.append([next_token(seen)])
            if length == len(tokens) and row.steps:
                tokens.append(next_token(seen))
        return Result(tokens[len(row.tokens) :], np.array(logits) if row.keep_logits else None)

    def copy(self, source, target, count):
        assert len(self.held[source]) >= count
        self.held[target] = self.held[source][:count]

    def kv_bytes(self, positions):
        return positions

    def clear(self, slot):
        self.held[slot] = []


def writing(context, max_tokens, window=16, stride=1, stops=()):
    return TokenSequence(Window(window, stride), context, Decoding(max_tokens, None, Output(TOKENIZER, stops)))


class Bench:
    def __init__(self, threads=1, kv_bytes=10**6):
        self.scheduler, self.memory, self.threads = Scheduler(threads), KVMemory(kv_bytes), threads

    def model(self, **options):
        backend = ToyBackend(threads=self.threads, **options)
        return ModelQueue(backend, KVSlots(backend, TOKENIZER.pieces, self.memory, reuse=True), Monitor())

    def submit(self, queue, *sequences):
        job = Job(queue, wake=lambda: None)
        self.scheduler.add(job, list(sequences))
        return job

    def finish(self, burst, seconds=0.001):
        burst.run(worker=0)
        self.scheduler.end_burst(burst, seconds)

    def step(self):
        if burst := self.scheduler.next_burst(quiet=False):
            self.finish(burst)
        return burst

    def run(self):
        while self.step():
            pass
        assert self.scheduler.sequences == self.memory.held == 0
