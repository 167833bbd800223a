"""A real browser for tests of the apps. Import the `page` fixture to use it."""

import shutil
from urllib.parse import urlsplit

import pytest

TIMEOUT_MS = 120_000


@pytest.fixture
def page():
    """A Playwright page. A request to a host other than loopback is aborted and fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    pytest.importorskip("gradio")
    executable_names = ("chromium", "chromium-browser", "google-chrome")
    executable_path = next(filter(None, map(shutil.which, executable_names)), None)
    if executable_path is None:
        pytest.skip("no chromium on PATH")
    external_urls = []

    def abort_request(route):
        external_urls.append(route.request.url)
        route.abort()

    with playwright.sync_playwright() as driver:
        # Disable DNS resolution, which blocks Chromium's background requests.
        arguments = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = driver.chromium.launch(executable_path=executable_path, args=arguments)
        page = browser.new_page(viewport={"width": 1280, "height": 1000})
        page.set_default_timeout(TIMEOUT_MS)
        playwright.expect.set_options(timeout=TIMEOUT_MS)
        page.route(lambda url: urlsplit(url).hostname not in ("127.0.0.1", None), abort_request)
        yield page
        browser.close()
    assert external_urls == []


def drop_files(locator, *paths):
    """Drag files from outside the browser and drop them on an element, as trusted input events."""
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    position = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
    drag_data = {
        "items": [],
        "files": [str(path.absolute()) for path in paths],
        "dragOperationsMask": 1,
    }
    session = locator.page.context.new_cdp_session(locator.page)
    for event_type in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": event_type, "data": drag_data, **position})
    session.detach()
