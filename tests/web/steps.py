"""What a user does on the page. Set SCREENSHOTS to a folder to keep a picture of each state."""

import os
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.service import until

in_both_browsers = pytest.mark.parametrize(
    "visit", ["chromium", pytest.param("firefox", marks=pytest.mark.slow)], indirect=True
)


AIMS, COLUMNS, READING = "Name, aim and serving", "Columns", "Not read as it should be?"
CUT_OFF = (
    "(all) => all.filter((one) => one.scrollWidth > one.clientWidth + 1).map((one) => one.outerHTML.slice(0, 300))"
)
VIOLATIONS = (
    "async () => (await axe.run()).violations.map(({ id, nodes }) => [id, nodes[0].html, nodes[0].failureSummary])"
)


def inspect(page, state):
    """Runs axe's accessibility rules on the page as it is. Firefox refuses what that adds to a page."""
    if page.context.browser.browser_type.name != "chromium":
        return
    if not page.get_by_role("dialog").count():
        expect(page.get_by_text("Loading…")).to_have_count(0)
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{state}.png"), full_page=True)
    assert page.evaluate(VIOLATIONS) == [], state


def unfold(page, *titles):
    for title in titles:
        page.locator("summary", has_text=title).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name, table, button="Choose a file"):
    file = {"name": name if "." in name else f"{name}.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_role("button", name=button, exact=True).locator("+ input").set_input_files(file)


def drop(page, **tables):
    script = """(tables) => {
        const dataTransfer = new DataTransfer();
        for (const [name, text] of Object.entries(tables)) dataTransfer.items.add(new File([text], `${name}.csv`));
        for (const kind of ["dragover", "drop"])
            document.body.dispatchEvent(new DragEvent(kind, { dataTransfer, bubbles: true }));
    }"""
    page.evaluate(script, {name: table.decode() for name, table in tables.items()})


def train_quickly(page):
    unfold(page, AIMS)
    page.get_by_label("Boundary").select_option(label="Straight (quick)")
    press(page, "Train")


def hold(page, pattern):
    """Holds back the next request that matches. Returns a function that waits for it, and gives its route."""
    held = []
    page.route(pattern, lambda route: route.continue_() if held else held.append(route))
    return lambda: until(lambda: page.wait_for_timeout(20) or held)[0]
