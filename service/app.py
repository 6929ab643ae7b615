"""The wiring: a model, a backend, the engine and the routes become one ASGI app."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI, Request, Response, Security
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from letterpress.model.backends.startup import slot_bytes, start_backend
from letterpress.model.errors import LetterpressError
from letterpress.model.hardware import usable_cores
from letterpress.model.storage.locating import open_model
from letterpress.model.window import largest_stride
from letterpress.service.api import analysis, generation, status, tokens
from letterpress.service.api.gateway import PLAYGROUND_FILES, Gateway
from letterpress.service.api.openai import completions
from letterpress.service.api.served import Served
from letterpress.service.api.wire import PostRoutes
from letterpress.service.engine.continuations import Continuations
from letterpress.service.engine.letters import NextLetters
from letterpress.service.engine.runner import Engine
from letterpress.service.engine.words import WordSearch
from letterpress.service.errors import NotFound, ServiceError, WrongMethod
from letterpress.service.metrics import Metrics
from letterpress.service.settings import Settings

PLAYGROUND = Path(__file__).parent / "playground"
PAGE_POLICY = {"content-security-policy": "default-src 'self'"}


def load(settings: Settings) -> Served:
    """Everything slow happens here, before the port opens."""
    model = open_model(settings.model)
    slot_mb = slot_bytes(model.architecture) / 2**20
    slots = min(settings.max_batch, int(settings.cache_mb / slot_mb))
    if not slots:
        raise LetterpressError(f"one cache slot of this model takes {slot_mb:.0f} MiB; raise --cache-mb")
    if settings.stride > largest_stride(model.architecture.window):
        raise LetterpressError(f"--stride must be at most half the model's window of {model.architecture.window}")
    threads = settings.threads or usable_cores()
    backend = start_backend(model, settings.backend, settings.device, slots, threads, settings.cache_dir)
    metrics = Metrics()
    metrics.model_info.labels(model.name, model.fingerprint, backend.device, backend.name).set(1)
    engine = Engine(backend, metrics, settings.max_queue, settings.request_timeout)
    return Served(model, backend, engine, metrics, settings)


def create_app(served: Served) -> ASGIApp:
    described = FastAPI(
        title="Letterpress",
        version=version("letterpress"),
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Security(HTTPBearer(auto_error=False))] if served.settings.api_key else [],  # for /docs to ask
        exception_handlers={HTTPException: _explain, ServiceError: _explain},
    )
    continuations = Continuations(served.tokenizer, served.window)
    posts = [
        *generation.routes(served, NextLetters(served.tokenizer, served.window, continuations)),
        *analysis.routes(served, WordSearch(served.tokenizer, continuations)),
        *completions.routes(served),
        *tokens.routes(served),
    ]
    app: ASGIApp = PostRoutes(described, posts)
    gets = status.router(served)
    described.include_router(gets)
    described.mount(PLAYGROUND_FILES.rstrip("/"), StaticFiles(directory=PLAYGROUND))

    @described.get("/", include_in_schema=False)
    async def playground() -> FileResponse:
        return FileResponse(PLAYGROUND / "index.html", headers=PAGE_POLICY)

    for post in posts:
        for code in (200, 429, 500, 504):
            served.metrics.series(post.path, code)
    paths = [getattr(route, "path", "") for route in (*posts, *gets.routes)]
    app = Gateway(app, served.settings, served.metrics, [*paths, "/", "/docs", "/openapi.json"])
    if origins := served.settings.cors_origins:
        exposed = ["retry-after", "x-request-id"]
        app = CORSMiddleware(app, origins, allow_methods=["GET", "POST"], allow_headers=["*"], expose_headers=exposed)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    """FastAPI's refusals, in our one shape."""
    if isinstance(error, HTTPException) and error.status_code == 405:
        allowed = (error.headers or {}).get("Allow", "GET")
        error = WrongMethod(f"this route takes {allowed}")
        error.headers = (("allow", allowed),)
    if not isinstance(error, ServiceError):
        error = NotFound("there is no such route; /docs lists them")
    return Response(error.body(), error.status, dict(error.headers), "application/json")
