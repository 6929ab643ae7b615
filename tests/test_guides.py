"""The examples in the guides by task, and on the pages that they lead to, run as they stand."""

import contextlib
import csv
import functools
import http.server
import itertools
import json
import random
import re
import shlex
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from benchmarks.titles import titles
from tests.harness import letterpress, serving
from tests.test_docs import blocks, shell

NAMES, KEYBOARD, TITLES = (f"docs/guides/{name}.md" for name in ("names", "keyboard", "titles"))
SERVICE, GAME = "http://localhost:8000", "http://localhost:5173"
ODD_TITLES = ["Acme Wat", "do not use", "Black Mouse Acme"]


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


@contextlib.contextmanager
def in_a_browser(guide):
    """The guide's page, on an origin of its own, with the guide's service running."""
    from playwright.sync_api import sync_playwright

    from tests.playground.user import QUIET

    files = functools.partial(http.server.SimpleHTTPRequestHandler, directory=Path.cwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), files) as site, sync_playwright() as playwright:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        origin = f"http://127.0.0.1:{site.server_port}"
        with serving(**server_settings(guide) | {"cors_origins": origin}) as client:
            Path("index.html").write_text(blocks(guide, "html")[0].replace(SERVICE, client.url))
            page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET).new_page()
            page.goto(origin)
            yield page, client
        site.shutdown()


@pytest.mark.browser
def test_the_name_generators_page():
    from playwright.sync_api import expect

    known = train_names()
    with in_a_browser(NAMES) as (page, _):
        expect(page.locator("li")).to_have_count(100)
        assert_are_new_names([name.lower() for name in page.locator("li").all_inner_texts()], known)


def train_titles():
    """On made-up titles with the odd ones among them, briefly."""
    rows = enumerate([*itertools.islice(titles(seed=0), 1000), *ODD_TITLES])
    with Path("products.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("sku", "title"), *rows])
    brief = "--steps", 120, "--blocks", 1, "--batch", 16, "--threads", 1
    letterpress("train", *arguments(TITLES, "train"), *brief)


def test_from_a_table_of_titles_to_completions_and_odd_lines(capsys):
    train_titles()
    _, completing, scoring = blocks(TITLES, "sh")
    with serving(**server_settings(TITLES)) as client:
        lines = [each["line"] for each in json.loads(shell(completing, client))["lines"]]
        shell(scoring, client)
    assert len(set(lines)) == 5 and all(line.startswith("Acme Wi") for line in lines)
    exec(blocks(TITLES, "python")[0], {})
    assert set(ODD_TITLES) <= set(map(str.strip, capsys.readouterr().out.splitlines()))


@pytest.mark.browser
def test_the_dropdown_of_titles():
    from playwright.sync_api import expect

    train_titles()
    with in_a_browser(TITLES) as (page, client):
        lines = [each["line"] for each in client.ask("/complete-line", prompt="Acme Wi")["lines"]]
        page.get_by_label("Product").press_sequentially("Acme Wi")
        expect(page.locator("option")).to_have_text(lines)
        page.get_by_label("Suggestions").select_option(index=1)
        expect(page.get_by_label("Product")).to_have_value(lines[1].strip())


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
