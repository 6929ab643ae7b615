"""What a request costs beyond HTTP itself: `/next-letter` on one letter, beside a bare ASGI app on the same server.

python -m benchmarks.floor REPLY --port PORT runs the bare app.
"""

import json
import sys
from collections.abc import Iterator

import numpy as np
import orjson
import uvicorn

CONNECTIONS = (32, 1)


def figures(seconds: int) -> Iterator[tuple[str, str]]:
    """The two servers take turns of a second."""
    from benchmarks.contenders.letterpress import serving
    from benchmarks.load import server, wrk

    bodies = [{"prompt": letter} for letter in "abcdefghijklmnopqrstuvwxyz"]
    with serving("--device", "cpu") as ours:
        reply = json.dumps(ours.post("/next-letter", bodies[0]))
        with server([sys.executable, "-m", "benchmarks.floor", reply], "/ready") as bare:
            for connections in CONNECTIONS:
                turns = [
                    [wrk(each, "/next-letter", bodies, connections, 1).rate for each in (ours, bare)]
                    for _ in range(seconds)
                ]
                our_rate, bare_rate = np.mean(turns, axis=0)
                rates = f"{our_rate:,.0f} a second, and the bare app {bare_rate:,.0f}: {our_rate / bare_rate:.2f}"
                yield f"Connections: {connections}", rates


def _serve_bare(reply: dict, port: int) -> None:
    """It parses the body, and encodes the same reply."""

    async def app(scope, receive, send):
        orjson.loads((await receive())["body"] or b"{}")
        body = orjson.dumps(reply)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    quick = {"access_log": False, "proxy_headers": False, "server_header": False, "lifespan": "off"}
    uvicorn.run(app, port=port, loop="uvloop", http="httptools", **quick)


if __name__ == "__main__":
    _serve_bare(json.loads(sys.argv[1]), int(sys.argv[3]))
