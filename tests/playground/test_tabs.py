"""Earlier runs stay until Forget, and no tab destroys another's work."""

import json

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

FILL_THE_STORAGE = """() => {
  for (let size = 1 << 22, count = 0; size; ) {
    try { localStorage.setItem(`other ${count++}`, "x".repeat(size)); } catch { size >>= 1; }
  }
}"""


def shared_storage(user):
    return user.page.evaluate("JSON.stringify(localStorage)")


def test_each_tab_reloads_its_own_text(user, client):
    user.open(client.url, "the first tab")
    user.page.reload()
    other = user.new_tab(client.url)
    other.sees("the first tab")
    other.fill("the second tab")
    other.page.reload()
    user.page.reload()
    user.sees("the first tab")
    other.sees("the second tab")


def test_a_closed_tabs_runs_and_typed_text_outlive_a_slider_in_another(user, client):
    user.open(client.url, "the first tab")
    other = user.new_tab(client.url, "the second tab")
    written = other.write()
    other.fill("typed and never run")
    other.leave()
    user.set("Temperature", 1.5)
    expect(user.runs).to_have_count(2)
    user.leave()

    later = user.new_tab(client.url)
    later.sees("typed and never run")
    expect(later.page.get_by_label("Temperature")).to_have_value("1.5")
    later.runs.filter(has_text="the second tab").click()
    later.sees(written)
    later.runs.filter(has_text="the first tab").click()
    later.sees("the first tab")


def test_two_open_tabs_list_each_others_runs(user, client):
    user.open(client.url, "one")
    other = user.new_tab(client.url, "two")
    first, second = user.write(), other.write()
    user.runs.filter(has_text="seed").click()
    other.runs.filter(has_text="seed").click()
    user.sees(second)
    other.sees(first)


def test_a_tab_that_closes_in_a_run_leaves_what_came(user, proxy):
    user.open(proxy.url)
    half = user.write_half(proxy)
    user.leave()
    later = user.new_tab(proxy.url)
    later.sees(half)
    expect(later.status).to_contain_text("Cut short after 25 letters")


def test_another_tab_keeps_its_screen_and_does_not_undo_forget(user, client):
    user.open(client.url, "a secret")
    written = user.write()
    user.page.reload()
    other = user.new_tab(client.url)
    user.fill("nothing")
    user.forget()
    expect(other.runs).to_have_text(["nothingTyped in another tab, or on an earlier visit"])
    other.set("Temperature", 1.5)
    other.page.reload()
    other.sees(written)
    other.leave()
    assert "secret" not in shared_storage(user)
    later = user.new_tab(client.url)
    later.sees("nothing")
    expect(later.runs).to_have_count(0)


def test_forgetting_takes_earlier_text_out_of_storage(user, client):
    user.open(client.url, "a secret")
    user.write()
    user.fill("nothing")
    user.forget()
    user.page.reload()
    user.sees("nothing")
    assert "secret" not in user.page.evaluate("JSON.stringify([localStorage, sessionStorage])")


def test_a_run_outlives_more_edits_than_undo_remembers(user, client, play):
    user.open(client.url)
    written = user.write()
    edit = """(editor, text) => {
      for (let count = 0; count < 220; count++) {
        editor.value = `${count} ${text} ${count}`;
        editor.dispatchEvent(new Event("input"));
      }
    }"""
    user.prompt.evaluate(edit, play[:5000])
    user.page.reload()
    user.runs.filter(has_text="seed").click()
    user.sees(written)


def test_a_full_storage_is_reported_and_loses_no_earlier_run(user, client, play):
    user.open(client.url, play[:2000])
    first = user.write()
    user.page.evaluate(FILL_THE_STORAGE)
    user.set("Length", 10)
    user.write()
    expect(user.alert).to_contain_text("storage is full")
    later = user.new_tab(client.url)
    later.fill("")
    later.runs.filter(has_text="seed").last.click()
    later.sees(first)
    later.leave()
    user.forget()
    expect(user.alert).to_be_hidden()


def test_what_version_0_2_saved_is_kept(user, client):
    request = {"model": "shakespeare", "prompt": "old ", "max_tokens": 10, "temperature": 1, "top_k": 0, "seed": 5}
    run = {"id": 7, "request": request, "samples": [{"text": "words"}], "status": "done", "milliseconds": 1}
    steps = [{"prompt": "old ", "runId": 7, "sample": 0}, {"prompt": "newer", "runId": None, "sample": 0}]
    saved = {"steps": steps, "at": 1, "runs": {7: run}, "modelName": "shakespeare"}
    user.page.goto(f"{client.url}/health")
    user.page.evaluate("saved => localStorage.setItem('letterpress-1 /', saved)", json.dumps(saved))
    for _ in range(2):
        tab = user.new_tab(client.url)
        tab.sees("newer")
        expect(tab.runs).to_contain_text(["old words"])
