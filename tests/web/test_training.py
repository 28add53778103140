"""From a file to a model, on the page."""

import json
import subprocess

import numpy as np
import pandas as pd
from playwright.sync_api import expect

from tests.samples import houses, issues
from tests.service import ENDLESS, IRIS, IRIS3, as_csv, mixed_table, noise
from tests.web.steps import choose, hold, in_both_browsers, press, snap


@in_both_browsers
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
    for column, value in (("petal_length", "1.2"), ("petal_width", "0.2")):
        page.get_by_label(column).clear()
        page.keyboard.type(value)
    page.keyboard.press("Enter")
    expect(page.locator("form .headline")).to_have_text("setosa")
    snap(page, "result")
    choose(page, "flowers.2026.12.csv", IRIS + b"5,,1,0.2,setosa\nwide,3,1,0.2,setosa\n", "Choose a file to score")
    expect(page.get_by_text("flowers.2026.12-scored.csv. 101 rows scored, 1 failed, 1 with a warning.")).to_be_visible()
    expect(page.locator(".warnings li")).to_contain_text(["Line 103: 'sepal_length'", "'sepal_width': filled 1 gap"])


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
    press(page, "Train")
    expect(page.get_by_role("status")).to_have_text("tuning")
    snap(page, "training")
    press(page, "Cancel")
    expect(page.get_by_text("Training was cancelled.")).to_be_visible()
    assert server.get("/jobs", params={"model": name}).json()["items"][0]["status"] == "cancelled"


@in_both_browsers
def test_a_job_outlives_lost_polls_and_a_reload(visit, start):
    server = start()
    long = server.submit(noise(), model="long", **ENDLESS).json()["id"]
    page = visit(server)
    lost = []
    page.route("**/jobs/*?wait*", lambda route: route.continue_() if lost else (lost.append(1), route.abort()))
    choose(page, "цветы", IRIS)
    expect(page.get_by_label("Model name")).to_have_value("")
    page.get_by_label("Model name").fill("flowers")
    page.get_by_label("Boundary").select_option("linear")  # only a quick job passes the long one
    press(page, "Train")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    page.goto(server.url)
    choose(page, "flowers", IRIS)
    expect(page.get_by_text("replaces version 1, which predicts “species”")).to_be_visible()
    snap(page, "jobs")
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
    page.get_by_text("Not read as it should be?").click()
    page.get_by_label("First row").select_option("false")
    expect(page.get_by_text("with no header")).to_be_visible()
    page.get_by_label("First row").select_option("true")
    page.get_by_label("Job").first.select_option("anomaly")
    expect(page.get_by_label("What matters")).to_have_value("Flag the oddest 5%")
    press(page, "Train")
    choose(page, "later", as_csv(frame) + b"77,red,North\n", "Choose a file to score")
    expect(page.get_by_role("region", name="The oddest rows").locator("td").first).to_have_text("301")
    snap(page, "anomaly")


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


def test_a_libsvm_file_trains_and_predicts(visit, server, name):
    page = visit(server)
    choose(page, f"{name}.txt", "".join(f"{k % 2} 1:{k % 2 + k / 100} 3:{k % 5}\n" for k in range(60)).encode())
    press(page, "Train")
    page.get_by_label("x1", exact=True).fill("1.4")
    press(page, "Predict")
    expect(page.locator("form .headline")).to_have_text("1")


@in_both_browsers
def test_a_slow_or_lost_preview_takes_nothing_away(visit, server, name):
    page = visit(server)
    choose(page, name, as_csv(mixed_table().reset_index()))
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
    expect(page.get_by_role("button", name="Train")).to_be_hidden()


def test_a_tick_keeps_its_place_and_a_second_enter_trains_once(visit, server, name):
    wide = pd.DataFrame(np.random.default_rng(0).random((60, 40)).round(3)).add_prefix("v")
    page = visit(server)
    choose(page, name, as_csv(wide.assign(label=["p", "q"] * 30)))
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
    expect(page.get_by_role("button", name="Train")).to_be_visible()
    path.write_bytes(IRIS3)
    press(page, "Train")
    expect(page.get_by_role("alert")).to_contain_text("The file has changed")
    choose(page, "one", IRIS.replace(b"versicolor", b"setosa"))
    expect(page.locator(".warnings")).to_contain_text("only the class 'setosa'")
    expect(page.locator(".warnings")).to_contain_text("“Job: Find odd rows”")
    expect(page.locator(".warnings")).not_to_contain_text("sepal")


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
    with page.expect_response("**/preview"):
        page.get_by_label("Type of floor").select_option("category")
    page.get_by_text("Groups, time and serving").click()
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
    page.get_by_text("Groups, time and serving").click()
    page.get_by_label("Rows in time order").select_option("day")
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
    page.get_by_label("Boundary").select_option("linear")
    expect(page.get_by_text("5 classes")).to_be_visible()
    page.get_by_label("Boundary").select_option("")
    press(page, "Train")
    expect(page.get_by_text("It predicts 'rating' as a quantity")).to_be_visible()
    expect(page.get_by_text("The score is that of a fit of 96 rows")).to_be_visible()
    snap(page, "auto")
