"""Running the app on uvicorn: the socket, the signals, and the order of a shutdown."""

import asyncio
import functools
import gc
import logging
import signal
import socket
import sys
import threading
import time
from queue import SimpleQueue
from types import FrameType

import uvicorn

from letterpress.model.errors import LetterpressError
from letterpress.service.app import Service, create_app
from letterpress.service.http.connection import Connection
from letterpress.service.http.connections import Connections
from letterpress.service.http.lobby import Lobby
from letterpress.service.logs import configure_logs
from letterpress.service.settings import Settings

GIL_TURN = 0.001  # seconds; Python's 5 ms would leave a core idle between bursts
GC_THRESHOLDS = (20_000, 20, 50)  # requests make many objects and few cycles, and a collection stalls them all
BACKLOG = 4096
log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """On SIGTERM: fail /ready, then refuse new work, let accepted work finish and its replies leave, and end the
    rest with errors. A second signal skips the waiting."""

    def __init__(self, service: Service, listener: socket.socket) -> None:
        settings = service.settings
        config = uvicorn.Config(
            create_app(service),
            loop="uvloop",
            http="httptools",
            ws="none",
            lifespan="off",
            workers=1,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._service, self._listener, self._hurry = service, listener, False

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """uvicorn gets no socket, since the lobby accepts the connections."""
        settings, memory = self._service.settings, self._service.models.request_memory
        inside = Connections(settings.max_queue)
        protocol = functools.partial(
            Connection, settings, memory, inside, config=self.config, server_state=self.server_state, app_state={}
        )
        self._lobby = Lobby(self._listener, protocol, inside, patience=settings.read_timeout)
        await super().startup(sockets=[])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._hurry, self.should_exit, self._service.draining = self.should_exit, True, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        engine, settings = self._service.models.engine, self._service.settings
        log.info("shutting down")
        self.server_state.lame_duck = True  # replies now close their connections
        for connection in list(self.server_state.connections):
            connection.retire(within=settings.shutdown_delay)
        refusing_from = time.monotonic() + settings.shutdown_delay
        while not self._hurry and (now := time.monotonic()) < refusing_from + settings.shutdown_grace:
            engine.admission.accepting = now < refusing_from
            if not engine.admission.accepting and not self._is_answering():
                break
            await asyncio.sleep(0.02)
        engine.stop()
        self._lobby.close()
        await super().shutdown(sockets)

    def _is_answering(self) -> bool:
        return any(isinstance(each, Connection) and each.is_answering for each in self.server_state.connections)


def serve(settings: Settings) -> None:
    configure_logs(settings.log_level)
    listener = _bind(settings.host, settings.port)  # first, so that a busy port is reported before the wait
    hang_ups: SimpleQueue[int] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda number, frame: hang_ups.put(number))
    service = Service(settings)
    server = Server(service, listener)
    threading.Thread(target=_reload_on, args=(hang_ups, service), name="reloader", daemon=True).start()
    gc.freeze()  # a full collection of torch's and Numba's objects would stall every request
    gc.set_threshold(*GC_THRESHOLDS)
    sys.setswitchinterval(GIL_TURN)
    try:
        listener.listen(BACKLOG)
    except OSError as error:
        raise LetterpressError(f"cannot listen on port {settings.port}: {error.strerror}") from None
    _announce(service, listener)
    server.run()


def _reload_on(hang_ups: SimpleQueue[int], service: Service) -> None:
    while hang_ups.get():
        while not hang_ups.empty():  # one reading serves all that asked meanwhile
            hang_ups.get()
        try:
            service.reload()
        except Exception:
            log.exception("reloading failed")


def _announce(service: Service, listener: socket.socket) -> None:
    host, port = listener.getsockname()[:2]
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    backend = service.models.pick(None).backend
    names = ", ".join(service.models.by_name)
    log.info("serving %s at http://%s (%s backend on %s)", names, address, backend.name, backend.device)


def _bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        raise LetterpressError(f"cannot listen on {host}:{port}: {error.strerror}; see --host and --port") from None
    return listener
