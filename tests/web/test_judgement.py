"""The page never shows a bad model as a good one, or an answer that seems to contradict itself."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.samples import rare_table, skewed
from tests.service import IRIS, IRIS3, SWAPPED_IRIS, as_csv, codes, mixed_table
from tests.web.steps import choose, inspect, press, train_quickly

BESIDE_THE_SCORE = ".headline + .warnings"


def rentals():
    rng = np.random.default_rng(0)
    warmth = rng.uniform(0, 30, 400).round(3)
    casual, registered = rng.poisson(5 + warmth), rng.poisson(60 + 3 * warmth) * rng.integers(1, 3, 400)
    columns = {"warmth": warmth, "casual": casual, "registered": registered}
    return as_csv(pd.DataFrame({"index": range(400), **columns, "rented": casual + registered}))


def features(server, name):
    return [feature["name"] for feature in server.get(f"/models/{name}").json()["features"]]


def test_a_leak_is_told_before_training_and_beside_the_score(visit, server, name):
    page = visit(server)
    choose(page, name, rentals())
    expect(page.get_by_text("nearly gives the target away")).to_be_in_viewport()
    inspect(page, "leak-before")
    press(page, "Train")
    expect(page.get_by_text("version 1, active, in doubt")).to_be_visible()
    expect(page.locator(f"{BESIDE_THE_SCORE} li")).to_contain_text(["nearly gives the target away"])
    expect(page.get_by_text("'index'")).to_be_hidden()
    inspect(page, "leak-after")
    page.get_by_role("button", name="Train without").dblclick()
    expect(page.get_by_text("version 2, active", exact=True)).to_be_visible()
    assert features(server, name) == ["warmth"]
    assert server.get("/jobs", params={"model": name}).json()["total"] == 2


def test_a_leak_is_left_out_before_training_or_after_a_reload(visit, server, name):
    page = visit(server)
    choose(page, name, rentals())
    page.get_by_role("button", name="Leave out").click()
    expect(page.get_by_text("nearly gives the target away")).to_have_count(0)
    train_quickly(page)
    expect(page.get_by_text("version 1, active", exact=True)).to_be_visible()
    assert features(server, name) == ["warmth"]
    server.train(rentals(), model=name, target="rented", task="regression")
    page = visit(server, f"/#/models/{name}")
    choose(page, name, rentals(), page.get_by_role("button", name="Train without").inner_text())
    expect(page.get_by_text("version 3, active", exact=True)).to_be_visible()
    press(page, "Find the best")
    expect(page.get_by_text("Curved (blended) boundary")).to_be_visible()
    assert features(server, name) == ["warmth"]


@pytest.mark.parametrize("labels", [["p", "q"], ["p", "q", "r"], np.arange(500) / 7])
def test_a_lucky_score_on_noise_is_in_doubt(visit, server, name, labels):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.standard_normal((300, 3)).round(3), columns=list("abc"))
        job = server.train(as_csv(frame.assign(label=rng.choice(labels, 300))), model=name, loss="squared")
        if not job["warnings"]:
            break
    assert job["warnings"] == []
    page = visit(server, f"/#/models/{name}")
    expect(page.locator(BESIDE_THE_SCORE)).to_contain_text("hardly better than guessing")
    expect(page.locator("tr", has_text="active").get_by_text("in doubt")).to_be_visible()


def test_a_training_score_is_doubted(visit, server, name):
    varied = mixed_table(300)
    files = {"file": as_csv(varied), "test_file": as_csv(varied)}
    server.post("/train", files=files, data={"model": name, "wait": 120}).raise_for_status()
    expect(visit(server, f"/#/models/{name}").locator(BESIDE_THE_SCORE)).to_contain_text("a training score")


def test_an_answer_that_is_not_the_likeliest_is_explained(visit, server, name):
    frame = mixed_table(1500)[["size", "weight"]].dropna()
    is_rare = frame["size"] + np.random.default_rng(0).normal(0, 2, len(frame)) > 13.5
    table = as_csv(frame.assign(left=np.where(is_rare, "yes", "no")))
    server.train(table, model=name, class_weight="balanced")
    page = visit(server, f"/#/models/{name}")
    page.get_by_role("spinbutton", name="size").fill("11.8")
    press(page, "Predict")
    expect(page.get_by_text("It answers “yes” although “no” is likelier. It was trained to count")).to_be_visible()
    expect(page.locator("form .meter").first).to_contain_text("yes")
    server.post(f"/models/{name}/threshold", json={"threshold": 0.6}).raise_for_status()
    page.reload()
    page.get_by_role("spinbutton", name="size").fill("11.8")
    press(page, "Predict")
    expect(page.locator("form .headline")).to_have_text("no")
    end, line = map(float, re.findall(r"at (-?[\d.]+\d)", page.get_by_text("It ends at").inner_text()))
    assert 0 < end < line
    inspect(page, "threshold")


@pytest.mark.parametrize(("level", "error"), [(101, 0.02), (0.0004, 0.00001)])
def test_digits_follow_the_error(visit, server, name, level, error):
    rng = np.random.default_rng(0)
    a, b, noise = rng.standard_normal((3, 300))
    server.train(as_csv(pd.DataFrame({"a": a, "b": b, "price": level + error * (3 * a + b + noise)})), model=name)
    page = visit(server, f"/#/models/{name}")
    for column in "ab":
        page.get_by_role("spinbutton", name=column).fill("1")
    press(page, "Predict")
    low, high = map(float, re.findall(r"[\d.]+\d", page.get_by_text("Nine times in ten").inner_text()))
    assert (low, high) == pytest.approx((level + (4 - 1.645) * error, level + (4 + 1.645) * error), abs=error / 2)
    bars = [float(text) for text in page.locator(".bars .number").all_inner_texts()]
    assert bars == pytest.approx([3 * error, error], rel=0.25)


def test_a_promotion_that_would_break_callers_is_asked_about(visit, server, name):
    server.train(IRIS, model=name)
    server.train(IRIS3.replace(b"sepal_width", b"stem"), model=name, activate="never")
    page = visit(server, f"/#/models/{name}")
    with page.expect_event("dialog") as asked:
        page.once("dialog", lambda dialog: dialog.dismiss())
        press(page, "Promote")
    assert "also needs “stem”, and does not use “sepal_width”, and may answer “virginica”" in asked.value.message
    assert server.get(f"/models/{name}").json()["version"] == 1
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Promote")
    expect(page.get_by_text("version 2, active")).to_be_visible()


def test_the_form_and_its_curl_line_agree_after_a_change_elsewhere(visit, server, name):
    server.train(IRIS, model=name)
    page = visit(server, f"/#/models/{name}")
    expect(page.get_by_text("version 1, active")).to_be_visible()
    server.train(SWAPPED_IRIS, model=name, activate="always")
    press(page, "Predict")
    reply = subprocess.check_output(f"{page.locator('.command code').inner_text()} -s", shell=True, text=True)
    assert f'"label":"{page.locator("form .headline").inner_text()}"' in reply
    expect(page.get_by_text("version 1, not active")).to_be_visible()
    press(page, "Show the active version")
    expect(page.get_by_text("version 2, active")).to_be_visible()


def test_a_placeholder_is_told_before_training_and_can_be_mended_after(visit, server, name):
    frame = mixed_table().fillna({"weight": -9999})
    page = visit(server)
    choose(page, name, as_csv(frame))
    expect(page.get_by_text("'weight' is -9999")).to_be_in_viewport()
    train_quickly(page)
    page.get_by_text("from training").click()
    press(page, "Keep it as a number")
    expect(page.get_by_text("version 2, active", exact=True)).to_be_visible()
    assert "possible_placeholder" not in codes(server.get(f"/models/{name}").json())


@pytest.mark.parametrize(
    ("table", "usual", "remedy", "option"),
    [
        (rare_table(), {"class_weight": "none"}, "Find 80% of them", "min_recall"),
        (skewed("costs")[0], {"loss": "hinge"}, "Predict the mean", "loss"),
    ],
    ids=["rare", "skewed"],
)
def test_advice_beside_the_score_has_its_button(visit, server, name, table, usual, remedy, option):
    server.train(as_csv(table), model=name, budget=5, **usual)
    page = visit(server, f"/#/models/{name}")
    choose(page, name, as_csv(table), remedy)
    expect(page.get_by_text("version 2, active", exact=True)).to_be_visible()
    assert server.get(f"/models/{name}").json()["given"][option]
