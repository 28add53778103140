"""The page, in real Chromium. Set SCREENSHOTS to a folder to keep a picture of each state."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import program
from tests.service import IRIS, SWAPPED_IRIS, as_csv, mixed_table, noise

expect.set_options(timeout=90_000)
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]


@pytest.fixture(scope="module")
def browser():
    chromium = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def visit(browser):
    """Opens a page. A script error, a policy violation or a request to another host fails the test."""
    faults, pages = [], []

    def visit(server, path="/", **options):
        pages.append(page := browser.new_page(**{"viewport": {"width": 1200, "height": 900}} | options))
        page.set_default_timeout(90_000)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda sent: sent.url.startswith((server.url, "blob:", "data:")) or faults.append(sent.url))
        page.goto(server.url + path)
        return page

    yield visit
    for page in pages:
        page.close()
    assert faults == []


def snap(page, state):
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{state}.png"), full_page=True)


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name, table):
    page.locator("input[type=file]").set_input_files({"name": f"{name}.csv", "mimeType": "text/csv", "buffer": table})


def test_from_iris_to_a_prediction_by_keyboard(visit, server):
    page = visit(server)
    snap(page, "start")
    page.get_by_role("button", name="Try the iris flowers").press("Enter")
    expect(page.get_by_label("Label to predict")).to_have_value("species")
    snap(page, "preview")
    page.get_by_label("Model name").press("Enter")
    expect(page.get_by_text("30 of 30 rows right")).to_be_visible()
    expect(page.get_by_role("region", name="Confusion matrix").locator("td.right")).to_have_text(["10"] * 3)
    expect(page.locator(".bars .name").first).to_have_text("petal_length")
    page.get_by_label("Compare").select_option("virginica")
    expect(page.get_by_role("img", name="versicolor against virginica")).to_be_visible()
    assert page.evaluate("Object.values(Chart.instances).map((chart) => chart.data.datasets[0].data.length)") == [40]
    page.get_by_label("petal_length").fill("1.2")
    page.get_by_label("petal_width").fill("0.2")
    page.keyboard.press("Enter")
    expect(page.locator("form .headline")).to_have_text("setosa")
    snap(page, "result")
    with page.expect_download() as download:
        choose(page, "flowers", IRIS)
    assert download.value.suggested_filename == "flowers-scored.csv"
    assert download.value.path().read_text().count("setosa,setosa,") == 50


def test_hostile_names_stay_text_on_a_dark_phone(visit, server, name):
    column, label = "<img src=x onerror=alert(1)> it's $(id)", "<b>A</b>"
    frame = mixed_table().rename(columns={"size": column}).replace({"A": label, "B": label}).reset_index()
    page = visit(server, viewport={"width": 360, "height": 700}, color_scheme="dark")
    drop = """([name, text]) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], name));
        dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }"""
    page.evaluate(drop, [f"{name}.csv", as_csv(frame).decode()])
    expect(page.get_by_text("left out: row number")).to_be_attached()
    page.get_by_label("Use shop").uncheck()
    expect(page.get_by_text("left out", exact=True)).to_be_attached()
    page.get_by_label("Use index").check()
    expect(page.get_by_text("left out: row number")).to_have_count(0)
    press(page, "Train")
    press(page, "Predict")
    curl = page.locator(".command code").inner_text()
    assert (
        json.loads(subprocess.check_output(f"{curl} -s", shell=True))["label"]
        == page.locator("form .headline").inner_text()
    )
    assert [f["name"] for f in server.get(f"/models/{name}").json()["features"]] == [
        "index",
        column,
        "colour",
        "weight",
    ]
    assert page.locator("main img, main b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    snap(page, "phone")


def test_errors_and_cancelling(visit, server, name):
    page = visit(server)
    choose(page, name, bytes(range(256)))
    expect(page.get_by_role("alert")).to_contain_text("binary")
    snap(page, "error")
    choose(page, name, noise(60_000))
    page.get_by_label("Label to predict").select_option("a")
    expect(page.locator(".warnings")).to_contain_text("'label'")
    expect(page.get_by_role("button", name="Train")).to_be_hidden()
    snap(page, "bad-label")
    page.get_by_label("Label to predict").select_option("label")
    page.get_by_label("Boundary").select_option("auto")
    press(page, "Train")
    expect(page.get_by_role("status")).to_have_text("tuning")
    snap(page, "training")
    press(page, "Cancel")
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    assert server.get("/jobs", params={"model": name}).json()["items"][0]["status"] == "cancelled"


def test_the_key_an_empty_service_and_rolling_back(visit, start):
    server = start(api_key="sesame")
    server.http.headers["Authorization"] = "Bearer sesame"
    page = visit(server, "/#/models")
    for key, hint in (("wrong", "kept in this tab"), ("sesame", "not accepted")):
        expect(page.get_by_role("dialog")).to_contain_text(hint)
        snap(page, "key")
        page.get_by_role("textbox", name="API key").fill(key)
        press(page, "Continue")
    expect(page.get_by_text("No models yet")).to_be_visible()
    snap(page, "empty")
    server.train(IRIS, kernel="rbf", test_size=0)
    server.train(SWAPPED_IRIS)
    page.reload()
    press(page, "Roll back")
    expect(page.get_by_role("button", name="Promote")).to_be_visible()
    snap(page, "versions")
    page.get_by_role("link", name="default").click()
    expect(page.get_by_text("version 1, active")).to_be_visible()
    expect(page.get_by_text("The curved boundary is drawn straight")).to_be_visible()
    snap(page, "kernel")


def test_the_api_page_works_offline(visit, server):
    page = visit(server, "/docs#/Training/train_train_post")
    page.locator(".opblock-summary-path", has_text="/train").wait_for()
    if not page.get_by_role("button", name="Try it out").count():
        page.locator(".opblock-summary-path", has_text="/train").click()
    press(page, "Try it out")
    choose(page, "iris", IRIS)
    page.locator("tr[data-property-name=activate] select").select_option("never")
    page.locator("tr[data-property-name=model] input[type=text]").fill("from-docs")
    with page.expect_response("**/train*") as answer:
        press(page, "Execute")
    assert server.job(answer.value.json()["id"], wait=120)["accuracy"] == 1
