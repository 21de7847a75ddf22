"""Opens pages in the system's Chromium, with no window."""

import contextlib
import shutil
from pathlib import Path

import pytest


def find_chromium():
    """The browser's path. Skips the test if there is none that can read a temporary file."""
    for name in ("chromium", "google-chrome", "chromium-browser"):
        path = shutil.which(name)
        if path and not is_snap(Path(path)):
            return path
    pytest.skip("Chromium is missing, or is a snap, as on Ubuntu, which has a /tmp of its own")


def is_snap(path):
    with path.open("rb") as file:
        start = file.read(4096)
    return path.resolve().name == "snap" or b"/snap/bin/" in start


@contextlib.contextmanager
def launched():
    path = find_chromium()
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so not even the browser's own services reach out.
        flags = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@contextlib.contextmanager
def watched_page(browser):
    """An offline page. It fails the test if it logs an error, opens a dialog or loads anything."""
    troubles = []
    context = browser.new_context(viewport={"width": 1280, "height": 800}, offline=True)
    page = context.new_page()
    page.on("pageerror", troubles.append)
    page.on("console", lambda message: troubles.append(message.text))
    page.on("dialog", lambda dialog: (troubles.append(dialog.message), dialog.dismiss()))
    page.on("request", lambda asked: asked.is_navigation_request() or troubles.append(asked.url))
    yield page
    context.close()
    assert troubles == []
