"""The tokenizer routes, as lm-evaluation-harness expects them."""

from typing import Any

from pydantic import BaseModel, Field

from letterpress.service.api.fields import Body, TextBody
from letterpress.service.api.served import Served
from letterpress.service.api.wire import Post


class TokenizeRequest(TextBody):
    prompt: str
    add_special_tokens: bool = Field(False, description="Put the model's start token first, if it has one.")
    model: str | None = None


class TokenizeReply(BaseModel):
    tokens: list[int]


class DetokenizeRequest(Body):
    tokens: list[int]
    model: str | None = None


class DetokenizeReply(BaseModel):
    prompt: str


def routes(served: Served) -> list[Post]:
    async def tokenize(body: TokenizeRequest) -> Any:
        """Text to token ids."""
        prompt = await served.read(body.prompt, body)
        with_start = body.add_special_tokens and served.tokenizer.start is not None
        return {"tokens": prompt.context if with_start else prompt.tokens}

    async def detokenize(body: DetokenizeRequest) -> Any:
        """Token ids to text."""
        return {"prompt": served.decode(body.tokens, "tokens")}

    return [Post("/tokenize", tokenize, TokenizeReply), Post("/detokenize", detokenize, DetokenizeReply)]
