"""A real Chromium, whose pages may log no error and ask no other host for anything."""

import shutil
from contextlib import contextmanager

import pytest

INSTALL = "Install Chromium: `apt install chromium`, or `playwright install chromium`."


@contextmanager
def chromium():
    playwright = pytest.importorskip("playwright.sync_api", reason="Install playwright: `pip install playwright`.")
    with playwright.sync_playwright() as driver:
        try:
            # A system's own build if there is one, and otherwise playwright's.
            browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        except playwright.Error as problem:
            if "Executable doesn't exist" not in problem.message:
                raise
            pytest.skip(INSTALL)
        yield browser
        browser.close()


@contextmanager
def watched_page(browser, home, **settings):
    """`home` is how every address that the page asks for must begin."""
    context, complaints = browser.new_context(base_url=home, **settings), []
    page = context.new_page()
    page.on("console", lambda message: message.type in ("error", "warning") and complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(str(error)))
    page.on("dialog", lambda dialog: (complaints.append(f"a script ran: {dialog.message}"), dialog.dismiss()))
    context.on("request", lambda asked: asked.url.startswith((home, "data:")) or complaints.append(asked.url))
    try:
        yield page
    finally:
        context.close()
    assert complaints == []


def sign_in(page, secret):
    page.get_by_label("Token").fill(secret)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def drop(page, *paths):
    """Drop files or folders from the disk, as a file manager does."""
    session = page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
    for step in ("dragEnter", "dragOver", "drop"):
        session.send("Input.dispatchDragEvent", {"type": step, "x": 20, "y": 200, "data": dragged})
    session.detach()


def expectations():
    """Give playwright's `expect`, or skip the module that asks for it."""
    expect = pytest.importorskip("playwright.sync_api", reason="Install playwright: `pip install playwright`.").expect
    expect.set_options(timeout=20_000)
    return expect
