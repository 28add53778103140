"""What a user does on the page. Set SCREENSHOTS to a folder to keep a picture of each state."""

import os
from pathlib import Path

import pytest

from tests.service import until

in_both_browsers = pytest.mark.parametrize("visit", ["chromium", "firefox"], indirect=True)


def snap(page, state):
    # In Firefox a screenshot adds a style, which the page's policy forbids.
    if (folder := os.environ.get("SCREENSHOTS")) and page.context.browser.browser_type.name == "chromium":
        page.screenshot(path=Path(folder, f"{state}.png"), full_page=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name, table, button="Choose a file"):
    file = {"name": name if "." in name else f"{name}.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_role("button", name=button, exact=True).locator("+ input").set_input_files(file)


def hold(page, pattern):
    """Holds back the next request that matches. Returns a function that waits for it, and gives its route."""
    held = []
    page.route(pattern, lambda route: route.continue_() if held else held.append(route))
    return lambda: until(lambda: page.wait_for_timeout(20) or held)[0]
