"""Additive machines beside InterpretML's EBM, and constrained blends beside LightGBM with the same constraints."""

import io
import json
import time
from statistics import geometric_mean, median

import lightgbm
import numpy as np
import pandas as pd
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor

from benchmarks.measure import duration, heading, row, times, warm_up
from benchmarks.serving import PINNED, our_service, wrk
from benchmarks.trees import SPLITS
from svm_service.schemas.options import joined_list
from tests.everyday import loss_of, our_loss, split, tables
from tests.service import COMMAND
from tests.tabular import fit

# What one who knows the field would expect of the target, or of its rarer class.
DIRECTIONS = {
    "ames": {"area": 1, "Overall.Qual": 1, "Overall.Cond": 1, "Lot.Area": 1, "Garage.Area": 1, "Total.Bsmt.SF": 1},
    "concrete": {"cement": 1, "age": 1, "water": -1},
    "deliveries": {"distance": 1},
    "nycflights": {"dep_delay": 1},
    "mlc_churn": {"number_customer_service_calls": 1, "total_eve_minutes": 1, "total_intl_minutes": 1},
    "attrition": {"MonthlyIncome": -1, "DistanceFromHome": 1, "YearsWithCurrManager": -1},
}


def timed_loss(name, first, **options):
    train, test = split(name, first)
    started = time.perf_counter()
    model = fit(train, target=tables()[name].target, **options)
    seconds = time.perf_counter() - started
    return our_loss(name, model, test), seconds


def frames(name, first):
    train, test = (pd.read_csv(io.BytesIO(rows), low_memory=False) for rows in split(name, first))
    target = tables()[name].target
    train = train[train[target].notna()]
    y = train.pop(target)
    return train, y if tables()[name].loss == "rmse" else y.astype(str), test.drop(columns=target), test[target]


def peer_loss(estimator, X, y, X_test, truth):
    started = time.perf_counter()
    estimator.fit(X, y)
    seconds = time.perf_counter() - started
    if not hasattr(estimator, "predict_proba"):
        return loss_of(truth, estimator.predict(X_test)), seconds
    return loss_of(truth, pd.DataFrame(estimator.predict_proba(X_test), columns=estimator.classes_)), seconds


def additive():
    """Both sides have all cores. EBM takes minutes, so there is one split."""
    warm_up()
    heading("Table", "Our loss over EBM's", "Our job", "Over EBM's fit")
    ratios = []
    for name, table in tables().items():
        if table.loss != "log_loss":
            kind = ExplainableBoostingRegressor if table.loss == "rmse" else ExplainableBoostingClassifier
            own = timed_loss(name, 1, kernel="additive")
            ratios.append(np.divide(own, peer_loss(kind(interactions=0, n_jobs=-1), *frames(name, 1))))
            row(name, f"{ratios[-1][0]:.3f}", duration(own[1]), times(ratios[-1][1]))
    losses, seconds = np.transpose(ratios)
    row("Geometric mean, and median", f"{geometric_mean(losses):.3f}", "", times(median(seconds)))


def constrained_trees(name, first):
    X, y, X_test, truth = frames(name, first)
    kinds = {column: pd.CategoricalDtype(X[column].dropna().unique()) for column in X.select_dtypes(exclude="number")}
    sign = -1 if y.dtype == "str" and y.value_counts().idxmin() == y.min() else 1
    kind = lightgbm.LGBMClassifier if y.dtype == "str" else lightgbm.LGBMRegressor
    trees = kind(monotone_constraints=[sign * DIRECTIONS[name].get(column, 0) for column in X], verbose=-1)
    return peer_loss(trees, X.astype(kinds), y, X_test.astype(kinds), truth)[0]


def constraints():
    heading("Table", "Constrained columns", "Our loss over LightGBM's", "Over our own with no constraint")
    for name, directions in DIRECTIONS.items():
        options = {
            option: joined_list(column for column, own in directions.items() if own == sign) or None
            for option, sign in (("increasing", 1), ("decreasing", -1))
        }
        own = np.array([timed_loss(name, first, auto=True, **options)[0] for first in SPLITS])
        theirs = [constrained_trees(name, first) for first in SPLITS]
        free = [timed_loss(name, first, auto=True)[0] for first in SPLITS]
        row(name, len(directions), *(f"{geometric_mean(own / other):.3f}" for other in (theirs, free)))


def additive_serving():
    heading("Table", "One row a request, additive", "Over the linear model's rate")
    with our_service([*PINNED, COMMAND]) as ours:
        for name in ("concrete", "mlc_churn", "attrition"):
            train, test = split(name)
            target = tables()[name].target
            body = json.loads(pd.read_csv(io.BytesIO(test)).drop(columns=target).iloc[0].to_json())
            kernels = ("additive", "linear")
            for kernel in kernels:
                ours.train(train, model=f"{name}-{kernel}", target=target, kernel=kernel)
            urls = [f"{ours.url}/predict?model={name}-{kernel}" for kernel in kernels]
            own, linear = np.transpose([[wrk(url, body, ours.folder.parent, 1)[0] for url in urls] for _ in range(9)])
            row(name, f"{median(own):,.0f} a second", times(median(own / linear)))
