"""Forecasts, directions, reasons and exports on the page, and what could mislead around them."""

import io
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.forecast.series import sales
from tests.samples import LOAN_INPUTS, loans
from tests.service import IRIS, SWAPPED_IRIS, as_csv, mixed_table
from tests.web.steps import AIMS, COLUMNS, CUT_OFF, READING, choose, hold, in_both_browsers, inspect, press, unfold

LINES = "(canvas) => Object.fromEntries(Chart.getChart(canvas).data.datasets.map((own) => [own.label, own.data]))"


def downloaded(page, button):
    with page.expect_download() as download:
        press(page, button)
    return download.value.path().read_text("utf-8-sig")


def test_a_forecast_is_trained_drawn_and_downloaded(visit, server, name):
    page = visit(server)
    choose(page, name, as_csv(sales(3).drop(columns="mean")))
    page.get_by_label("Label to predict").select_option("units")
    press(page, "Job: Forecast a series")
    page.get_by_label("Steps ahead").fill("5")
    page.get_by_role("group", name="One series for each").get_by_label("shop").check()
    inspect(page, "forecast-form")
    press(page, "Train")
    page.get_by_label("Series", exact=False).first.select_option("s2")
    lines = page.get_by_role("img", name="forecast of s2").evaluate(LINES)
    items = server.post(f"/models/{name}/forecast?interval=0.9").json()["items"]
    expected = [[it["value"], *it["interval"]] for it in items if it["series"] == {"shop": "s2"}]
    drawn = [[point["y"] for point in lines[line]] for line in ("forecast", "low", "high")]
    assert np.allclose(np.transpose(drawn), expected)
    assert lines["forecast"][0]["x"] - lines["past"][-1]["x"] == 86_400_000
    expect(page.get_by_text("To repeat the last season gives")).to_be_visible()
    inspect(page, "forecast")
    assert len(pd.read_csv(io.StringIO(downloaded(page, "Download the forecast")))) == 15


def test_a_direction_reasons_a_scorecard_and_sql(visit, server, name):
    table = loans()[[*LOAN_INPUTS, "default"]]
    page = visit(server)
    choose(page, name, as_csv(table))
    page.get_by_label("Label to predict").select_option("default")
    unfold(page, COLUMNS, AIMS)
    page.get_by_label("Direction of income").select_option("Only lowers it")
    expect(page.get_by_text("the chance of “bad” moves only that way")).to_be_visible()
    page.get_by_label("Boundary").select_option("One curve for each column")
    page.get_by_label("Break the score down").select_option("owns")
    inspect(page, "directions")
    press(page, "Train")
    page.get_by_role("spinbutton", name="income").fill("9000")
    press(page, "Predict")
    expect(page.get_by_role("list", name="Reasons").locator("li").first).to_have_text("income: 9000")
    expect(page.get_by_role("region", name="Segments")).to_contain_text("False positives")
    expect(page.get_by_text("The held-out rows were picked at random")).to_be_visible()
    inspect(page, "additive")
    assert server.get(f"/models/{name}").json()["given"]["decreasing"] == '"income"'
    assert downloaded(page, "Download its scorecard").replace('"', "").startswith("column,from,to,value,points")
    page.get_by_label("SQL for").select_option("SQLite")
    with closing(sqlite3.connect(":memory:")) as connection:
        table.to_sql("input", connection)
        scored = pd.read_sql(downloaded(page, "Download as SQL"), connection)
    assert (scored.predicted_label == table.default).mean() > 0.75
    page.get_by_label("Reasons for each row").select_option("2")
    with page.expect_download() as download:
        choose(page, "later.tsv", table.to_csv(sep="\t", index=False).encode(), "Choose a file to score")
    assert download.value.suggested_filename == "later-scored.tsv"
    assert "reason_2" in pd.read_csv(download.value.path(), sep="\t")


def test_versions_show_the_same_figures_after_a_threshold(visit, server, name):
    server.train(as_csv(mixed_table(600, 2)), model=name, metric="f1")
    server.train(as_csv(mixed_table(600, 2)), model=name, min_recall=0.9)
    page = visit(server, f"/#/models/{name}/1")
    expect(page.locator(".card:has(.headline) h2").first).to_have_text("F1")
    for row in page.get_by_role("region", name="Versions").locator("tbody tr").all():
        for words in ("F1", "Average precision", "Finds"):
            expect(row).to_contain_text(words)
    assert "min_recall" not in page.locator("main").text_content()


def test_a_retrain_on_the_wrong_file_is_asked_about(visit, server, name):
    server.train(IRIS, model=name)
    page = visit(server, f"/#/models/{name}")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        choose(page, "other", SWAPPED_IRIS, "Find the best")
    assert "other.csv is not the table that version 1 was trained on" in asked.value.message
    expect(page.get_by_text("version 2, not active")).to_be_visible()


@in_both_browsers
def test_train_waits_for_the_edit_that_its_click_ends(visit, server, name):
    page = visit(server)
    choose(page, name, IRIS)
    unfold(page, READING)
    expect(page.get_by_text("100 rows and 5 columns")).to_be_visible()
    preview = hold(page, "**/preview")
    page.get_by_label("Also missing").press_sequentially("5.1")
    press(page, "Train")
    preview().continue_()
    expect(page.get_by_text("version 1, active")).to_be_visible()
    assert server.get(f"/models/{name}").json()["given"]["missing"] == "5.1"


def test_no_label_and_a_wide_table_on_a_phone_and_on_paper(visit, server, name):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 12)).round(3)).add_prefix("measurement_")
    frame = frame.rename(columns={"measurement_0": "How much would you agree that " * 20})
    page = visit(server)
    choose(page, name, as_csv(frame))
    page.get_by_label("Label to predict").select_option("No label: find odd rows")
    expect(page.get_by_text("It finds odd rows")).to_be_visible()
    press(page, "Train")
    choose(page, "later", as_csv(frame), "Choose a file to score")
    oddest = page.get_by_role("region", name="The oddest rows")
    assert oddest.locator("thead").bounding_box()["height"] < 120
    page.set_viewport_size({"width": 360, "height": 700})
    assert oddest.evaluate_all(CUT_OFF) == []
    inspect(page, "wide-phone")
    page.set_viewport_size({"width": 800, "height": 700})
    page.emulate_media(media="print")
    assert page.locator("html, .scroll").evaluate_all(CUT_OFF) == []
    assert oddest.evaluate("(own) => own.scrollHeight <= own.clientHeight")
