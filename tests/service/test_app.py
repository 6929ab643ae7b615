"""`create_app` under other servers and in a user's own app, and `gpt.serve`."""

import gc
import re

import httpx
import pytest
from fastapi import Request
from fastapi.testclient import TestClient
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import letterpress
from tests.harness import STORY, Client, random_model, serving, wait_until
from tests.service.hosts import HOSTS, hosting, mounted

LONG = {"max_tokens": 4096, "n": 8}
SEEDED = {"prompt": "ROMEO:", "seed": 2, "max_tokens": 45}


@pytest.fixture(scope="module")
def gpt():
    with letterpress.load(device="cpu") as gpt:
        yield gpt


@pytest.fixture(scope="module", params=HOSTS)
def host(request):
    return request.param


def examples(client):
    """Each POST route that the OpenAPI page lists, with its example."""
    described = client.get("/openapi.json").json()
    for path, methods in described["paths"].items():
        if "post" in methods:
            name = methods["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"].split("/")[-1]
            yield path, described["components"]["schemas"][name]["examples"][0]


@pytest.mark.parametrize("letters", ["\nabeo", "\nxz"])
def test_the_examples_of_the_api_page_work_on_a_model_that_lacks_their_letters(tmp_path, letters):
    with serving([random_model(tmp_path / "names", letters, lines=True), STORY]) as client:
        for path, body in examples(client):
            assert client.ask(path, **body).get("model", "names") == "names"


def test_mounted_in_a_users_app_every_route_works(gpt, host, client):
    with hosting(mounted(letterpress.create_app(gpt)), host, "/lm") as theirs:
        posts = dict(examples(theirs))
        assert posts.keys() == dict(examples(client)).keys() and len(posts) >= 9
        for path, body in posts.items():
            reply = theirs.post(path, json=body)
            assert (reply.status_code, reply.headers["x-seen"]) == (200, f"/lm{path}")
        assert theirs.generate(**SEEDED) == client.generate(**SEEDED)
        assert theirs.streamed_text(**SEEDED) == client.generate(**SEEDED)["text"]
        assert theirs.ask("/inspect", prompt="a" * 100) == client.ask("/inspect", prompt="a" * 100)
        for path in ("/model", "/v1/models", "/v1/models/shakespeare", "/tokenizer_info", "/health", "/ready"):
            assert theirs.get(path).status_code == 200
        assert theirs.refusal("/v1/completions", 400, max_tokens=-1)["param"] == "max_tokens"
        assert theirs.refusal("/nowhere", 404) and theirs.get("/generate").status_code == 405
        assert theirs.metric("requests_total", route="/generate", status="200") == 3

        for page in ("/", "/docs"):
            reply = theirs.get(page)
            links = re.findall(r"""(?:href=|src=|url: )["']([^"'#]+)""", reply.text)
            assert len(links) > 3 and all(httpx.get(reply.url.join(link)).is_success for link in links)


def test_its_key_and_limits_hold_under_any_server(gpt, host):
    app = letterpress.create_app(gpt, api_key="k", max_queue=1, max_body_bytes=999, read_timeout=0.2)
    with hosting(mounted(app), host, "/lm") as theirs:
        assert theirs.refusal("/generate", 401) and theirs.get("/model").status_code == 401
        assert theirs.get("/health").is_success and theirs.get("/playground/main.js").is_success
        theirs.headers["authorization"] = "Bearer k"
        assert theirs.refusal("/generate", 413, prompt="a" * 1000)
        assert theirs.post("/generate", content=iter([b" " * 600] * 2)).status_code == 413
        stalled = b"POST /lm/generate HTTP/1.1\r\nhost: x\r\nauthorization: Bearer k\r\ncontent-length: 9\r\n\r\n{"
        with theirs.raw(stalled) as connection:
            assert connection.recv(12) == b"HTTP/1.1 408"
        with theirs.stream("POST", "/generate", json=LONG | {"stream": True}):
            assert theirs.refusal("/generate", 429)["code"] == "queue_full"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_stops_its_work_under_any_server(gpt, host, stream):
    with hosting(mounted(letterpress.create_app(gpt, request_timeout=1e6)), host, "/lm") as theirs:
        with theirs.begin("/lm/generate", **LONG, stream=stream):
            wait_until(theirs.in_progress)
        wait_until(lambda: not theirs.in_progress() and not theirs.metric("cache_usage_ratio"))


def test_middleware_and_opentelemetry_see_every_route(gpt):
    app, spans, provider, seen = letterpress.create_app(gpt), InMemorySpanExporter(), TracerProvider(), []
    provider.add_span_processor(SimpleSpanProcessor(spans))
    FastAPIInstrumentor.instrument_app(app, tracer_provider=provider, exclude_spans=["send", "receive"])

    @app.middleware("http")
    async def note(request, call_next):
        response = await call_next(request)
        seen.append((request.scope["route"].path, response.status_code))
        return response

    @app.post("/mine")
    async def mine(request: Request):
        return await request.json()

    with hosting(app, "uvicorn with h11") as theirs:
        theirs.generate(max_tokens=1)
        theirs.refusal("/score")
        theirs.get("/health")
        assert theirs.ask("/mine", a=1) == {"a": 1}
    assert seen == [("/generate", 200), ("/score", 422), ("/health", 200), ("/mine", 200)]
    names = {span.name for span in spans.get_finished_spans()}
    assert {"POST /generate", "POST /score", "GET /health"} <= names


def test_names_and_loaded_models_together_on_one_event_loop_after_another(gpt, odd_folder):
    theirs = TestClient(letterpress.create_app(odd_folder, gpt, "story"))
    assert [each["id"] for each in theirs.get("/v1/models").json()["data"]] == ["odd", "shakespeare", "story"]
    reply = theirs.post("/generate", json=SEEDED | {"model": "shakespeare"})
    assert reply.json()["text"] == gpt.generate(**SEEDED).text
    assert theirs.post("/generate").json()["model"] == "odd"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda gpt: letterpress.create_app(gpt, precision="int8"), "give it to letterpress.load"),
        (lambda gpt: letterpress.create_app("story", port=80), "port is not"),
        (lambda gpt: letterpress.create_app(5), "takes names"),
        (lambda gpt: gpt.serve(0, max_que=1), "did you mean max_queue"),
    ],
)
def test_a_setting_that_could_not_act_is_refused(gpt, mistake, message):
    with pytest.raises(letterpress.LetterpressError, match=message):
        mistake(gpt)


def test_serve_runs_in_the_background_until_it_is_stopped(client):
    server = letterpress.load(device="cpu", seed=2).serve(port=0, api_key="k")
    gc.collect()
    with Client(server.port) as theirs:
        assert theirs.refusal("/generate", 401) and "<title>" in theirs.get("/").text
        theirs.headers["authorization"] = "Bearer k"
        assert theirs.generate(prompt="ROMEO:", max_tokens=45) == client.generate(**SEEDED)
        server.stop()
        with pytest.raises(httpx.TransportError):
            theirs.get("/health")


def test_the_model_outlives_its_server_and_a_busy_port_is_named(gpt):
    with gpt.serve(port=0) as server, pytest.raises(letterpress.LetterpressError, match=f"listen .*{server.port}"):
        gpt.serve(port=server.port)
    with gpt.serve(port=server.port) as again:
        assert httpx.post(f"{again.url}/generate", json=SEEDED).json()["text"] == gpt.generate(**SEEDED).text
