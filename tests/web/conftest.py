"""Real browsers. A test runs in Chromium, and with `in_both_browsers` in Firefox too."""

import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import program

expect.set_options(timeout=60_000)
AXE = "axe-core@4.14.1"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def playwright():
    with sync_playwright() as playwright:
        yield playwright


@pytest.fixture(scope="module")
def chromium(playwright):
    path = program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return playwright.chromium.launch(executable_path=path, args=OFFLINE)


@pytest.fixture(scope="module")
def firefox(playwright):
    path = program("firefox-esr", "firefox")
    offline = {"network.dns.disabled": True}
    return playwright.firefox.launch(channel="moz-firefox", executable_path=path, firefox_user_prefs=offline)


@pytest.fixture(scope="session")
def axe(tmp_path_factory):
    folder = tmp_path_factory.mktemp("axe")
    install = ["install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline", "--prefix", folder, AXE]
    subprocess.run([program("npm"), *install], check=True, capture_output=True)
    return folder / "node_modules/axe-core/axe.min.js"


@pytest.fixture
def visit(request, axe):
    """Opens a page. A script error, a policy violation, a 500 or a request to another host fails the test."""
    browser = request.getfixturevalue(getattr(request, "param", "chromium"))
    faults = []
    pages = []

    def visit(server, path="/", **options):
        pages.append(page := browser.new_page(**{"viewport": {"width": 1280, "height": 900}} | options))
        page.set_default_timeout(60_000)
        if browser.browser_type.name == "chromium":
            page.add_init_script(path=axe)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((server.url, "blob:", "data:")) or faults.append(sent.url))
        page.on("response", lambda reply: reply.status == 500 and faults.append(reply.url))
        page.goto(server.url + path)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []
