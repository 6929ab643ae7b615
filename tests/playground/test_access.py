"""A screen reader, dark mode and a phone."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser

# For each element with text of its own: its colour, and the backgrounds under it painted on each other.
COLOURS = """() => {
  const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const paint = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    return [...pen.getImageData(0, 0, 1, 1).data].slice(0, 3);
  };
  const under = (each) => each ? [...under(each.parentElement), getComputedStyle(each).backgroundColor] : [];
  return [...document.querySelectorAll("body *")]
    .filter((each) => each.checkVisibility() && [...each.childNodes].some((node) => node.data?.trim()))
    .map((each) => [each.textContent, paint([getComputedStyle(each).color]), paint(under(each))]);
}"""


def luminance(colour):
    """As WCAG defines it."""
    linear = [part / 3294.6 if part <= 10 else ((part / 255 + 0.055) / 1.055) ** 2.4 for part in colour]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_a_contrast_of_4_5(user, client, scheme):
    user.page.emulate_media(color_scheme=scheme)
    user.open(client.url, "Act 1, café zqxj")
    user.write()
    user.write()
    user.set("Seed", "x")
    user.press("Write")
    colours = user.page.evaluate(COLOURS)
    assert len(colours) > 150
    for text, *pair in colours:
        darker, lighter = sorted(map(luminance, pair))
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, text


def test_every_control_has_a_name(user, client, names):
    for url, own in ((client.url, "Length"), (names.url, "Samples")):
        user.open(url)
        user.write()
        for name in ("Temperature", "Top-k", own, "Position in the attention map"):
            expect(user.page.get_by_role("slider", name=name, exact=True)).to_be_visible()
        for role in ("button", "slider", "textbox", "combobox", "checkbox", "radio", "link"):
            expect(user.page.get_by_role(role, name="", exact=True)).to_have_count(0)
    expect(user.page.get_by_label("Top-k")).to_have_attribute("aria-valuetext", "all")


def test_a_phone_has_large_buttons_and_keeps_the_text_in_sight(user, client):
    user.page.set_viewport_size({"width": 360, "height": 640})
    user.open(client.url, "ROMEO:\n" * 20 + "my good lo")
    for control in user.page.locator(":is(button, a, select, input):visible").all():
        box = control.bounding_box()
        assert min(box["width"], box["height"]) >= 44, control.evaluate("each => each.outerHTML")
    assert user.page.evaluate("document.documentElement.scrollWidth") <= 360

    user.words.last.scroll_into_view_if_needed()
    user.words.first.click()
    tail = user.page.locator("#tail")
    expect(tail).to_contain_text("my good lord")
    expect(tail).to_be_in_viewport(ratio=0.9)
    assert 0 < tail.locator("span").evaluate("text => text.getBoundingClientRect().right") < 360


def test_a_small_phone_shows_the_note_on_unknown_letters_beside_the_prompt(user, client):
    user.page.set_viewport_size({"width": 320, "height": 340})  # what its keyboard leaves
    user.open(client.url, "Act 1")
    note = user.page.locator("#changes")
    expect(note).to_contain_text("does not know: 1")
    expect(note).to_be_in_viewport(ratio=1)
    assert user.page.evaluate("document.documentElement.scrollWidth") <= 320
