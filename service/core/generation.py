"""Continuing prompts, at once or as a stream."""

from collections.abc import AsyncIterator
from typing import NamedTuple

import numpy as np

from letterpress.service.core.novelty import Novelty
from letterpress.service.core.parameters import GenerateParameters, WritingParameters
from letterpress.service.core.prompts import Prompt, read_prompt
from letterpress.service.core.results import GenerateResult, Sample, Usage
from letterpress.service.core.sampling import first_seed, sample_seed
from letterpress.service.core.scoring import Scoring
from letterpress.service.core.served import ServedModel
from letterpress.service.core.writing import Opening, Plan, Writing, plan_writing
from letterpress.service.engine.handle import Caller, NewText
from letterpress.service.engine.sequence import cost_of

FEW_SAMPLES = 16  # that are set up with no turn


class Extras(NamedTuple):
    """What OpenAI's routes can ask for beside the text."""

    logprobs: int | None = None  # of each written token, and of so many of the likeliest in its place
    echo: bool = False  # and of the prompt's tokens

    @property
    def scores_prompts(self) -> bool:
        return self.echo and self.logprobs is not None


class Generation:
    """An admitted request: `n` samples of each prompt. Leaving its `with` block frees whatever it still holds."""

    def __init__(self, plan: Plan, caller: Caller, parameters: WritingParameters, extras: Extras) -> None:
        self.model, self._plan, self._n = plan.model, plan, parameters.n or 1
        self.prompts = [opening.prompt for opening in plan.openings]
        self.prompt_tokens = sum([prompt.token_count for prompt in self.prompts])
        self.prompt_logprobs: list[np.ndarray] = []  # for each prompt, if they were asked for
        self.samples: list[Writing] = []
        self._seed = first_seed(self.model, parameters)
        self._novelty = Novelty(self.model, self._n) if parameters.novel else None

        self._check_size(parameters, extras)
        scored_prompts = self.prompts if extras.scores_prompts else []
        self._scorings = [Scoring(self.model, plan.window, prompt.tokens) for prompt in scored_prompts]
        caller.reserve(self._bytes(extras), "ask for fewer samples or tokens")
        longest = max([len(opening.context) for opening in plan.openings]) + plan.max_tokens
        longest = max([longest, *(scoring.longest for scoring in self._scorings)])
        self._job = self.model.admit(caller, self._positions(), longest, self.prompt_tokens)

    def __enter__(self) -> "Generation":
        return self

    def __exit__(self, *exception: object) -> None:
        self._job.__exit__(*exception)

    @property
    def completion_tokens(self) -> int:
        return sum([sample.sequence.written for sample in self.samples])

    async def start_samples(self) -> None:
        """Novel ones are written here already, since only a whole sample can be judged."""
        for opening in self._plan.openings:
            if self._novelty:
                self.samples += await self._write_novel(opening, self._novelty)
            else:
                self.samples += self._start(opening, range(self._n))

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

    def _start(self, opening: Opening, indices: range) -> list[Writing]:
        return [self._plan.start(opening, sample_seed(self._seed, index)) for index in indices]

    async def _write_novel(self, opening: Opening, novelty: Novelty) -> list[Writing]:
        begun, kept, draws = novelty.begun_line(opening.prompt.context), [], 0
        while draws < novelty.most_draws:
            await self._job.caller.take_turn("planning")
            samples = self._start(opening, range(draws, draws + novelty.at_once))
            draws += len(samples)
            await self._job.run([sample.sequence for sample in samples])
            for sample in samples:
                if novelty.accepts(begun + sample.sequence.text):
                    kept.append(sample)
                if len(kept) == self._n:
                    return kept
        raise novelty.too_few(len(kept), draws)

    async def _score_prompts(self) -> None:
        top = self._plan.top_logprobs or 0
        self.prompt_logprobs = [await scoring.run(self._job, top) for scoring in self._scorings]

    def _check_size(self, parameters: WritingParameters, extras: Extras) -> None:
        """Blames the first field that takes the request over the limit."""
        max_tokens = self._plan.max_tokens
        for_each_n = len(self.prompts) * max_tokens + self.prompt_tokens * extras.echo
        self.model.check_size(max_tokens, parameters.max_tokens_field)
        self.model.check_size(for_each_n, "prompt")
        self.model.check_size(self._n * for_each_n, "n")

    def _positions(self) -> int:
        """Redraws for `novel` are not foreseen. They take turns like any work, and the deadline holds for them."""
        window, max_tokens = self._plan.window, self._plan.max_tokens
        lengths = [len(opening.context) for opening in self._plan.openings] if max_tokens else []
        writing = sum([cost_of(window, length, max_tokens=max_tokens) for length in lengths])
        return self._n * writing + sum([scoring.positions for scoring in self._scorings])

    def _bytes(self, extras: Extras) -> int:
        sizes = list(map(self._plan.sample_bytes, self._plan.openings))
        redrawn = self._novelty.at_once * max(sizes) if self._novelty else 0
        return self._n * sum(sizes) + redrawn + self._plan.logprob_bytes * self.prompt_tokens * extras.echo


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
    plan = await plan_writing(model, caller, parameters, prompts, extras.logprobs)
    if len(prompts) * (parameters.n or 1) > FEW_SAMPLES:
        await caller.take_turn("planning")
    generation = Generation(plan, caller, parameters, extras)
    try:
        await generation.start_samples()
    except BaseException:
        generation.__exit__()
        raise
    return generation


async def generate(model: ServedModel, caller: Caller, parameters: GenerateParameters) -> GenerateResult:
    """Continue a prompt."""
    with await start_generation(model, caller, parameters, [parameters.prompt]) as generation:
        await generation.finish()
    return generation.result()
