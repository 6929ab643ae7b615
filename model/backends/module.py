"""The backend that calls the owner's own code. It keeps no cache: each token is one call on the last window.

A call holds one text, so a text does not depend on what else is being generated.
"""

import logging
import time
from collections.abc import Sequence
from queue import SimpleQueue

import numpy as np
import torch
from torch import Tensor

from letterpress.model.backends.base import Backend, Result, Row, TokenKind
from letterpress.model.backends.passes import Batch, Packer, conclude_pass, plan_pass
from letterpress.model.native.vectors import padded
from letterpress.model.own_code.calling import CallFailed, OwnCode
from letterpress.model.own_code.model import OwnModel

IMPOSSIBLE = -1e30  # stands for a logit of minus infinity, which JSON cannot hold
CALL_COST = 32  # Python's part of a call takes about as long as the arithmetic on so many tokens
NEARLY_FREE = 1e-9
COPIES_OF_LOGITS = 3  # while a text is scored: the model's, the sampler's and the result's
STEP_SECONDS = 0.01
MAX_CALLS_AT_ONCE = 4  # more would mostly wait for Python's lock
MIN_THREADED_WORK = 20_000_000  # parameters times the window; a smaller model's call is quickest on one thread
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

        # Only a copy can be copied again for each worker. A thread count can change a sum's last digit, and
        # in a 16-bit model that changes the text, so such a model keeps the count of its owner's loop.
        can_divide = code.is_copy and self.device == "cpu" and all(each.itemsize >= 4 for each in code.parameters)
        is_small = code.parameter_count * self.window < MIN_THREADED_WORK
        self.workers = threads if can_divide else 1
        calls_at_once = min(self.workers, MAX_CALLS_AT_ONCE)
        self._owners_threads = torch.get_num_threads()
        self._usual_threads = 1 if can_divide and is_small else min(threads, self._owners_threads)
        self._shared_threads = min(threads // calls_at_once, self._usual_threads)
        self._has_same_bits_on_shared_threads: dict[int, bool] = {}  # by the text's length

        self._idle: SimpleQueue[tuple[OwnCode, Batch]] = SimpleQueue()
        for each in (code, *(code.replica() for _ in range(calls_at_once - 1))):
            self._idle.put((each, Batch.holding(self.window)))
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
            _use_threads(self._owners_threads)  # each thread has its own count, but a new one starts from the last set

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
            called = self._call(code, text, all_threads)
            if called.shape[1] < self.vocabulary_size:
                raise CallFailed(f"the model gave {called.shape[1]:,} logits for {self.vocabulary_size:,} tokens")
            usable = min(count, len(called)) if self._is_causal else 1
            last = called[-usable:, : self.vocabulary_size].detach().float().cpu().numpy()
            if last.max(axis=1).min() == -np.inf:
                raise CallFailed("the model gave every token a logit of minus infinity")
            np.maximum(last, IMPOSSIBLE, out=logits[count - usable : count, : self.vocabulary_size])
            text, count = text[:-usable], count - usable
        return logits

    def _call(self, code: OwnCode, text: np.ndarray, all_threads: bool) -> Tensor:
        """Busy workers divide the threads, but only for lengths at which that is seen to leave the bits alone."""
        if all_threads or self._shared_threads == self._usual_threads:
            return _call_on(self._usual_threads, code, text)
        if (has_same_bits := self._has_same_bits_on_shared_threads.get(len(text))) is not None:
            return _call_on(self._shared_threads if has_same_bits else self._usual_threads, code, text)
        logits = _call_on(self._usual_threads, code, text).clone()
        on_shared = _call_on(self._shared_threads, code, text)
        self._has_same_bits_on_shared_threads[len(text)] = torch.equal(logits, on_shared)
        return logits


def _call_on(threads: int, code: OwnCode, text: np.ndarray) -> Tensor:
    _use_threads(threads)
    return code.logits(text)


def _use_threads(count: int) -> None:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)


def _call_seconds(code: OwnCode, text: list[int]) -> float:
    times = []
    for _ in range(3):
        began = time.perf_counter()
        code.logits(text).cpu()
        times.append(time.perf_counter() - began)
    return min(times)
