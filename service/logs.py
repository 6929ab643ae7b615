"""Logs as one JSON object a line, on standard error. They never hold a client's text."""

import json
import logging
import sys
import time

QUIET_ROUTES = frozenset({"/health", "/ready", "/metrics"})  # logged at the debug level
requests = logging.getLogger("letterpress.requests")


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
    """Written directly, to spare each request a log record and a formatter. No argument needs escaping."""
    level, name = (logging.DEBUG, "debug") if route in QUIET_ROUTES else (logging.INFO, "info")
    if requests.isEnabledFor(level):
        sys.stderr.write(
            f'{{"time": {time.time():.3f}, "level": "{name}", "message": "request", "request_id": "{request_id}", '
            f'"method": "{method}", "route": "{route}", "status": {status}, "seconds": {seconds:.6f}}}\n'
        )
