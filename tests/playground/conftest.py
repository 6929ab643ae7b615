import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.harness import serving
from tests.playground.models import emoji_model, names_model
from tests.playground.proxy import proxy_for
from tests.playground.user import QUIET, User

# The seeds that the page draws are 1, 2, 3 and so on, so that no test depends on chance.
COUNTED_SEEDS = "{ let seed = 0; crypto.getRandomValues = (numbers) => numbers.fill(++seed); }"


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    """A test also fails on any script error, and on any request to another host."""
    context, errors, hosts = browser.new_context(), [], set()
    context.add_init_script(COUNTED_SEEDS)
    context.on("weberror", lambda each: errors.append(each.error))
    context.on("request", lambda request: hosts.add(request.url.split("/")[2].split(":")[0]))
    yield context.new_page()
    context.close()
    assert not errors and hosts == {"127.0.0.1"}


@pytest.fixture
def user(page):
    return User(page)


@pytest.fixture
def proxy(client):
    with proxy_for(client) as proxy:
        yield proxy


@pytest.fixture(scope="module")
def names(tmp_path_factory):
    with serving(names_model(tmp_path_factory.mktemp("models") / "names")) as client:
        yield client


@pytest.fixture(scope="module")
def subwords(tmp_path_factory):
    with serving(emoji_model(tmp_path_factory.mktemp("models") / "subwords")) as client:
        yield client
