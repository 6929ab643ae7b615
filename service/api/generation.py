"""/generate and /next-letter."""

from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from letterpress.model.sampling.distribution import token_mask
from letterpress.model.sampling.sampler import draw_one
from letterpress.service.api.fields import (
    Allowed,
    MaxTokens,
    PromptChanges,
    Samples,
    Seed,
    Stop,
    Temperature,
    TextBody,
    TopK,
    TopP,
)
from letterpress.service.api.served import Prompt, Served, seed_for
from letterpress.service.api.wire import Events, Json, Post
from letterpress.service.engine.letters import NextLetters
from letterpress.service.engine.sequence import Sequence

DEFAULT_MAX_TOKENS = 200


class GenerateRequest(TextBody):
    prompt: str = Field("", examples=["ROMEO:"])
    max_tokens: MaxTokens = DEFAULT_MAX_TOKENS
    temperature: Temperature = 0.8
    top_k: TopK = None
    top_p: TopP = 1
    seed: Seed = None
    stop: Stop = None
    allowed: Allowed = None
    n: Samples = None
    stream: bool = Field(False, description="Reply with server-sent events.")


class Sample(BaseModel):
    text: str = Field(description="Only the new text.")
    finish_reason: Literal["length", "stop"]
    seed: int = Field(description="Replays this text.")


class Usage(BaseModel):
    prompt_tokens: int
    completion_tokens: int


class GenerateReply(Sample):
    model: str
    usage: Usage
    prompt_changes: PromptChanges
    samples: list[Sample] = Field([], description="With n only. The fields beside it are the first sample's.")


class NextLetterRequest(TextBody):
    prompt: str = Field("", examples=["my good lor"])
    temperature: Temperature = 1
    top_k: TopK = None
    top_p: TopP = 1
    seed: Seed = None
    allowed: Allowed = None


class Candidate(BaseModel):
    letter: str
    probability: float


class NextLetterReply(BaseModel):
    letter: str
    candidates: list[Candidate] = Field(description="What the letter was drawn from, most likely first.")
    seed: int
    model: str
    prompt_changes: PromptChanges


def routes(served: Served, next_letters: NextLetters) -> list[Post]:
    async def generate(body: GenerateRequest) -> Any:
        """Continue a prompt."""
        served.engine.check_room()
        max_tokens = served.max_tokens(body.max_tokens, "max_tokens" in body.model_fields_set)
        served.check_size((body.n or 1) * max_tokens, "n")
        sampling = served.sampling(body.temperature, body.top_k, body.top_p, body.allowed)
        recipe = served.recipe(body, max_tokens, sampling, body.stop)
        prompt, seed = await served.read(body.prompt, body), seed_for(body.seed)
        sequences = [Sequence(recipe, prompt.context, seed + index) for index in range(body.n or 1)]
        if body.stream:
            return stream(body, prompt, seed, sequences)
        with served.engine.job(len(prompt.tokens)) as job:
            await job.run(sequences)
        return summary(body, prompt, seed, sequences)

    async def stream(body: GenerateRequest, prompt: Prompt, seed: int, sequences: list[Sequence]) -> Events:
        with served.engine.job(len(prompt.tokens), streams=True) as job:
            job.submit(sequences)
            yield []
            async for pieces in job.pieces():
                yield [
                    {"text": text, "index": index} if body.n else {"text": text} for index, text, _ in pieces if text
                ]
        yield [summary(body, prompt, seed, sequences)]

    def summary(body: GenerateRequest, prompt: Prompt, seed: int, sequences: list[Sequence]) -> Json:
        samples = [
            ({} if body.stream else {"text": sequence.text}) | {"finish_reason": sequence.finish_reason, "seed": own}
            for own, sequence in enumerate(sequences, seed)
        ]
        usage = {"prompt_tokens": len(prompt.tokens), "completion_tokens": sum([each.written for each in sequences])}
        reply = samples[0] | {"model": served.name, "usage": usage, "prompt_changes": prompt.changes}
        return reply | {"samples": samples} if body.n else reply

    async def next_letter(body: NextLetterRequest) -> Any:
        """The next letter, and the probabilities that it was drawn from."""
        prompt, seed = await served.read(body.prompt, body), seed_for(body.seed)
        with served.engine.job(len(prompt.tokens)) as job:
            letters, scores = await next_letters.logits(job, prompt.context, served.stride(body))
        allowed = None if body.allowed is None else served.allowed_indices(letters, body.allowed)
        sampling = served.sampling(body.temperature, body.top_k, body.top_p)
        chosen, probabilities = draw_one(scores, token_mask(len(letters), allowed), sampling, seed)
        served.metrics.generated_tokens.inc()
        order = np.argsort(-probabilities, kind="stable")[: np.count_nonzero(probabilities)]
        candidates = [
            {"letter": letters[index], "probability": probability}
            for index, probability in zip(order.tolist(), probabilities[order].tolist(), strict=True)
        ]
        reply = {"letter": letters[chosen], "candidates": candidates, "seed": seed}
        return reply | {"model": served.name, "prompt_changes": prompt.changes}

    return [Post("/generate", generate, GenerateReply), Post("/next-letter", next_letter, NextLetterReply)]
