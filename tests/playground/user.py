"""What a user does on the page, and sees there."""

import json
import re
import subprocess
import time

from playwright.sync_api import expect

from tests.playground.proxy import Handler

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
LENGTH = 90  # of a run: writing is cheap within the window


class User:
    def __init__(self, page):
        self.page, self.alert = page, page.get_by_role("alert")
        self.prompt, self.text, self.status = map(page.locator, ("#prompt", "#text", "#status"))
        self.letters, self.words, self.gaze = map(page.locator, ("#letters button", "#words button", "#gaze span"))
        self.runs, self.lines = map(page.locator, ("#runs button", "#lines button"))
        self._first_click = None

    def open(self, url, prompt=None):
        self.page.goto(url)
        self.settle()
        if self.page.get_by_label("Length").is_visible():
            self.set("Length", LENGTH)
        if prompt is not None:
            self.fill(prompt)

    def new_tab(self, url, prompt=None):
        other = User(self.page.context.new_page())
        other.open(url, prompt)
        return other

    def leave(self):
        """As when the tab closes, but it returns only once the page has had its last word."""
        self.page.goto("about:blank")

    def settle(self):
        """Wait until every panel shows the text."""
        expect(self.page.locator("#attention")).to_have_attribute("aria-busy", "false")
        expect(self.page.locator("[aria-busy=true]")).to_have_count(0)

    def fill(self, prompt):
        self.prompt.fill(prompt)
        self.settle()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name, **options):
        self.button(name).click(**options)

    def click_at(self, target, seconds, count=1):
        """The page takes the click to come `seconds` after the first, however slow the machine is."""
        self._first_click = self._first_click or time.time()
        box, session = target.bounding_box(), self.page.context.new_cdp_session(self.page)
        click = {"x": box["x"] + 20, "y": box["y"] + 10, "button": "left", "clickCount": count}
        for kind in ("mousePressed", "mouseReleased"):
            session.send("Input.dispatchMouseEvent", click | {"type": kind, "timestamp": self._first_click + seconds})

    def forget(self):
        self.page.once("dialog", lambda dialog: dialog.accept())
        self.press("Forget")

    def set(self, name, value):
        self.page.get_by_label(name, exact=True).fill(str(value))

    def write(self, button="Write"):
        """Gives the whole text."""
        with self.page.expect_response("**/generate"):
            self.press(button)
        expect(self.status).to_contain_text("seed")
        self.settle()
        return self.shown()

    def write_half(self, proxy, fault="stalled"):
        """Gives the text as far as the proxy lets it through."""
        proxy.fail(fault, ["/generate"])
        with self.page.expect_response("**/generate"):
            self.press("Write")
        length = len(self.prompt.input_value()) + Handler.HEAD
        expect(self.text).to_have_text(re.compile(f"^.{{{length}}}$", re.DOTALL))
        return self.shown()

    def shown(self):
        return self.text.text_content()

    def sees(self, text):
        """Exactly: Playwright would overlook spaces in a string."""
        expect(self.text).to_have_text(re.compile(f"^{re.escape(text)}$"))

    def seed(self):
        return int(self.status.text_content().split()[-1])

    def run_curl(self):
        self.press("Copy as curl")
        command = self.page.locator("#command").text_content()
        return json.loads(subprocess.check_output(command, shell=True, stderr=subprocess.DEVNULL))
