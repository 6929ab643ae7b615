"""Running the app on uvicorn: the socket, the signals, and the order of a shutdown."""

import contextlib
import functools
import gc
import logging
import math
import resource
import signal
import socket
import sys
import threading
from queue import SimpleQueue
from types import FrameType

import uvicorn

from letterpress.model.errors import LetterpressError
from letterpress.service.app import Service
from letterpress.service.logs import RequestLog, configure_logs
from letterpress.service.protocol import LimitedProtocol
from letterpress.service.settings import ServerSettings, Settings

GIL_TURN = 0.001  # seconds; Python's 5 ms would leave a core idle between steps (benchmark "C. Next letter")
BACKLOG, OPEN_FILES = 4096, 16384
# uvloop accepts one connection from each socket in a round of the loop, so we give it copies of ours. With one, a probe
# would wait for as many rounds as there are connections ahead of it (benchmark "pressure").
ACCEPTED_AT_ONCE = 32
# About so many bytes of an upload are in memory before the app can refuse it (benchmark "pressure").
RECEIVE_BUFFER = 1 << 16
log = logging.getLogger(__name__)


class Server(uvicorn.Server):
    """uvicorn, which lets the service drain before it closes the port. A second signal skips the waiting."""

    def __init__(self, service: Service, settings: ServerSettings, listener: socket.socket) -> None:
        config = uvicorn.Config(
            service.app,
            loop="uvloop",
            http=functools.partial(LimitedProtocol, settings.read_timeout),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            workers=1,
            backlog=BACKLOG,
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=settings.keep_alive,
        )
        super().__init__(config)
        self._service, self._settings, self._listener, self._is_hurried = service, settings, listener, False
        service.request_log = RequestLog(settings.log_level)
        host, self.port = listener.getsockname()[:2]
        self.url = f"http://[{host}]:{self.port}" if ":" in host else f"http://{host}:{self.port}"
        try:
            listener.listen(BACKLOG)
        except OSError as error:
            raise LetterpressError(f"cannot listen on port {self.port}: {error.strerror}") from None

    def run(self, sockets: list[socket.socket] | None = None) -> None:
        super().run([self._listener, *(self._listener.dup() for _ in range(ACCEPTED_AT_ONCE - 1))])

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._is_hurried, self.should_exit, self._service.limits.is_draining = self.should_exit, True, True

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        log.info("shutting down")
        settings = self._settings
        left = await self._service.drain(settings.shutdown_delay, settings.shutdown_grace, lambda: self._is_hurried)
        self.config.timeout_graceful_shutdown = math.ceil(left) + 2  # for the last replies to leave
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    """`letterpress serve`. The process is ours, so we also set its signals, its limits and its garbage collector."""
    hang_ups: SimpleQueue[int] = SimpleQueue()
    signal.signal(signal.SIGHUP, lambda number, frame: hang_ups.put(number))
    configure_logs(settings.log_level)
    _allow_open_files()
    listener = bind(settings.host, settings.port)  # first, so that a busy port is reported before the wait
    service = Service(settings.model, settings)
    server = Server(service, settings, listener)
    threading.Thread(target=_reload_on, args=(hang_ups, service), name="reloader", daemon=True).start()
    gc.freeze()  # a full collection of torch's and Numba's objects would stall every request
    sys.setswitchinterval(GIL_TURN)
    names, backend = ", ".join(service.registry.by_name), service.registry.pick(None).backend
    log.info("serving %s at %s (%s backend on %s)", names, server.url, backend.name, backend.device)
    server.run()
    service.registry.close()


def bind(host: str, port: int) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise LetterpressError(f"cannot listen on {host}:{port}: {error.strerror}; choose another port") from None
    return listener


def _reload_on(hang_ups: SimpleQueue[int], service: Service) -> None:
    while hang_ups.get():
        while not hang_ups.empty():  # one reading serves all that asked meanwhile
            hang_ups.get()
        try:
            service.reload()
        except Exception:
            log.exception("reloading failed")


def _allow_open_files() -> None:
    """Each connection is an open file, and the usual limit of 1,024 is little more than a full queue."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
