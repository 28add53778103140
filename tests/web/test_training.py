"""From a file to a model, on the page."""

import io
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.samples import houses, issues
from tests.service import ENDLESS, IRIS, IRIS3, as_csv, mixed_table, noise, until
from tests.web.steps import (
    AIMS,
    COLUMNS,
    READING,
    choose,
    drop,
    hold,
    in_both_browsers,
    inspect,
    press,
    train_quickly,
    unfold,
)


@in_both_browsers
def test_from_iris_to_a_prediction_by_keyboard(visit, server):
    page = visit(server)
    inspect(page, "start")
    page.get_by_role("button", name="Try the iris flowers").press("Enter")
    expect(page.get_by_label("Label to predict")).to_have_value("species")
    inspect(page, "preview")
    expect(page.locator("form select:visible, form input:visible")).to_have_count(1)
    expect(page.get_by_role("button", name="Train")).to_be_enabled()
    page.get_by_role("button", name="Train").press("Enter")
    expect(page.get_by_text("30 of 30 rows right")).to_be_visible()
    expect(page.get_by_role("region", name="Confusion matrix").locator("td.right")).to_have_text(["10"] * 3)
    expect(page.locator(".importance .meter span").first).to_have_text("petal_length")
    page.get_by_label("Compare").select_option("virginica")
    expect(page.get_by_role("img", name="versicolor against virginica")).to_be_visible()
    assert (
        page.get_by_role("img", name="versicolor against").evaluate(
            "(own) => Chart.getChart(own).data.datasets[0].data.length"
        )
        == 40
    )
    for column, value in (("petal_length", "1.2"), ("petal_width", "0.2")):
        page.get_by_role("spinbutton", name=column).clear()
        page.keyboard.type(value)
    page.keyboard.press("Enter")
    expect(page.locator("form .headline")).to_have_text("setosa")
    inspect(page, "result")
    choose(page, "flowers.2026.12.csv", IRIS + b"5,,1,0.2,setosa\nwide,3,1,0.2,setosa\n", "Choose a file to score")
    expect(page.get_by_text("flowers.2026.12-scored.csv. 101 rows scored, 1 failed, 1 with a warning.")).to_be_visible()
    expect(page.locator(".warnings li")).to_contain_text(
        ["Line 103: 'sepal_length'", "'sepal_width': filled 1 missing"]
    )
    choose(page, "noted.csv", IRIS + b"Measured in May,,,,\n", "Choose a file to score")
    expect(page.locator(".warnings li", has_text="Measured in May")).to_have_count(1)


def test_hostile_names_stay_text_on_a_dark_phone(visit, server, name):
    column, label = "<img src=x onerror=alert(1)> it's $(id)", "<b>A</b>"
    frame = mixed_table().rename(columns={"size": column}).replace({"A": label, "B": label}).reset_index()
    page = visit(server, viewport={"width": 360, "height": 700}, color_scheme="dark")
    drop(page, **{name: as_csv(frame[:100]), "rest": as_csv(frame[100:])})
    expect(page.get_by_text("300 rows and 6 columns")).to_be_visible()
    unfold(page, "4 used, and not “index”")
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
    inspect(page, "phone")


def test_errors_and_cancelling(visit, server, name):
    page = visit(server)
    choose(page, name, bytes(range(256)))
    expect(page.get_by_role("alert")).to_contain_text("binary")
    inspect(page, "error")
    choose(page, name, noise(60_000))
    page.get_by_label("Label to predict").select_option("a")
    unfold(page, AIMS)
    page.get_by_label("Job").first.select_option("classification")
    expect(page.locator("label:has([aria-invalid]) + [role=alert]")).to_be_in_viewport()
    press(page, "Train")
    expect(page.get_by_role("alert")).to_have_count(1)
    assert server.get("/jobs", params={"model": name}).json()["total"] == 0
    inspect(page, "bad-label")
    page.get_by_label("Label to predict").select_option("label")
    press(page, "Train")
    expect(page.get_by_role("status")).to_have_text("tuning")
    inspect(page, "training")
    press(page, "Cancel")
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    assert server.get("/jobs", params={"model": name}).json()["items"][0]["status"] == "cancelled"


@in_both_browsers
@pytest.mark.slow
def test_a_job_outlives_lost_polls_and_a_reload(visit, start):
    server = start()
    long = server.submit(noise(), model="long", **ENDLESS).json()["id"]
    page = visit(server)
    lost = []
    page.route("**/jobs/*?wait*", lambda route: route.continue_() if lost else (lost.append(1), route.abort()))
    choose(page, "цветы", IRIS)
    press(page, "Train")
    expect(page.get_by_label("Model name")).to_be_focused()  # it was empty, in a closed section
    page.get_by_label("Model name").fill("flowers")
    page.get_by_label("Boundary").select_option("kernel=linear")  # only a quick job passes the long one
    press(page, "Train")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    page.evaluate("history.back()")
    expect(page.get_by_text("replaces version 1, which predicts “species”")).to_be_visible()
    page.reload()
    inspect(page, "jobs")
    press(page, "Stop")
    expect(page.locator(".jobs li", has_text="long")).to_contain_text("cancelled")
    assert (lost, server.job(long)["status"]) == ([1], "cancelled")


@in_both_browsers
def test_cancelling_while_the_reply_to_an_upload_is_slow(visit, server, name):
    page = visit(server)
    upload = hold(page, "**/train")
    choose(page, name, noise())
    press(page, "Train")
    press(page, "Cancel")
    upload().continue_()
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    assert server.get(f"/models/{name}").status_code == 404


def test_a_wrong_guess_is_mended_and_odd_rows_are_shown(visit, server, name):
    frame = mixed_table()[["size", "colour", "shop"]]
    page = visit(server)
    choose(page, name, as_csv(frame))
    page.get_by_label("Label to predict").select_option("shop")
    unfold(page, READING, AIMS)
    page.get_by_label("First row").select_option("false")
    expect(page.get_by_text("with no header")).to_be_visible()
    page.get_by_label("First row").select_option("true")
    expect(page.get_by_text("with a header")).to_be_visible()
    expect(page.get_by_label("Label to predict")).to_have_value("shop")
    page.get_by_label("Job").first.select_option("anomaly")
    expect(page.get_by_label("What matters")).to_contain_text("Flag the oddest 5%")
    press(page, "Train")
    choose(page, "later", as_csv(frame) + b"77,red,North\n", "Choose a file to score")
    expect(page.get_by_role("region", name="The oddest rows").locator("td").first).to_have_text("301")
    inspect(page, "anomaly")


def test_several_labels_and_a_quantile_are_shown(visit, server, name):
    page = visit(server)
    choose(page, name, as_csv(issues(120)))
    press(page, "Train")
    expect(page.get_by_role("heading", name="F1 over all labels")).to_be_visible()
    for column, value in {"a": "2", "b": "2", "c": "-2", "d": "-2"}.items():
        page.get_by_label(column, exact=True).fill(value)
    press(page, "Predict")
    expect(page.locator("form .headline")).to_have_text("bug, docs")
    server.train(as_csv(houses(200)), model=name, quantile=0.8)
    page.goto(page.url.partition(name)[0] + name)
    page.reload()
    expect(page.get_by_role("heading", name="Pinball loss")).to_be_visible()


def test_a_libsvm_form_offers_every_column(visit, server, name):
    page = visit(server)
    rows = (f"{k % 2} {1 + k}:1 {601 + k % 2}:1\n" for k in range(600))
    choose(page, f"{name}.txt", "".join(rows).encode())
    train_quickly(page)
    expect(page.get_by_role("spinbutton")).to_have_count(500)
    for label in "01":
        page.get_by_label("Further columns").fill(f"{601 + int(label)}:1")
        press(page, "Predict")
        expect(page.locator("form .headline")).to_have_text(label)


@in_both_browsers
def test_a_slow_or_lost_preview_takes_nothing_away(visit, server, name):
    page = visit(server)
    choose(page, name, as_csv(mixed_table().reset_index()))
    unfold(page, COLUMNS, AIMS, READING)
    page.get_by_label("Use index").check()
    expect(page.get_by_label("Type of index")).to_be_visible()
    preview = hold(page, "**/preview")
    page.get_by_label("Label to predict").select_option("shop")
    page.get_by_label("Model name").fill("half")
    preview().continue_()
    expect(page.get_by_text("2 classes: North, South")).to_be_visible()
    page.keyboard.type("-typed")
    expect(page.get_by_label("Model name")).to_have_value("half-typed")
    expect(page.get_by_label("Use index")).to_be_checked()

    preview = hold(page, "**/preview")
    page.get_by_label("Use size").uncheck()
    preview().abort()
    expect(page.get_by_role("alert")).to_contain_text("The service did not answer")
    press(page, "Try again")
    expect(page.get_by_role("alert")).to_have_count(0)

    page.get_by_label("Rows that belong together").select_option("colour")
    page.get_by_label("Separator").select_option("semicolon")
    expect(page.get_by_role("alert")).to_contain_text("one column")
    page.get_by_label("Separator").select_option("comma")
    expect(page.get_by_text("2 classes: North, South")).to_be_visible()
    expect(page.get_by_label("Use index")).to_be_checked()
    expect(page.get_by_label("Use size")).not_to_be_checked()
    expect(page.get_by_label("Rows that belong together")).to_have_value("colour")


def test_a_tick_keeps_its_place_and_a_second_enter_trains_once(visit, server, name):
    wide = pd.DataFrame(np.random.default_rng(0).random((60, 40)).round(3)).add_prefix("v")
    page = visit(server)
    choose(page, name, as_csv(wide.assign(label=["p", "q"] * 30)))
    unfold(page, COLUMNS, AIMS)
    box = page.get_by_label("Use v30")
    box.focus()
    place = box.bounding_box()
    page.keyboard.press("Space")
    expect(page.get_by_text("left out", exact=True)).to_be_visible()
    assert box.bounding_box() == place
    expect(box).to_be_focused()
    upload = hold(page, "**/train")
    page.get_by_label("Model name").press("Enter")
    page.keyboard.press("Enter")
    upload().continue_()
    expect(page.get_by_text("version 1, active")).to_be_visible()
    assert server.get("/jobs", params={"model": name}).json()["total"] == 1


def test_a_changed_file_and_one_class_are_named_as_the_cause(visit, server, tmp_path):
    page = visit(server)
    (path := tmp_path / "flowers.csv").write_bytes(IRIS)
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_text("100 rows and 5 columns")).to_be_visible()
    path.write_bytes(IRIS3)
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("The file has changed")
    choose(page, "one", IRIS.replace(b"versicolor", b"setosa"))
    expect(page.get_by_role("alert")).to_contain_text("only the class 'setosa'")
    expect(page.get_by_role("alert")).not_to_contain_text("sepal")
    press(page, "Job: Find odd rows")
    expect(page.get_by_text("It finds odd rows")).to_be_visible()
    expect(page.get_by_role("button", name="Train")).to_be_enabled()


def test_groups_and_time_hold_after_a_change_of_type(visit, server, name):
    frame = mixed_table(classes=2)
    frame["said"] = [
        f"visit {k} was {'fine' if label == 'A' else 'bad'}, we think" for k, label in enumerate(frame["label"])
    ]
    frame["floor"] = frame.index % 3
    frame["customer"] = [f"c{k // 6}" for k in frame.index]
    frame["day"] = pd.date_range("2024-01-01", periods=len(frame)).astype(str)
    page = visit(server)
    choose(page, name, as_csv(frame))
    unfold(page, COLUMNS)
    with page.expect_response("**/preview"):
        page.get_by_label("Type of floor").select_option("category")
    unfold(page, AIMS)
    page.get_by_label("Rows that belong together").select_option("customer")
    page.get_by_label("Rows in time order").select_option("day")
    expect(page.get_by_role("region", name="Columns").locator(".badge")).to_have_text(["label", "group"])
    page.get_by_label("What matters").select_option("Every class, however rare")
    press(page, "Train")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    model = server.get(f"/models/{name}").json()
    assert (model["split"]["group"], model["split"]["time"], model["metric"]) == (
        "customer",
        "day",
        "balanced_accuracy",
    )
    kinds = [(feature["name"], feature["type"]) for feature in model["features"][-3:]]
    assert kinds == [("said", "text"), ("floor", "category"), ("day", "date")]


def test_a_forecast_split_by_time_still_learns_from_its_dates(visit, server, name):
    days = pd.date_range("2024-01-01", periods=400)
    sales = pd.DataFrame({"day": days, "sold": 50 + days.day / 100 + 30 * (days.day_of_week > 4)})
    page = visit(server)
    choose(page, name, as_csv(sales))
    unfold(page, AIMS)
    press(page, "Rows in time order: By day")
    expect(page.get_by_text("Will you predict dates after")).to_have_count(0)
    unfold(page, COLUMNS)
    expect(page.get_by_label("Use day")).to_be_checked()
    press(page, "Train")
    expect(page.get_by_text("Typical error (RMSE)").first).to_be_visible()
    assert server.get(f"/models/{name}").json()["split"]["kind"] == "time"
    assert server.get("/accuracy", params={"model": name}).json()["rmse"] < 5


def test_by_default_the_service_chooses_and_says_what(visit, server, name):
    page = visit(server)
    frame = mixed_table(120)
    choose(page, name, as_csv(frame.drop(columns="label").assign(rating=frame["size"].round().clip(8, 12))))
    page.get_by_label("Label to predict").select_option("rating")
    expect(page.get_by_text("A quantity", exact=True)).to_be_visible()
    unfold(page, AIMS)
    page.get_by_label("Boundary").select_option("kernel=linear")
    expect(page.get_by_text("A quantity", exact=True)).to_be_visible()
    page.get_by_label("Boundary").select_option("auto=true")
    press(page, "Train")
    expect(page.get_by_text("It predicts 'rating' as a quantity")).to_be_visible()
    expect(page.get_by_text("The score is that of a fit of 96 rows")).to_be_visible()
    inspect(page, "auto")


@pytest.mark.slow
def test_a_stopped_service_is_told_and_a_cancel_waits_for_it(visit, start):
    server = start()
    page = visit(server)
    choose(page, "long", noise(60_000))
    press(page, "Train")
    expect(page.get_by_role("status")).to_have_text("tuning")
    server.kill()
    expect(page.get_by_role("alert")).to_contain_text("The service does not answer")
    expect(page.locator(".jobs")).to_be_hidden()
    press(page, "Cancel")
    expect(page.get_by_role("alert")).to_contain_text("will be cancelled")
    server.restart()
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()


@pytest.mark.parametrize("ending", ["xlsx", "parquet"])
def test_a_typed_file_trains_and_comes_back_in_its_own_format(visit, server, name, ending):
    frame = mixed_table()
    write, read = {"xlsx": ("to_excel", pd.read_excel), "parquet": ("to_parquet", pd.read_parquet)}[ending]

    def saved(table):
        getattr(table, write)(file := io.BytesIO(), index=False)
        return file.getvalue()

    page = visit(server)
    choose(page, f"{name}.{ending}", saved(frame))
    train_quickly(page)
    later = frame.assign(size=frame["size"].astype(str).mask(frame.index == 7, "wide"))
    with page.expect_download() as download:
        choose(page, f"later.{ending}", saved(later), "Choose a file to score")
    expect(page.get_by_text(f"later-scored.{ending}. 299 rows scored, 1 failed")).to_be_visible()
    expect(page.locator(".warnings li", has_text="'wide'")).to_be_visible()
    scored = read(io.BytesIO(download.value.path().read_bytes()))
    assert (scored["predicted_label"] == frame["label"]).mean() > 0.7
    assert until(lambda: server.get(f"/models/{name}/drift").json()["rows"]) == 299


@pytest.mark.slow
def test_a_large_file_trains_and_its_last_rows_count(visit, server, name, tmp_path):
    frame = mixed_table(1000, 2).dropna().assign(remark="a long, long remark " * 15)
    header, body = as_csv(frame).split(b"\n", 1)
    (path := tmp_path / f"{name}.csv").write_bytes(header + b"\n" + body * 200)
    assert path.stat().st_size > 47 * 2**20
    page = visit(server)
    page.locator("input[type=file]").set_input_files(path)
    expect(page.get_by_text("judged by a sample")).to_be_visible()
    train_quickly(page)
    expect(page.get_by_text("version 1, active")).to_be_visible()
    assert sum(server.get(f"/models/{name}").json()["rows"].values()) == 200 * len(frame)
    pink = b"9,pink,500,North,A,\n"
    path.write_bytes(header + b"\n" + pink + body * 200 + b"wide,red,1,North,A,\n" * 7043 + pink * 2)
    page.get_by_role("button", name="Choose a file to score").locator("+ input").set_input_files(path)
    expect(page.get_by_text(f"{200 * len(frame) + 3:,} rows scored, 7,043 failed, 3 with a warning")).to_be_visible()
    expect(page.locator(".warnings li", has_text="7,043 rows are like that")).to_contain_text("'size'")
    expect(page.locator(".warnings li", has_text="'colour'")).to_contain_text("3 rows are like that")
