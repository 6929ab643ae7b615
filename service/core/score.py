"""How likely a text is, token by token."""

import math
from collections import Counter

import numpy as np

from letterpress.model.window import Window
from letterpress.service.core.logprobs import LogprobRecorder, entry_type
from letterpress.service.core.parameters import ScoreParameters
from letterpress.service.core.prompts import read_prompt
from letterpress.service.core.results import ScoreResult
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.handle import RequestHandle
from letterpress.service.engine.sequence import Sequence

LINES_AT_ONCE = 128
BYTES_PER_TOKEN = 250  # in the result and its JSON
MAX_EXPONENT = 700  # that a float holds


async def score(model: ServedModel, caller: Caller, parameters: ScoreParameters) -> ScoreResult:
    """How likely a text is, token by token."""
    text = await read_prompt(model, caller, parameters.text, parameters, "text", whole=True)
    model.check_size(text.token_count, "text")
    scoring = Scoring(model, model.window(parameters), text.tokens)
    memory = BYTES_PER_TOKEN * text.token_count
    with model.admit(caller, scoring.cost, scoring.longest, memory, text.token_count) as request:
        logprobs = (await scoring.run(request, top=0))["logprob"].tolist()

    unscored, tokens = text.token_count - len(logprobs), model.tokenizer.texts(text.tokens)
    nats, letters = -math.fsum(logprobs), sum(map(len, tokens[unscored:]))
    text.changes.outside_window = 0  # the window moves along the whole text
    return ScoreResult(
        tokens=tokens,
        logprobs=[None] * unscored + logprobs,
        bits_per_letter=nats / math.log(2) / letters if letters else None,
        perplexity=math.exp(min(nats / len(logprobs), MAX_EXPONENT)) if logprobs else None,
        model=model.name,
        prompt_changes=text.changes,
    )


class Scoring:
    """The work of scoring a text's tokens. A model that reads lines takes each line by itself."""

    def __init__(self, model: ServedModel, window: Window, tokens: list[int]) -> None:
        tokenizer = model.tokenizer
        self._backend, self._window = model.backend, window
        self._context = context = tokenizer.context(tokens)
        breaks = [at for at, token in enumerate(context) if token == tokenizer.end] if tokenizer.reads_lines else []
        edges = sorted({0, *breaks, len(context) - 1})
        self._spans = list(zip(edges, edges[1:], strict=False))  # a line's last token is the next one's first
        lengths = Counter([last - first + 1 for first, last in self._spans])
        self.cost = sum([count * self._sequence(0, length - 1).remaining for length, count in lengths.items()])
        self.longest = max(lengths, default=1)

    async def run(self, request: RequestHandle, top: int) -> np.ndarray:
        """Return an entry for each token but the context's first."""
        entries = np.empty(len(self._context) - 1, entry_type(top))
        for start in range(0, len(self._spans), LINES_AT_ONCE):
            spans = self._spans[start : start + LINES_AT_ONCE]
            await request.run([self._sequence(first, last, entries[first:last]) for first, last in spans])
        return entries

    def _sequence(self, first: int, last: int, entries: np.ndarray | None = None) -> Sequence:
        observer = None if entries is None else LogprobRecorder(entries, self._backend.vocabulary_size).observe
        tokens = self._context[first : last + 1]
        return Sequence(self._backend, self._window, tokens, observer, scored=len(tokens))
