"""Copy, Download and Copy as curl."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser


def paste(user):
    """Gives the clipboard, as a field receives it."""
    user.prompt.press("Control+a")
    user.prompt.press("Control+v")
    return user.prompt.input_value()


def download(user):
    with user.page.expect_download() as started:
        user.press("Download")
    return started.value.suggested_filename, started.value.path().read_bytes().decode()


@pytest.mark.parametrize("is_secure", [True, False])
def test_a_text_is_copied_and_downloaded(user, client, is_secure):
    if not is_secure:  # plain HTTP from another machine
        user.page.add_init_script("delete Navigator.prototype.clipboard")
    user.open(client.url, "ROMEO:\ncafé")
    written = user.write()
    assert download(user) == (f"shakespeare-{user.seed()}.txt", written)
    user.press("Copy")
    expect(user.page.locator("#copied")).to_have_text("Copied the text.")
    assert paste(user) == written
    expect(user.page.locator("#copied")).to_be_empty()


def test_a_list_is_copied_downloaded_and_selected(user, names):
    user.open(names.url, "emma\nan")
    user.set("Samples", 6)
    user.write()
    lines = ["an" + sample["text"] for sample in user.run_curl()["samples"]]
    assert download(user)[1].splitlines() == lines

    first, third = (user.page.locator("#samples label").nth(index).bounding_box() for index in (0, 2))
    user.page.mouse.move(first["x"] + 3, first["y"] + 12)
    user.page.mouse.down()
    user.page.mouse.move(third["x"] + third["width"] - 3, third["y"] + third["height"] - 12, steps=5)
    user.page.mouse.up()
    assert user.page.evaluate("getSelection().toString()").split() == lines[:3]

    user.press("Copy")
    expect(user.page.locator("#copied")).to_have_text("Copied the list.")
    assert paste(user).splitlines() == lines


def test_copy_as_curl_says_that_it_did(user, client):
    user.open(client.url)
    user.press("Copy as curl")
    expect(user.page.locator("#copied")).to_contain_text("Copied this command")
    command = user.page.locator("#command").text_content()
    assert paste(user) == command
