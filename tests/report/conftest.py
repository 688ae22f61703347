import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    path = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not path:
        pytest.skip("needs Chromium")
    from playwright.sync_api import sync_playwright

    def visit(file, actions):
        """Returns what `actions` does with the page, which must load nothing from afar and raise no error."""
        with sync_playwright() as driver:
            chromium = driver.chromium.launch(executable_path=path, args=["--disable-quic"])
            page, faults = chromium.new_page(), []
            page.on("pageerror", lambda error: faults.append(error))
            page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
            page.on("request", lambda r: r.url.startswith(("file:", "data:")) or faults.append(r.url))
            page.goto(file.as_uri())
            result = actions(page)
            page.wait_for_function("[...document.images].every(image => image.complete && image.naturalWidth > 0)")
            chromium.close()
        assert not faults
        return result

    return visit
