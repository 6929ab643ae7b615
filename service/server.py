"""Running the app on uvicorn: the socket, and the order of a shutdown."""

import asyncio
import functools
import gc
import logging
import socket
import sys
import time
from types import FrameType

import uvicorn

from letterpress.model.errors import LetterpressError
from letterpress.service.api.served import Served
from letterpress.service.app import create_app, load
from letterpress.service.connection import Connection
from letterpress.service.logs import configure_logs
from letterpress.service.settings import Settings

GIL_TURN = 0.0002  # seconds; Python's 5 ms would leave a core idle between bursts
BACKLOG = 2048
log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """On SIGTERM: fail /ready, then refuse new work, let accepted work finish, and end the rest with errors.
    A second signal skips the waiting."""

    def __init__(self, served: Served) -> None:
        settings = served.settings
        config = uvicorn.Config(
            create_app(served),
            loop="uvloop",
            http=functools.partial(Connection, read_timeout=settings.read_timeout),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=BACKLOG,
            timeout_keep_alive=settings.keep_alive,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._served, self._hurry = served, False

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._hurry, self.should_exit, self._served.draining = self.should_exit, True, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        engine, settings = self._served.engine, self._served.settings
        log.info("shutting down")
        self.server_state.lame_duck = True  # replies now close their connections
        for connection in list(self.server_state.connections):
            connection.retire(within=settings.shutdown_delay)
        refusing_from = time.monotonic() + settings.shutdown_delay
        while not self._hurry and (now := time.monotonic()) < refusing_from + settings.shutdown_grace:
            engine.accepting = now < refusing_from
            if not engine.accepting and engine.idle:
                break
            await asyncio.sleep(0.02)
        engine.stop()
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    configure_logs(settings.log_level)
    listener = _bind(settings.host, settings.port)  # first, so that a busy port is reported before the wait
    served = load(settings)
    server = Server(served)
    gc.freeze()  # a full collection of torch's and Numba's objects would stall every request
    sys.setswitchinterval(GIL_TURN)
    try:
        listener.listen(BACKLOG)
    except OSError as error:
        raise LetterpressError(f"cannot listen on port {settings.port}: {error.strerror}") from None
    host, port = listener.getsockname()[:2]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    log.info(
        "serving %s at http://%s (%s backend on %s)", served.name, address, served.backend.name, served.backend.device
    )
    server.run([listener])


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise LetterpressError(f"cannot listen on {host}:{port}: {error.strerror}; see --host and --port") from None
    return listener
