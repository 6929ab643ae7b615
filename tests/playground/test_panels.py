"""Every panel shows the text, or shows that it is waiting."""

import math
import re

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def word_of(chip):
    return chip.get_attribute("aria-label").rpartition(", ")[0]


def test_the_page_opens_on_words_of_the_next_line(user, client):
    user.open(client.url)
    likely = [each["word"] for each in client.ask("/complete-word", prompt="ROMEO:\n", count=6)["words"]]
    assert [word_of(chip) for chip in user.words.all()] == likely
    user.words.first.click()
    expect(user.prompt).to_have_value(f"ROMEO:\n{likely[0]}")


def test_spaces_come_before_words(user, client):
    user.open(client.url, "my good lo")
    user.words.get_by_text(re.compile(r"^lord\d")).click()
    expect(user.prompt).to_have_value("my good lord")
    user.prompt.press(".")
    expect(user.prompt).to_have_value("my good lord.")

    user.fill("I am the")
    chip = user.words.filter(has_text="␣").first
    word = word_of(chip)
    chip.click()
    expect(user.prompt).to_have_value(f"I am the {word}")


def test_a_double_click_writes_a_word_once(user, client):
    user.open(client.url, "my good lo")
    user.click_at(user.words.first, 0)
    user.settle()
    user.click_at(user.words.first, 0.15, count=2)
    user.settle()
    expect(user.prompt).to_have_value("my good lord")


@pytest.mark.parametrize("is_slow", [False, True])
def test_each_click_on_a_bar_writes_a_letter(user, proxy, client, is_slow):
    user.open(proxy.url, "my good lo")
    if is_slow:
        proxy.fail("hung", ["/next-letter"])
    for count in range(1, 6):
        user.click_at(user.letters.first, 0.4 * count, count)
    proxy.mend()
    user.sees("my good lo" + client.generate(prompt="my good lo", temperature=0, max_tokens=5)["text"])


@pytest.mark.parametrize(("typed", "joint"), [("Act 1", "Act 1 "), ("Act 1 ", "Act 1 "), ("my lord1", "my lord1 ")])
def test_a_word_after_a_skipped_letter_stands_apart(user, client, typed, joint):
    user.open(client.url, typed)
    word = word_of(user.words.first)
    user.words.first.click()
    expect(user.prompt).to_have_value(joint + word)


def test_a_word_is_shown_as_it_was_typed(user, client):
    user.open(client.url, "my good ló")
    assert word_of(user.words.first) == "lórd"
    user.words.first.click()
    expect(user.prompt).to_have_value("my good lórd")


def test_colour_follows_the_text_while_it_is_written(user, proxy):
    user.open(proxy.url)
    half = user.write_half(proxy)
    expect(user.text.locator("[title$=bits]")).to_have_count(len(half) - 1)
    expect(user.status).to_have_text("Writing…")


def test_the_vector_lengths_are_the_services_and_are_explained(user, client):
    user.open(client.url)
    lengths = [stage[-1] for stage in client.ask("/inspect", prompt="ROMEO:")["vector_lengths"]]
    expect(user.page.locator("#lengths span")).to_have_text([f"{length:.1f}" for length in lengths])
    expect(user.page.locator("#lengths + p")).to_contain_text("Each block adds to it")


def test_stale_buttons_do_nothing(user, proxy):
    def press_both():
        expect(user.page.locator("#words")).to_have_attribute("aria-busy", "true")
        user.words.first.click(force=True)
        user.letters.first.click(force=True)

    user.open(proxy.url, "my good lo")
    half = user.write_half(proxy)
    press_both()
    user.sees(half)
    proxy.mend()
    user.settle()

    proxy.fail("hung", ["/next-letter"])
    user.prompt.fill("my good lord")
    press_both()
    user.sees("my good lord")
    proxy.mend()

    proxy.fail("bad gateway", ["/next-letter"])
    user.fill("my good lady")
    expect(user.page.locator("#predicting button")).to_have_count(0)
    expect(user.page.locator("#words-note")).to_contain_text("502")


def test_writing_by_hand_with_the_keyboard(user, client):
    user.open(client.url, "my good lo")
    user.letters.first.press("Enter")
    expect(user.page.locator("#letters b").first).to_have_text("d")
    expect(user.letters.first).to_be_focused()
    expect(user.prompt).to_have_value("my good lor")


def test_changes_are_marked_where_they_are(user, client):
    user.open(client.url, "Act 1: \u201cﬁne\u201d")
    user.prompt.press_sequentially(", 42 café\u200b!")
    user.settle()
    user.sees("Act 1: \u201cﬁne\u201d, 42 café\u200b!")
    assert user.text.locator("del").all_text_contents() == ["1", "4", "2", "\u200b"]
    assert user.text.locator("mark").all_text_contents() == ["\u201c", "ﬁ", "\u201d", "é"]
    expect(user.text.locator("mark").nth(1)).to_have_attribute("title", "Read as “fi”")
    note = user.page.locator("#changes")
    expect(note).to_contain_text("does not know: 1, 4, 2, U+200B.")
    expect(note).to_contain_text("é as e")
    expect(user.alert).to_be_hidden()

    bits = -client.ask("/score", text="Act : 'fine',  cafe!")["logprobs"][-1] / math.log(2)
    expect(user.text.get_by_text("!", exact=True)).to_have_attribute("title", f"{bits:.1f} bits")
    assert user.write().startswith("Act 1: \u201cﬁne")


def test_a_text_too_long_to_score_is_shown_whole(user, client, play):
    user.open(client.url, play[:7000])
    assert user.shown() == play[:7000]
    expect(user.text.locator("[title]")).to_have_count(6000 - 64)


def shares_shown(user):
    titles = user.gaze.evaluate_all("spans => spans.map(span => span.title)")
    return [float(title.rpartition(": ")[2].strip("<%")) / 100 for title in titles]


@pytest.mark.parametrize("length", [100, 300])
def test_attention_is_that_of_the_whole_text(user, client, play, length):
    user.open(client.url, play[:length])
    user.page.get_by_label("Block").select_option(index=2)
    user.page.get_by_label("Head", exact=True).select_option(index=1)
    rows = client.ask("/inspect", prompt=play[:length])["attention"][2][1]
    assert shares_shown(user) == pytest.approx(rows[-1], abs=0.001)
    user.page.locator("#map").press("ArrowUp")
    assert shares_shown(user) == pytest.approx(rows[-2], abs=0.001)


def test_attention_past_the_services_limit_is_that_of_the_texts_start(user, subwords):
    limit, start = subwords.get("/model").json()["limits"]["max_inspect_tokens"], "a shield and"
    user.open(subwords.url, start + " a sword" * 200)
    expect(user.page.locator("#attention-note")).to_contain_text(f"first {limit} tokens")
    user.gaze.nth(2).click()
    row = subwords.ask("/inspect", prompt=start)["attention"][0][0][2]
    assert shares_shown(user)[:3] == pytest.approx(row, abs=0.001)


def test_a_click_holds_a_position(user, client):
    user.open(client.url, "abcdefghij")
    attention_map, chosen = user.page.locator("#map"), user.page.locator("#gaze .chosen")
    row = attention_map.bounding_box()["height"] / 10
    attention_map.hover(position={"x": 5, "y": 1.5 * row})
    expect(chosen).to_have_text("b")
    attention_map.click(position={"x": 5, "y": 6.5 * row})
    attention_map.hover(position={"x": 200, "y": 0.5 * row})
    expect(chosen).to_have_text("g")
    user.page.get_by_label("Block").select_option(index=1)
    expect(chosen).to_have_text("g")
