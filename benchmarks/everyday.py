"""`auto=true`, with nothing but `target`, against CatBoost and FLAML on everyday tables."""

import io
import time
from statistics import geometric_mean, median

import catboost
import flaml
import numpy as np
import pandas as pd
from skrub import TableVectorizer

from benchmarks.measure import duration, heading, row, times, warm_up
from benchmarks.trees import SPLITS
from tests.everyday import loss_of, our_loss, split, tables
from tests.tabular import fit

# The constants of `auto=true` were chosen on these tables, and never on the others.
TUNED_ON = (
    "hotel_rates", "ames", "nycflights", "concrete", "movielens", "mlc_churn", "Caravan", "email", "birds", "hpc_data",
    "deliveries", "movies", "txhousing", "taxi", "covid_testing", "casp", "kr-vs-k", "puma32h", "flights",
    "hotel", "Chicago",
)  # fmt: skip


def ours(name, first):
    """The loss on the test rows, and the seconds of the whole job."""
    train, test = split(name, first)
    started = time.perf_counter()
    model = fit(train, target=tables()[name].target, auto=True)
    seconds = time.perf_counter() - started
    return our_loss(name, model, test), seconds


def peer(train, test, target, estimator, **fit_options):
    """The same for a peer, after skrub has made numbers of the columns. That step is not timed."""
    train, test = (pd.read_csv(io.BytesIO(rows), low_memory=False) for rows in (train, test))
    is_quantity = fit_options.get("task") == "regression" or isinstance(estimator, catboost.CatBoostRegressor)
    vectorizer = TableVectorizer()
    # As frames, in which FLAML fills the gaps.
    X = pd.DataFrame(vectorizer.fit_transform(train.drop(columns=target)).to_numpy(float))
    X_test = pd.DataFrame(vectorizer.transform(test.drop(columns=target)).to_numpy(float))
    is_known = train[target].notna().to_numpy()
    y = train[target][is_known]
    started = time.perf_counter()
    estimator.fit(X[is_known], y.to_numpy(float if is_quantity else str), **fit_options)
    seconds = time.perf_counter() - started
    if is_quantity:
        return loss_of(test[target], estimator.predict(X_test)), seconds
    return loss_of(test[target], pd.DataFrame(estimator.predict_proba(X_test), columns=estimator.classes_)), seconds


def is_regression(name):
    return tables()[name].loss == "rmse"


def cat_boost(name, first):
    kind = catboost.CatBoostRegressor if is_regression(name) else catboost.CatBoostClassifier
    return peer(*split(name, first), tables()[name].target, kind(verbose=False, allow_writing_files=False))


def everyday():
    warm_up()
    heading("Table", "Our loss", "Over CatBoost's", "Our job", "Over CatBoost's fit")
    ratios = {}
    slowdowns = []
    for name in sorted(tables(), key=lambda name: name not in TUNED_ON):
        losses, seconds = np.transpose([ours(name, first) for first in SPLITS])
        their_losses, their_seconds = np.transpose([cat_boost(name, first) for first in SPLITS])
        ratios[name] = geometric_mean(losses / their_losses)
        slowdowns.append(median(seconds) / median(their_seconds))
        row(
            name,
            f"{float(f'{median(losses):.4g}'):g}",
            f"{ratios[name]:.3f}",
            duration(median(seconds)),
            times(slowdowns[-1]),
        )
    groups = {"Tuned on": TUNED_ON, "Held apart": ratios.keys() - TUNED_ON, "All": ratios}
    for label, names in groups.items():
        own = [ratios[name] for name in names if name in ratios]
        ahead = f"ahead on {sum(ratio < 1 for ratio in own)} of {len(own)}"
        row(label, ahead, f"{geometric_mean(own):.3f}", "", times(median(slowdowns)) * (label == "All"))


def automl():
    warm_up()
    heading("Table", "Time for each", "Our loss over FLAML's")
    ratios = []
    for name, table in tables().items():
        loss, seconds = ours(name, SPLITS[0])
        task = "regression" if is_regression(name) else "classification"
        metric = table.loss.removeprefix("1-")
        theirs, _ = peer(
            *split(name, SPLITS[0]),
            table.target,
            flaml.AutoML(),
            task=task,
            metric=metric,
            time_budget=seconds,
            verbose=0,
        )
        ratios.append(loss / theirs)
        row(name, duration(seconds), f"{ratios[-1]:.3f}")
    row("Geometric mean", f"ahead on {sum(ratio < 1 for ratio in ratios)}", f"{geometric_mean(ratios):.3f}")
