"""Continuing prompts, at once or as a stream."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import numpy as np

from letterpress.model.sampling.sampler import Sampler, Sampling
from letterpress.service.core.logprobs import LogprobRecorder, entry_type
from letterpress.service.core.parameters import GenerateParameters, WritingParameters
from letterpress.service.core.prompts import TOKEN_BYTES, Prompt, read_prompt
from letterpress.service.core.results import GenerateResult, Sample, Usage
from letterpress.service.core.sampling import first_seed, sample_seed, stop_sequences, token_sampling
from letterpress.service.core.scoring import Scoring
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller, NewText
from letterpress.service.engine.output import Output
from letterpress.service.engine.sequence import Decoding, TokenSequence, cost_of
from letterpress.service.errors import InvalidRequest

SEQUENCE_BYTES = 1024
TEXT_BYTES = 16  # for a token, in the text and in its JSON
FEW_SAMPLES = 16  # that are set up with no turn


class Extras(NamedTuple):
    """What OpenAI's routes can ask for beside the text."""

    logprobs: int | None = None  # of each written token, and of so many of the likeliest in its place
    echo: bool = False  # and of the prompt's tokens


class Writing(NamedTuple):
    """One sample, while it is written."""

    prompt: Prompt
    seed: int
    sequence: TokenSequence
    logprobs: LogprobRecorder | None


class Generation:
    """An admitted request: `n` samples of each prompt. Leaving its `with` block frees whatever it still holds."""

    def __init__(
        self, model: ServedModel, caller: Caller, parameters: WritingParameters, prompts: list[Prompt], extras: Extras
    ) -> None:
        self.model, self.prompts, self._extras = model, prompts, extras
        self._window, self._stops = model.window(parameters), stop_sequences(parameters)
        self._max_tokens, n = _max_tokens(model, parameters), parameters.n or 1
        self._sampling: Sampling = token_sampling(model, parameters)
        self._top = min(extras.logprobs or 0, model.architecture.vocabulary_size)
        self.prompt_tokens = sum([prompt.token_count for prompt in prompts])
        self.prompt_logprobs: list[np.ndarray] = []  # for each prompt, if they were asked for

        echoed = n * self.prompt_tokens * extras.echo
        model.check_size(n * len(prompts) * self._max_tokens + echoed, "prompt" if extras.echo else "n")
        scores_prompts = extras.echo and extras.logprobs is not None
        self._scorings = [Scoring(model, self._window, prompt.tokens) for prompt in prompts if scores_prompts]
        caller.reserve(sum([self._bytes(prompt, n) for prompt in prompts]), "ask for fewer samples or tokens")
        longest = max([len(prompt.context) for prompt in prompts]) + self._max_tokens
        longest = max([longest, *(scoring.longest for scoring in self._scorings)])
        self._job = model.admit(caller, self._positions(n), longest, self.prompt_tokens)

        seed = first_seed(parameters)
        self.samples = [self._start(prompt, sample_seed(seed, index)) for prompt in prompts for index in range(n)]

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *exception: object) -> None:
        self._job.__exit__(*exception)

    @property
    def completion_tokens(self) -> int:
        return sum([sample.sequence.written for sample in self.samples])

    async def finish(self) -> None:
        await self._score_prompts()
        await self._job.run([sample.sequence for sample in self.samples])

    async def stream(self) -> AsyncIterator[list[NewText]]:
        await self._score_prompts()
        async for news in self._job.stream([sample.sequence for sample in self.samples]):
            yield news

    def result(self) -> GenerateResult:
        samples = [
            Sample(each.sequence.text, each.sequence.finish_reason or "length", each.seed) for each in self.samples
        ]
        return GenerateResult(
            text=samples[0].text,
            finish_reason=samples[0].finish_reason,
            seed=samples[0].seed,
            model=self.model.name,
            usage=Usage(self.prompt_tokens, self.completion_tokens),
            prompt_changes=self.prompts[0].changes,
            samples=samples,
        )

    async def _score_prompts(self) -> None:
        self.prompt_logprobs = [await scoring.run(self._job, self._top) for scoring in self._scorings]

    def _positions(self, n: int) -> int:
        lengths = [len(prompt.context) for prompt in self.prompts] if self._max_tokens else []
        writing = sum([cost_of(self._window, length, max_tokens=self._max_tokens) for length in lengths])
        return n * writing + sum([scoring.positions for scoring in self._scorings])

    def _bytes(self, prompt: Prompt, n: int) -> int:
        entry = 0 if self._extras.logprobs is None else entry_type(self._top).itemsize
        sampler = Sampler.size_of(self._sampling, self._max_tokens, len(prompt.context))
        written = self._max_tokens * (TOKEN_BYTES + TEXT_BYTES + entry)
        sample = SEQUENCE_BYTES + sampler + 8 * len(prompt.context) + written
        return n * sample + entry * prompt.token_count * self._extras.echo

    def _start(self, prompt: Prompt, seed: int) -> Writing:
        recorder = None
        if self._extras.logprobs is not None:
            entries = np.empty(self._max_tokens, entry_type(self._top))
            recorder = LogprobRecorder(entries, self.model.architecture.vocabulary_size)
        sampler = Sampler(self._sampling, seed, self._max_tokens, context=self._window.visible(prompt.context))
        decoding = Decoding(self._max_tokens, sampler, Output(self.model.tokenizer, self._stops))
        sequence = TokenSequence(self._window, prompt.context, decoding, recorder.observe if recorder else None)
        return Writing(prompt, seed, sequence, recorder)


async def start_generation(
    model: ServedModel,
    caller: Caller,
    parameters: WritingParameters,
    given: list[str] | list[list[int]],
    param: str = "prompt",
    extras: Extras = Extras(),  # noqa: B008
) -> Generation:
    """Every refusal is raised here, before any text."""
    model.engine.admission.check_room()
    prompts: list[Prompt] = []
    for each in given:
        if prompts:
            await caller.take_turn("reading")
        prompts.append(await read_prompt(model, caller, each, parameters, param, whole=extras.echo))
    if len(prompts) * (parameters.n or 1) > FEW_SAMPLES:
        await caller.take_turn("planning")
    return Generation(model, caller, parameters, prompts, extras)


async def generate(model: ServedModel, caller: Caller, parameters: GenerateParameters) -> GenerateResult:
    """Continue a prompt."""
    with await start_generation(model, caller, parameters, [parameters.prompt]) as generation:
        await generation.finish()
    return generation.result()


def _max_tokens(model: ServedModel, parameters: WritingParameters) -> int:
    """A default above the limit is lowered to it."""
    limit = model.settings.max_tokens
    if parameters.max_tokens > limit and "max_tokens" in parameters.model_fields_set:
        raise InvalidRequest(f"max_tokens must be at most {limit}", "max_tokens")
    return min(parameters.max_tokens, limit)
