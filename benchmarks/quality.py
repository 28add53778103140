"""Probabilities, against scikit-learn's."""

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import brier_score_loss
from sklearn.svm import SVC

from benchmarks.measure import heading, row
from tests import datasets
from tests.tabular import fit


def probabilities():
    heading("Brier score", "Kernel", "Class weights", "Ours", "`CalibratedClassifierCV(SVC)`", "Ratio")
    for name in ("bank", "Telco", "mammography", "spambase", "phoneme", "thyroid", "pendigits", "shuttle"):
        train, test = datasets.every_fifth(name)
        if name == "shuttle":
            train, test = (
                part[part["y"].isin([1, 3, 4, 5])] for part in (train, test)
            )  # the peer needs 5 rows a class
        X, X_test = datasets.encoded(train, test)
        for kernel in ("linear", "rbf"):
            for weights in ("none", "balanced"):
                ours = fit(train, test_file=test, target="y", kernel=kernel, class_weight=weights).held_out.brier
                svc = SVC(kernel=kernel, class_weight=None if weights == "none" else weights)
                peer = CalibratedClassifierCV(svc, ensemble=False, n_jobs=-1).fit(X, np.array(train["y"].tolist()))
                theirs = brier_score_loss(
                    np.array(test["y"].tolist()), peer.predict_proba(X_test), labels=peer.classes_
                )
                row(name, kernel, weights, f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs:.2f}")
