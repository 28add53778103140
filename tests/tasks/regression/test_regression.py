import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVR

from svm_service.errors import BadData
from tests.samples import houses
from tests.tabular import accuracy, answers, fit, messages, plane, predict


def test_a_continuous_target_is_regression_in_its_own_units():
    frame = houses()
    model = fit(frame, test_size=0)
    X = (frame[["area", "age"]] - frame[["area", "age"]].mean()) / frame[["area", "age"]].std(ddof=0)
    mean, deviation = frame["price"].mean(), frame["price"].std(ddof=0)
    peer = SVR(kernel="linear", tol=1e-6).fit(X, (frame["price"] - mean) / deviation)
    assert answers(model, frame, "value") == pytest.approx(peer.predict(X) * deviation + mean, rel=1e-3)
    assert plane(model)[0, 0] == pytest.approx(2000, rel=0.02)
    written = fit(frame.assign(price=frame["price"].map("${:,.2f}".format)), test_size=0)
    assert plane(written) == pytest.approx(plane(model))


def test_intervals_cover_and_widen_where_errors_are_larger():
    model, later = fit(houses()), houses(4000, seed=1)
    low, high = np.array(answers(model, later, "interval", interval=0.9)).T
    is_inside, is_old = (low <= later["price"]) & (later["price"] <= high), later["age"] > 50
    assert 0.87 < is_inside[is_old].mean() < 0.94
    assert 0.86 < is_inside[~is_old].mean() < 0.95
    assert (high - low)[is_old].mean() > 2 * (high - low)[~is_old].mean()
    report = accuracy(model, later)
    errors = answers(model, later, "value") - later["price"]
    assert (report["rmse"], report["mae"]) == pytest.approx([np.sqrt((errors**2).mean()), errors.abs().mean()])
    assert report["r2"] == pytest.approx(1 - (errors**2).mean() / later["price"].var(ddof=0))
    assert report["coverage"] == pytest.approx(is_inside.mean())
    with pytest.raises(BadData, match="at most"):
        predict(model, later[:1], interval=0.99999)


def test_warnings_about_the_target():
    frame = houses(300)
    parts = frame.assign(land=(0.4 * frame["price"] + 90 * frame["age"] ** 1.5).round(2))
    parts["building"] = parts["price"] - parts["land"]
    leak = messages(fit(parts, target="price").facts.warnings, "possible_leak")
    assert ("'land'" in leak, "'building'" in leak) == (True, True)
    assert not messages(fit(frame).facts.warnings, "possible_leak")
    rounded = frame.assign(price=(frame["price"] / 20_000).round().astype(int) * 20_000)
    assert fit(rounded).task.name == "regression"
    assert "task=regression" in messages(fit(rounded, task="classification").facts.warnings, "numeric_classes")


def test_a_totals_row_with_no_label_is_skipped_and_a_far_price_is_named():
    area = np.random.default_rng(0).uniform(30, 200, 300).round(1)
    table = pd.DataFrame({"area": area, "price": (2500 * area + 9000 * np.sin(area)).round(2)})
    summed = fit(pd.concat([table, table.sum().to_frame().T]), target="price")
    assert summed.held_out.rmse == pytest.approx(fit(table, target="price").held_out.rmse, rel=0.01)
    assert "Line 302" in messages(summed.facts.warnings, "totals_skipped")
    clean = accuracy(summed, table)
    for parts in ([table, table.sum().to_frame().T], [table.sum().to_frame().T, table]):
        report = accuracy(summed, pd.concat(parts))
        assert (report["total"], report["rmse"]) == (300, pytest.approx(clean["rmse"]))
        assert "skipped" in messages(report["warnings"], "totals_skipped")
        assert fit(table, test_file=pd.concat(parts), target="price").held_out.total == 300
    long = pd.concat([table] * 1000)
    assert accuracy(summed, pd.concat([long, long.sum().to_frame().T]))["total"] == len(long)
    table.loc[7, "price"] = 99_999_999
    assert "Line 9: 'price' is 99,999,999" in messages(fit(table, target="price").facts.warnings, "far_target")
    table["price"] = [f"{'$¥'[row % 2]}{price}" for row, price in enumerate(area)]
    with pytest.raises(BadData, match="'JPY', 'USD'"):
        fit(table, target="price")


def test_a_far_value_and_intervals_that_miss_are_said():
    table = houses(400)
    model = fit(table, target="price")
    assert not {"far_value", "intervals_too_narrow"} & {notice.code for notice in model.facts.warnings}
    later = accuracy(model, table.assign(price=table["price"] + 30_000))
    assert f"only {later['coverage']:.0%}" in messages(later["warnings"], "intervals_too_narrow")
    table.loc[7, "age"] = 123_456
    assert "Line 9: 'age' is 123,456" in messages(fit(table, target="price").facts.warnings, "far_value")
