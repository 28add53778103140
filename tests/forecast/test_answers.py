"""The forecasts, their scores and their intervals, against what really came next."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import svm_service
from svm_service.errors import ServiceError
from tests import datasets
from tests.forecast.series import error, sales, split, trained


def walks(count=300, periods=80):
    table = sales(count, periods, "MS", 12)
    steps = np.random.default_rng(1).normal(0, 1, (count, periods))
    return table.assign(units=(100 + steps.cumsum(axis=1)).ravel().round(2))


@pytest.mark.parametrize("auto", [False, True])
def test_it_beats_the_seasonal_naive_forecast_and_is_certified(auto):
    past, future = split(sales(), 7)
    model = trained(past, auto=auto)
    report, description = model.accuracy(), model.describe()
    assert error(model.forecast(), future) < 0.015
    assert report.mase < 0.8 * report.baseline
    assert [score.step for score in report.by_step] == [1, 2, 3, 4, 5, 6, 7]
    assert all(part.solver.gap <= 1e-4 for part in description.parts)


def test_the_scores_of_later_rows_are_those_worked_out_by_hand():
    past, future = split(sales(), 7)
    model = trained(past)
    report = model.accuracy(future)
    forecast = model.forecast().predicted_value.to_numpy()
    naive = past.groupby("shop").tail(7).units.to_numpy()
    assert report.mae == pytest.approx(np.abs(forecast - future.units).mean())
    assert report.baseline_mae == pytest.approx(np.abs(naive - future.units).mean())
    assert report.bias == pytest.approx(forecast.sum() / future.units.sum() - 1)


def test_on_random_walks_the_backtests_do_not_flatter_and_intervals_widen_as_they_must():
    past, future = split(walks(), 9)
    model = trained(past, 9)
    forecast = model.forecast(interval=0.9)
    widths = (forecast.interval_high - forecast.interval_low).groupby(forecast.day).mean().to_numpy()
    assert model.accuracy().mae == pytest.approx(model.accuracy(future).mae, rel=0.1)
    assert 0.87 < model.accuracy(future).coverage < 0.93
    assert widths == pytest.approx(2 * 1.645 * np.sqrt(np.arange(1, 10)), rel=0.2)


def test_a_season_that_repeats_exactly_is_forecast_exactly():
    table = sales(3, 100)
    table["mean"] = table["units"] = np.tile(np.resize([5, 9, 2, 7, 30, 4, 1], 100), 3)
    past, future = split(table, 7)
    assert error(trained(past).forecast(), future) < 1e-9


def test_later_history_moves_the_origin_and_leaves_the_model():
    table = sales(periods=240)
    table.loc[table.day >= "2022-07-15", ["mean", "units"]] *= 2
    so_far, future = split(table, 7)
    model = trained(so_far[so_far.day < "2022-07-01"])
    before = model.forecast()
    moved = model.forecast(so_far[so_far.day >= "2022-07-01"])
    assert error(moved, future) < 0.15
    pd.testing.assert_frame_equal(model.forecast(so_far), moved)
    pd.testing.assert_frame_equal(model.forecast(), before)


def test_a_known_promotion_lifts_the_forecast_and_must_be_sent():
    table = sales()
    table["promo"] = (np.random.default_rng(2).random(len(table)) < 0.2).astype(int)
    table[["mean", "units"]] = table[["mean", "units"]].mul(1 + table.promo, axis=0)
    past, future = split(table, 7)
    model = trained(past, known="promo")
    plan = future[["shop", "day", "promo"]]
    assert error(model.forecast(plan), future) < 0.04
    assert error(trained(pd.concat([past, plan]), known="promo").forecast(), future) < 0.04
    for lacking in (None, plan[:-1]):
        with pytest.raises(ServiceError, match="'promo' for each step") as refused:
            model.forecast(lacking)
        assert refused.value.code == "future_unknown"


def test_a_saved_forecaster_answers_alike_and_a_damaged_one_is_refused(tmp_path):
    model = trained(split(sales(), 7)[0], auto=True)
    model.save(path := tmp_path / "demand.model")
    pd.testing.assert_frame_equal(svm_service.load(path).forecast(interval=0.8), model.forecast(interval=0.8))
    arrays = dict(np.load(path))
    manifest = json.loads(arrays["manifest"].tobytes())
    manifest["history"]["horizon"] = 10**9
    np.savez(damaged := io.BytesIO(), **arrays | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})
    path.write_bytes(damaged.getvalue())
    with pytest.raises(ServiceError):
        svm_service.load(path)


def test_house_sales_by_city_beat_the_same_as_last_year():
    table = pd.read_csv(datasets.path("shapes/txhousing-sales.csv.gz"))
    model = svm_service.train(table[table.month < "2014-08"], target="sales", time="month", series="city", horizon=12)
    report = model.accuracy(table[table.month >= "2014-08"])
    assert report.mae < 0.95 * report.baseline_mae
