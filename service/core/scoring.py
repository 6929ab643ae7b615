"""How likely a text is, token by token."""

import math

import numpy as np

from letterpress.model.window import Window
from letterpress.service.core.logprobs import LogprobRecorder, entry_type
from letterpress.service.core.parameters import ScoreParameters
from letterpress.service.core.prompts import SHORTER, read_prompt
from letterpress.service.core.results import ScoreResult
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller, JobHandle
from letterpress.service.engine.sequence import TokenSequence, cost_of

LINES_AT_ONCE = 128
BYTES_FOR_A_TOKEN = 200  # in the result and its JSON
LARGEST_EXPONENT = 700  # that a float holds


async def score(model: ServedModel, caller: Caller, parameters: ScoreParameters) -> ScoreResult:
    """How likely a text is, token by token."""
    text = await read_prompt(model, caller, parameters.text, parameters, "text", whole=True)
    model.check_size(text.token_count, "text")
    caller.reserve(BYTES_FOR_A_TOKEN * text.token_count, SHORTER)
    scoring = Scoring(model, model.window(parameters), text.tokens)
    with model.admit(caller, scoring.positions, scoring.longest, text.token_count) as job:
        logprobs = (await scoring.run(job, top=0))["logprob"].tolist()

    unscored, tokens = text.token_count - len(logprobs), model.tokenizer.texts(text.tokens)
    nats, letters = -math.fsum(logprobs), sum(map(len, tokens[unscored:]))
    text.changes.outside_window = 0  # the window moves along the whole text
    return ScoreResult(
        tokens=tokens,
        logprobs=[None] * unscored + logprobs,
        bits_per_letter=nats / math.log(2) / letters if letters else None,
        perplexity=math.exp(min(nats / len(logprobs), LARGEST_EXPONENT)) if logprobs else None,
        model=model.name,
        prompt_changes=text.changes,
    )


class Scoring:
    """The work of scoring a text's tokens. A model that reads lines takes each line by itself."""

    def __init__(self, model: ServedModel, window: Window, tokens: list[int]) -> None:
        tokenizer = model.tokenizer
        self._window, self._vocabulary_size = window, model.architecture.vocabulary_size
        self._context = context = tokenizer.context(tokens)
        breaks = [at for at, token in enumerate(context) if token == tokenizer.end] if tokenizer.reads_lines else []
        edges = sorted({0, *breaks, len(context) - 1})
        self._spans = list(zip(edges, edges[1:], strict=False))  # a line's last token is the next one's first
        lengths = [last - first + 1 for first, last in self._spans]
        self.positions = sum([cost_of(window, length, scored=length) for length in lengths])
        self.longest = max(lengths, default=1)

    async def run(self, job: JobHandle, top: int) -> np.ndarray:
        """An entry for each token but the context's first."""
        entries = np.empty(len(self._context) - 1, entry_type(top))
        for start in range(0, len(self._spans), LINES_AT_ONCE):
            await job.run([self._sequence(entries, *span) for span in self._spans[start : start + LINES_AT_ONCE]])
        return entries

    def _sequence(self, entries: np.ndarray, first: int, last: int) -> TokenSequence:
        recorder = LogprobRecorder(entries[first:last], self._vocabulary_size)
        tokens = self._context[first : last + 1]
        return TokenSequence(self._window, tokens, observer=recorder.observe, scored=len(tokens))
