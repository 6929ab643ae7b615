"""A backend with no model in it, and a scheduler that is stepped by hand."""

import numpy as np

from letterpress.model.backends.base import Backend, Result
from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.model.window import Window
from letterpress.service.engine.kv_cache import KVCache, KVMemory
from letterpress.service.engine.output import Output
from letterpress.service.engine.request import EngineModel, Request
from letterpress.service.engine.scheduler import Scheduler
from letterpress.service.engine.sequence import Sequence
from letterpress.service.engine.stats import Stats
from letterpress.service.engine.throughput import Throughput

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

    def __init__(self, window=16, slots=8, threads=1, budget=64, is_small=True):
        super().__init__(window, 8, slots, threads)
        self.is_small, self.workers = is_small, threads if is_small else 1
        self.step_budget, self.pass_cost = budget, 4 if is_small else 16
        self.held = [[] for _ in range(slots)]
        self.computed = self.copied = 0  # positions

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

    def copy(self, source, target, count, held=0):
        assert len(self.held[source]) >= count and self.held[target][:held] == self.held[source][:held]
        self.held[target] = self.held[source][:count]
        self.copied += count - held

    def kv_bytes(self, positions):
        return positions

    def clear(self, slot):
        self.held[slot] = []


class Sample(Sequence):
    def __init__(self, context, max_tokens, window=16, stride=1, stops=()):
        self.max_tokens, self.output = max_tokens, Output(TOKENIZER.plain_pieces, stops)
        super().__init__(ToyBackend(), Window(window, stride), context)


def engine_model(backend, memory):
    return EngineModel(backend, KVCache(backend, TOKENIZER.pieces, memory, reuse=True), Throughput(backend), Stats())


class Bench:
    def __init__(self, threads=1, kv_bytes=10**6):
        self.scheduler, self.memory, self.threads = Scheduler(threads), KVMemory(kv_bytes), threads

    def model(self, **options):
        return engine_model(ToyBackend(threads=self.threads, **options), self.memory)

    def submit(self, model, *sequences):
        request = Request(model, wake=lambda: None, cost=0)
        self.scheduler.add(request, list(sequences))
        return request

    def finish(self, step, seconds=0.001):
        step.run(worker=0)
        assert not step.errors
        step.ended = step.began + seconds
        self.scheduler.finish(step)
        for request in step.requests:
            if not request.unfinished:
                self.scheduler.remove(request)

    def step(self):
        if step := self.scheduler.schedule():
            self.finish(step)
        return step

    def run(self):
        while self.step():
            pass
        assert not self.scheduler.requests and not self.memory.held
