"""A model in use, on the page: sure answers, labels, drift, the shadow, keys and the history."""

import io
import re
import sys
import time
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.service import FLOWER, IRIS, as_csv, mixed_table, until
from tests.web.steps import AIMS, CUT_OFF, READING, choose, inspect, press, train_quickly, unfold

CLOCK = "import time; now = time.time; time.time = lambda: now() - {ago}; from svm_service.cli import cli; cli()"
POINTS = "(canvas) => Chart.getChart(canvas).data.datasets[0].data"


def test_sure_answers_segments_effects_doubtful_labels_and_the_card(visit, server, name):
    frame = mixed_table(3000)
    frame.insert(0, "ticket_id", "T" + frame.index.astype(str))
    clearest = frame["size"].idxmax()
    frame.loc[clearest, "label"] = "A"
    page = visit(server)
    choose(page, name, as_csv(frame))
    unfold(page, AIMS)
    page.get_by_label("Break the score down").select_option("shop")
    unfold(page, AIMS)
    train_quickly(page)
    expect(page.get_by_role("region", name="Segments").locator("tbody tr")).to_have_count(2)
    page.get_by_label("With the column").select_option("size")
    effects = server.get(f"/models/{name}/effects", params={"column": "size"}).json()["effects"]
    drawn = page.get_by_role("img", name="against size").evaluate(POINTS)
    assert np.allclose([point["y"] / 100 for point in drawn], effects)
    page.get_by_label("With the column").select_option("colour")
    expect(page.get_by_role("region", name="Effect of colour")).to_contain_text("green")

    unfold(page, "Doubtful labels", "Sure answers")
    first = page.get_by_role("region", name="Doubtful labels").locator("tbody tr").first
    expect(first.locator("td")).to_contain_text([f"Line {clearest + 2}", f"T{clearest}", "A", "C"])
    choose(page, "inbox", as_csv(frame.drop(columns="label")[:50]), "Pick from a file")
    expect(page.get_by_text("Label these rows of data, best first")).to_be_visible()
    with page.expect_download() as download:
        press(page, "Download its card")
    assert name in download.value.path().read_text()

    slider = page.get_by_role("slider", name="Sure cut")
    slider.fill("4")
    press(page, "Serve this sure cut")
    expect(page.get_by_text("As it is now, with 90.0% promised")).to_be_visible()
    slider.fill(str(int(slider.get_attribute("max")) // 2))
    promised, share = map(float, re.findall(r"([\d.]+)%", page.get_by_text("To promise").inner_text())[:2])
    inspect(page, "in-use")
    press(page, "Serve this sure cut")
    expect(page.get_by_text(f"As it is now, with {promised}% promised")).to_be_visible()
    assert abs(100 * server.get("/accuracy", params={"model": name}).json()["sure_share"] - share) < 3
    page.get_by_role("spinbutton", name="size").fill("17")
    press(page, "Predict")
    expect(page.get_by_text(re.compile("It is sure. On|not sure of this answer"))).to_be_visible()
    server.post(f"/predict?model={name}&id_column=ticket_id", files={"file": as_csv(frame[:300])}).raise_for_status()
    choose(page, "truth", as_csv(frame[:300].rename(columns={"ticket_id": "id"})[["id", "label"]]), "Send true labels")
    expect(page.locator(".card", has_text="Live score")).to_contain_text("Sure answers that were right")


def test_the_card_fits_a_phone(visit, server, name):
    server.train(as_csv(mixed_table(600, classes=2)), model=name, by="shop,size", metric="roc_auc")
    page = visit(server, f"/models/{name}/card", viewport={"width": 390, "height": 800})
    expect(page.get_by_role("columnheader", name="False negative rate")).to_be_attached()
    assert page.locator("html, figure, figure table").evaluate_all(CUT_OFF) == []


def test_labels_under_other_names_after_a_reload_and_for_an_earlier_version(visit, server, name):
    frame = mixed_table()
    server.train(as_csv(frame), model=name)
    moved = frame.assign(size=frame["size"] + 4, ticket=frame.index)
    with pd.ExcelWriter(workbook := io.BytesIO(), engine="openpyxl") as writer:
        frame.to_excel(writer, sheet_name="Past", index=False)
        moved.to_excel(writer, sheet_name="New", index=False)
    page = visit(server, f"/#/models/{name}")
    page.get_by_label("Column of ids").fill("ticket")
    unfold(page, READING)
    page.get_by_label("Sheet").fill("New")
    choose(page, "rows.xlsx", workbook.getvalue(), "Choose a file to score")
    expect(page.get_by_text("'size': values").first).to_be_visible()
    unfold(page, "Every column")
    expect(page.get_by_role("region", name="Drift by column").locator("tbody tr")).to_have_count(5)
    server.train(as_csv(frame), model=name)
    page.reload()
    choose(page, "truth", as_csv(moved[["ticket", "label"]][:100]), "Send true labels")
    expect(page.get_by_text("Version 1 made 100 predictions with feedback")).to_be_visible()
    truth = moved[["label", "ticket"]].set_axis(["outcome", "case"], axis=1)
    choose(page, "truth", as_csv(truth), "Send true labels")
    page.get_by_label("The ids are in").select_option("case")
    page.get_by_label("The true labels are in").select_option("outcome")
    inspect(page, "labels")
    press(page, "Send")
    page.get_by_text("made 300 predictions").get_by_role("link").click()
    accuracy = server.post(f"/accuracy?model={name}", files={"file": as_csv(moved)}).json()["accuracy"]
    expect(page.get_by_text(f"Accuracy {accuracy:.1%}, on 300 predictions with feedback")).to_be_visible()


def test_an_anomaly_model_is_scored_by_labels_of_ones_own(visit, server, name):
    frame = mixed_table().dropna()[["size", "weight"]]
    server.train(as_csv(frame), model=name, task="anomaly")
    later = frame.assign(id=frame.index, size=frame["size"].mask(frame.index < 10, 40))
    server.post(f"/predict?model={name}&id_column=id", files={"file": as_csv(later)}).raise_for_status()
    page = visit(server, f"/#/models/{name}")
    truth = pd.DataFrame({"id": frame.index, "label": np.where(frame.index < 10, "fraud", "fine")})
    choose(page, "truth", as_csv(truth), "Send true labels")
    press(page, "Your label for odd rows")
    page.keyboard.type("fraud\n")
    expect(page.get_by_text(f"ROC AUC 1, on {len(frame)} predictions")).to_be_visible()


@pytest.mark.slow
def test_charts_cover_several_days(visit, start):
    frame = mixed_table().assign(id=range(300))
    server = start()
    server.train(as_csv(frame.drop(columns="id")))
    today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    days = [today - timedelta(days=ago) for ago in (4, 3)]
    for number, day in enumerate(days):
        moved_clock = CLOCK.format(ago=time.time() - day.timestamp() - 3600)
        earlier = start("--no-worker", command=[sys.executable, "-c", moved_clock])
        rows = frame.assign(id=frame["id"] + 300 * number, size=frame["size"] + 4 * number)
        earlier.post("/predict?id_column=id", files={"file": as_csv(rows)}).raise_for_status()
        earlier.post("/models/default/feedback", files={"file": as_csv(rows[["id", "label"]])}).raise_for_status()
        earlier.stop()
    page = visit(server, "/#/models/default")
    for title, is_rising in (("Largest distance from training", True), ("Accuracy", False)):
        first, second = page.get_by_role("img", name=f"{title} against time").evaluate(POINTS)
        assert [first["x"], second["x"]] == [1000 * day.timestamp() for day in days]
        assert (second["y"] > first["y"]) == is_rising
    expect(page.get_by_text("On some days the rows had drifted")).to_be_visible()
    page.get_by_label("Period").select_option("The last 7 days")
    expect(page.get_by_text("600 rows in that time")).to_be_visible()
    inspect(page, "days")


def test_a_broken_table_is_held_back_and_its_version_can_shadow(visit, server, name):
    frame = mixed_table(1200)
    server.train(as_csv(frame[:600]), model=name)
    page = visit(server, f"/#/models/{name}")
    choose(page, "grams", as_csv(frame.assign(weight=1000 * frame["weight"])[600:]), "Retrain on a file")
    expect(page.get_by_text("version 2, not active")).to_be_visible()
    page = visit(server, f"/#/models/{name}/2")
    expect(page.locator(".card", has_text="Why it is not being served").locator(".warnings")).to_contain_text(
        "'weight'"
    )
    inspect(page, "held-back")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        press(page, "Promote")
    assert "'weight'" in asked.value.message
    press(page, "Shadow")
    expect(page.get_by_text("has answered no live row")).to_be_visible()
    rows = frame[:200].assign(id=range(200))
    server.post(f"/predict?model={name}&id_column=id", files={"file": as_csv(rows)}).raise_for_status()
    server.post(f"/models/{name}/feedback", files={"file": as_csv(rows[["id", "label"]])}).raise_for_status()
    until(lambda: server.get(f"/models/{name}/shadow").json()["labelled"] == 200)
    report = server.get(f"/models/{name}/shadow").json()
    scores = page.get_by_role("region", name="Live scores").locator("td:last-child")
    expect(scores).to_have_text([f"{report[side]['metric_value']:.1%}" for side in ("active", "shadow")])
    press(page, "End the shadow")
    expect(page.get_by_role("button", name="Delete", exact=True)).to_be_visible()
    unfold(page, "History")
    expect(page.get_by_role("region", name="History").locator("tbody tr").first).to_contain_text("'shadow'")


def test_keys_are_made_used_and_revoked_and_the_history_says_by_whom(visit, start):
    server = start("--demo", api_key="sesame")
    page = visit(server, "/#/keys")
    page.get_by_role("textbox", name="API key").fill("sesame")
    press(page, "Continue")
    page.get_by_label("Whose it is").fill("helpdesk")
    page.get_by_label("It may").select_option("write")
    press(page, "Make the key")
    key = {"Authorization": f"Bearer {page.locator('.command code').inner_text()}"}
    expect(page.get_by_role("region", name="Keys")).to_contain_text("helpdesk")
    inspect(page, "keys")
    assert server.submit(IRIS, 100, key, note="<b>spring</b>").json()["status"] == "succeeded"
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Revoke")
    expect(page.get_by_text("only the keys in the service's settings")).to_be_visible()
    until(lambda: server.post("/predict", json=FLOWER, headers=key).status_code == 401)
    page.get_by_role("link", name="History").click()
    expect(page.locator("tr", has_text="<b>spring</b>").first).to_contain_text("helpdesk")
    inspect(page, "history")
    program = server.post("/keys", json={"name": "shop", "role": "predict"}, headers={"Authorization": "Bearer sesame"})
    press(page, "Sign out")
    page.get_by_role("textbox", name="API key").fill(program.json()["key"])
    press(page, "Continue")
    expect(page.get_by_text("This page needs one that may read")).to_be_visible()
    assert page.evaluate("sessionStorage.length") == 0
