"""JSON in, and JSON or server-sent events out.

FastAPI describes the POST routes, but `PostRoutes` calls them. That spares each request its middleware,
and lets pydantic read the raw bytes whatever their content type, with errors that never echo the input.
"""

import codecs
import difflib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import Any, NamedTuple, get_type_hints

import orjson
from fastapi import FastAPI
from pydantic import BaseModel, ValidationError
from starlette.types import ASGIApp, Receive, Scope, Send

from letterpress.service.errors import ErrorReply, InvalidRequest, ServiceError

JSON_TYPE = (b"content-type", b"application/json")
EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
LONGEST_ECHO = 40

Json = dict[str, Any]
Events = AsyncIterator[list[Json]]  # the first list is empty, and comes once the request is accepted


class Post(NamedTuple):
    path: str
    endpoint: Callable[[Any], Awaitable[Any]]  # takes its `body` model, and returns Json or Events
    reply: type[BaseModel]


class PostRoutes:
    def __init__(self, app: FastAPI, routes: Iterable[Post]) -> None:
        self._app: ASGIApp = app
        self._routes = {}
        for path, endpoint, reply in routes:
            body = get_type_hints(endpoint)["body"]
            self._routes[path] = body, endpoint
            statuses = (400 if path.startswith("/v1/") else 422, 401, 403, 408, 413, 429, 503, 504)
            responses: dict[int | str, Json] = {status: {"model": ErrorReply} for status in (*statuses, "4XX")}
            responses[200] = {"content": {"text/event-stream": {}}} if "stream" in body.model_fields else {}
            app.post(path, response_model=reply, responses=responses)(endpoint)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        route = self._routes.get(scope["path"]) if scope["method"] == "POST" else None
        if route is None:
            await self._app(scope, receive, send)
            return
        body, endpoint = route
        reply = await endpoint(parse(body, (await receive())["body"]))
        if isinstance(reply, dict):
            await send_json(send, 200, orjson.dumps(reply, option=orjson.OPT_SERIALIZE_NUMPY))
            return
        try:
            await anext(reply)  # a refusal is raised here, before any header is sent
            await send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
            async for events in reply:
                if events:
                    await send_events(send, [*map(orjson.dumps, events)], last=False)
            await send_events(send, [b"[DONE]"], last=True)
        finally:
            await reply.aclose()


def parse(body: type[BaseModel], raw: bytes) -> BaseModel:
    try:
        return body.model_validate_json(raw.removeprefix(codecs.BOM_UTF8) or b"{}")
    except ValidationError as error:
        problems = error.errors(include_url=False, include_context=False, include_input=False)
    # Of a union's complaints, the one that is not about the wrong type says most.
    problem = next((each for each in problems if not each["type"].endswith("_type")), problems[0])
    message = problem["msg"].removeprefix("Value error, ")
    if not problem["loc"]:
        raise InvalidRequest(f'the body must be a JSON object in UTF-8, such as {{"prompt": "ROMEO:"}}. {message}')
    field = str(problem["loc"][0])[:LONGEST_ECHO]
    if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
        close = difflib.get_close_matches(field, body.model_fields, n=1)
        message = f"did you mean {close[0]}?" if close else f"the fields are {', '.join(body.model_fields)}"
        raise InvalidRequest(f"{field} is not a field of this route; {message}", field)
    within = "".join(f".{str(part)[:LONGEST_ECHO]}" for part in problem["loc"][1:] if _is_place(part))
    raise InvalidRequest(f"{field}{within}: {message}", field)


def _is_place(part: str | int) -> bool:
    """False for the names that pydantic gives to a union's members."""
    return isinstance(part, int) or (part.isidentifier() and part not in ("str", "int"))


async def send_json(send: Send, status: int, content: bytes, *headers: tuple[bytes, bytes]) -> None:
    all_headers = [JSON_TYPE, (b"content-length", b"%d" % len(content)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": all_headers})
    await send({"type": "http.response.body", "body": content})


async def send_events(send: Send, events: list[bytes], last: bool) -> None:
    content = b"".join([b"data: %s\n\n" % event for event in events])
    await send({"type": "http.response.body", "body": content, "more_body": not last})


async def send_error(send: Send, status: int, error: ServiceError) -> None:
    await send_json(send, status, error.body(), *((name.encode(), value.encode()) for name, value in error.headers))
