"""Tables of series as people really keep them."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import svm_service
from svm_service.errors import ServiceError
from tests.forecast.series import COLUMNS, error, said, sales, split, trained


@pytest.mark.parametrize(
    ("step", "season", "name", "seasons"),
    [
        ("h", 24, "1 hour", [24]),
        ("15min", 96, "15 minutes", [96]),
        ("D", 7, "1 day", [7]),
        ("B", 5, "1 day", [5]),
        ("W", 52, "1 week", [52]),
        ("MS", 12, "1 month", [12]),
        ("ME", 12, "1 month", [12]),
        ("QS", 4, "1 quarter", [4]),
        ("YE", 10**9, "1 year", []),
    ],
)
def test_it_finds_the_step_and_the_seasons(step, season, name, seasons):
    past, future = split(sales(4, max(100, 6 * min(season, 100)) if seasons else 40, step, season), 6)
    model = trained(past, 6)
    assert (model.describe().forecast.step, model.describe().forecast.seasons) == (name, seasons)
    assert error(model.forecast(), future) < 0.025


def test_it_finds_the_season_of_numbered_periods():
    table = sales(season=9)
    past, future = split(table.assign(day=table.groupby("shop").cumcount() * 5), 7)
    model = trained(past)
    assert model.describe().forecast.seasons == [9]
    assert error(model.forecast(), future) < 0.02


def test_two_seasons_are_both_used():
    table = sales(2, 24 * 7 * 8 - 48, "h", 24)
    quiet = np.where(table.day.dt.day_of_week >= 5, 0.4, 1)
    past, future = split(table.assign(mean=table["mean"] * quiet, units=table.units * quiet), 144)
    assert error(trained(past, 144).forecast(), future) < 0.03


@settings(max_examples=8)
@given(st.randoms(), st.sampled_from(",;\t"), st.sampled_from(["%F", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y"]))
def test_the_order_and_spelling_of_rows_do_not_matter(random, separator, dates):
    past, _ = split(sales(3, 60), 7)
    saved = past.sample(frac=1, random_state=random.randrange(99)).to_csv(sep=separator, date_format=dates, index=False)
    pd.testing.assert_frame_equal(trained(io.BytesIO(saved.encode())).forecast(), trained(past).forecast())


def test_gaps_late_starts_ended_and_new_series():
    past, future = split(sales(8), 7)
    age = (past.day.max() - past.day).dt.days
    is_gap = (np.random.default_rng(0).random(len(past)) < 0.05) & (age > 3)
    cut = is_gap | ((past.shop == "s1") & (age > 60)) | ((past.shop == "s2") & (age < 50))
    model = trained(past[~(cut | ((past.shop == "s3") & (age > 2)))])
    forecast = model.forecast()
    assert error(forecast[forecast.shop != "s3"], future[~future.shop.isin(["s2", "s3"])]) < 0.02
    assert forecast[forecast.shop == "s3"].predicted_value.between(200, 600).sum() == 7
    for words in ("ended before the others, so they are not forecast: 's2'", "Filled", "too new"):
        assert words in said(model)


@pytest.mark.parametrize("omits_zeros", [False, True])
def test_many_zeros_give_the_mean_and_nothing_negative(omits_zeros):
    past, _ = split(sales(30), 7)
    past["units"] = np.random.default_rng(0).poisson(0.3, len(past))
    forecast = trained(past[past.units > 0] if omits_zeros else past).forecast(interval=0.9)
    assert forecast.predicted_value.mean() == pytest.approx(0.3, abs=0.05)
    assert forecast.shop.nunique() == 30
    assert forecast.interval_low.min() == 0


def test_single_sales_are_added_up_by_day():
    random = np.random.default_rng(0)
    times = pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 120 * 86400, 12_000), "s")
    model = trained(pd.DataFrame({"day": times, "shop": random.choice(["a", "b"], 12_000), "units": 2}))
    assert model.forecast().predicted_value.to_numpy() == pytest.approx(100, rel=0.1)
    assert "added up" in said(model)


def test_a_copied_row_counts_once_and_a_differing_one_is_refused_by_its_lines():
    past, _ = split(sales(2, 60), 7)
    copied = trained(pd.concat([past, past[:1]]))
    pd.testing.assert_frame_equal(copied.forecast(), trained(past).forecast())
    differing = pd.concat([past, past[:1].assign(units=5.5)]).to_csv(index=False).encode()
    with pytest.raises(ServiceError, match=r"(?i)line 2 and line 108 .* 2022-01-03 of 's0'") as refused:
        trained(io.BytesIO(differing))
    assert refused.value.code == "ambiguous_period"


def test_a_forgotten_series_column_is_named():
    past, _ = split(sales(), 7)
    model = trained(past.assign(units=past.units.round()), series=None)
    assert {"series": "shop"} in [warning.options for warning in model.describe().warnings]


def test_a_column_whose_future_is_unknown_cannot_leak():
    past, _ = split(sales(), 7)
    leaky = trained(past.assign(tomorrow=past.groupby("shop").units.shift(-1)))
    assert leaky.accuracy().mase == trained(past).accuracy().mase
    assert "Left out 'tomorrow'" in said(leaky)


def test_a_constant_column_is_used():
    past, _ = split(sales(), 7)
    assert "It uses 'region'" in said(trained(past.assign(region=np.where(past.shop < "s3", "north", "south"))))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"time": None}, "time"),
        ({"horizon": 500}, "only 193 periods"),
        ({"target": "shop", "series": None}, "A forecast is of numbers"),
        ({"known": "units"}, "can be only one of"),
        ({"kernel": "rbf"}, "kernel"),
        ({"horizon": None}, "horizon"),
    ],
)
def test_a_request_that_cannot_be_met_says_why(options, words):
    with pytest.raises(ServiceError, match=words):
        svm_service.train(split(sales(), 7)[0], **COLUMNS | {"horizon": 7} | options)


def test_a_regression_on_series_names_the_options():
    warnings = svm_service.train(split(sales(), 7)[0], target="units", time="day").describe().warnings
    (advice,) = [warning.options for warning in warnings if warning.code == "looks_like_series"]
    assert advice == {"horizon": None, "series": "shop", "time": "day"}
    assert not any("group" in (warning.options or {}) for warning in warnings)


def test_a_shop_that_is_closed_on_sundays_sells_nothing_then():
    past, _ = split(sales(periods=210), 7)
    model = trained(past[(past.shop != "s0") | (past.day.dt.day_of_week != 6)])
    forecast = model.forecast()
    own = forecast[forecast.shop == "s0"].set_index("day").predicted_value
    assert own[own.index.day_of_week == 6].item() < 0.05 * own.median()
    assert "never has more" in said(model)


@pytest.mark.parametrize("is_later", [False, True])
def test_a_mistyped_year_is_refused_by_its_line(is_later):
    past, future = split(sales(), 7)
    table = (future if is_later else past)[["shop", "day", "units"]].reset_index(drop=True)
    table.loc[len(table) - 1, "day"] += pd.DateOffset(years=1)
    file = io.BytesIO(table.to_csv(index=False).encode())
    with pytest.raises(ServiceError, match=rf"Line {len(table) + 1} is at 2023"):
        trained(past).forecast(file) if is_later else trained(file)


@pytest.mark.parametrize(("step", "season", "shops"), [("MS", 12, 6), ("MS", 12, 1), ("D", 7, 3)])
def test_an_unfinished_last_period_does_not_lower_the_forecast(step, season, shops):
    past, future = split(sales(shops, 67, step, season), 7)
    assert "unfinished" not in said(trained(past))
    model = trained(past.assign(units=past.units * np.where(past.day == past.day.max(), 0.13, 1)))
    assert "unfinished" in said(model)
    assert error(model.forecast(), future) < 0.06


def test_months_with_a_dot_are_refused_and_fractions_of_years_are_not():
    past, _ = split(sales(2, 55, "MS", 12), 7)
    with pytest.raises(ServiceError, match="2019-01"):
        trained(past.assign(day=past.day.dt.strftime("%Y.%m")))
    years = (past.day.dt.year + (past.day.dt.month - 1) / 12).round(3)
    assert trained(past.assign(day=years)).describe().forecast.seasons == [12]


def test_two_plans_for_one_period_are_refused():
    past, future = split(sales(2), 7)
    model = trained(past.assign(offer=past.index % 5 == 0), known="offer")
    plan = future[["shop", "day"]].assign(offer=False)
    assert len(model.forecast(pd.concat([plan, plan]))) == len(plan)
    with pytest.raises(ServiceError, match="`known` values differ"):
        model.forecast(pd.concat([plan, plan.assign(offer=True)]))


def test_later_values_in_another_unit_are_named():
    past, future = split(sales(), 7)
    with pytest.warns(UserWarning, match="about 1000 times"):
        trained(past).forecast(future.assign(units=1000 * future.units))


def test_numbered_series_join_their_table():
    table = sales()
    past, future = split(table.assign(shop=table.shop.factorize()[0]), 7)
    assert len(trained(past).forecast().merge(future, on=["shop", "day"])) == len(future)
