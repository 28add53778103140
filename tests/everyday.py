"""The 17 everyday tables, and the loss by which each is judged. Benchmarks use them too."""

import io
from functools import cache

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from svm_service.schemas.options import Extras
from tests import datasets
from tests.tabular import scored


@cache
def tables():
    """By name: each one's `target` and `loss`, and the loss of `catboost` on every fifth row."""
    anchors = pd.read_csv(datasets.path("everyday/anchors.tsv"), sep="\t")
    return {table.file.removesuffix(".csv.gz"): table for table in anchors.itertuples()}


def split(name, first=5):
    """Two CSV files: the training rows, and every fifth row from the `first` on. No cell is rewritten."""
    table = pd.read_csv(datasets.path(f"everyday/{name}.csv.gz"), dtype=str, keep_default_na=False)
    is_test = np.arange(len(table)) % 5 == first - 1
    return [rows.to_csv(index=False).encode() for rows in (table[~is_test], table[is_test])]


def loss_of(truth, predicted):
    """RMSE if `predicted` holds values. For a frame of each class's probability, 1 - ROC AUC or else log loss."""
    is_known = truth.notna().to_numpy()
    truth = truth[is_known]
    predicted = predicted[is_known]
    if predicted.ndim == 1:
        return float(np.sqrt(np.mean((truth.to_numpy(float) - predicted) ** 2)))
    is_own = np.equal.outer(truth.to_numpy(str), predicted.columns.to_numpy(str))
    if predicted.shape[1] > 2:
        return float(-np.log((predicted.to_numpy() * is_own).sum(axis=1).clip(min=1e-15)).mean())
    return 1 - roc_auc_score(is_own[:, 1], predicted.iloc[:, 1])


def loss_on(model, test, target):
    truth = pd.read_csv(io.BytesIO(test), low_memory=False)[target]
    rows = pd.DataFrame(scored(model, test, Extras(probabilities=bool(model.task.labels)))[0])
    if not model.task.labels:
        return loss_of(truth, rows["predicted_value"].to_numpy(float))
    probabilities = {label: rows[f"probability_{label}"].astype(float) for label in model.task.labels}
    return loss_of(truth, pd.DataFrame(probabilities))


def our_loss(name, model, test):
    return loss_on(model, test, tables()[name].target)
