"""Solvers against their peers, on the same arrays."""

from functools import partial
from statistics import geometric_mean

import numpy as np
from rehline import plqERM_Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearnex.svm import SVC as IntelSVC

from benchmarks.measure import duration, heading, race, row, times, warm_up
from svm_service import SVM
from svm_service.svm.kernels import scale_gamma
from svm_service.svm.one_vs_one import class_pairs
from tests import datasets


def linear_sets():
    for name in ("spambase", "magic04", "adult", "a9a", "w8a"):
        X, y = datasets.load(name)
        yield name, StandardScaler().fit_transform(X) if name in ("spambase", "magic04") else X, y
    for rows, columns in ((100_000, 50), (1_000_000, 20)):
        yield f"synthetic {rows:,} x {columns}", *datasets.synthetic(rows, columns)


def linear_contenders(X, y):
    """Each returns w with b at its end."""
    with_ones = np.column_stack([X, np.ones(len(X))])

    def fitted(estimator):
        return np.append(estimator.fit(X, y).coef_, estimator.intercept_)

    def rehline():
        estimator = plqERM_Ridge(loss={"name": "svm"}, C=1.0)
        estimator.fit(with_ones, y)
        return estimator.coef_

    return {
        "ours": lambda: fitted(SVM()),
        "hinge": lambda: fitted(LinearSVC(loss="hinge", random_state=0)),
        "rehline": rehline,
        "default": lambda: fitted(LinearSVC(random_state=0)),
    }


def linear():
    warm_up()
    heading("Data", "Ours", "Objective", "`LinearSVC` hinge", "ReHLine", "Default `LinearSVC`", "Speed-up")
    ratios = {}
    for name, X, labels in linear_sets():
        y = np.where(labels == np.unique(labels)[1], 1.0, -1.0)
        seconds, planes = race(**linear_contenders(X, y))
        costs = {k: w[:-1] @ w[:-1] / 2 + np.maximum(0, 1 - y * (X @ w[:-1] + w[-1])).sum() for k, w in planes.items()}
        peers = [
            f"{duration(seconds[k])}, {costs[k] / costs['ours'] - 1:+.0e}" for k in ("hinge", "rehline", "default")
        ]
        ratios[name] = min(seconds["hinge"], seconds["rehline"]) / seconds["ours"]
        row(name, duration(seconds["ours"]), f"{costs['ours']:.3f}", *peers, times(ratios[name]))
    print(f"\nGeometric mean: {times(geometric_mean(ratios.values()))}.")


def kernel_objective(peer, X, y, C):
    """The primal objective of a fitted SVC, summed over its class pairs."""
    gamma, total = scale_gamma(X), 0.0
    vectors, owners = X[peer.support_], y[peer.support_]
    for (a, b), bias in zip(class_pairs(y.max() + 1), peer.intercept_, strict=True):
        used, rows = np.isin(owners, (a, b)), np.flatnonzero(np.isin(y, (a, b)))
        beta = np.where(owners == a, peer.dual_coef_[b - 1], peer.dual_coef_[a])[used]
        sums = np.zeros(len(X))
        for part in np.array_split(rows, 1 + len(rows) // 2000):
            sums[part] = rbf_kernel(X[part], vectors[used], gamma) @ beta
        signs = np.where(y[rows] == (b if y.max() == 1 else a), 1, -1)
        total += beta @ sums[peer.support_[used]] / 2 + C * np.maximum(0, 1 - signs * (sums[rows] + bias)).sum()
    return total


def rbf():
    warm_up()
    heading(
        "Data", "Ours", "Objective", "intelex", "`SVC`", "Against intelex", "Against `SVC`", "Accuracy, and `SVC`'s"
    )
    ratios, against_svc, predictions = {}, [], []
    for name in ("spambase", "magic04", "letter", "shuttle", "adult"):
        X, labels, X_test, test_labels = datasets.split(name)
        classes, y = np.unique(labels, return_inverse=True)
        y_test = np.searchsorted(classes, test_labels)
        for C in (1, 10):
            kinds = {"ours": SVM, "intel": IntelSVC, "svc": SVC}
            seconds, fits = race(**{k: partial(kind(kernel="rbf", C=C).fit, X, y) for k, kind in kinds.items()})
            optimum, case = fits["ours"].objective_, f"{name}, C = {C}"
            peers = [
                f"{duration(seconds[k])}, {kernel_objective(fits[k], X, y, C) / optimum - 1:+.0e}"
                for k in ("intel", "svc")
            ]
            ratios[case] = seconds["intel"] / seconds["ours"]
            against_svc.append(seconds["svc"] / seconds["ours"])
            accuracy = ", ".join(f"{fits[k].score(X_test, y_test):.4f}" for k in ("ours", "svc"))
            row(
                case,
                duration(seconds["ours"]),
                f"{optimum:.2f}",
                *peers,
                times(ratios[case]),
                times(against_svc[-1]),
                accuracy,
            )
            if C == 1:
                batch = np.resize(X_test, (10_000, X.shape[1]))
                predictions.append((name, race(**{k: partial(fits[k].predict, batch) for k in ("ours", "svc")})[0]))
    means = [times(geometric_mean(values)) for values in (ratios.values(), against_svc)]
    print(f"\nGeometric means: {means[0]} intelex, {means[1]} `SVC`.\n")
    heading("Predicting 10,000 rows", "Ours", "`SVC.predict`", "Speed-up")
    for name, seconds in predictions:
        row(name, duration(seconds["ours"]), duration(seconds["svc"]), times(seconds["svc"] / seconds["ours"]))
