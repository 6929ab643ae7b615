"""The wiring: the models, the routes and the gateway become one ASGI app."""

import logging
from importlib.metadata import version

from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.types import ASGIApp

from letterpress.model.errors import LetterpressError
from letterpress.service.core.models import Models
from letterpress.service.engine.admission import Admission
from letterpress.service.http.errors import NotFound, WrongMethod, refusal_of
from letterpress.service.http.gateway import Gateway
from letterpress.service.http.posts import PostRoutes
from letterpress.service.http.uploads import ReleaseMemory
from letterpress.service.metrics import Metrics
from letterpress.service.routes import native, pages, status
from letterpress.service.routes.openai import completions
from letterpress.service.settings import Settings

POSTS = [*native.ROUTES, *completions.ROUTES]
POST_PATHS = [post.path for post in POSTS]


class Service:
    def __init__(self, settings: Settings) -> None:
        """Everything slow happens here, before the port opens."""
        self.settings, self.metrics = settings, Metrics()
        admission = Admission(settings.max_queue, settings.request_timeout)
        self.models = Models(settings.model, settings, admission, self.metrics.monitors.__getitem__)
        self.metrics.watch(self.models, POST_PATHS)
        self.draining = False

    def reload(self) -> None:
        self.metrics.reloads["ok" if self.models.reload() else "failed"] += 1
        logging.getLogger(__name__).info("read the model folders again, and have %s", ", ".join(self.models.by_name))


def create_app(service: Service) -> ASGIApp:
    settings, models = service.settings, service.models
    described = FastAPI(
        title="Letterpress",
        version=version("letterpress"),
        docs_url=None,  # pages.py serves it, with no CDN
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Security(HTTPBearer(auto_error=False))] if settings.api_key else [],  # for /docs to ask
        exception_handlers={HTTPException: _explain, LetterpressError: _explain},
    )
    app: ASGIApp = PostRoutes(described, POSTS, models)
    paths = [*POST_PATHS, "/", "/docs", "/openapi.json"]
    probes = status.probe_routes(models, service.metrics, lambda: service.draining)
    for router in (probes, status.model_routes(models, settings)):
        described.include_router(router)
        paths += [getattr(route, "path", "") for route in router.routes]
    pages.add_pages(described)

    app = Gateway(app, settings, service.metrics, paths)
    if origins := settings.cors_origins:
        exposed = ["retry-after", "x-request-id"]
        app = CORSMiddleware(app, origins, allow_methods=["GET", "POST"], allow_headers=["*"], expose_headers=exposed)
    return ReleaseMemory(app)


async def _explain(request: Request, error: Exception) -> Response:
    """FastAPI's refusals, in our one shape."""
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = WrongMethod((error.headers or {}).get("Allow", "GET"))
    if not isinstance(error, LetterpressError):
        error = NotFound("there is no such route; /docs lists them")
    status_code, headers, body = refusal_of(error, request.url.path)
    return Response(body, status_code, headers, "application/json")
