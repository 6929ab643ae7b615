"""A run keeps its own request, seed and status."""

import pytest
from playwright.sync_api import expect

from tests.playground.proxy import Handler, proxy_for
from tests.playground.user import LENGTH

pytestmark = pytest.mark.browser


def test_the_text_is_the_services_and_so_are_replay_and_curl(user, client):
    prompt = "ROMEO:\n'Tis"
    user.open(client.url, prompt)
    user.set("Top-k", 20)
    user.prompt.press("Control+Enter")
    expect(user.status).to_contain_text(f"{LENGTH} letters in")
    text = client.generate(prompt=prompt, top_k=20, max_tokens=LENGTH, seed=user.seed())["text"]
    assert user.shown() == user.write("Replay") == prompt + text
    assert user.run_curl()["text"] == text


def test_a_stopped_run_has_its_own_count_seed_replay_and_curl(user, proxy):
    user.open(proxy.url)
    user.write()
    earlier_seed = user.seed()
    half = user.write_half(proxy)
    user.press("Stop")
    expect(user.status).to_contain_text("Stopped after 25 letters")
    proxy.mend()
    assert user.seed() != earlier_seed
    reply = user.run_curl()
    assert ("ROMEO:" + reply["text"], reply["seed"]) == (half, user.seed())
    assert user.write("Replay") == half


def test_a_stopped_run_of_subwords_replays_as_far_as_it_came(user, subwords):
    request = {"prompt": "a", "heal": True}
    seed = next(
        seed for seed in range(999) if subwords.generate(**request, seed=seed)["usage"]["completion_tokens"] > 40
    )
    half = "a" + subwords.generate(**request, seed=seed, max_tokens=Handler.HEAD)["text"]
    with proxy_for(subwords) as proxy:
        user.open(proxy.url, "a")
        user.set("Seed", seed)
        proxy.fail("stalled", ["/generate"])
        user.press("Write")
        user.sees(half)
        user.press("Stop")
        expect(user.status).to_contain_text("Stopped after")
        proxy.mend()
        assert "a" + user.run_curl()["text"] == user.write("Replay") == half


def test_a_slider_leaves_the_text_its_place_and_its_curl(user, client):
    user.open(client.url, "O\n" * 30)  # the box grows with the panel beside it, and this is taller than either
    written, status = user.write(), user.status.text_content()
    user.text.evaluate("view => view.scrollTop = 40")
    for name, value in {"Temperature": 1.5, "Top-k": 3, "Length": 20}.items():
        user.set(name, value)
    user.settle()
    expect(user.letters).to_have_count(3)
    assert user.text.evaluate("view => view.scrollTop") == 40
    assert (user.shown(), user.status.text_content()) == (written, status)
    assert "O\n" * 30 + user.run_curl()["text"] == written


def test_a_slider_leaves_a_run_going(user, proxy, client):
    user.open(proxy.url)
    user.write_half(proxy)
    user.set("Temperature", 2)
    expect(user.status).to_have_text("Writing…")
    proxy.mend()
    expect(user.status).to_contain_text(f"{LENGTH} letters in")
    user.sees("ROMEO:" + client.generate(prompt="ROMEO:", max_tokens=LENGTH, seed=user.seed())["text"])


def test_an_earlier_run_shows_its_settings_and_restores_them(user, client):
    user.open(client.url)
    for name, value in {"Temperature": 1.3, "Top-k": 7, "Length": 40}.items():
        user.set(name, value)
    first = user.write()
    for name, value in {"Temperature": 0.4, "Top-k": 0, "Length": 20}.items():
        user.set(name, value)
    user.write()
    expect(user.runs).to_contain_text("temperature 1.3, top-k 7, length 40")
    user.runs.click()
    expect(user.page.locator("#used")).to_contain_text("temperature 1.3, top-k 7, length 40")
    user.press("Use these settings")
    assert user.write() == first


def test_a_typed_seed_is_used_or_refused(user, client):
    user.open(client.url)
    user.set("Seed", "1e3")
    user.press("Write")
    expect(user.alert).to_contain_text("whole number")
    user.set("Seed", " 7 ")
    assert user.write() == "ROMEO:" + client.generate(prompt="ROMEO:", max_tokens=LENGTH, seed=7)["text"]
