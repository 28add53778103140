"""Anomaly detection: the share of fresh rows that it flags, and how well it ranks real outliers."""

import numpy as np
import pandas as pd
from sklearn.ensemble import IsolationForest
from sklearn.metrics import roc_auc_score

from benchmarks.measure import heading, row
from tests import datasets
from tests.tabular import answers, fit, scored

REQUESTS = {
    "`rbf`": {},
    "`laplace`": {"kernel": "laplace"},
    "`gamma=0.3`": {"gamma": 0.3},
    "`auto=true`": {"auto": True},
}
TABLES = ("arrhythmia", "cardio", "ionosphere", "letter", "optdigits", "pima", "satellite", "vowels", "wbc")


def share_flagged(rows, columns, seed, options):
    rng = np.random.default_rng(seed)
    model = fit(pd.DataFrame(rng.standard_normal((rows, columns))).add_prefix("v"), task="anomaly", **options)
    return np.mean(np.array(answers(model, rng.standard_normal((2000, columns)), "score")) < 0)


def false_alarms():
    heading("Rows by columns", *REQUESTS)
    for rows, columns in ((200, 50), (500, 20), (2000, 10), (10_000, 5)):
        shares = ([share_flagged(rows, columns, seed, options) for seed in range(20)] for options in REQUESTS.values())
        row(f"{rows:,} by {columns}", *(f"{np.mean(own):.1%} ± {np.std(own):.1%}" for own in shares))


def our_scores(train, test, **options):
    return np.array([float(own["predicted_score"]) for own in scored(fit(train, task="anomaly", **options), test)[0]])


def outliers():
    heading("Table", "Plain", "`auto=true`", "`IsolationForest`")
    found = []
    for name in TABLES:
        train, test, is_outlier = datasets.outliers(name)
        runs = [
            [
                roc_auc_score(is_outlier, -scores)
                for scores in (
                    our_scores(train, test, seed=seed),
                    our_scores(train, test, seed=seed, auto=True),
                    IsolationForest(random_state=seed).fit(train).score_samples(test),
                )
            ]
            for seed in range(3)
        ]
        found.append(np.median(runs, axis=0))
        row(name, *(f"{value:.3f}" for value in found[-1]))
    row("Mean", *(f"{value:.3f}" for value in np.mean(found, axis=0)))
