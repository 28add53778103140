"""Totals, intervals and quantiles of `auto=true`, on everyday tables and on Poisson counts."""

import io
from statistics import geometric_mean

import lightgbm
import numpy as np
import pandas as pd
from sklearn.metrics import mean_pinball_loss
from skrub import TableVectorizer

from benchmarks.measure import heading, row
from benchmarks.trees import SPLITS
from svm_service.schemas.options import Extras
from tests.everyday import split, tables
from tests.samples import skewed
from tests.tabular import fit, scored

QUANTILE = 0.8


def names():
    """The delays of nycflights have both signs, so their total says little."""
    return [*(name for name, table in tables().items() if table.loss == "rmse" and name != "nycflights"), "Poisson"]


def case(name, first):
    """The target's name, and the training and test files."""
    if name != "Poisson":
        return tables()[name].target, *split(name, first)
    table, _ = skewed("counts", 10_000, seed=first)
    return "y", *(rows.to_csv(index=False).encode() for rows in (table[:8000], table[8000:]))


def answered(name, first, **options):
    """The test rows that have a target: each one's `truth`, `value`, `low` and `high`."""
    target, train, test = case(name, first)
    rows = pd.DataFrame(scored(fit(train, target=target, auto=True, **options), test, Extras(interval=0.9))[0])
    columns = {"predicted_value": "value", "interval_low": "low", "interval_high": "high"}
    rows = rows[list(columns)].rename(columns=columns).astype(float)
    return rows.assign(truth=pd.read_csv(io.BytesIO(test))[target]).dropna()


def totals():
    heading("Table", "Total", "Two standard errors", "Coverage", "By third of the values", "Lowest bound")
    for name in names():
        rows = pd.concat([answered(name, first) for first in SPLITS]).sort_values("value")
        errors = rows["value"] - rows["truth"]
        is_covered = rows["truth"].between(rows["low"], rows["high"]).to_numpy()
        row(
            name,
            f"{errors.mean() / rows['truth'].mean():+.1%}",
            f"{2 * errors.sem() / rows['truth'].mean():.1%}",
            f"{is_covered.mean():.1%}",
            ", ".join(f"{third.mean():.0%}" for third in np.array_split(is_covered, 3)),
            f"{rows['low'].min():,.1f}",
        )


def light_gbm_loss(name, first):
    target, *files = case(name, first)
    train, test = (pd.read_csv(io.BytesIO(rows), low_memory=False).dropna(subset=target) for rows in files)
    vectorizer = TableVectorizer()
    X = vectorizer.fit_transform(train.drop(columns=target)).to_numpy(float)
    peer = lightgbm.LGBMRegressor(objective="quantile", alpha=QUANTILE, verbose=-1).fit(X, train[target])
    values = peer.predict(vectorizer.transform(test.drop(columns=target)).to_numpy(float))
    return mean_pinball_loss(test[target], values, alpha=QUANTILE)


def quantiles():
    """The test rows are random ones, and a quantile that allows for drift would be too high for them."""
    heading("Table", "Pinball loss over LightGBM's", "True values at or below")
    ratios = []
    for name in [*names(), "nycflights"]:
        runs = [answered(name, first, quantile=QUANTILE, time="none") for first in SPLITS]
        losses = [mean_pinball_loss(rows["truth"], rows["value"], alpha=QUANTILE) for rows in runs]
        ratios.append(geometric_mean(np.divide(losses, [light_gbm_loss(name, first) for first in SPLITS])))
        rows = pd.concat(runs)
        row(name, f"{ratios[-1]:.3f}", f"{np.mean(rows['truth'] <= rows['value']):.1%}")
    row("Geometric mean", f"{geometric_mean(ratios):.3f}", "")
