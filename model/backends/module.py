"""The backend that calls the owner's own code. It keeps no cache: each token is one call on the last window.

A call holds one text, so a text does not depend on what else is being generated.
"""

import contextlib
import logging
import time
from collections.abc import Sequence
from queue import SimpleQueue

import numpy as np

from letterpress.model.backends.base import Backend, Result, Row, TokenKind
from letterpress.model.backends.passes import Batch, Packer, conclude_pass, plan_pass
from letterpress.model.native.vectors import padded
from letterpress.model.own_code.calling import CallFailed, OwnCode
from letterpress.model.own_code.model import OwnModel
from letterpress.model.own_code.threads import CallThreads

IMPOSSIBLE = -1e30  # stands for a logit of minus infinity, which JSON cannot hold
CALL_COST = 32  # Python's part of a call takes about as long as the arithmetic on so many tokens
NEARLY_FREE = 1e-9
COPIES_OF_LOGITS = 3  # while a text is scored: the model's, the sampler's and the result's
STEP_SECONDS = 0.01
log = logging.getLogger(__name__)


class ModuleBackend(Backend):
    name = "module"

    def __init__(self, model: OwnModel, slots: int, threads: int) -> None:
        super().__init__(model.window, len(model.tokenizer.pieces), slots, threads)
        code, self._is_causal, self._model_name = model.code, model.is_causal, model.name
        self.splits_passes = not model.is_causal  # one call scores a whole window, and a part would cost as much
        self._position_bytes = COPIES_OF_LOGITS * 4 * model.logits_width if model.gives_every_position else 0
        self.device = code.device.type
        self.weight_bytes = sum(parameter.nbytes for parameter in code.parameters)
        self._threads = CallThreads(code, self.window, threads)
        self.is_small = self._threads.calls_at_once > 1
        self.workers = threads if self.is_small else 1

        self._idle: SimpleQueue[tuple[OwnCode, Batch]] = SimpleQueue()
        self._idle.put((code, Batch.holding(self.window)))
        with contextlib.suppress(Exception):  # a call may have left something in it that cannot be copied
            for _ in range(self._threads.calls_at_once - 1):
                self._idle.put((code.replica(), Batch.holding(self.window)))
        self._packer = Packer(self.window, self.vocabulary_size, slots)
        token_seconds = _call_seconds(code, model.sample_text) / (CALL_COST + len(model.sample_text))
        self.step_budget, self.min_token_seconds = STEP_SECONDS / token_seconds, token_seconds / 100

    def token_cost(self, kind: TokenKind, context: float) -> float:
        """A causal model's prompt and scored tokens share one call. Any other token is a call of its own."""
        if self._is_causal and kind != "decode":
            return 1
        return NEARLY_FREE if kind == "prefill" else CALL_COST + context + 1

    def kv_bytes(self, positions: int) -> int:
        """There is no cache, but the logits of a long text are as large as one, and take its part of the budget."""
        return positions * self._position_bytes

    def advance(self, rows: Sequence[Row], worker: int = 0, all_threads: bool = True) -> list[Result]:
        code, batch = self._idle.get()
        try:
            return [self._run(row, code, batch, all_threads) for row in rows]
        finally:
            self._idle.put((code, batch))

    def _run(self, row: Row, code: OwnCode, batch: Batch, all_threads: bool) -> Result:
        work = self._packer.pack([row])
        progress, sampler_space = work.rows[0], np.empty(padded(self.vocabulary_size), np.float32)
        try:
            while plan_pass(work, batch):
                first_scored, count = batch.bounds.tolist()
                text = work.tokens[progress["start"] : progress["computed"]]
                logits = self._last_logits(code, text, count - first_scored, all_threads)
                conclude_pass(work, batch, logits, sampler_space, 0, 1)
        except CallFailed as failure:
            log.warning("a call of %s failed", self._model_name, exc_info=failure.__cause__ or failure)
            return Result([], None, error=f"on a text of length {len(text):,}, {failure}")
        return self._packer.results([row], work)[0]

    def _last_logits(self, code: OwnCode, text: np.ndarray, count: int, all_threads: bool) -> np.ndarray:
        """The logits after each of the text's last `count` tokens, as [count, padded vocabulary]."""
        logits = np.zeros((count, padded(self.vocabulary_size)), np.float32)
        while count:
            called = self._threads.call(code, text, all_threads)
            if called.shape[1] < self.vocabulary_size:
                raise CallFailed(f"the model gave {called.shape[1]:,} logits for {self.vocabulary_size:,} tokens")
            usable = min(count, len(called)) if self._is_causal else 1
            last = called[-usable:].float().numpy(force=True)[:, : self.vocabulary_size]
            if last.max(axis=1).min() == -np.inf:
                raise CallFailed("the model gave every token a logit of minus infinity")
            np.maximum(last, IMPOSSIBLE, out=logits[count - usable : count, : self.vocabulary_size])
            text, count = text[:-usable], count - usable
        return logits


def _call_seconds(code: OwnCode, text: list[int]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        code.logits(text).cpu()
        times.append(time.perf_counter() - began)
    return min(times)
