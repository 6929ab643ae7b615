"""JSON in, and JSON or server-sent events out."""

import codecs
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

from pydantic_core import from_json
from starlette.types import Send

from letterpress.service.engine.handle import Caller
from letterpress.service.errors import InvalidRequest
from letterpress.service.http.errors import Refusal
from letterpress.service.http.json_pieces import json_pieces

JSON_TYPE = (b"content-type", b"application/json")
EVENT_HEADERS = [
    (b"content-type", b"text/event-stream; charset=utf-8"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
SMALL_BODY = 1 << 13  # bytes that are parsed with no turn
CHUNK = 1 << 16  # bytes of a reply that are made in one turn
CHUNK_COPIES = 3  # that the encoder holds while a client is slow to read
# What Python's objects take for a body: for each comma, for each JSON object, and at most for each byte.
ITEM_BYTES, OBJECT_BYTES, MOST_EXPANSION = 40, 600, 32
NOT_AN_OBJECT = 'the body must be a JSON object in UTF-8, such as {"prompt": "ROMEO:"}'

Json = dict[str, Any]
Events = AsyncGenerator[Iterable[Json], None]  # the first batch is empty, and comes once the request is accepted


async def parse(caller: Caller, raw: bytes) -> Json:
    if len(raw) > SMALL_BODY:
        await caller.take_turn("parsing")
    objects = ITEM_BYTES * raw.count(b",") + OBJECT_BYTES * raw.count(b"{")
    caller.reserve(min(objects, MOST_EXPANSION * len(raw)), "send a smaller body")
    try:
        fields = from_json(raw.removeprefix(codecs.BOM_UTF8) or b"{}", cache_strings="keys")
    except ValueError as error:
        raise InvalidRequest(f"{NOT_AN_OBJECT}. Invalid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest(NOT_AN_OBJECT)
    return fields


async def send_json(send: Send, caller: Caller, reply: Any) -> None:
    """A reply of more than one chunk has no Content-Length, and is made as the client takes it."""
    pieces = json_pieces(reply)
    chunk, is_last = _next_chunk(pieces)
    if is_last:
        await _send_whole(send, 200, chunk)
        return
    caller.reserve(CHUNK_COPIES * len(chunk), "ask for less")
    await send({"type": "http.response.start", "status": 200, "headers": [JSON_TYPE]})
    await _send_body(send, chunk)
    del chunk
    await _send_pieces(send, caller, pieces)
    await _send_body(send, b"", is_last=True)


async def send_events(send: Send, caller: Caller, events: Events) -> None:
    try:
        await anext(events)  # a refusal is raised here, before any header is sent
        await send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
        async for batch in events:
            await _send_pieces(send, caller, _framed(batch))
        await _send_body(send, b"data: [DONE]\n\n", is_last=True)
    finally:
        await events.aclose()


async def send_refusal(send: Send, refusal: Refusal) -> None:
    headers = [(name.encode(), value.encode()) for name, value in refusal.headers.items()]
    await _send_whole(send, refusal.status, refusal.body, *headers)


async def send_last_event(send: Send, event: bytes) -> None:
    await _send_body(send, b"data: %s\n\n" % event, is_last=True)


def _framed(events: Iterable[Json]) -> Iterator[bytes]:
    """An event is one piece unless it is very long, so that an error can follow any chunk."""
    for event in events:
        pieces, held = json_pieces(event), b"data: "
        held += next(pieces)
        for piece in pieces:
            yield held
            held = piece
        yield held + b"\n\n"


def _next_chunk(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    """And whether it is sure to be the last."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        size += len(piece)
        if size >= CHUNK:
            return b"".join(taken), False
    return b"".join(taken), True


async def _send_pieces(send: Send, caller: Caller, pieces: Iterator[bytes]) -> None:
    while True:
        chunk, is_last = _next_chunk(pieces)
        if chunk:
            await _send_body(send, chunk)
        if is_last:
            return
        del chunk
        await _send_body(send, b"")  # this waits until the client has taken the chunk
        await caller.take_turn("replying")


async def _send_whole(send: Send, status: int, content: bytes, *headers: tuple[bytes, bytes]) -> None:
    all_headers = [JSON_TYPE, (b"content-length", b"%d" % len(content)), *headers]
    await send({"type": "http.response.start", "status": status, "headers": all_headers})
    await send({"type": "http.response.body", "body": content})


async def _send_body(send: Send, content: bytes, is_last: bool = False) -> None:
    await send({"type": "http.response.body", "body": content, "more_body": not is_last})
