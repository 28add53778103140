"""The page, in real Chromium. Set SCREENSHOTS to a folder to keep a picture of each state."""

import codecs
import json
import os
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.programs import program
from tests.service import ENDLESS, IRIS, ROOT, SWAPPED_IRIS, as_csv, mixed_table, noise, until

expect.set_options(timeout=60_000)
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
        page.set_default_timeout(60_000)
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


def choose(page, name, table, button="Choose a file"):
    file = {"name": name if "." in name else f"{name}.csv", "mimeType": "text/csv", "buffer": table}
    page.get_by_role("button", name=button, exact=True).locator("+ input").set_input_files(file)


def test_from_iris_to_a_prediction_by_keyboard(visit, server):
    page = visit(server)
    snap(page, "start")
    page.get_by_role("button", name="Try the iris flowers").press("Enter")
    expect(page.get_by_label("Label to predict")).to_have_value("species")
    snap(page, "preview")
    page.get_by_label("Model name").press("Enter")
    expect(page.get_by_text("30 of 30 rows right")).to_be_visible()
    expect(page.get_by_role("region", name="Confusion matrix").locator("td.right")).to_have_text(["10"] * 3)
    expect(page.locator(".importance .meter span").first).to_have_text("petal_length")
    page.get_by_label("Compare").select_option("virginica")
    expect(page.get_by_role("img", name="versicolor against virginica")).to_be_visible()
    assert page.evaluate("Object.values(Chart.instances).map((chart) => chart.data.datasets[0].data.length)") == [40]
    page.get_by_label("petal_length").fill("1.2")
    page.get_by_label("petal_width").fill("0.2")
    page.keyboard.press("Enter")
    expect(page.locator("form .headline")).to_have_text("setosa")
    snap(page, "result")
    with page.expect_download() as download:
        choose(page, "flowers.2026.12.csv", IRIS, "Choose a file to score")
    assert download.value.suggested_filename == "flowers.2026.12-scored.csv"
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
    page.get_by_label("Job").first.select_option("classification")
    expect(page.locator("form .warnings")).to_contain_text("“Label to predict”")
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
    page.locator("input[type=file]").first.set_input_files(ROOT / "data/iris.csv")
    page.locator("tr[data-property-name=activate] select").select_option("never")
    page.locator("tr[data-property-name=model] input[type=text]").fill("from-docs")
    with page.expect_response("**/train*") as answer:
        press(page, "Execute")
    assert server.job(answer.value.json()["id"], wait=120)["accuracy"] == 1


def test_a_job_outlives_lost_polls_and_a_reload(visit, start):
    server = start()
    long = server.submit(noise(), model="long", **ENDLESS).json()["id"]
    page = visit(server)
    lost = []
    page.route("**/jobs/*?wait*", lambda route: route.continue_() if lost else (lost.append(1), route.abort()))
    choose(page, "цветы", IRIS)
    expect(page.get_by_label("Model name")).to_have_value("")
    page.get_by_label("Model name").fill("flowers")
    press(page, "Train")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    page.goto(server.url)
    choose(page, "flowers", IRIS)
    expect(page.get_by_text("replaces version 1, which predicts “species”")).to_be_visible()
    snap(page, "jobs")
    press(page, "Stop")
    expect(page.locator(".jobs li", has_text="long")).to_contain_text("cancelled")
    assert (lost, server.job(long)["status"]) == ([1], "cancelled")


def test_cancelling_while_the_reply_to_an_upload_is_slow(visit, server, name):
    page = visit(server)
    held = []
    page.route("**/train", lambda route: held.append(route))
    choose(page, name, noise())
    page.get_by_label("Boundary").select_option("auto")
    press(page, "Train")
    press(page, "Cancel")
    until(lambda: page.wait_for_timeout(20) or held)[0].continue_()
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    assert server.get(f"/models/{name}").status_code == 404


def test_text_a_threshold_a_roll_back_and_deleting(visit, server, name):
    frame = mixed_table(classes=2)
    frame["said"] = [
        f"a {'lovely' if label == 'A' else 'dreadful'} visit, no. {k}" for k, label in enumerate(frame["label"])
    ]
    frame["floor"] = frame.index % 3
    page = visit(server)
    choose(page, name, as_csv(frame))
    expect(page.get_by_label("Type of said")).to_have_value("text")
    with page.expect_response("**/preview"):
        page.get_by_label("Type of floor").select_option("category")
    press(page, "Train")
    page.locator("textarea").fill("a Dreadful visit")
    press(page, "Predict")
    expect(page.locator("mark.second", has_text="Dreadful")).to_be_visible()
    assert "version=" not in page.locator(".command code").inner_text()
    assert [f["type"] for f in server.get(f"/models/{name}").json()["features"]][-2:] == ["text", "category"]
    snap(page, "text")
    page.locator("textarea").fill("another")
    expect(page.locator("form .headline")).to_have_count(0)
    page.get_by_role("slider", name="Threshold").press("Home")
    press(page, "Serve this threshold")
    expect(page.get_by_text("version 2, active")).to_be_visible()
    press(page, "Roll back")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.get_by_role("link", name="Version 2")).to_have_count(0)
    press(page, "Delete the model")
    expect(page.get_by_role("heading", name="Models")).to_be_visible()
    assert server.get(f"/models/{name}").status_code == 404


def test_a_quantity_is_scored_for_a_spreadsheet_moved_and_retrained(visit, server, name, tmp_path):
    frame = mixed_table().replace({"North": "Zoë", "South": "=1+1"})
    server.train(as_csv(frame), model=name, target="size")
    page = visit(server, f"/#/models/{name}")
    expect(page.get_by_role("img", name="Predicted against Actual")).to_be_visible()
    press(page, "Predict")
    expect(page.get_by_text("Nine times in ten")).to_be_visible()
    choose(page, "bad", as_csv(frame.assign(weight="heavy")), "Choose a file to score")
    expect(page.get_by_role("alert")).to_contain_text("No row could be scored")
    with page.expect_download() as download:
        choose(page, "prices", as_csv(frame), "Choose a file to score")
    expect(page.get_by_text("300 rows scored, 0 failed")).to_be_visible()
    snap(page, "regression")
    download.value.save_as(tmp_path / "scored.csv")
    assert (tmp_path / "scored.csv").read_bytes().startswith(codecs.BOM_UTF8)  # by which Excel knows UTF-8
    convert = [
        program("soffice"),
        f"-env:UserInstallation={tmp_path.as_uri()}/own",
        "--headless",
        "--convert-to",
        "xlsx",
    ]
    subprocess.run([*convert, "--infilter=CSV:44,34,76", "scored.csv"], check=True, cwd=tmp_path, timeout=120)
    sheet = pd.read_excel(tmp_path / "scored.xlsx")
    assert {shop.lstrip("'") for shop in sheet["shop"]} == {"Zoë", "=1+1"}
    assert sheet["predicted_value"].corr(frame["size"]) > 0.7

    with page.expect_download() as download:
        press(page, "Export this version")
    choose(page, "newer", as_csv(frame[:200]), "Retrain on a file")
    expect(page.get_by_text("of newer.csv")).to_be_visible()
    page.goto(f"{server.url}/#/models")
    page.get_by_text("Import a model").click()
    page.get_by_label("Import as").fill(f"{name}-copy")
    choose(page, "moved.model", download.value.path().read_bytes(), "Choose its file")
    expect(page.get_by_text("version 1, not active")).to_be_visible()


def test_a_wrong_guess_is_mended_and_odd_rows_are_shown(visit, server, name):
    frame = mixed_table()[["size", "colour", "shop"]]
    page = visit(server)
    choose(page, name, as_csv(frame))
    page.get_by_text("Not read as it should be?").click()
    page.get_by_label("First row").select_option("false")
    expect(page.get_by_text("with no header")).to_be_visible()
    page.get_by_label("First row").select_option("true")
    page.get_by_label("Job").first.select_option("anomaly")
    expect(page.get_by_label("What matters")).to_have_value("Flag the oddest 5%")
    press(page, "Train")
    choose(page, "later", as_csv(frame) + b"77,red,North\n", "Choose a file to score")
    expect(page.get_by_role("region", name="The oddest rows").locator("td").first).to_have_text("77")
    snap(page, "anomaly")


def test_a_libsvm_file_trains_and_predicts(visit, server, name):
    page = visit(server)
    choose(page, f"{name}.txt", "".join(f"{k % 2} 1:{k % 2 + k / 100} 3:{k % 5}\n" for k in range(60)).encode())
    press(page, "Train")
    page.get_by_label("x1", exact=True).fill("1.4")
    press(page, "Predict")
    expect(page.locator("form .headline")).to_have_text("1")
