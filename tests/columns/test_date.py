import numpy as np
import pandas as pd
import pytest

from app.errors import BadData
from tests.tabular import accuracy, answers, fit, messages, scored


def test_dates_teach_the_weekday_and_keep_their_order():
    days = pd.date_range("2023-01-01", periods=400)
    frame = pd.DataFrame({"day": days.strftime("%m/%d/%Y"), "y": np.where(days.day_of_week >= 5, "rest", "work")})
    model = fit(frame)
    assert (model.held_out.accuracy, model.encoder.features[0].cycles) == (1, ["month", "weekday"])
    assert answers(model, [["03/02/2024"], ["2024-02-02"]], "label") == ["rest", "work"]
    later = "day / 02/03/2024 / 13/03/2024"
    assert "date_order" in scored(model, later)[0][1]["prediction_error"]
    assert [row["predicted_label"] for row in scored(model, later, date_order="dmy")[0]] == ["rest", "work"]
    with pytest.raises(BadData, match="Give date_order=dmy or date_order=mdy"):
        fit(frame[days.day <= 12])
    assert fit(frame[days.day <= 12], date_order="mdy").held_out.accuracy == 1


@pytest.mark.parametrize("kernel", ["rbf", "laplace", "poly"])
def test_a_kernel_model_keeps_working_on_later_dates(kernel):
    x = np.random.default_rng(0).normal(size=(2, 600))
    frame = pd.DataFrame({"x": x[0], "day": pd.date_range("2024-01-01", periods=600, freq="4h").astype(str)})
    model = fit(frame.assign(y=x[0] > 0.5), kernel=kernel, dates="day", target="y")
    for day in ("2024-05-20", "2031-02-03"):
        report = accuracy(model, pd.DataFrame({"x": x[1], "day": day, "y": x[1] > 0.5}))
        assert report["accuracy"] > 0.88


def test_a_linear_model_carries_a_trend_on():
    days = pd.date_range("2022-01-01", periods=1100)
    frame = pd.DataFrame({"day": days.astype(str), "price": 100.0 + np.arange(1100)})
    model = fit(frame[:730], target="price", task="regression")
    assert answers(model, frame[["day"]][-1:], "value") == [pytest.approx(1199, rel=0.1)]


def test_a_row_is_not_odd_for_being_later():
    hours = pd.date_range("2026-01-01", periods=24 * 400, freq="h")
    frame = pd.DataFrame({"time": hours.astype(str), "heat": np.random.default_rng(0).normal(70, 1, len(hours))})
    model = fit(frame[: 24 * 90], task="anomaly", dates="auto")
    for later in (frame[24 * 90 : 24 * 120], frame[-720:]):
        assert 0.02 < answers(model, later, "label").count("anomaly") / 720 < 0.1
    assert answers(model, frame[-1:].assign(heat=76), "label") == ["anomaly"]


@pytest.mark.parametrize("dates", [None, "auto"])
def test_nor_for_a_number_that_tells_the_time(dates):
    hours = pd.date_range("2025-10-01", periods=24 * 122, freq="h", unit="ms")
    clocks = {"year": hours.year, "Month": hours.month, "created_at": hours.astype("int64")}
    frame = pd.DataFrame(clocks).assign(heat=np.random.default_rng(0).normal(70, 1, len(hours)))
    model = fit(frame[:-720], task="anomaly", dates=dates)
    assert model.encoder.names == ["created_at", "heat"][dates is None :]
    assert 0.02 < answers(model, frame[-720:], "label").count("anomaly") / 720 < 0.1
    forecast = fit(frame)
    assert forecast.facts.target == "heat"
    assert "'year' tells the time" in messages(forecast.facts.warnings, "time_as_number")
