"""No text is ever lost."""

import pytest
from playwright.sync_api import expect

from tests.playground.user import LENGTH

pytestmark = pytest.mark.browser


def test_replay_leaves_text_that_was_kept_and_typed(user, client):
    user.open(client.url)
    written = user.write()
    user.press("Keep")
    expect(user.prompt).to_have_value(written)
    user.prompt.press_sequentially(" and I")
    user.press("Replay", force=True)
    user.settle()
    expect(user.prompt).to_have_value(written + " and I")

    user.runs.click()
    assert user.write("Replay") == written
    user.press("Undo", click_count=2)
    expect(user.prompt).to_have_value(written + " and I")


def test_a_key_in_the_prompt_puts_the_written_text_aside(user, client):
    user.open(client.url)
    written, seed = user.write(), user.seed()
    user.prompt.press("x")
    user.sees("ROMEO:x")
    expect(user.status).to_contain_text("Undo brings it back")
    expect(user.runs).to_contain_text(f"seed {seed}")
    user.prompt.press("Control+z")
    user.sees(written)
    assert user.seed() == seed
    user.prompt.press("Control+Shift+z")
    user.sees("ROMEO:x")


def test_undo_reaches_text_that_was_replaced_deleted_or_undone(user, client):
    user.open(client.url, "first")
    user.prompt.fill("second")
    user.press("Undo")
    user.prompt.fill("third")
    user.prompt.press_sequentially(" and last")
    user.prompt.press("Control+a")
    user.prompt.press("Delete")
    reached = set()
    while user.button("Undo").is_enabled():
        user.press("Undo")
        reached.add(user.prompt.input_value())
    assert {"ROMEO:", "first", "second", "third and last"} <= reached


def test_a_late_stop_and_a_double_click_start_nothing(user, client):
    requests = []
    user.page.on("request", lambda request: request.url.endswith("/generate") and requests.append(request))
    user.open(client.url)
    user.set("Length", 10)
    user.click_at(user.button("Write"), 0)
    expect(user.status).to_contain_text("10 letters in")
    written = user.shown()
    user.click_at(user.button("Write"), 0.15, count=2)  # the run was over before the double click's second half
    user.press("Stop", force=True)
    user.settle()
    assert (user.shown(), len(requests)) == (written, 1)

    with user.page.expect_response("**/generate"):
        user.click_at(user.button("Write"), 0.55, count=3)  # at this pace, a click is meant


def test_a_failed_request_leaves_the_text(user, proxy):
    user.open(proxy.url)
    written, status = user.write(), user.status.text_content()
    proxy.fail("down", ["/generate"])
    user.press("Write")
    expect(user.alert).to_contain_text("not answering")
    assert (user.shown(), user.status.text_content()) == (written, status)


def test_a_stream_that_breaks_keeps_what_came(user, proxy):
    user.open(proxy.url)
    half = user.write_half(proxy, "cut")
    expect(user.alert).to_contain_text("The connection broke")
    expect(user.status).to_contain_text("Cut short after 25 letters")
    user.sees(half)


def test_typing_during_a_run_stops_it_and_keeps_both_texts(user, proxy):
    user.open(proxy.url)
    half = user.write_half(proxy)
    user.prompt.press("x")
    proxy.mend()
    user.settle()
    user.sees("ROMEO:x")
    user.press("Undo")
    user.sees(half)
    expect(user.status).to_contain_text("Stopped")


def test_a_reload_keeps_the_text_its_history_and_the_settings(user, proxy):
    user.open(proxy.url, "my good lord")
    user.set("Temperature", 0.5)
    written = user.write()
    half = user.write_half(proxy)
    user.page.reload()
    user.sees(half)
    expect(user.status).to_contain_text("Cut short after 25 letters")
    expect(user.page.get_by_label("Temperature")).to_have_value("0.5")
    user.press("Undo")
    user.sees(written)


def test_a_browser_that_stores_nothing_is_told_so(user, client):
    user.page.add_init_script("Storage.prototype.setItem = Storage.prototype.getItem = () => { throw new Error(); }")
    user.open(client.url)
    expect(user.alert).to_contain_text("a reload would lose it")
    assert len(user.write()) == len("ROMEO:") + LENGTH


def test_undo_in_another_field_leaves_the_text(user, client):
    user.open(client.url)
    user.prompt.press_sequentially(" my lord")
    written, seed = user.write(), user.page.get_by_label("Seed")
    seed.press_sequentially("12")
    for _ in range(4):
        user.page.keyboard.press("Control+z")
    expect(seed).to_have_value("")
    expect(seed).to_be_focused()
    user.sees(written)
