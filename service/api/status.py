"""The GET routes: what is served, and how the service is."""

import time
from typing import Any

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from letterpress.model.tokenizers.letters import LetterTokenizer
from letterpress.service.api.analysis import most_inspected
from letterpress.service.api.fields import MOST_SAMPLES, MOST_STOPS
from letterpress.service.api.served import Served
from letterpress.service.errors import ErrorReply, NotFound, Unavailable


class ModelReply(BaseModel):
    name: str
    parameters: int
    tied: bool
    blocks: int
    heads: int
    width: int
    window: int
    vocabulary: list[str] | None = Field(description="The letters in token order; null for a subword model.")
    vocabulary_size: int
    start_token: int | None
    end_token: int | None
    device: str
    backend: str
    threads: int
    fingerprint: str = Field(description="Of the weights, the architecture and the vocabulary.")
    limits: dict[str, int]


def router(served: Served) -> APIRouter:
    routes = APIRouter(responses={401: {"model": ErrorReply}, 503: {"model": ErrorReply}})
    shape, tokenizer, backend, settings = served.model.architecture, served.tokenizer, served.backend, served.settings
    started = int(time.time())

    @routes.get("/model")
    async def model() -> ModelReply:
        """The served model, and the limits on requests."""
        limits = settings.model_dump(include={"max_tokens", "max_request_tokens", "max_body_bytes", "max_queue"})
        limits |= {"max_n": MOST_SAMPLES, "max_stops": MOST_STOPS, "max_stride": served.largest_stride}
        return ModelReply(
            name=served.name,
            parameters=shape.parameters,
            tied=shape.tied,
            blocks=shape.blocks,
            heads=shape.heads,
            width=shape.width,
            window=shape.window,
            vocabulary=tokenizer.letters if isinstance(tokenizer, LetterTokenizer) else None,
            vocabulary_size=shape.vocabulary_size,
            start_token=tokenizer.start,
            end_token=tokenizer.end,
            device=backend.device,
            backend=backend.name,
            threads=backend.threads,
            fingerprint=served.model.fingerprint,
            limits=limits | {"max_inspect_tokens": most_inspected(served), "slots": backend.slots},
        )

    @routes.get("/v1/models")
    async def models() -> dict[str, Any]:
        """OpenAI's list of models."""
        return {"object": "list", "data": [await one_model(served.name)]}

    @routes.get("/v1/models/{name:path}", responses={404: {"model": ErrorReply}})
    async def one_model(name: str) -> dict[str, Any]:
        """OpenAI's entry for one model."""
        if name != served.name:
            raise NotFound(f"this server's one model is {served.name}", "model")
        return {"id": name, "object": "model", "created": started, "owned_by": "letterpress"}

    @routes.get("/tokenizer_info")
    async def tokenizer_info() -> dict[str, Any]:
        """For lm-evaluation-harness. The special tokens are what an empty prompt starts from."""
        token = tokenizer.decode(tokenizer.context([]))
        return {"eos_token": token, "bos_token": token, "pad_token": None, "model_max_length": shape.window}

    @routes.get("/health")
    async def health() -> dict[str, str]:
        """Alive, the engine included."""
        if not served.engine.healthy:
            raise Unavailable("the engine keeps failing; restart the service")
        return {"status": "ok"}

    @routes.get("/ready")
    async def ready() -> dict[str, str]:
        """Warmed up, and not shutting down."""
        if served.draining:
            raise Unavailable("the server is shutting down")
        return await health()

    @routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def metrics() -> Response:
        """Prometheus's text format."""
        return Response(generate_latest(served.metrics.registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes
