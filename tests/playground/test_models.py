"""Models of lines, subwords and words, and several at once."""

import math
import re

import pytest
from playwright.sync_api import expect

import letterpress
from tests.harness import LETTERS, SHAKESPEARE, STORY, random_model, serving
from tests.model.own_designs import DESIGNS, WINDOW
from tests.playground.models import KNOWN_NAMES, names_model, words_model
from tests.playground.user import LENGTH

pytestmark = pytest.mark.browser


def samples(user):
    return [
        text.removesuffix("(empty)").removesuffix("…")
        for text in user.page.locator("#samples label").all_text_contents()
    ]


def test_a_names_model_writes_a_list(user, names):
    user.open(names.url, "emma\nan")
    user.write()
    first = samples(user)
    assert first == ["an" + sample["text"] for sample in user.run_curl()["samples"]]
    assert len(first) == 20 and len(set(first)) > 1
    user.page.locator("#samples label").nth(3).click()
    user.sees(f"emma\n{first[3]}")

    user.set("Samples", 5)
    user.write()
    assert len(samples(user)) == 5
    user.runs.click()
    assert samples(user) == first


def test_a_list_follows_a_pattern_and_holds_only_new_names(user, names):
    user.open(names.url)
    user.set("Samples", 8)
    user.page.get_by_label("Pattern").fill("[aemn]{1,2}")
    user.page.get_by_label("Only new ones").check()
    user.write()
    written = samples(user)
    assert all(re.fullmatch("[aemn]{1,2}", name) for name in written)
    assert len(set(written) - set(KNOWN_NAMES)) == 8

    user.page.get_by_label("Pattern").fill("(a")
    user.press("Write")
    expect(user.alert).to_contain_text("Pattern")
    assert samples(user) == written


def test_a_lists_settings_are_restored(user, names):
    user.open(names.url)
    user.set("Samples", 6)
    user.page.get_by_label("Pattern").fill("[aemn]{1,2}")
    user.page.get_by_label("Only new ones").check()
    user.write()
    first = samples(user)
    user.set("Samples", 3)
    user.page.get_by_label("Pattern").fill("")
    user.page.get_by_label("Only new ones").uncheck()
    user.press("Use these settings")
    user.write()
    assert samples(user) == first


def test_a_model_of_lines_offers_whole_lines(user, names, client):
    user.open(names.url, "emma\nA")
    likely = [each["line"] for each in names.ask("/complete-line", prompt="a", count=6)["lines"]]
    assert [chip.get_attribute("aria-label").rpartition(", ")[0] for chip in user.lines.all()] == likely
    expect(user.page.locator("#likely-words")).to_be_hidden()  # a name is one word
    user.lines.last.click()
    expect(user.prompt).to_have_value(f"emma\n{likely[-1]}")

    user.open(client.url)
    expect(user.page.locator("#likely-lines")).to_be_hidden()


def test_lines_far_less_likely_than_the_best_are_left_out(user, tmp_path):
    with serving(names_model(tmp_path / "terse", favoured={"\n": 12})) as client:
        user.open(client.url, "an")
        expect(user.lines).to_have_text([re.compile(r"^an\W?\d")])


@pytest.mark.parametrize(("pattern", "columns"), [("[aemn]{2,5}", 4), ("[aemn]{30}", 2)])
def test_a_list_stands_in_columns_that_fit_its_longest_line(user, names, pattern, columns):
    user.open(names.url)
    user.page.get_by_label("Pattern").fill(pattern)
    user.write()
    edges = user.page.locator("#samples label").evaluate_all("labels => labels.map(label => label.offsetLeft)")
    assert len(set(edges)) == columns


def test_samples_that_run_on_under_a_pattern_are_explained(user, names):
    note = user.page.locator("#samples-note")
    user.open(names.url)
    user.page.get_by_label("Pattern").fill("[aemn]*(man){12}")
    user.write()
    expect(note).to_contain_text("20 samples ran on")
    user.page.get_by_label("Pattern").fill("[aemn]{2,5}man")
    user.write()
    expect(note).to_be_empty()


def test_every_token_of_an_emoji_is_visible(user, subwords):
    text = "a 🙏 sword 👩\u200d🚀"
    user.open(subwords.url, text)
    scored = subwords.ask("/score", text=text)
    expect(user.gaze).to_have_count(len(scored["tokens"]))
    assert all(span.bounding_box()["width"] > 4 for span in user.gaze.all())

    last_part = scored["tokens"].index("🙏")
    names = ["a space with part of “🙏”", "part of “🙏”", "the end of “🙏”"]
    for position, name in enumerate(names, last_part - 2):
        user.gaze.nth(position).click()
        expect(user.page.locator("#summary")).to_contain_text(f"Position {position + 1}, {name}, looks")
    bits = -sum(scored["logprobs"][last_part - 2 : last_part + 1]) / math.log(2)
    expect(user.text.get_by_text("🙏", exact=True)).to_have_attribute("title", f"{bits:.1f} bits")
    user.sees(text)

    labels = user.page.locator("#letters b").all_text_contents()
    assert {"U+200D", "␣", "end"} <= set(labels)
    user.letters.filter(has_text="U+200D").click()
    user.sees(text + "\u200d")


def test_a_model_that_ends_the_text_says_so(user, subwords):
    user.open(subwords.url, "a 🙏")
    replies = subwords.generate(prompt="a 🙏", heal=True, seed=0, n=128, max_tokens=20)["samples"]
    for is_empty, reason in ((True, "the text is over, and wrote nothing"), (False, "ended the text here")):
        ended = (each for each in replies if each["finish_reason"] == "stop" and is_empty == (not each["text"]))
        user.set("Seed", next(ended)["seed"])
        user.write()
        expect(user.status).to_contain_text(reason)


def test_a_subword_model_goes_on_from_a_chosen_word(user, subwords):
    user.open(subwords.url, "a")
    user.words.filter(has_text="sword").first.click()
    expect(user.prompt).to_have_value("a sword")
    written = user.write()
    assert written == "a sword" + user.run_curl()["text"]

    user.fill("a sw")
    user.set("Temperature", 0)
    assert user.write().startswith("a sword")


def test_a_word_model_has_no_letters_to_predict(user, tmp_path):
    with serving(words_model(tmp_path / "words")) as client:
        user.open(client.url, "The  cat at the mat.")
        expect(user.page.locator("#predicting")).to_be_hidden()
        user.sees("The  cat at the mat.")
        assert user.text.locator("del").all_text_contents() == ["at"]
        bits = -client.ask("/score", text="the cat the mat")["logprobs"][-1] / math.log(2)
        expect(user.text.get_by_text("mat")).to_have_attribute("title", f"{bits:.1f} bits")
        assert user.write().startswith("The  cat at the mat. ")


def test_the_picker_changes_the_model_and_spares_typed_text(user, client):
    user.open(client.url)
    picker = user.page.get_by_label("Model", exact=True)
    expect(picker).to_be_hidden()
    with serving([SHAKESPEARE, STORY]) as both:
        user.open(both.url)
        picker.select_option("story")
        user.sees("The sun")
        user.fill("The little")
        written = user.write()
        assert (
            written
            == "The little"
            + both.generate(model="story", prompt="The little", max_tokens=LENGTH, seed=user.seed())["text"]
        )
        user.page.reload()
        expect(picker).to_have_value("story")

        picker.select_option("shakespeare")
        expect(user.status).to_contain_text("by story")
        user.sees(written)
        assert user.run_curl()["model"] == "story"


def test_what_was_written_after_an_opening_outlives_a_change_of_model(user):
    with serving([SHAKESPEARE, STORY]) as both:
        user.open(both.url)
        written, picker = user.write(), user.page.get_by_label("Model", exact=True)
        picker.select_option("story")
        expect(user.status).to_contain_text("by shakespeare")
        user.sees(written)
        user.press("Use these settings")
        expect(picker).to_have_value("shakespeare")
        user.sees(written)
        assert user.write() == written


def test_markup_stays_text(user, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    with serving(random_model(tmp_path / "<img>", letters=sorted(set(markup)), window=32)) as client:
        user.open(client.url, markup)
        expect(user.page.locator("#about")).to_contain_text("<img>")
        expect(user.page.locator("#gaze")).to_have_text(markup)
        assert user.write().startswith(markup)
        user.write()
        expect(user.page.locator("#runs")).to_contain_text(markup)
        expect(user.page.locator("img")).to_have_count(1)  # the logo


def test_a_models_own_code_has_every_panel_but_attention(user):
    with letterpress.load(DESIGNS["lstm"](), LETTERS, WINDOW) as gpt, gpt.serve(port=0) as server:
        asked = []
        user.page.on("request", lambda request: asked.append(request.url))
        user.open(server.url, "a la")
        expect(user.page.locator("#looking")).to_be_hidden()
        expect(user.page.locator("#about")).to_have_attribute("title", re.compile("because the model uses an LSTM"))
        expect(user.letters).not_to_have_count(0)
        expect(user.words).not_to_have_count(0)
        assert user.write() == "a la" + user.run_curl()["text"]
        assert not any(url.endswith("/inspect") for url in asked)
