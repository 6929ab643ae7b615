"""Checking a backend against the model's definition, and remembering that it passed.

Every start has the backend score a short text. A verdict is an empty file, named after the release, the model's
fingerprint, the precision and a hash of the logits that passed. So torch is asked only about logits that are new: those
of another model, another kernel, or a machine that computes otherwise.
"""

import hashlib
import logging
from pathlib import Path

import numpy as np

from letterpress.model.backends.base import Backend, Row
from letterpress.model.backends.reference import Reference
from letterpress.model.config import Precision
from letterpress.model.errors import LetterpressError
from letterpress.model.storage.cache import READY_MADE
from letterpress.model.storage.model import Model
from letterpress.model.version import VERSION

CHECKED_TOKENS = 24
FLOAT32_TOLERANCE = 1e-4  # of the largest logit, or absolute where logits are under 1
INT8_TOLERANCE = 0.2  # of the logits' spread, likewise; a wrong computation is off by about the whole spread
VERDICTS = "checked"  # their folder in a cache


class Check:
    """The check of one model in one precision, for any of its backends."""

    def __init__(self, model: Model, precision: Precision, reference: Reference, cache_folder: Path) -> None:
        shape = model.architecture
        self._tokens = [(7 * index + 1) % shape.vocabulary_size for index in range(min(CHECKED_TOKENS, shape.window))]
        self._model, self._reference, self._folder = model, reference, cache_folder / VERDICTS
        self._subject = f"{VERSION}-{model.fingerprint}-{precision}"
        self._verdicts = _names_in(self._folder, self._subject) | _names_in(READY_MADE / VERDICTS, self._subject)
        self._expected: np.ndarray | None = None
        if not self._verdicts:  # now, so that torch's copy of the weights is gone before a backend makes its own
            self._expected = self._ask_definition()

    def passed(self, backend: Backend) -> Backend:
        """Return the backend, or refuse it if its numbers are off."""
        logits = self._score(backend)
        verdict = f"{self._subject}-{backend.name}-{hashlib.sha256(logits.tobytes()).hexdigest()[:16]}"
        if verdict not in self._verdicts:
            _compare(backend, logits, self._ask_definition() if self._expected is None else self._expected)
            self._remember(verdict)
        return backend

    def _ask_definition(self) -> np.ndarray:
        expected = self._reference.logits(self._model.architecture, self._model.tensors, self._tokens)
        if not np.isfinite(expected).all():
            raise LetterpressError("the model's weights overflow: its logits are not finite on a plain text")
        return expected

    def _score(self, backend: Backend) -> np.ndarray:
        """The logits of the text in one pass, and then of its last token through the KV cache."""
        passes = []
        for cached in (0, len(self._tokens) - 1):
            row = Row(slot=0, tokens=self._tokens, cached=cached, first_scored=cached, keep_logits=True)
            logits = backend.advance([row])[0].logits
            assert logits is not None
            passes.append(logits[:, : self._model.architecture.vocabulary_size])
        backend.clear(0)
        return np.vstack(passes)

    def _remember(self, verdict: str) -> None:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            (self._folder / verdict).touch()
        except OSError as error:
            logging.getLogger(__name__).warning(
                "the cache could not be written, so the next start checks %s too: %s", self._model.name, error
            )


def _names_in(folder: Path, beginning: str) -> set[str]:
    try:
        return {path.name for path in folder.glob(f"{beginning}-*")}
    except OSError:
        return set()


def _compare(backend: Backend, logits: np.ndarray, expected: np.ndarray) -> None:
    errors = logits - np.vstack([expected, expected[-1:]])
    if backend.precision == "int8":  # a shift of all of a position's logits changes no probability
        error, allowed = errors.std(axis=1).mean(), INT8_TOLERANCE * max(1, expected.std(axis=1).mean())
        remedy = "use --precision float32"
    else:
        error, allowed = np.abs(errors).max(), FLOAT32_TOLERANCE * max(1, np.abs(expected).max())
        remedy = "try another --backend or --device"
    if not error <= allowed:
        raise LetterpressError(
            f"the {backend.name} backend on {backend.device} in {backend.precision} is off by {error:.2g} "
            f"from the model's definition, so it will not serve; {remedy}"
        )
