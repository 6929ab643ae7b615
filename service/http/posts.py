"""The POST routes' dispatcher.

FastAPI describes these routes, but we call them. That spares each request FastAPI's middleware,
and lets a body have any content type, with errors that never echo the input.
"""

from collections.abc import Awaitable, Callable, Iterable
from types import AsyncGeneratorType
from typing import Any, NamedTuple, get_type_hints

from fastapi import FastAPI
from starlette.types import ASGIApp, Receive, Scope, Send

from letterpress.service.core.models import Models
from letterpress.service.core.parameters import Parameters, validate
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.handle import Caller
from letterpress.service.http.caller import LoopCaller, LoopSide
from letterpress.service.http.errors import ErrorReply, invalid_status
from letterpress.service.http.wire import Json, parse, send_events, send_json


class Post(NamedTuple):
    path: str
    endpoint: Callable[[ServedModel, Caller, Any], Awaitable[Any]]  # takes `parameters`; gives JSON or Events
    reply: type


class PostRoutes:
    def __init__(self, app: FastAPI, routes: Iterable[Post], models: Models) -> None:
        self._app: ASGIApp = app
        self._models, self._side = models, LoopSide(models.engine)
        self._routes = {}
        for route in routes:
            kind = get_type_hints(route.endpoint)["parameters"]
            self._routes[route.path] = kind, route.endpoint
            _describe(app, route, kind)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope["method"] == "POST" else None
        if route is None:
            await self._app(scope, receive, send)
            return
        kind, endpoint = route
        caller = LoopCaller(self._side, scope["reservation"])
        fields = await parse(caller, (await receive())["body"])
        name = fields.get("model")
        model = self._models.pick(name if isinstance(name, str) else None)
        scope["model"] = model.name  # for the metrics
        parameters = validate(kind, fields)
        del fields
        reply = await endpoint(model, caller, parameters)
        await (send_events if isinstance(reply, AsyncGeneratorType) else send_json)(send, caller, reply)


def _describe(app: FastAPI, route: Post, kind: type[Parameters]) -> None:
    def signature(body: kind) -> None: ...  # type: ignore[valid-type]

    statuses = (invalid_status(route.path), 401, 403, 404, 408, 413, 429, 503, 504)
    responses: dict[int | str, Json] = {status: {"model": ErrorReply} for status in (*statuses, "4XX")}
    responses[200] = {"content": {"text/event-stream": {}}} if "stream" in kind.model_fields else {}
    name, description = route.endpoint.__name__, route.endpoint.__doc__
    app.post(route.path, response_model=route.reply, responses=responses, name=name, description=description)(signature)
