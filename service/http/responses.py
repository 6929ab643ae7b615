"""Replies as JSON or as server-sent events. A large one is made in chunks, as the client takes them."""

import itertools
from collections.abc import AsyncGenerator, Iterable, Iterator
from typing import Any

import orjson

from letterpress.service.http.exchange import JSON, Exchange
from letterpress.service.http.json_pieces import json_pieces

EVENT_STREAM = (b"content-type", b"text/event-stream; charset=utf-8")
EVENT_HEADERS = [EVENT_STREAM, (b"cache-control", b"no-cache"), (b"x-accel-buffering", b"no")]
CHUNK = 1 << 16  # bytes of a reply that are made in one turn

type Json = dict[str, Any]
type Events = AsyncGenerator[Iterable[Json], None]  # the first batch is empty, and comes once the request is accepted


class Framing:
    """How one stream's events are written: each as a line of data, and then [DONE]."""

    ending = b"data: [DONE]\n\n"

    def frame(self, event: Json) -> tuple[bytes, Json]:
        """Return what stands before the event's JSON, and the event to send."""
        return b"data: ", event

    def error_event(self, body: bytes) -> bytes:
        return b"data: %s\n\n" % body


class NamedEvents(Framing):
    """As in OpenAI's responses: each event is named after its `type` and numbered, and nothing follows the last."""

    ending = b""

    def __init__(self) -> None:
        self._numbers = itertools.count()

    def frame(self, event: Json) -> tuple[bytes, Json]:
        return b"event: %s\ndata: " % event["type"].encode(), event | {"sequence_number": next(self._numbers)}

    def error_event(self, body: bytes) -> bytes:
        """OpenAI documents the error's fields in the event itself, but its SDK raises only for those under `error`."""
        error = orjson.loads(body)["error"]
        return b"".join(_framed([error | {"type": "error", "error": error}], self))


async def send_json(exchange: Exchange, reply: Any) -> None:
    """A reply of more than one chunk has no Content-Length."""
    pieces = json_pieces(reply)
    chunk, is_last = _next_chunk(pieces)
    headers = [JSON, (b"content-length", b"%d" % len(chunk))] if is_last else [JSON]
    await exchange.send({"type": "http.response.start", "status": 200, "headers": headers})
    await exchange.send(_body(chunk, is_last))
    if not is_last:
        del chunk
        await _send_pieces(exchange, pieces)
        await exchange.send(_body(b"", is_last=True))


async def send_events(exchange: Exchange, events: Events, framing: Framing) -> None:
    try:
        await anext(events)  # a refusal is raised here, before any header is sent
        exchange.error_event = framing.error_event
        await exchange.send({"type": "http.response.start", "status": 200, "headers": EVENT_HEADERS})
        async for batch in events:
            await _send_pieces(exchange, _framed(batch, framing))
        await exchange.send(_body(framing.ending, is_last=True))
    finally:
        await events.aclose()


def _framed(events: Iterable[Json], framing: Framing) -> Iterator[bytes]:
    """An event is one piece unless it is very long, so that an error can follow any chunk."""
    for held, event in map(framing.frame, events):
        pieces = json_pieces(event)
        held += next(pieces)
        for piece in pieces:
            yield held
            held = piece
        yield held + b"\n\n"


def _next_chunk(pieces: Iterator[bytes]) -> tuple[bytes, bool]:
    """Return a chunk, and whether it is sure to be the last."""
    taken, size = [], 0
    for piece in pieces:
        taken.append(piece)
        size += len(piece)
        if size >= CHUNK:
            return b"".join(taken), False
    return b"".join(taken), True


async def _send_pieces(exchange: Exchange, pieces: Iterator[bytes]) -> None:
    while True:
        chunk, is_last = _next_chunk(pieces)
        if chunk:
            await exchange.send(_body(chunk))
        if is_last:
            return
        del chunk
        await exchange.send(_body(b""))  # this waits until the client has taken the chunk
        await exchange.take_turn()


def _body(content: bytes, is_last: bool = False) -> Json:
    return {"type": "http.response.body", "body": content, "more_body": not is_last}
