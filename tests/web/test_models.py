"""A model's page, and the list of models."""

import codecs
import json
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.programs import program
from tests.service import IRIS, ROOT, SWAPPED_IRIS, as_csv, mixed_table
from tests.web.steps import COLUMNS, CUT_OFF, choose, in_both_browsers, inspect, press, unfold


def test_the_key_an_empty_service_and_rolling_back(visit, start):
    server = start(api_key="sesame")
    server.http.headers["Authorization"] = "Bearer sesame"
    page = visit(server, "/#/models")
    for key, hint in (("wrong", "kept in this tab"), ("sesame", "not accepted")):
        expect(page.get_by_role("dialog")).to_contain_text(hint)
        inspect(page, "key")
        page.get_by_role("textbox", name="API key").fill(key)
        press(page, "Continue")
    expect(page.get_by_text("No models yet")).to_be_visible()
    inspect(page, "empty")
    server.train(IRIS, kernel="rbf", test_size=0)
    server.train(SWAPPED_IRIS, activate="always")
    page.reload()
    page.once("dialog", lambda dialog: dialog.accept())  # one column tells these two species apart, like a leak
    press(page, "Roll back")
    expect(page.get_by_role("button", name="Promote")).to_be_visible()
    inspect(page, "versions")
    page.get_by_role("link", name="default").click()
    expect(page.get_by_text("version 1, active")).to_be_visible()
    expect(page.get_by_text("The curved boundary is drawn straight")).to_be_visible()
    inspect(page, "kernel")


@pytest.mark.slow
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


def test_text_a_threshold_a_roll_back_and_deleting(visit, server, name):
    frame = mixed_table(classes=2)
    frame["said"] = [
        f"a {'lovely' if label == 'A' else 'dreadful'} visit, no. {k}" for k, label in enumerate(frame["label"])
    ]
    frame["floor"] = frame.index % 3
    page = visit(server)
    choose(page, name, as_csv(frame))
    unfold(page, COLUMNS)
    expect(page.get_by_label("Type of said")).to_have_value("text")
    with page.expect_response("**/preview"):
        page.get_by_label("Type of floor").select_option("category")
    press(page, "Train")
    page.locator("textarea").fill("a Dreadful visit")
    press(page, "Predict")
    expect(page.locator("mark.second", has_text="Dreadful")).to_be_visible()
    assert (
        len(set(page.locator("mark").evaluate_all("(all) => all.map((one) => getComputedStyle(one).background)"))) > 1
    )
    assert "version=" not in page.locator(".command code").inner_text()
    assert [f["type"] for f in server.get(f"/models/{name}").json()["features"]][-2:] == ["text", "category"]
    inspect(page, "text")
    page.locator("textarea").fill("another")
    expect(page.locator("form .headline")).to_have_count(0)
    report = server.get("/accuracy", params={"model": name}).json()
    flagged = sum(row[report["classes"].index(report["positive"])] for row in report["confusion"])
    expect(page.get_by_text(f"As it is now, it flags {flagged} of 60 rows")).to_be_visible()
    expect(page.get_by_role("button", name="Serve this threshold")).to_be_disabled()
    page.get_by_role("slider", name="Threshold").press("Home")
    expect(page.get_by_text("It finds 100.0% of the")).to_be_visible()
    page.get_by_role("button", name="Serve this threshold").dblclick()
    expect(page.get_by_text("version 2, active")).to_be_visible()
    recall = server.get("/accuracy", params={"model": name}).json()["per_class"][report["positive"]]["recall"]
    expect(page.get_by_text(f"Finds {recall:.1%} of “{report['positive']}”").first).to_be_visible()
    expect(page.get_by_role("heading", name="Average precision")).to_be_visible()
    press(page, "Predict")
    expect(page.get_by_text(f"This version says {report['positive']} from a chance of")).to_be_visible()
    assert server.get(f"/models/{name}/versions").json()["total"] == 2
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
    inspect(page, "regression")
    assert download.value.suggested_filename == "prices-scored.csv"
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
    sheet = pd.read_excel(tmp_path / "scored.xlsx", engine="openpyxl")
    assert {shop.lstrip("'") for shop in sheet["shop"]} == {"Zoë", "=1+1"}
    assert sheet["predicted_value"].corr(frame["size"]) > 0.7

    with page.expect_download() as download:
        press(page, "Export this version")
    choose(page, "newer", as_csv(frame[:200]), "Retrain on a file")
    expect(page.get_by_text("of newer.csv.")).to_be_visible()
    page.goto(f"{server.url}/#/models")
    page.get_by_text("Import a model").click()
    page.get_by_label("Import as").fill(f"{name}-copy")
    choose(page, "moved.model", download.value.path().read_bytes(), "Choose its file")
    expect(page.get_by_text("version 1, not active")).to_be_visible()


def test_a_retrained_model_with_no_score_is_served_if_the_user_agrees(visit, server, name):
    table = as_csv(mixed_table().drop(columns="label"))
    server.train(table, model=name, task="anomaly")
    page = visit(server, f"/#/models/{name}")
    page.once("dialog", lambda dialog: dialog.accept())
    choose(page, "newer", table, "Retrain on a file")
    expect(page.get_by_text("of newer.csv.")).to_be_visible()
    assert server.get(f"/models/{name}").json()["version"] == 2


@in_both_browsers
@pytest.mark.slow
def test_a_category_picker_offers_every_value_and_a_gap(visit, server, name):
    server.train(as_csv(mixed_table()), model=name)
    page = visit(server, f"/#/models/{name}")
    expect(page.get_by_role("combobox", name="shop").locator("option")).to_have_text(["North", "South"])
    for colour, sent in (("green", "green"), ("(not known)", None)):
        page.get_by_role("combobox", name="colour").select_option(label=colour)
        expect(page.locator("form .headline")).to_have_count(0)
        press(page, "Predict")
        row = json.loads(page.locator(".command code").inner_text().split("'")[-2])
        assert row["colour"] == sent
        expect(page.locator("form .headline")).to_have_text(server.predict(row, model=name).json()["label"])


def test_many_long_classes_and_a_split_vote_can_be_read_on_a_phone(visit, server, name):
    rng = np.random.default_rng(0)
    labels = [f"a_rather_long_class_name_{k % 26:02}" for k in range(1300)]
    frame = pd.DataFrame(rng.standard_normal((1300, 3)).round(2), columns=["a", "b", "c"])
    server.train(as_csv(frame.assign(label=labels)), model=name)
    replies = server.predict({"instances": frame.to_dict("records")}, model=name).json()["predictions"]
    split = next(row for row, reply in enumerate(replies) if reply["score"] < 0)
    page = visit(server, f"/#/models/{name}", viewport={"width": 360, "height": 700})
    worst = server.get("/accuracy", params={"model": name}).json()["confusions"][0]
    expect(page.get_by_role("region", name="Worst confusions").locator("td").nth(2)).to_have_text(str(worst["count"]))
    for column, value in frame.iloc[split].items():
        page.get_by_label(column, exact=True).fill(str(value))
    press(page, "Predict")
    expect(page.get_by_text(f"The vote was split: {replies[split]['label']} won")).to_be_visible()
    inspect(page, "many-classes")
    assert page.locator("html, .card, .pair .scroll, .name, .meter, .fields").evaluate_all(CUT_OFF) == []


def test_a_verdict_ends_with_a_promotion_and_a_failed_request_hides_only_its_part(visit, server, name):
    table = as_csv(mixed_table(600))
    server.train(table, model=name)
    page = visit(server, f"/#/models/{name}")
    choose(page, "same", table, "Retrain on a file")
    expect(page.get_by_role("heading", name="Why it is not being served")).to_be_visible()
    press(page, "Promote")
    expect(page.get_by_text("version 2, active")).to_be_visible()
    expect(page.get_by_role("heading", name="Why it is not being served")).to_have_count(0)
    page.route(f"**/models/{name}/versions*", lambda route: route.abort())
    page.get_by_role("link", name="Models").click()
    expect(page.get_by_role("alert")).to_have_count(1)
    expect(page.get_by_role("region", name="Versions of default")).to_be_visible()


def test_long_names_and_eight_classes_are_in_view(visit, server, name):
    rng = np.random.default_rng(0)
    stem = "how_satisfied_were_you_with_the_service_that_you_had_in_the_last_"
    frame = pd.DataFrame(rng.standard_normal((400, 2)).round(2), columns=[f"{stem}week", f"{stem}year"])
    ranks = pd.qcut(frame.sum(axis=1), 8, labels=False)
    server.train(as_csv(frame.assign(label=[f"department {rank}" for rank in ranks])), model=name, note="word " * 60)
    long = [f"{'a_very_long_label_' * 8}{rank}" if rank % 2 else "short" for rank in ranks]
    server.train(as_csv(frame.assign(label=long)), model=name)
    for version in (1, 2):
        page = visit(server, f"/#/models/{name}/{version}")
        press(page, "Predict")
        expect(page.locator("form .headline")).to_be_visible()
        # The second model cannot tell its mixed-up classes apart, and must not draw the solver's noise.
        expect(page.locator(".bars .name")).to_have_count(2 if version == 1 else 0)
        inspect(page, f"long-names-{version}")
        assert page.locator("html, .card, .scroll, .name, label").evaluate_all(CUT_OFF) == []
        assert min(page.locator("td.name").evaluate_all("(all) => all.map((one) => one.offsetWidth)")) > 80
