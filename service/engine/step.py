"""A step: a few milliseconds of one model's work, in one call of its backend. It may decode many tokens."""

import logging
import time

from letterpress.model.backends.base import Row
from letterpress.service.engine.request import EngineModel, Request
from letterpress.service.engine.sequence import Sequence
from letterpress.service.errors import Failure, ModelError, ModelOverflow, RequestError


class Step:
    def __init__(self, model: EngineModel, all_threads: bool) -> None:
        self.model, self.all_threads = model, all_threads  # a step that has all threads runs alone
        self.threads = model.backend.threads if all_threads else 1
        self.requests: dict[Request, float] = {}  # with the cost of each one's first forward pass
        self.entries: list[tuple[Request, Sequence]] = []
        self.rows: list[Row] = []  # one for each entry
        self.began = self.ended = time.monotonic()

        self.has_failed = False
        self.errors: dict[Request, RequestError] = {}
        self.generated = self.drafted = self.accepted = 0  # tokens
        self.passes = 0  # the most that one row took, which may be fewer than its steps
        self.cost = 0.0

    def run(self, worker: int) -> None:
        """This needs no lock, since its sequences and their slots belong to this thread until it ends."""
        try:
            self._advance(worker)
        except BaseException:  # a user's own model may even call sys.exit
            logging.getLogger(__name__).exception("a step failed")
            failure = Failure("the model failed on this request's batch; send the request again")
            self.has_failed, self.errors = True, dict.fromkeys(self.requests, failure)
        self.ended = time.monotonic()

    def _advance(self, worker: int) -> None:
        backend = self.model.backend
        results = backend.advance(self.rows, worker % backend.workers, self.all_threads)
        for (request, sequence), row, result in zip(self.entries, self.rows, results, strict=True):
            if result.error:
                self.errors[request] = ModelError(result.error)
            elif result.overflowed:
                self.errors[request] = ModelOverflow("the model's weights overflow to NaN or infinity on this text")
            else:
                self.cost += sequence.cost_of(row, result)
                self.passes = max(self.passes, len(result.tokens) - result.accepted)
                self.generated += sequence.record(row, result)
                self.drafted += result.drafted
                self.accepted += result.accepted
