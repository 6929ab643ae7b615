"""Logs as one JSON object a line, on standard error. They never hold a client's text."""

import asyncio
import json
import logging
import sys
import time

QUIET_ROUTES = frozenset({"/health", "/ready", "/metrics", "/model", "/v1/models"})  # polled, so logged at debug


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": round(record.created, 3), "level": record.levelname.lower(), "message": record.getMessage()}
        if request_id := getattr(record, "request_id", None):
            entry["request_id"] = request_id
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def configure_logs(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("letterpress").setLevel(level.upper())


class RequestLog:
    """Writes each request's line directly, to spare it a log record and a formatter.

    The lines of one round of the event loop share one system call.
    """

    def __init__(self, level: str) -> None:
        self._levels = {"debug": ("debug", "info"), "info": ("info",)}.get(level, ())  # that are written
        self._lines: list[str] = []

    def add(self, request_id: str, method: str, route: str, status: int, seconds: float) -> None:
        """No argument needs escaping."""
        level = "debug" if route in QUIET_ROUTES and status != 401 else "info"
        if level not in self._levels:
            return
        if not self._lines:
            asyncio.get_running_loop().call_soon(self._write)
        self._lines.append(
            f'{{"time": {time.time():.3f}, "level": "{level}", "message": "request", "request_id": "{request_id}", '
            f'"method": "{method}", "route": "{route}", "status": {status}, "seconds": {seconds:.6f}}}\n'
        )

    def _write(self) -> None:
        lines, self._lines = self._lines, []
        sys.stderr.write("".join(lines))
