import shutil
from urllib.parse import unquote

import pytest
from helpers import need

from kfuzz.output import html


@pytest.fixture(scope="module")
def browser():
    need("chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield chromium
        chromium.close()


@pytest.fixture
def open_file(browser):
    """Opens a report. The test fails if the page logs anything, or fetches anything else."""
    pages, noise = [], []

    def opened(file, width=1200, scripts=True, fragment=""):
        page = browser.new_page(
            viewport={"width": width, "height": 800},
            offline=True,
            java_script_enabled=scripts,
            permissions=["clipboard-read"],
        )
        pages.append(page)
        page.on("console", lambda message: noise.append(message.text))
        page.on("pageerror", lambda error: noise.append(error.message))
        own = unquote(file.as_uri())
        page.on("request", lambda each: unquote(each.url).startswith(own) or noise.append(each.url))
        page.goto(file.as_uri() + fragment)
        return page

    yield opened
    for page in pages:
        page.close()
    assert noise == []


@pytest.fixture
def open_report(open_file, tmp_path):
    def opened(summary, findings, **options):
        file = tmp_path / "report.html"
        file.write_text(html.render(summary, findings), encoding="utf-8")
        return open_file(file, **options)

    return opened
