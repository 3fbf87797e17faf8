import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import program
from tests.support.server import serve

expect.set_options(timeout=120_000)
WATCH_POLICY = (
    "addEventListener('securitypolicyviolation', (event) => fault(`${event.violatedDirective} was violated`))"
)


@pytest.fixture(scope="module")
def browser():
    """Not for longer: Playwright's event loop would stop later tests from running their own."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program(os.environ.get("CHROMIUM", "chromium")), args=["--disable-quic"]
        )


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails on a script error, a dialog, a broken policy or a call to another host."""
    pages, faults = [], []

    def open_page(server, route="/", **options):
        page = browser.new_page(**options)
        pages.append(page)
        page.set_default_timeout(120_000)
        page.expose_function("fault", lambda text: faults.append(text))
        page.add_init_script(WATCH_POLICY)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        own = (server.url, "blob:", "data:")
        page.on("request", lambda request: request.url.startswith(own) or faults.append(request.url))
        page.goto(server.url + route)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not faults


@pytest.fixture(scope="module")
def locked(tmp_path_factory, generated):
    """Wants a key, and has a model that cannot load."""
    folder = tmp_path_factory.mktemp("locked")
    models = {"tiny": {"source": generated()}, "lost": {"source": folder / "<b>gone"}}
    with serve(folder, models, HEADWAY_API_KEY="key-1") as server:
        server.key = "key-1"
        yield server
