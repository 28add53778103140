import numpy as np
import pandas as pd
import pytest

from svm_service.errors import BadData, ServiceError
from tests.tabular import accuracy, answers, fit, messages, predict, scored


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
    model = fit(frame[: 24 * 90], task="anomaly")
    for later in (frame[24 * 90 : 24 * 120], frame[-720:]):
        assert 0.02 < answers(model, later, "label").count("anomaly") / 720 < 0.1
    assert answers(model, frame[-1:].assign(heat=76), "label") == ["anomaly"]


def test_nor_for_a_number_that_tells_the_time():
    hours = pd.date_range("2025-10-01", periods=24 * 122, freq="h", unit="ms")
    clocks = {"year": hours.year, "Month": hours.month, "created_at": hours.astype("int64")}
    frame = pd.DataFrame(clocks).assign(heat=np.random.default_rng(0).normal(70, 1, len(hours)))
    model = fit(frame[:-720], task="anomaly")
    assert model.encoder.names == ["created_at", "heat"]
    assert 0.02 < answers(model, frame[-720:], "label").count("anomaly") / 720 < 0.1
    forecast = fit(frame, target="heat")
    assert "'year' tells the time" in messages(forecast.facts.warnings, "time_as_number")


def first_date(cells, name="date", **options):
    model = fit(
        pd.DataFrame({name: cells, "x": range(len(cells)), "y": np.resize(["a", "b"], len(cells))}),
        test_size=0,
        **options,
    )
    feature = model.encoder.features[0]
    return pd.Timestamp(feature.low, unit="s") if feature.type == "date" else None, model


HOURS = pd.date_range("2024-01-01 17:00", periods=12, freq="31h", unit="ns")


@pytest.mark.parametrize("name", ["date", "created_at"])
@pytest.mark.parametrize(
    "cells",
    [*map(HOURS.strftime, ["%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S"]), *(HOURS.asi8 // 1000**k for k in range(4))],
)
def test_long_numbers_are_the_dates_meant(name, cells):
    low, model = first_date(cells, name)
    assert low == HOURS[0]
    assert not predict(model, {name: int(cells[3]), "x": 1})["warnings"]


def test_numbers_that_are_no_dates_are_left_out_with_a_warning():
    low, model = first_date(range(3_000_000, 3_000_036, 3))
    assert low is None
    assert "'date': named like a date" in messages(model.facts.warnings, "column_dropped")


@pytest.mark.parametrize(
    ("end", "shown"),
    [("9999-12-31 23:59:59.997", "to 9999-12-31T23:59:59 "), ("0001-01-01T00:00:00+01:00", "from 0001-01-01 ")],
)
def test_the_ends_of_the_calendar_can_be_described(end, shown):
    model = fit(f"until,y / {end},a / 2024-01-02,b / 2024-01-03,a / 2024-01-04,b", dates="until", test_size=0)
    assert shown in model.row_schema("write")["properties"]["until"]["description"]


def test_no_year_is_invented():
    _, model = first_date(HOURS.strftime("%b %d %H:%M:%S"))
    assert model.encoder.features[0].cycles == ["hour"]
    assert model.encoder.features[0].high - model.encoder.features[0].low == 11 * 31 * 3600
    assert "has no year" in messages(model.facts.warnings, "year_guessed")
    with pytest.raises(ServiceError, match="must be a date with a year"):
        predict(first_date(HOURS)[1], {"date": "Mar 15 10:00:00", "x": 1})


@pytest.mark.parametrize(
    ("years", "first"), [((65, 48, 99, 3), 1948), ((45, 60, 65, 52), 1945), ((24, 25, 31, 19), 2019)]
)
def test_a_guessed_century_is_said(years, first):
    low, model = first_date([f"15-Mar-{year:02}" for year in years])
    assert low == pd.Timestamp(first, 3, 15)
    assert "guessed the century" in messages(model.facts.warnings, "year_guessed")


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_time_of_day_is_a_cycle(kernel):
    minutes = np.random.default_rng(0).integers(0, 1440, 400)
    is_night = (minutes > 22.5 * 60) | (minutes < 5.25 * 60)
    frame = pd.DataFrame(
        {"leaves": [f"{m // 60:02}:{m % 60:02}" for m in minutes], "y": np.where(is_night, "night", "day")}
    )
    model = fit(frame, kernel=kernel)
    before, after = answers(model, [{"leaves": "23:59"}, {"leaves": "12:01 AM"}], "score")
    assert model.held_out.accuracy > 0.95
    assert before == pytest.approx(after, abs=0.1)
