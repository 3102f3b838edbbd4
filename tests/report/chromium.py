"""Fixtures that open a report in Chromium."""

import shutil

import pytest
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    assert chromium, "these tests need chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Whatever a test does, the page must log nothing and ask for nothing but itself."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    context.set_default_timeout(120_000)
    complaints, opened = [], set()

    def visit(folder, address=""):
        page, url = context.new_page(), (folder / "report.html").as_uri()
        opened.add(url)
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda it: it.url.split("#")[0] in opened or complaints.append(it.url))
        page.goto(url + address)
        page.locator("body[data-ready]").wait_for()
        return page

    yield visit
    context.close()
    assert complaints == []
