"""Durations, as a feature and as a target."""

import io
from datetime import timedelta

import numpy as np
import onnxruntime
import pandas as pd
import pytest

from svm_service.errors import ServiceError
from tests.tabular import accuracy, answers, fit, messages, plane, predict, read, scored, to_onnx

MINUTES = np.random.default_rng(0).integers(40, 1700, 200).tolist()
SPELLINGS = {
    "words": lambda minutes: f"{minutes // 60}h {minutes % 60}m",
    "iso": lambda minutes: f"PT{minutes // 60}H{minutes % 60}M",
    "colons": lambda minutes: f"{minutes // 60}:{minutes % 60:02}:00",
    "typed": lambda minutes: timedelta(minutes=minutes),
}


def flights(spell):
    frame = pd.DataFrame({"air": list(map(spell, MINUTES)), "stops": np.arange(200) % 3})
    return frame.assign(price=3.0 * np.array(MINUTES) + 50 * frame["stops"] + 0.5).to_parquet()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_duration_is_read_as_seconds(spelling):
    table = flights(SPELLINGS[spelling])
    model = fit(table, target="price")
    assert model.encoder.features[0].type == "duration"
    assert plane(model) == pytest.approx(plane(fit(flights(lambda minutes: 60 * minutes), target="price")))
    rows = [{"air": cell, "stops": 1} for cell in ("2h 50m", "2:50:00", 10_200)]
    assert len(set(answers(model, rows, "value"))) == 1
    with pytest.raises(ServiceError, match="'air' must be a duration"):
        predict(model, {"air": "soon", "stops": 1})


def test_naming_one_column_leaves_the_others_as_they_were_found():
    frame = pd.DataFrame(
        {"day": pd.date_range("2024-01-01", periods=40), "stay": ["1h", "2h 5m"] * 20, "y": ["a", "b"] * 20}
    )
    for dates in (None, "auto", "stay", "auto,stay"):
        assert [feature.type for feature in fit(frame, dates=dates).encoder.features] == ["date", "duration"]


def test_onnx_takes_seconds():
    model = fit(flights(SPELLINGS["words"]), target="price", dates="air")
    (value,) = onnxruntime.InferenceSession(to_onnx(model, "m")).run(["value"], {"input": np.array([[10_200.0, 1]])})
    assert value.item() == pytest.approx(predict(model, {"air": "2h 50m", "stops": 1})["value"])


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_target_is_predicted_in_seconds(spelling):
    model = fit(flights(SPELLINGS[spelling]), target="air", epsilon=0, C=100)
    assert predict(model, {"stops": 0, "price": 510.5})["value"] == pytest.approx(10_200, abs=1)
    assert accuracy(model, flights(SPELLINGS["iso"]))["rmse"] < 1


def test_durations_are_predicted_as_seconds_unless_classes_are_asked_for():
    runs = "km,took / 5,0:25:10 / 10,0:52:30 / 21,1:55:00 / 42,4:05:45"
    assert "task=regression" in messages(read(runs, target="took", task="classification").notices, "numeric_classes")
    assert read(runs, target="took").y.tolist() == [1510, 3150, 6900, 14_745]
    short = read("km,took / 5,25:10 / 10,52:30", target="took", task="regression")
    assert "'25:10' as hours and minutes" in messages(short.notices, "unit_read")


def test_days_in_a_workbook_are_not_taken_for_seconds():
    def workbook(air):
        pd.DataFrame({"air": air, "stops": 1, "price": np.arange(len(air)) + 0.5}).to_excel(
            file := io.BytesIO(), index=False
        )
        return file.getvalue()

    table = flights(SPELLINGS["words"])
    model, of_air = fit(table, target="price"), fit(table, target="air")
    in_days = workbook(pd.to_timedelta(["2h 50m", "1 day"]))  # pandas writes 0.118 and 1
    assert ["may count days" in row["prediction_error"] for row in scored_rows(model, in_days)] == [True, True]
    with pytest.raises(ServiceError, match=r"The target has '0\.118.*may count days"):
        accuracy(of_air, in_days)
    with pytest.raises(ServiceError, match=r"'air' has '0\.5.*may count days"):
        fit(workbook([*map(SPELLINGS["words"], MINUTES), 0.5]), target="price")
    in_seconds, in_words = scored_rows(model, workbook([10_200, "2h 50m"]))
    assert in_seconds["predicted_value"] == in_words["predicted_value"] != ""


def scored_rows(model, table):
    return scored(model, table, output="csv")[0]
