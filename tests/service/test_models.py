"""Several models in one service, and new weights without downtime."""

import gc
import json
import shutil
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from letterpress.model.errors import LetterpressError
from letterpress.service.settings import Settings
from tests.harness import random_model, serving, serving_process, wait_until
from tests.oracle import Oracle

SHAPES = {"dwarves": {}, "elves": {"width": 24, "window": 40}, "orcs": {"activation": "relu"}}
BODY = {"prompt": "all is done", "seed": 1, "max_tokens": 60}


@pytest.fixture
def family(tmp_path):
    for name, shape in SHAPES.items():
        random_model(tmp_path / "family" / name, **shape)
    (tmp_path / "family/notes").mkdir()
    return tmp_path / "family"


def text_of(folder):
    return Oracle(folder).generate(**BODY)


def replace(folder, **shape):
    shutil.rmtree(folder)
    return random_model(folder, **shape)


def test_each_route_takes_a_model(family):
    chat = {"messages": [{"role": "user", "content": "a"}]}
    routes = {"/score": {"text": "a"}, "/v1/chat/completions": chat}
    routes |= {route: {} for route in ("/generate", "/next-letter", "/complete-word", "/inspect", "/v1/completions")}
    with serving([family, "story"]) as client:
        assert [each["id"] for each in client.get("/v1/models").json()["data"]] == [*SHAPES, "story"]
        for route, body in routes.items():
            assert client.ask(route, **body)["model"] == "dwarves"
            assert client.ask(route, model="elves", **body)["model"] == "elves"
            assert "dwarves, elves, orcs, story" in client.refusal(route, 404, model="<hobbits>", **body)["message"]
        assert client.ask("/tokenize", prompt="a", model="story") != client.ask("/tokenize", prompt="a")
        assert client.ask("/detokenize", tokens=[40], model="story")["prompt"]
        assert client.get("/model?model=elves").json()["window"] == 40
        assert client.get("/tokenizer_info?model=elves").json()["model_max_length"] == 40
        assert client.get("/model?model=hobbits").status_code == 404
        assert client.metric("requests_total", model="elves", route="/generate", status="200") == 1
        assert client.metric("model_info") == 4 and "hobbits" not in client.get("/metrics").text


def test_with_one_model_any_name_works(client):
    assert client.generate(model="gpt-4o", max_tokens=1)["model"] == "shakespeare"


def test_each_gives_the_same_bits_as_alone(family):
    def ask(client, name, seed):
        body = BODY | {"model": name, "seed": seed, "logprobs": 2}
        return client.ask("/v1/completions", **body)["choices"]

    cases, expected = [(name, seed) for seed in range(12) for name in SHAPES], {}
    for name in SHAPES:
        with serving(family / name) as alone:
            expected |= {case: ask(alone, *case) for case in cases if case[0] == name}
    with serving(family) as client, ThreadPoolExecutor(16) as pool:
        assert dict(zip(cases, pool.map(lambda case: ask(client, *case), cases), strict=True)) == expected
        client.assert_idle()


def test_two_with_one_name_stop_the_start(family, tmp_path):
    twin = shutil.copytree(family / "orcs", tmp_path / "orcs")
    with pytest.raises(LetterpressError, match="are both named orcs"), serving([family, twin]):
        pass


def test_the_setting_takes_commas_and_repeats(monkeypatch):
    Path("a,b").mkdir()
    monkeypatch.setenv("LETTERPRESS_MODEL", "elves, orcs")
    assert Settings.read().model == ["elves", "orcs"]
    assert Settings.read(model=["a,b", "c,d"]).model == ["a,b", "c", "d"]


def test_a_reload_swaps_adds_and_removes(family):
    with serving(family) as client:
        before = client.generate(model="dwarves", **BODY)["text"]
        kept, old = client.service.registry.pick("elves"), weakref.ref(client.service.registry.pick("dwarves").backend)
        replace(family / "dwarves", activation="gelu_tanh", width=30)
        shutil.move(family / "orcs", family / "trolls")
        gc.disable()  # the server freezes its first objects, so a cycle would never be freed
        try:
            client.service.reload()
            assert client.generate(model="dwarves", **BODY)["text"] == text_of(family / "dwarves") != before
            assert old() is None
        finally:
            gc.enable()
        assert client.generate(model="trolls", **BODY)["text"] == text_of(family / "trolls")
        assert client.service.registry.pick("elves") is kept
        client.refusal("/generate", 404, model="orcs")
        assert (client.metric("model_info"), client.metric("reloads_total", result="ok")) == (3, 1)

        for name in ("dwarves", "trolls"):
            shutil.rmtree(family / name)
        client.service.reload()
        client.refusal("/generate", 404, model="dwarves")  # and not the elves' text
        shutil.rmtree(family)
        client.service.reload()
        assert client.generate(**BODY)["model"] == "elves" and client.metric("model_stale", model="elves") == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "model.safetensors").write_bytes(b"half"),
        lambda folder: (folder / "config.json").unlink(),
        lambda folder: [path.unlink() for path in folder.iterdir()],
    ],
    ids=["weights", "no config", "empty"],
)
def test_a_damaged_folder_leaves_its_old_model_serving(family, damage, caplog):
    expected = text_of(family / "orcs")
    with serving(family) as client:
        damage(family / "orcs")
        replace(family / "elves", width=12)
        client.service.reload()
        assert client.generate(model="orcs", **BODY)["text"] == expected
        assert client.generate(model="elves", **BODY)["text"] == text_of(family / "elves")
        assert "orcs was not reloaded" in caplog.text
        assert client.metric("model_stale", model="orcs") == client.metric("reloads_total", result="failed") == 1
        replace(family / "orcs")
        client.service.reload()
        assert client.metric("model_stale") == 0


def test_reloads_under_load_lose_no_request_and_mix_no_weights(tmp_path):
    versions = [random_model(tmp_path / name / "live", **SHAPES[name]) for name in ("dwarves", "orcs")]
    link, finished = tmp_path / "live", threading.Event()
    link.symlink_to(versions[0])

    def keep_asking(streams):
        texts = []
        while not finished.is_set() and len(texts) < 20_000:
            texts.append(client.streamed_text(**BODY) if streams else client.generate(**BODY)["text"])
        return texts

    with serving(link) as client, ThreadPoolExecutor(4) as pool:
        askers = [pool.submit(keep_asking, index % 2) for index in range(4)]
        try:
            for turn in range(1, 11):
                link.unlink()
                link.symlink_to(versions[turn % 2])
                client.service.reload()
                assert client.generate(**BODY)["text"] == text_of(versions[turn % 2])
        finally:
            finished.set()
        assert {text for asker in askers for text in asker.result()} <= set(map(text_of, versions))
        client.assert_idle()
        assert len(set(client.service.registry.engine.kv_memory.idle.values())) == 1


def test_sighup(family, tmp_path):
    options = ("--model", family / "orcs", "--model", family / "elves", "--device", "cpu")
    with serving_process(tmp_path / "log", *options) as client:
        replace(family / "elves", width=12)
        client.process.send_signal(signal.SIGHUP)
        wait_until(lambda: client.metric("reloads_total"), 60)
        assert client.generate(model="elves", **BODY)["text"] == text_of(family / "elves")
        assert client.generate(**BODY)["model"] == "orcs"
    assert all(json.loads(line)["level"] == "info" for line in (tmp_path / "log").read_text().splitlines())
