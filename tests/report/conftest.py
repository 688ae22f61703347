import shutil

import pytest


@pytest.fixture(scope="module")
def chromium():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def visit(chromium):
    """Opens a file as a page, which must load nothing from afar, open no dialog and raise no error."""
    context = chromium.new_context(viewport={"width": 1400, "height": 800})
    faults = []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("request", lambda request: request.url.startswith(("file:", "data:")) or faults.append(request.url))

    def opened(file, place=""):
        page = context.new_page()
        page.goto(file.as_uri() + place)
        page.wait_for_selector("#pane[aria-busy=false]")
        return page

    yield opened
    context.close()
    assert not faults
