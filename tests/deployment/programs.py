"""Other programs' servers and stand-ins for them, on loopback."""

import contextlib
import http.server
import socket
import subprocess
import threading

from tests.harness import ROOT, wait_until

DEPLOY = ROOT / "deploy"


@contextlib.contextmanager
def running(command, port):
    """A server's process, from when it listens on `port`."""

    def listens():
        assert process.poll() is None, f"{command[0]} stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as process:
        try:
            wait_until(listens)
            yield
        finally:
            process.terminate()


@contextlib.contextmanager
def serving_http(handler, port=0):
    """The port of a server in a thread, for a handler from http.server."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", port), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@contextlib.contextmanager
def dropping_packets():
    """A port that neither accepts nor refuses: Linux drops the packets of a listener whose backlog is full."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            yield address[1]
