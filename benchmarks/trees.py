"""`auto=true` against LightGBM. `kernel=auto` against a grid search, and with many rows, columns or classes."""

import time
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median

import lightgbm
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.svm import SVC, SVR

from benchmarks.footprint import alone, status_mb
from benchmarks.measure import duration, heading, race, row, spread, times, warm_up
from svm_service import SVM
from tests import datasets
from tests.tabular import answers, as_file, fit

CLASSIFICATION = ("adult", "bank", "Telco", "spambase", "magic04", "phoneme", "thyroid", "pendigits", "letter")
REGRESSION = ("cal_housing", "abalone", "wine", "bike-hour")
SETS = CLASSIFICATION + REGRESSION
SPLITS = (5, 1, 3)  # the first test row of each


def ours(name, first=5, **options):
    """Our error and seconds. An error is the RMSE, or the number of rows that are wrong."""
    train, test = datasets.every_fifth(name, first)
    task, metric = ("regression", "rmse") if name in REGRESSION else ("classification", "accuracy")
    started = time.perf_counter()
    model = fit(train, target="y", task=task, metric=metric, **options)
    seconds = time.perf_counter() - started
    # Not its own report, which leaves out test rows that copy a training row. The peer is scored on them too.
    predicted = answers(model, test.drop(columns="y"), "value" if name in REGRESSION else "label")
    if name in REGRESSION:
        return np.sqrt(np.mean((test["y"].to_numpy(float) - predicted) ** 2)), seconds
    return sum(str(label) != str(truth) for label, truth in zip(predicted, test["y"], strict=True)), seconds


def peer_error(name, estimator, first=5):
    train, test = datasets.every_fifth(name, first)
    X, X_test = datasets.encoded(train, test)
    predicted = estimator.fit(X, train["y"].tolist()).predict(X_test).ravel()
    truth = np.array(test["y"].tolist())
    return np.sqrt(np.mean((predicted - truth) ** 2)) if name in REGRESSION else int((predicted != truth).sum())


def light_gbm(name):
    return (lightgbm.LGBMRegressor if name in REGRESSION else lightgbm.LGBMClassifier)(verbose=-1)


def trees():
    warm_up()
    heading("Data", "Our error", "LightGBM's", "Ratio")
    ratios = {}
    for name in SETS:
        errors = [ours(name, first, auto=True)[0] for first in SPLITS]
        theirs = [peer_error(name, light_gbm(name), first) for first in SPLITS]
        # No wrong row counts as one, so that there is a ratio.
        ratios[name] = [(own or 1) / (other or 1) for own, other in zip(errors, theirs, strict=True)]
        medians = (f"{median(side):.5g}" for side in (errors, theirs))
        row(name, *medians, spread(ratios[name], ".2f"))
    row("Geometric mean", "", "", spread(list(map(geometric_mean, zip(*ratios.values(), strict=True))), ".3f"))
    draw(ratios)


def draw(ratios):
    names = sorted(ratios, key=lambda name: median(ratios[name]))
    lowest, middle, highest = np.percentile([ratios[name] for name in names], [0, 50, 100], axis=1)
    figure, panel = plt.subplots(figsize=(8, 3.8), layout="constrained")
    panel.barh(names, middle - 1, left=1, color=np.where(middle <= 1, "#2f55d4", "#c62f36"))
    panel.errorbar(middle, names, xerr=[middle - lowest, highest - middle], fmt="none", color="black", capsize=3)
    panel.set(xlabel="Test error of auto=true over that of default LightGBM: median and range (less is better)")
    panel.axvline(1, color="black", linewidth=1)
    panel.invert_yaxis()
    panel.spines[["top", "right"]].set_visible(False)
    figure.savefig(Path(__file__).parents[1] / "docs/against-trees.png", dpi=110)


def grid():
    warm_up()
    heading("Data", "`kernel=auto`", "`GridSearchCV`", "Speed-up")
    for name in ("phoneme", "pendigits", "abalone"):
        train, test = datasets.every_fifth(name)
        X = datasets.encoded(train, test)[0]
        y = (train["y"] - train["y"].mean()) / train["y"].std() if name in REGRESSION else train["y"]
        settings = {"C": [0.1, 1, 10, 100, 1000], "gamma": np.array([0.01, 0.1, 1, 10]) / X.shape[1]}
        search = GridSearchCV(SVR() if name in REGRESSION else SVC(), settings, n_jobs=-1)
        seconds, _ = race(patience=8, ours=partial(ours, name, kernel="auto"), grid=partial(search.fit, X, y))
        row(name, *map(duration, seconds.values()), times(seconds["grid"] / seconds["ours"]))


def extremes():
    warm_up()
    heading("Job", "Ours", "Peer")
    scores = []
    for seed in range(5):
        X, y = datasets.few_that_matter(1200, 5000, seed)
        table = pd.DataFrame(X.round(3)).add_prefix("v").assign(y=y)
        accuracy = fit(table[:200], test_file=table[200:], kernel="auto", target="y").held_out.accuracy
        scores.append((accuracy, make_pipeline(SelectKBest(k=10), SVC()).fit(X[:200], y[:200]).score(X[200:], y[200:])))
    row(
        "200 x 5,000: accuracy, against the best 10 columns and `SVC`",
        *(spread(s, ".1%") for s in np.transpose(scores)),
    )
    X, y = make_blobs(2560, 10, centers=256, cluster_std=2.0, random_state=0)
    table = pd.DataFrame(X.round(3)).add_prefix("v").assign(y=[f"c{code}" for code in y])
    peer = CalibratedClassifierCV(SVC(kernel="linear"), ensemble=False)
    seconds, _ = race(patience=6, ours=partial(fit, table), peer=partial(peer.fit, X / X.std(0), y))
    row("256 classes, 2,560 x 10: the job, against a calibrated linear `SVC`", *map(duration, seconds.values()))


def within_budget(text, test, seconds):
    warm_up()
    started = time.perf_counter()
    model = fit(text, test_file=test, kernel="auto", budget=seconds, target="y")
    return time.perf_counter() - started, 1 - model.held_out.accuracy, model.facts.rows.train, status_mb("VmHWM")


def budget():
    warm_up()
    X, y = datasets.nonlinear(1_020_000)
    seconds, fits = race(rounds=1, svc=partial(SVC().fit, X[:50_000], y[:50_000]))
    table = pd.DataFrame(X.round(4)).add_prefix("v").assign(y=y)
    took, error, rows, peak = alone(within_budget, as_file(table[:-20_000]).read(), table[-20_000:], seconds["svc"])
    heading("Fit", "Rows", "Time", "Test error", "Peak memory")
    row("`SVC`", "50,000", duration(seconds["svc"]), f"{1 - fits['svc'].score(X[-20_000:], y[-20_000:]):.4f}", "")
    row(
        "`kernel=auto`, with that as `budget`",
        f"{rows:,} of 1,000,000",
        duration(took),
        f"{error:.4f}",
        f"{peak:.0f} MB",
    )
    started = time.process_time()
    exact = SVM(kernel="rbf").fit(X[:200_000], y[:200_000])
    took = f"{duration(time.process_time() - started)} of processor"
    row("Our exact RBF", "200,000", took, f"{1 - exact.score(X[-20_000:], y[-20_000:]):.4f}", "")
