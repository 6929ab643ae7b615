"""/score, /complete-word and /inspect."""

import math
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from letterpress.model.backends.base import Trace
from letterpress.service.api.fields import PromptChanges, TextBody
from letterpress.service.api.served import Served
from letterpress.service.api.wire import Post
from letterpress.service.engine.logprobs import Predictions
from letterpress.service.engine.sequence import Sequence
from letterpress.service.engine.words import WordSearch, typed_word
from letterpress.service.errors import InvalidRequest

MOST_SHARES = 2_500_000  # in one /inspect reply


class ScoreRequest(TextBody):
    text: str = Field(examples=["To be, or not to be"])


class ScoreReply(BaseModel):
    tokens: list[str]
    logprobs: list[float | None] = Field(description="In nats. The first is null unless the model has a start token.")
    bits_per_letter: float | None = Field(description="Over the scored tokens; null if there are none.")
    perplexity: float | None = Field(description="Per token.")
    model: str
    prompt_changes: PromptChanges


class CompleteWordRequest(TextBody):
    prompt: str = Field("", examples=["my good lo"])
    count: int = Field(5, ge=1, le=50)


class Word(BaseModel):
    word: str = Field(description="The whole word, with what was typed of it.")
    probability: float


class CompleteWordReply(BaseModel):
    words: list[Word]
    typed: str = Field(description="The unfinished word, as the model spells it.")
    model: str
    prompt_changes: PromptChanges


class InspectRequest(TextBody):
    prompt: str = Field("", examples=["ROMEO:"])


class InspectReply(BaseModel):
    tokens: list[str] = Field(description="What the model read, position by position.")
    attention: list[list[list[list[float]]]] = Field(description="Shares, by [block][head][query][key].")
    vector_lengths: list[list[float]] = Field(
        description="By [stage][position]: before the first block, and after each."
    )
    model: str
    prompt_changes: PromptChanges


def most_inspected(served: Served) -> int:
    shape = served.model.architecture
    return min(shape.window, math.isqrt(MOST_SHARES // (shape.blocks * shape.heads)))


def routes(served: Served, words: WordSearch) -> list[Post]:
    tokenizer, shape = served.tokenizer, served.model.architecture

    async def score(body: ScoreRequest) -> Any:
        """How likely a text is, token by token."""
        text = await served.read(body.text, body, "text")
        served.check_size(len(text.tokens), "text")
        predictions = Predictions(shape.vocabulary_size)
        sequence = Sequence(served.recipe(body), text.context, observer=predictions.observe, scored=len(text.context))
        with served.engine.job(len(text.tokens)) as job:
            await job.run([sequence])

        unscored, tokens = len(text.tokens) - len(predictions), tokenizer.texts(text.tokens)
        logprobs = [prediction.logprob for prediction in predictions]
        nats, letters = -math.fsum(logprobs), sum(map(len, tokens[unscored:]))
        return {
            "tokens": tokens,
            "logprobs": [None] * unscored + logprobs,
            "bits_per_letter": nats / math.log(2) / letters if letters else None,
            "perplexity": math.exp(min(nats / len(logprobs), 700)) if logprobs else None,
            "model": served.name,
            "prompt_changes": text.changes | {"outside_window": 0},  # the window moves along the whole text
        }

    async def complete_word(body: CompleteWordRequest) -> Any:
        """The likeliest words that finish what is being typed, or that come next."""
        prompt = await served.read(body.prompt, body)
        typed = typed_word(prompt.spelling.text)
        with served.engine.job(len(prompt.tokens)) as job:
            best = await words.best(job, prompt.context, typed, body.count, served.stride(body))
        found = [{"word": word, "probability": probability} for word, probability in best]
        return {"words": found, "typed": typed, "model": served.name, "prompt_changes": prompt.changes}

    async def inspect(body: InspectRequest) -> Any:
        """Where each head looks, and how each position's vector grows through the blocks."""
        prompt = await served.read(body.prompt, body)
        recipe = served.recipe(body)
        seen = recipe.visible(prompt.context)
        if (count := len(seen)) > (limit := most_inspected(served)):
            raise InvalidRequest(f"prompt: it has {count:,} tokens, and /inspect takes at most {limit}", "prompt")
        attention = np.zeros((shape.blocks, shape.heads, count, count), np.float32)
        lengths = np.zeros((shape.blocks + 1, count), np.float32)
        with served.engine.job(len(prompt.tokens)) as job:
            await job.run([Sequence(recipe, seen, scored=count, trace=Trace(attention, lengths))])
        return {
            "tokens": tokenizer.texts(seen),
            "attention": attention,
            "vector_lengths": lengths,
            "model": served.name,
            "prompt_changes": prompt.changes,
        }

    return [
        Post("/score", score, ScoreReply),
        Post("/complete-word", complete_word, CompleteWordReply),
        Post("/inspect", inspect, InspectReply),
    ]
