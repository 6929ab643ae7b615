"""The GET routes: what is served, and how the service is."""

import time
from typing import Any

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from pydantic import BaseModel, Field

from letterpress.model.config import Precision, SamplerName
from letterpress.model.storage.model import Verification
from letterpress.service.core.inspect import max_inspected
from letterpress.service.core.parameters import MAX_SAMPLES, MAX_STOPS
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.admission import MIB
from letterpress.service.engine.callers import AsyncCaller
from letterpress.service.errors import Unavailable
from letterpress.service.http.errors import ErrorReply
from letterpress.service.http.exchange import Limits
from letterpress.service.metrics import Metrics
from letterpress.service.registry.registry import Registry
from letterpress.service.settings import AppSettings

MAY_NOT_FIND: dict[int | str, Any] = {404: {"model": ErrorReply}}


class ModelReply(BaseModel):
    name: str
    parameters: int
    tied: bool | None = Field(description="This and the next three are null for a model that runs on its own code.")
    blocks: int | None
    heads: int | None
    width: int | None
    window: int
    unit: str = Field(description="What a token is: a letter, a subword or a word.")
    vocabulary: list[str] | None = Field(description="The letters in token order; null unless the unit is a letter.")
    vocabulary_size: int
    start_token: int | None
    end_token: int | None
    reads_lines: bool = Field(description="Each sample is a line, such as a name.")
    known_lines: int = Field(description="How many of its training lines the model's folder can recognise.")
    stride: int = Field(description="The default of a request's.")
    sampler: SamplerName = Field(description="The default of a request's.")
    verification: Verification | None = Field(description="What an imported model's settings rest on.")
    device: str
    backend: str = Field(description="kernel, torch, or module for the model's own code.")
    backend_reason: str | None = Field(description="Why the model runs on its own code; else null.")
    precision: Precision
    threads: int
    fingerprint: str = Field(description="Of the weights, the architecture and the vocabulary.")
    limits: dict[str, int]


def model_routes(registry: Registry, settings: AppSettings) -> APIRouter:
    routes, started = APIRouter(responses={401: {"model": ErrorReply}}), int(time.time())

    def entry(name: str) -> dict[str, Any]:
        return {"id": name, "object": "model", "created": started, "owned_by": "letterpress"}

    @routes.get("/model", responses=MAY_NOT_FIND)
    async def model(request: Request, model: str | None = None) -> ModelReply:
        """A model, by default the first, and the limits on requests."""
        chosen = registry.pick(model)
        request.scope["model"] = chosen.name
        return _describe(chosen, registry, settings)

    @routes.get("/v1/models")
    async def list_models() -> dict[str, Any]:
        """OpenAI's list of models."""
        return {"object": "list", "data": [*map(entry, registry.by_name)]}

    @routes.get("/v1/models/{name:path}", responses=MAY_NOT_FIND)
    async def one_model(name: str) -> dict[str, Any]:
        """OpenAI's entry for one model."""
        if name not in registry.by_name:
            raise registry.unknown()
        return entry(name)

    @routes.get("/tokenizer_info", responses=MAY_NOT_FIND)
    async def tokenizer_info(model: str | None = None) -> dict[str, Any]:
        """For lm-evaluation-harness. The special tokens are what an empty prompt starts from."""
        chosen = registry.pick(model)
        token, window = chosen.tokenizer.decode(chosen.tokenizer.context([])), chosen.backend.window
        return {"eos_token": token, "bos_token": token, "pad_token": None, "model_max_length": window}

    return routes


def probe_routes(registry: Registry, metrics: Metrics, limits: Limits) -> APIRouter:
    routes = APIRouter(responses={503: {"model": ErrorReply}})

    @routes.get("/health")
    async def health() -> dict[str, str]:
        """Alive, the engine included."""
        if not all(model.engine.is_healthy for model in registry.by_name.values()):
            raise Unavailable("the engine keeps failing; restart the service")
        return {"status": "ok"}

    @routes.get("/ready")
    async def ready() -> dict[str, str]:
        """Warmed up, and not shutting down."""
        if limits.is_draining:
            raise Unavailable("the server is shutting down")
        return await health()

    @routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
    async def scrape() -> Response:
        """Prometheus's text format."""
        await AsyncCaller().take_turn()  # it takes a millisecond for each model
        return Response(generate_latest(metrics.collectors), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    return routes


def _describe(model: ServedModel, registry: Registry, settings: AppSettings) -> ModelReply:
    shape, tokenizer, backend = model.architecture, model.tokenizer, model.backend
    limits = settings.model_dump(include={"max_tokens", "max_request_tokens", "max_body_bytes", "max_queue"}) | {
        "max_n": MAX_SAMPLES,
        "max_stops": MAX_STOPS,
        "max_stride": model.largest_stride,
        "max_inspect_tokens": max_inspected(shape),
        "slots": model.full_slots,
        "cache_mb": model.engine.kv_memory.limit // MIB,
        "request_memory_mb": registry.request_memory.limit // MIB,
    }
    return ModelReply(
        name=model.name,
        parameters=model.parameters,
        tied=shape.tied if shape else None,
        blocks=shape.blocks if shape else None,
        heads=shape.heads if shape else None,
        width=shape.width if shape else None,
        window=backend.window,
        unit=tokenizer.unit,
        vocabulary=tokenizer.letters,
        vocabulary_size=backend.vocabulary_size,
        start_token=tokenizer.start,
        end_token=tokenizer.end,
        reads_lines=tokenizer.reads_lines,
        known_lines=len(model.known_lines or ()),
        stride=model.default_window.stride,
        sampler=model.defaults.sampler,
        verification=model.verification,
        device=backend.device,
        backend=backend.name,
        backend_reason=model.backend_reason,
        precision=backend.precision,
        threads=backend.threads,
        fingerprint=model.fingerprint,
        limits=limits,
    )
