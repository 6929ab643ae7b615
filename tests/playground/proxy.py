"""A reverse proxy in front of a test's server, which can fail as real ones do."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

PREFIX = "/behind/a/prefix"
PASSED_ON = ("content-type", "content-security-policy", "retry-after")
FAILURES = {  # the content type and the body of a 500
    "our 500": ("application/json", b'{"error": {"message": "a step of the model failed"}}'),
    "a host's 500": ("text/plain", b"Internal Server Error"),
    "a proxy's 500": ("text/html", b"<h1>Sorry</h1>"),
}


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.upstream = f"http://127.0.0.1:{self.server_port}{PREFIX}/", upstream
        self._mended = threading.Event()
        self.mend()

    def fail(self, fault, routes=None):
        """`fault` is "down", "hung", "bad gateway" or in FAILURES. A stream can be "stalled" or "cut" at HEAD."""
        self._mended = threading.Event()
        self.fault, self.routes = fault, routes

    def mend(self):
        self.fault = self.routes = None
        self._mended.set()

    def wait_until_mended(self):
        self._mended.wait(60)


@contextlib.contextmanager
def proxy_for(client):
    with Proxy(client) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        yield proxy
        proxy.mend()
        proxy.shutdown()


class Handler(BaseHTTPRequestHandler):
    HEAD = 25

    def answer(self):
        proxy, route = self.server, self.path.removeprefix(PREFIX)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        fault = proxy.fault if proxy.routes is None or route in proxy.routes else None
        if fault == "down":
            return
        if fault == "hung":
            proxy.wait_until_mended()
        with contextlib.suppress(ConnectionError, httpx.TransportError, RuntimeError):  # one side has left
            if fault == "bad gateway":
                self.send_error(502)
            elif fault in FAILURES:
                self.send_failure(*FAILURES[fault])
            else:
                self.relay(
                    proxy.upstream.request(self.command, route, content=body, headers=dict(self.headers)), fault, body
                )

    do_GET = do_POST = answer

    def relay(self, reply, fault, body):
        self.send_response(reply.status_code)
        for name in PASSED_ON & reply.headers.keys():
            self.send_header(name, reply.headers[name])
        self.end_headers()
        if fault not in ("stalled", "cut"):
            self.wfile.write(reply.content)
            return
        *texts, last, done, _ = reply.text.split("\n\n")
        text = "".join(json.loads(event.removeprefix("data: "))["text"] for event in texts)
        request = json.loads(body) | {"stream": False, "stream_usage": False, "max_tokens": self.HEAD}
        head = self.server.upstream.generate(**request)["text"]
        self.send_text(head, self.HEAD)
        if fault == "stalled":
            self.server.wait_until_mended()
            self.send_text(
                text.removeprefix(head), json.loads(last.removeprefix("data: "))["usage"]["completion_tokens"]
            )
            self.wfile.write(f"{last}\n\n{done}\n\n".encode())

    def send_failure(self, content_type, body):
        self.send_response(500)
        self.send_header("content-type", content_type)
        self.end_headers()
        self.wfile.write(body)

    def send_text(self, text, tokens):
        self.wfile.write(f"data: {json.dumps({'text': text, 'completion_tokens': tokens})}\n\n".encode())

    def log_message(self, *_):
        pass
