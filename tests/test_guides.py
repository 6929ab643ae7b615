"""The examples in the guides by task, and on the pages that they lead to, run as they stand."""

import functools
import http.server
import json
import random
import re
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tests.harness import letterpress, serving
from tests.test_docs import blocks

NAMES, KEYBOARD = (f"docs/guides/{name}.md" for name in ("names", "keyboard"))
SERVICE, GAME = "http://localhost:8000", "http://localhost:5173"


def arguments(page, command):
    (line,) = re.findall(f"^letterpress {command} ([^&\n]*)", blocks(page, "sh")[0], re.MULTILINE)
    return shlex.split(line)


def server_settings(page):
    flags = arguments(page, "serve")
    return {flag[2:].replace("-", "_"): value for flag, value in zip(flags[::2], flags[1::2], strict=True)}


def train_names():
    """On made-up names, briefly."""
    chooser, syllables = random.Random(0), ["ka", "ke", "ki", "la", "ri", "na", "ss", "mo", "el"]
    known = {"".join(chooser.choices(syllables, k=chooser.randint(2, 4))) for _ in range(400)}
    Path("names.txt").write_text("\n".join(sorted(known)))
    letterpress("train", *arguments(NAMES, "train"), "--steps", 5, "--blocks", 1, "--threads", 1)
    return known


def assert_are_new_names(names, known):
    assert len(set(names) - known) == 100
    assert all(re.fullmatch("k[a-z]{4,7}", name) and not re.search("kkk|ass", name) for name in names)


def test_the_name_generators_request():
    known, settings = train_names(), server_settings(NAMES)
    request = re.search(r"const request = (\{.*?\});", blocks(NAMES, "html")[0], re.DOTALL)[1]
    with serving(**settings) as client:
        reply = client.post("/generate", content=request, headers={"origin": GAME})
    assert reply.headers["access-control-allow-origin"] == GAME
    assert_are_new_names([sample["text"] for sample in reply.json()["samples"]], known)


@pytest.mark.browser
def test_the_name_generators_page():
    from playwright.sync_api import expect, sync_playwright

    from tests.playground.user import QUIET

    known, settings = train_names(), server_settings(NAMES)
    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as game, sync_playwright() as playwright:
        threading.Thread(target=game.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{game.server_port}"
        with serving(**settings | {"cors_origins": origin}) as client:
            Path("index.html").write_text(blocks(NAMES, "html")[0].replace(SERVICE, client.url))
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
            page.goto(origin)
            expect(page.locator("li")).to_have_count(100)
            assert_are_new_names([name.lower() for name in page.locator("li").all_inner_texts()], known)
        game.shutdown()


def test_the_keyboard(client):
    names = {}
    exec(blocks(KEYBOARD, "python")[0], names)
    printed = subprocess.check_output(blocks(KEYBOARD, "sh")[0].replace("localhost:8000", client.url), shell=True)
    assert json.loads(printed)["words"][0]["word"] == next(iter(names["suggestions"]("my good lo")))
    names["gpt"].close()


def test_the_steering_page():
    names = {}
    exec(blocks("docs/steering.md", "python")[0], names)
    assert "death" not in names["line"].text
    names["gpt"].close()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_sdks_stream_helper(client, capsys):
    first, helper = blocks("docs/clients.md", "python")[:2]
    exec(first.replace(SERVICE, client.url) + helper, {})
    line = client.generate(prompt="JULIET:\nO ", stop="\n", seed=1, temperature=1)["text"]
    assert capsys.readouterr().out.endswith(line + "\n")
