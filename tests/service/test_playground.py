"""The playground, in a real Chromium."""

import json
import re
import shutil
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import random_model, serving

pytestmark = pytest.mark.browser
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    page, errors, hosts = browser.new_page(), [], set()
    page.on("pageerror", errors.append)
    page.on("request", lambda request: hosts.add(request.url.split("/")[2].split(":")[0]))
    yield page
    page.close()
    assert not errors and hosts == {"127.0.0.1"}


def test_writing_replaying_and_copying_as_curl(page, client):
    page.goto(client.url)
    expect(page.locator("#prompt")).to_have_value("ROMEO:")
    page.locator("#top-k").fill("20")
    page.locator("#prompt").press("Control+Enter")
    expect(page.locator("#status")).to_contain_text("seed")
    seed = int(page.locator("#status").inner_text().split()[-1])
    text = client.generate(prompt="ROMEO:", top_k=20, max_tokens=300, seed=seed)["text"]
    expect(page.locator("#text span")).to_have_count(306)
    assert page.locator("#text").text_content() == "ROMEO:" + text

    page.get_by_role("button", name="Copy as curl").click()
    assert json.loads(subprocess.check_output(page.locator("#command").text_content(), shell=True))["text"] == text
    page.locator("#prompt").fill("other")
    page.get_by_role("button", name="Replay").click()
    expect(page.locator("#text")).to_have_text("ROMEO:" + text)


def test_writing_by_hand_with_the_keyboard(page, client):
    page.goto(client.url)
    expect(page.locator("#letters button").first).to_be_visible()
    page.locator("#prompt").fill("my good lo")
    expect(page.locator("#letters b").first).to_have_text("r")
    page.locator("#letters button").first.press("Enter")
    expect(page.locator("#letters b").first).to_have_text("d")
    expect(page.locator("#letters button").first).to_be_focused()
    expect(page.locator("#words button").first).to_contain_text("lord")
    expect(page.locator("#gaze span")).to_have_count(11)
    page.locator("#words button").first.click()
    expect(page.locator("#prompt")).to_have_value("my good lord ")


def test_the_attention_map_follows_its_pickers(page, client):
    page.goto(client.url)
    expect(page.locator("#gaze span")).to_have_count(6)
    page.locator("#block").select_option(index=2)
    page.locator("#head").select_option(index=1)
    page.locator("#map").press("ArrowUp")
    share = client.ask("/inspect", prompt="ROMEO:")["attention"][2][1][4]
    expect(page.locator("#gaze span").nth(share.index(max(share)))).to_have_attribute("title", f"{max(share):.1%}")


def test_an_unknown_letter_is_shown_and_can_be_skipped(page, client):
    page.goto(client.url)
    page.locator("#prompt").fill("Act 1")
    expect(page.get_by_role("alert")).to_contain_text("'1' at position 4")
    page.get_by_role("button", name="Skip unknown letters").click()
    expect(page.locator("#gaze")).to_have_text("Act ")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_markup_stays_text_behind_an_api_key_on_a_dark_phone(page, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    with serving(random_model(tmp_path / "<b>", letters=sorted(set(markup)), window=32), api_key="key") as client:
        page.goto(client.url)
        expect(page.get_by_role("alert")).to_contain_text("API key")
        page.locator("#key").fill("key")
        page.locator("#key").press("Enter")
        expect(page.locator("#about")).to_contain_text("<b>")
        page.locator("#prompt").fill(markup)
        expect(page.locator("#gaze")).to_have_text(markup)
        page.get_by_role("button", name="Write", exact=True).click()
        expect(page.locator("#text span")).to_have_count(len(markup) + 300)
        expect(page.locator("#text")).to_have_text(re.compile(re.escape(markup)))
        assert page.locator("main img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
