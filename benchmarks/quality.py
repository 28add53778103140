"""Tuning and probabilities: the whole training pipeline against scikit-learn's."""

import io
from functools import partial

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from app.model.machine import vote
from app.options import TrainOptions
from app.settings import TableLimits
from app.svm.warm_up import warm_up_steps
from app.training.pipeline import train
from benchmarks.measure import duration, heading, race, row, times
from tests import datasets
from tests.service import as_csv


def arrays(name):
    """The split with numbered classes, and its training half as a CSV."""
    X, labels, X_test, test_labels = datasets.split(name)
    classes, y = np.unique(labels, return_inverse=True)
    return X, y, X_test, np.searchsorted(classes, test_labels), as_csv(pd.DataFrame(X).add_prefix("v").assign(label=y))


def trained(table, **options):
    return train(io.BytesIO(table), TrainOptions(test_size=0, scale="none", **options), TableLimits()).model


def tuning():
    for step in warm_up_steps():
        step()
    heading("Data", "`kernel=auto`", "Accuracy", "`GridSearchCV`", "Accuracy", "Speed-up")
    for name in ("svmguide1", "pendigits"):
        X, y, X_test, y_test, table = arrays(name)
        grid = {"C": [0.1, 1, 10, 100, 1000], "gamma": np.array([0.01, 0.1, 1, 10]) / X.shape[1]}
        search = GridSearchCV(SVC(), grid, n_jobs=-1)
        seconds, fits = race(patience=12, ours=partial(trained, table, kernel="auto"), grid=partial(search.fit, X, y))
        ours, theirs = np.mean(fits["ours"].classify(X_test)[0] == y_test), search.score(X_test, y_test)
        speed_up = times(seconds["grid"] / seconds["ours"])
        row(name, duration(seconds["ours"]), f"{ours:.4f}", duration(seconds["grid"]), f"{theirs:.4f}", speed_up)


def probabilities():
    heading("Brier score", "Kernel", "Ours", "`CalibratedClassifierCV(SVC)`", "Ratio")
    for name in ("svmguide1", "pendigits", "letter", "shuttle", "adult"):
        X, y, X_test, y_test, table = arrays(name)
        for kernel in ("linear", "rbf"):
            model = trained(table, kernel=kernel)
            decisions = model.machine.decide(
                model.encoder.encode(X_test[:, [f.position for f in model.encoder.features]])
            )
            ours = model.probabilities(decisions, vote(decisions, y.max() + 1)[0])
            peer = CalibratedClassifierCV(SVC(kernel=kernel), ensemble=False, n_jobs=-1).fit(X, y)
            a, b = (
                ((p - np.eye(y.max() + 1)[y_test]) ** 2).sum(axis=1).mean() for p in (ours, peer.predict_proba(X_test))
            )
            row(name, kernel, f"{a:.4f}", f"{b:.4f}", f"{a / b:.2f}")
