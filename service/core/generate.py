"""/generate: continuing prompts, at once or as a stream. The OpenAI routes render the same generation."""

from collections.abc import AsyncIterator
from typing import NamedTuple, Self

import numpy as np

from letterpress.service.core.novelty import Novelty
from letterpress.service.core.parameters import GenerateParameters, SamplingParameters
from letterpress.service.core.prompts import Prompt, read_prompt
from letterpress.service.core.results import GenerateResult, Sample, Usage
from letterpress.service.core.samples import SampleSequence, SampleSpec, specify_samples
from letterpress.service.core.sampling import first_seed, sample_seed
from letterpress.service.core.score import Scoring
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.engine.handle import NewText
from letterpress.service.errors import ContextLengthExceeded

FEW_SAMPLES = 16  # that are set up without waiting for a turn


class Extras(NamedTuple):
    """What OpenAI's routes can ask for beside the text."""

    logprobs: int | None = None  # of each generated token, and of so many of the likeliest in its place
    echo: bool = False  # and of the prompt's tokens
    within_window: bool = False  # the window never moves: a longer prompt is refused, and a sample ends when it is full

    @property
    def scores_prompts(self) -> bool:
        return self.echo and self.logprobs is not None


class Generation:
    """An admitted request for `n` samples of each prompt. Leaving its `with` block aborts whatever is unfinished."""

    def __init__(
        self,
        model: ServedModel,
        caller: Caller,
        parameters: SamplingParameters,
        specs: list[SampleSpec],
        extras: Extras,
    ) -> None:
        self.model, self._specs, self._n = model, specs, parameters.n or 1
        self.prompts = [spec.prompt for spec in specs]
        self.prompt_tokens = sum([prompt.token_count for prompt in self.prompts])
        self.prompt_logprobs: list[np.ndarray] = []  # for each prompt, if they were asked for
        self._seed = first_seed(model, parameters)
        self._novelty = Novelty(model, self._n) if parameters.novel else None
        self._check_size(parameters, extras)
        self._scorings = [Scoring(model, spec.window, spec.prompt.tokens) for spec in specs if extras.scores_prompts]
        self.samples = [sample for spec in specs for sample in self._draw(spec, range(self._n))]

        # Redraws for `novel` are not foreseen. They take turns like any work, and the deadline holds for them.
        cost = sum([sample.remaining for sample in self.samples] + [scoring.cost for scoring in self._scorings])
        longest = max(
            [len(spec.context) + spec.max_tokens for spec in specs] + [each.longest for each in self._scorings]
        )
        self._request = model.admit(caller, cost, longest, self._memory(extras), self.prompt_tokens)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._request.__exit__(*exception)

    @property
    def completion_tokens(self) -> int:
        return sum([sample.generated for sample in self.samples])

    async def finish(self) -> None:
        if self._scorings:
            await self._score_prompts()
        await self._request.run(self.samples)

    async def stream(self) -> AsyncIterator[list[NewText]]:
        await self._score_prompts()
        async for news in self._request.stream(self.samples):
            yield news

    def result(self) -> GenerateResult:
        samples = [Sample(each.text, each.finish_reason or "length", each.seed) for each in self.samples]
        return GenerateResult(
            text=samples[0].text,
            finish_reason=samples[0].finish_reason,
            seed=samples[0].seed,
            model=self.model.name,
            usage=Usage(self.prompt_tokens, self.completion_tokens),
            prompt_changes=self.prompts[0].changes,
            samples=samples,
        )

    async def keep_only_novel_samples(self) -> None:
        """This generates them already, since only a whole sample can be judged."""
        self.samples = [sample for spec in self._specs for sample in await self._generate_novel(spec)]

    def _draw(self, spec: SampleSpec, indices: range) -> list[SampleSequence]:
        return [SampleSequence(self.model, spec, sample_seed(self._seed, index)) for index in indices]

    async def _generate_novel(self, spec: SampleSpec) -> list[SampleSequence]:
        novelty = self._novelty
        assert novelty
        begun, kept, draws = novelty.begun_line(spec.prompt.context), [], 0
        while draws < novelty.max_draws:
            await self._request.caller.take_turn()
            samples = self._draw(spec, range(draws, draws + novelty.at_once))
            draws += len(samples)
            await self._request.run(samples)
            for sample in samples:
                if novelty.accepts(begun + sample.text):
                    kept.append(sample)
                if len(kept) == self._n:
                    return kept
        raise novelty.too_few(len(kept), draws)

    async def _score_prompts(self) -> None:
        top = self._specs[0].top_logprobs or 0
        self.prompt_logprobs = [await scoring.run(self._request, top) for scoring in self._scorings]

    def _check_size(self, parameters: SamplingParameters, extras: Extras) -> None:
        """Blame the first field that takes the request over the limit."""
        max_tokens = self._specs[0].max_tokens
        for_each_n = len(self.prompts) * max_tokens + self.prompt_tokens * extras.echo
        self.model.check_size(max_tokens, parameters.max_tokens_field)
        self.model.check_size(for_each_n, "prompt")
        self.model.check_size(self._n * for_each_n, "n")

    def _memory(self, extras: Extras) -> int:
        redrawn = max([spec.memory(self._novelty.at_once) for spec in self._specs]) if self._novelty else 0
        echoed = self._specs[0].logprob_bytes * self.prompt_tokens * extras.echo
        return sum([spec.memory(self._n) for spec in self._specs]) + redrawn + echoed


async def start_generation(
    model: ServedModel,
    caller: Caller,
    parameters: SamplingParameters,
    given: list[str] | list[list[int]],
    param: str = "prompt",
    extras: Extras = Extras(),  # noqa: B008
) -> Generation:
    """Every refusal is raised here, before any text."""
    caller.check_room()
    prompts: list[Prompt] = []
    for each in given:
        if prompts:
            await caller.take_turn()
        prompts.append(await read_prompt(model, caller, each, parameters, param, whole=extras.echo))
    specs = await specify_samples(model, caller, parameters, prompts, extras.logprobs)
    if extras.within_window:
        specs = [_within_window(spec, param) for spec in specs]
    if len(prompts) * (parameters.n or 1) > FEW_SAMPLES:
        await caller.take_turn()
    generation = Generation(model, caller, parameters, specs, extras)
    if parameters.novel:
        with generation:
            await generation.keep_only_novel_samples()
    return generation


def _within_window(spec: SampleSpec, param: str) -> SampleSpec:
    """The model sees the whole prompt for each token of a sample, which may therefore be shorter than was asked."""
    room = spec.window.size - len(spec.context) + 1  # a sample's last token is never read
    needed = max(spec.sampling.min_tokens, 1)
    if spec.prompt.changes.outside_window or room < needed:
        minimum = f", and min_tokens is {needed:,}" if needed > 1 else ""
        raise ContextLengthExceeded(
            f"{param}: the model's maximum context length is {spec.window.size:,} tokens. The prompt has "
            f"{spec.prompt.token_count:,}{minimum}; send fewer or shorter messages",
            param,
        )
    return spec._replace(max_tokens=min(spec.max_tokens, room))


async def generate(model: ServedModel, caller: Caller, parameters: GenerateParameters) -> GenerateResult:
    """Continue a prompt."""
    with await start_generation(model, caller, parameters, [parameters.prompt]) as generation:
        await generation.finish()
    return generation.result()
