"""The page says what is wrong with the service, and recovers by itself."""

import pytest
from playwright.sync_api import expect

import letterpress
from tests.harness import serving, wait_until
from tests.service.hosts import HOSTS, hosting, mounted

pytestmark = pytest.mark.browser


def test_a_missing_key_and_a_wrong_one(user, odd_folder):
    with serving(odd_folder, api_key="right") as client:
        user.page.goto(client.url)
        expect(user.alert).to_have_text("This service needs an API key.")
        user.prompt.click()
        user.page.keyboard.type("a good name", delay=40)
        expect(user.prompt).to_be_focused()
        expect(user.prompt).to_have_value("a good name")

        key = user.page.locator("#key")
        for wrong in ("wrong", "ключ"):
            key.fill(wrong)
            with user.page.expect_response("**/v1/models"):
                key.press("Enter")
            expect(user.alert).to_have_text("That key was refused.")
            expect(key).to_be_focused()
        key.fill("right")
        key.press("Enter")
        expect(user.alert).to_be_hidden()
        expect(user.prompt).to_be_focused()
        assert user.write().startswith("a good name")
        user.press("Copy as curl")
        expect(user.page.locator("#command")).to_contain_text("$LETTERPRESS_API_KEY")


def test_a_key_outlives_a_reload_and_use_it(user, odd_folder):
    with serving(odd_folder, api_key="right") as client:
        user.page.goto(client.url)
        user.page.locator("#key").fill("right")
        user.press("Use it")
        user.settle()
        user.page.reload()
        user.settle()
        user.press("API key")
        with user.page.expect_response("**/v1/models") as check:
            user.press("Use it")
        assert check.value.ok
        expect(user.page.locator("#key-form")).to_be_hidden()
        assert user.write()


@pytest.mark.parametrize(
    ("fault", "message"),
    [("our 500", " A step of the model failed."), ("a host's 500", " Internal Server Error."), ("a proxy's 500", "")],
)
def test_a_500_shows_its_message_and_the_panels_recover(user, proxy, fault, message):
    message = f"The service failed (error 500).{message}"
    user.open(proxy.url)
    proxy.fail(fault, ["/generate", "/next-letter", "/score", "/inspect"])
    user.fill("my good lo")
    for note in ("#letters-note", "#words-note", "#changes", "#attention-note"):
        expect(user.page.locator(note)).to_have_text(message)
    user.press("Write")
    expect(user.alert).to_have_text(message)
    proxy.mend()
    expect(user.words.first).to_contain_text("lord")
    expect(user.letters.first).to_contain_text("r")
    expect(user.gaze).to_have_count(10)
    expect(user.text.locator("[title]")).to_have_count(9)
    user.write()
    expect(user.alert).to_be_hidden()


def test_a_full_service_answers_429(user):
    with serving(max_queue=1, threads=1) as client:
        user.open(client.url)
        with client.begin(n=8, max_tokens=4096, stride=1):
            wait_until(client.in_progress)
            user.prompt.fill("my good lo")
            expect(user.page.locator("#letters-note")).to_contain_text("too busy")
            user.press("Write")
            expect(user.alert).to_contain_text("too busy")
        expect(user.words.first).to_contain_text("lord")
        user.sees("my good lo")


@pytest.mark.parametrize(
    ("fault", "message"), [("down", "not answering"), ("hung", "not answering"), ("bad gateway", "error 502")]
)
def test_an_absent_service(user, proxy, fault, message):
    user.open(proxy.url)
    proxy.fail(fault)
    user.prompt.fill("my good lo")
    expect(user.alert).to_contain_text(message)
    expect(user.button("Write")).to_be_disabled()
    expect(user.page.locator("#predicting button:not([aria-disabled=true])")).to_have_count(0)
    proxy.mend()
    expect(user.alert).to_be_hidden()
    expect(user.words.first).to_contain_text("lord")


def test_a_service_that_is_away_when_the_page_opens(user, proxy):
    proxy.fail("bad gateway", ["/v1/models"])
    user.page.goto(proxy.url)
    expect(user.alert).to_contain_text("502")
    user.prompt.fill("my good lo")
    user.set("Top-k", 2)
    user.prompt.press("Control+Enter")
    user.press("Copy as curl", force=True)
    proxy.mend()
    expect(user.letters).to_have_count(2)
    user.sees("my good lo")


def test_a_service_that_comes_back_with_another_model(user, proxy, names):
    user.open(proxy.url, "an")
    user.page.get_by_label("Block").select_option(index=3)
    written = user.write()
    proxy.upstream = names
    expect(user.page.locator("#about")).to_contain_text("names")
    user.settle()
    user.sees(written)
    expect(user.letters).to_have_count(5)
    expect(user.page.locator("#block option")).to_have_count(2)
    expect(user.page.locator("#gaze")).to_be_visible()
    expect(user.status).to_contain_text("by shakespeare")
    expect(user.button("Replay")).to_be_disabled()


@pytest.mark.parametrize("host", HOSTS)
def test_the_page_works_when_the_app_is_mounted_in_another(user, client, host):
    with hosting(mounted(letterpress.create_app(device="cpu")), host, "/lm") as theirs:
        user.open(theirs.url, "my good lo")
        expect(user.words.first).to_contain_text("lord")
        user.set("Seed", "2")
        user.write()
        assert client.generate(prompt="my good lo", seed=2, max_tokens=20)["text"] in user.shown()
        user.page.goto("about:blank")
