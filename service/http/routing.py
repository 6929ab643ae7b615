"""The POST routes. FastAPI describes them, but we call them.

That spares each request FastAPI's own parsing, which would double its time. It also lets a body have any content type,
with errors that never echo the input.
"""

import codecs
from collections.abc import Awaitable, Callable
from types import AsyncGeneratorType
from typing import Any, NamedTuple, get_type_hints

from fastapi import FastAPI
from pydantic_core import from_json
from starlette.types import Scope

from letterpress.service.core.parameters import Parameters
from letterpress.service.core.served import ServedModel
from letterpress.service.engine.callers import Caller
from letterpress.service.errors import InvalidRequest
from letterpress.service.http.errors import ErrorReply, invalid_status
from letterpress.service.http.exchange import Exchange
from letterpress.service.http.responses import Framing, Json, send_events, send_json
from letterpress.service.registry.registry import Registry
from letterpress.service.validation import validate

SMALL_BODY = 1 << 11  # bytes that are parsed at once, and whose objects are too few to count
# What Python's objects take for a body: for each comma, for each JSON object, and at most for each byte.
ITEM_BYTES, OBJECT_BYTES, MAX_EXPANSION = 40, 600, 32
NOT_AN_OBJECT = 'the body must be a JSON object in UTF-8, such as {"prompt": "ROMEO:"}'


class Post(NamedTuple):
    path: str
    endpoint: Callable[[ServedModel, Caller, Any], Awaitable[Any]]  # takes `parameters`; gives JSON or Events
    reply: type
    framing: type[Framing] = Framing  # of its events


class PostRoute:
    def __init__(self, app: FastAPI, post: Post, registry: Registry) -> None:
        self._endpoint, self._framing, self._registry = post.endpoint, post.framing, registry
        self._kind = get_type_hints(post.endpoint)["parameters"]
        _describe(app, post, self._kind)
        self._described = app.routes[-1]

    async def answer(self, scope: Scope, exchange: Exchange, content_length: int) -> None:
        scope["route"] = self._described  # where middleware looks for it
        body = await exchange.read_body(content_length)
        if len(body) > SMALL_BODY:
            objects = ITEM_BYTES * body.count(b",") + OBJECT_BYTES * body.count(b"{")
            exchange.charge(min(objects, MAX_EXPANSION * len(body)), "send a smaller body")
            await exchange.take_turn()
        fields = _parse(body)
        name = fields.get("model")
        model = self._registry.pick(name if isinstance(name, str) else None)
        exchange.model, parameters = model.name, validate(self._kind, fields)
        del body, fields
        reply = await self._endpoint(model, exchange, parameters)
        if isinstance(reply, AsyncGeneratorType):
            await send_events(exchange, reply, self._framing())
        else:
            await send_json(exchange, reply)


def _parse(body: bytes) -> Json:
    try:
        fields = from_json(body.removeprefix(codecs.BOM_UTF8) or b"{}", cache_strings="keys")
    except ValueError as error:
        raise InvalidRequest(f"{NOT_AN_OBJECT}. Invalid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest(NOT_AN_OBJECT)
    return fields


def _describe(app: FastAPI, post: Post, kind: type[Parameters]) -> None:
    def signature(body: kind) -> None: ...  # type: ignore[valid-type]

    statuses = (invalid_status(post.path), 401, 403, 404, 408, 413, 429, 503, 504)
    # FastAPI builds a validator wherever a class is named, which slows every start. So the others only refer to it.
    error = {"application/json": {"schema": {"$ref": f"#/components/schemas/{ErrorReply.__name__}"}}}
    responses: dict[int | str, Json] = {status: {"content": error} for status in statuses}
    responses["4XX"] = {"model": ErrorReply}
    responses[200] = {"content": {"text/event-stream": {}}} if "stream" in kind.model_fields else {}
    name, description = post.endpoint.__name__.removeprefix("post_"), post.endpoint.__doc__
    app.post(post.path, response_model=post.reply, responses=responses, name=name, description=description)(signature)
