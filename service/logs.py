"""Logs as one JSON object a line, on standard error. They never hold a client's text."""

import asyncio
import json
import logging
import sys
import time

QUIET_ROUTES = frozenset({"/health", "/ready", "/metrics"})  # logged at the debug level
requests = logging.getLogger("letterpress.requests")
_unwritten: list[str] = []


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


def log_request(request_id: str, method: str, route: str, status: int, seconds: float) -> None:
    """Written directly, to spare each request a log record and a formatter. No argument needs escaping.

    The lines of one round of the event loop share one system call.
    """
    level, name = (logging.DEBUG, "debug") if route in QUIET_ROUTES else (logging.INFO, "info")
    if requests.isEnabledFor(level):
        if not _unwritten:
            asyncio.get_running_loop().call_soon(_write_lines)
        _unwritten.append(
            f'{{"time": {time.time():.3f}, "level": "{name}", "message": "request", "request_id": "{request_id}", '
            f'"method": "{method}", "route": "{route}", "status": {status}, "seconds": {seconds:.6f}}}\n'
        )


def _write_lines() -> None:
    lines = "".join(_unwritten)
    _unwritten.clear()
    sys.stderr.write(lines)
