"""Series whose future is known."""

import warnings

import numpy as np
import pandas as pd

import svm_service
from svm_service.library.training import TrainingWarning

COLUMNS = {"target": "units", "time": "day", "series": "shop"}


def sales(shops=6, periods=200, step="D", season=7, noise=0.03, start="2022-01-03"):
    """Each shop has its own size, and all share a season. `mean` is what a forecast should give."""
    random = np.random.default_rng(0)
    days = pd.date_range(start, periods=periods, freq=step)
    pattern = 1 + 0.4 * np.sin(2 * np.pi * np.arange(periods) / season)
    table = pd.concat(
        [pd.DataFrame({"shop": f"s{k}", "day": days, "mean": 100 * (k + 1) * pattern}) for k in range(shops)],
        ignore_index=True,
    )
    return table.assign(units=(table["mean"] * random.normal(1, noise, len(table))).round(1))


def split(table, horizon):
    is_past = table.day < np.sort(table.day.unique())[-horizon]
    return table[is_past].drop(columns="mean"), table[~is_past]


def trained(past, horizon=7, **options):
    with warnings.catch_warnings(action="ignore", category=TrainingWarning):
        return svm_service.train(past, **COLUMNS | options, horizon=horizon)


def error(forecast, future):
    """The mean relative distance from the true mean."""
    both = future.merge(forecast.astype({"day": future.day.dtype}), on=["shop", "day"])
    assert len(both) == len(future) == len(forecast)
    return (both.predicted_value / both["mean"] - 1).abs().mean()


def said(model):
    description = model.describe()
    return " ".join([*description.choices, *(warning.message for warning in description.warnings)])
