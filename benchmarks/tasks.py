"""Regression, anomaly detection and rare classes, against scikit-learn."""

from functools import partial
from statistics import geometric_mean

import numpy as np
import pandas as pd
from rehline import plqERM_Ridge
from sklearn import metrics
from sklearn import svm as peers
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

from benchmarks.measure import duration, heading, race, row, spread, times, warm_up
from svm_service import SVR, OneClassSVM
from tests import datasets
from tests.tabular import fit

NORMAL = {"mammography": -1, "thyroid": 3, "shuttle": 1}


def linear_contenders(X, y):
    """Each returns w with b at its end."""

    def fitted(estimator):
        return np.append(estimator.fit(X, y).coef_, estimator.intercept_)

    def rehline():
        estimator = plqERM_Ridge(loss={"name": "svr", "epsilon": 0.1}, C=1.0)
        estimator.fit(np.column_stack([X, np.ones(len(X))]), y)
        return estimator.coef_

    return {
        "ours": lambda: fitted(SVR()),
        "liblinear": lambda: fitted(peers.LinearSVR(epsilon=0.1)),
        "rehline": rehline,
    }


def regression():
    warm_up()
    heading("Data", "Kernel", "RMSE", "Coverage at 90%", "Ours", "Peer", "Speed-up", "The peer's RMSE or objective")
    for name in ("cal_housing", "abalone", "wine"):
        train, test = datasets.every_fifth(name)
        X, X_test = datasets.encoded(train, test)
        mean, deviation = train["y"].mean(), train["y"].std(ddof=0)
        y = (train["y"].to_numpy() - mean) / deviation
        for kernel in ("linear", "rbf"):
            report = fit(train, test_file=test, task="regression", target="y", kernel=kernel).held_out
            if kernel == "linear":
                seconds, planes = race(**linear_contenders(X, y))
                peer = min(("liblinear", "rehline"), key=seconds.get)
                costs = {
                    k: w[:-1] @ w[:-1] / 2 + (abs(X @ w[:-1] + w[-1] - y) - 0.1).clip(0).sum()
                    for k, w in planes.items()
                }
                note = f"{costs[peer] / costs['ours'] - 1:+.0e}"
            else:
                peer = "svr"
                seconds, fits = race(ours=partial(SVR(kernel="rbf").fit, X, y), svr=partial(peers.SVR().fit, X, y))
                note = (
                    f"{metrics.root_mean_squared_error(test['y'], fits[peer].predict(X_test) * deviation + mean):.5g}"
                )
            timing = duration(seconds["ours"]), duration(seconds[peer]), times(seconds[peer] / seconds["ours"])
            row(name, kernel, f"{report.rmse:.5g}", f"{report.coverage:.1%}", *timing, note)


def anomaly():
    warm_up()
    heading("Data", "nu", "ROC AUC", "`OneClassSVM`'s", "Ours", "`OneClassSVM`", "Speed-up")
    ratios = []
    for name, normal in NORMAL.items():
        train, test = datasets.every_fifth(name)
        train, test = (
            train[train["y"] == normal].assign(y="fine"),
            test.assign(y=np.where(test["y"] == normal, "fine", "odd")),
        )
        X, X_test = datasets.encoded(train, test)
        for nu in (0.5, 0.05):
            report = fit(train, test_file=test, task="anomaly", target="y", positive="odd", nu=nu).held_out
            seconds, fits = race(ours=partial(OneClassSVM(nu=nu).fit, X), peer=partial(peers.OneClassSVM(nu=nu).fit, X))
            theirs = metrics.roc_auc_score(test["y"] == "odd", -fits["peer"].decision_function(X_test))
            ratios.append(seconds["peer"] / seconds["ours"])
            row(name, nu, f"{report.roc_auc:.3f}", f"{theirs:.3f}", *map(duration, seconds.values()), times(ratios[-1]))
    print(f"\nGeometric mean: {times(geometric_mean(ratios))}.")


def rare_case(table, seed, with_race):
    train, test = train_test_split(table, test_size=0.2, stratify=table["y"], random_state=seed)
    X, X_test = datasets.encoded(train, test)
    positive = train["y"].value_counts().idxmin()
    scores = LogisticRegression(max_iter=1000).fit(X, train["y"] == positive).decision_function(X_test)
    if with_race:
        ours = fit(train, test_file=test, target="y", kernel="auto", metric="average_precision", seed=seed).held_out
        return ours.average_precision, metrics.average_precision_score(test["y"] == positive, scores)
    ours = fit(train, test_file=test, target="y", min_recall=0.8, tune=True, seed=seed).held_out.per_class[
        str(positive)
    ]
    precision, recall, _ = metrics.precision_recall_curve(test["y"] == positive, scores)
    return ours.recall, ours.precision, precision[recall >= ours.recall - 1e-9][-1]


def rare():
    heading("Data", "Recall at `min_recall=0.8`", "Precision", "Logistic's", "Average precision", "Logistic's")
    for name in ("bank", "Telco", "mammography"):
        table = datasets.frame(name)
        goals = np.transpose([rare_case(table, seed, False) for seed in range(10)])
        ranks = np.transpose([rare_case(table, seed, True) for seed in range(3)])
        row(name, *(spread(runs, ".3f") for runs in (*goals, *ranks)))


def chance():
    """Labels are shuffled, among whole groups where there are groups, so the true accuracy is one half."""
    heading("Split, with tuning", "Runs of 100 whose interval holds chance")
    for split in ("random", "group", "time", "test_file"):
        held = 0
        for seed in range(100):
            rng = np.random.default_rng(seed)
            owners = np.arange(600) // (4 if split == "group" else 1)
            count = owners.max() + 1
            table = pd.DataFrame(
                rng.standard_normal((count, 4))[owners] + 0.1 * rng.standard_normal((600, 4))
            ).add_prefix("v")
            table = table.assign(key=owners, y=rng.permutation(np.arange(count) % 2)[owners])
            options = (
                {"test_file": table[480:]} if split == "test_file" else {} if split == "random" else {split: "key"}
            )
            model = fit(
                table[:480] if split == "test_file" else table, tune=True, calibrate=False, seed=seed, **options
            )
            held += model.held_out.interval[0] <= 0.5 <= model.held_out.interval[1]
        row(split, held)
