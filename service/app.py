"""The wiring: the models, the routes and the gateway become one ASGI app, which needs no particular server."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence

from fastapi import FastAPI, Request, Response, Security
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

from letterpress.model.errors import LetterpressError
from letterpress.model.version import VERSION
from letterpress.service.core.served import ServedModel
from letterpress.service.errors import Unavailable
from letterpress.service.http.errors import NotFound, WrongMethod, refusal_of
from letterpress.service.http.exchange import Limits
from letterpress.service.http.middleware import Gateway
from letterpress.service.http.routing import PostRoute
from letterpress.service.logs import RequestLog
from letterpress.service.metrics import Metrics
from letterpress.service.registry.registry import Registry
from letterpress.service.routes import native, pages, status
from letterpress.service.routes.openai import completions, responses
from letterpress.service.settings import AppSettings, ServerSettings

POSTS = [*native.ROUTES, *completions.ROUTES, *responses.ROUTES]


class Service:
    def __init__(self, models: Sequence[str | ServedModel], settings: AppSettings) -> None:
        """Everything slow happens here, before the first request."""
        self.registry = Registry(models, settings)
        self.limits = Limits(settings, self.registry.request_memory)
        self.metrics = Metrics(self.registry, self.limits.admission, [post.path for post in POSTS])
        self.request_log: RequestLog | None = None  # another server than ours keeps its own
        self.app = self._build_app(settings)

    def reload(self) -> None:
        self.metrics.reloads["ok" if self.registry.reload() else "failed"] += 1
        logging.getLogger(__name__).info("read the model folders again, and have %s", ", ".join(self.registry.by_name))

    async def drain(self, delay: float, grace: float, is_hurried: Callable[[], bool]) -> float:
        """Take new work for `delay` seconds, give accepted work `grace` more, and end the rest with errors.

        Returns what is left of the grace.
        """
        limits, refusing_from = self.limits, time.monotonic() + delay
        limits.is_draining = True
        while (left := refusing_from + grace - time.monotonic()) > 0 and not is_hurried():
            limits.admission.is_accepting = left > grace
            if left <= grace and all(exchange.is_uploading for exchange in limits.exchanges):
                break
            await asyncio.sleep(0.02)
        limits.admission.is_accepting = False
        for exchange in list(limits.exchanges):
            exchange.interrupt(Unavailable("the server shut down before this request was finished; send it again"))
        return 0 if is_hurried() else max(left, 0)

    def _build_app(self, settings: AppSettings) -> FastAPI:
        is_observed = not isinstance(settings, ServerSettings)  # on our own server, the search for a tracer is wasted
        app = FastAPI(
            title="Letterpress",
            version=VERSION,
            docs_url=None,  # pages.py serves it, with no CDN
            redoc_url=None,
            redirect_slashes=False,
            telemetry={"tracing": is_observed, "metrics": is_observed, "logs": is_observed},
            dependencies=[Security(HTTPBearer(auto_error=False))] if settings.api_key else [],  # for /docs to ask
            exception_handlers={HTTPException: _explain, LetterpressError: _explain},
        )
        posts = {post.path: PostRoute(app, post, self.registry) for post in POSTS}
        paths = [*posts, "/", "/docs", "/openapi.json"]
        probes = status.probe_routes(self.registry, self.metrics, self.limits)
        for router in (probes, status.model_routes(self.registry, settings)):
            app.include_router(router)
            paths += [getattr(route, "path", "") for route in router.routes]
        pages.add_pages(app)

        app.add_middleware(Gateway, self.limits, posts, paths, self._report)
        if settings.cors_origins:
            app.add_middleware(
                CORSMiddleware,
                allow_origins=settings.cors_origins,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                expose_headers=["retry-after", "x-request-id"],
            )
        return app

    def _report(self, request_id: bytes, method: str, route: str, model: str, status: int, seconds: float) -> None:
        self.metrics.request_finished(route, model, status, seconds)
        if self.request_log:
            self.request_log.add(request_id.decode(), method, route, status, seconds)


async def _explain(request: Request, error: Exception) -> Response:
    """Give FastAPI's refusals our one shape."""
    if isinstance(error, HTTPException) and error.status_code == 405:
        error = WrongMethod((error.headers or {}).get("Allow", "GET"))
    if not isinstance(error, LetterpressError):
        error = NotFound("there is no such route; /docs lists them")
    status_code, headers, body = refusal_of(error)
    return Response(body, status_code, headers, "application/json")
