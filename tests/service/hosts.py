"""Other people's ASGI servers, on loopback."""

import asyncio
import contextlib
import socket
import threading

import hypercorn.asyncio
import uvicorn
from fastapi import FastAPI

from tests.harness import Client


def mounted(app):
    """A user's own app, with ours under /lm."""
    outer = FastAPI()
    outer.mount("/lm", app)

    @outer.middleware("http")
    async def stamp(request, call_next):
        response = await call_next(request)
        response.headers["x-seen"] = request.url.path
        return response

    return outer


def _run_uvicorn(app, listener, stopping):
    server = uvicorn.Server(uvicorn.Config(app, http="h11", loop="asyncio", log_config=None))
    threading.Thread(target=lambda: stopping.wait() and setattr(server, "should_exit", True), daemon=True).start()
    server.run([listener])


def _run_hypercorn(app, listener, stopping):
    config = hypercorn.Config.from_mapping(bind=f"fd://{listener.detach()}", errorlog=None, graceful_timeout=1)
    asyncio.run(hypercorn.asyncio.serve(app, config, shutdown_trigger=lambda: asyncio.to_thread(stopping.wait)))


HOSTS = {"uvicorn with h11": _run_uvicorn, "hypercorn": _run_hypercorn}


@contextlib.contextmanager
def hosting(app, host, prefix=""):
    listener, stopping = socket.create_server(("127.0.0.1", 0)), threading.Event()
    with Client(listener.getsockname()[1]) as client:
        client.base_url = client.url = client.url + prefix
        thread = threading.Thread(target=HOSTS[host], args=(app, listener, stopping), daemon=True)
        thread.start()
        try:
            yield client
        finally:
            stopping.set()
    thread.join(20)
