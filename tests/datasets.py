"""Public data sets as arrays, read without any of the service's code. Benchmarks use them too."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file
from sklearn.preprocessing import StandardScaler

from tests.programs import lacking

# name: (file, separator, header row, label column)
TABLES = {
    "spambase": ("spambase.data", ",", None, -1),
    "magic04": ("magic04.data", ",", None, -1),
    "letter": ("letter-recognition.data", ",", None, 0),
    "shuttle": ("shuttle.trn", " ", None, -1),
    "shuttle.test": ("shuttle.tst", " ", None, -1),
    "pendigits": ("pendigits.tra", ",", None, -1),
    "pendigits.test": ("pendigits.tes", ",", None, -1),
    "svmguide1": ("svmguide1.csv", ",", 0, -1),
    "svmguide1.test": ("svmguide1.test.csv", ",", 0, -1),
}


def path(name):
    folder = os.environ.get("SVM_DATASETS")
    if not folder:
        lacking("set SVM_DATASETS to the folder of public data sets")
    return Path(folder) / name


def load(name):
    """X and y. Only adult comes scaled: its numbers are standardised, its categories one-hot."""
    if name in TABLES:
        file, separator, header, label = TABLES[name]
        frame = pd.read_csv(path(f"tables/{file}"), sep=separator, header=header)
        y = frame.pop(frame.columns[label])
    elif name == "adult":
        frame = pd.read_csv(path("tables/adult.data"), header=None, skipinitialspace=True)
        y = frame.pop(14)
        numbers = frame.select_dtypes("number").columns
        frame[numbers] = StandardScaler().fit_transform(frame[numbers])
        frame = pd.get_dummies(frame)
    elif name == "breast-cancer":
        frame = pd.read_csv(path("tables/kaggle_breast_cancer_data.csv"))
        y, frame = frame["diagnosis"], frame.iloc[:, 2:32]
    else:
        X, y = load_svmlight_file(str(path(f"sparse/{name}")))
        return X.toarray(), y
    return np.ascontiguousarray(frame, dtype=float), np.array(y.tolist())


def split(name):
    """Standardised training and test arrays: the published split, or else a seeded 80/20."""
    X, y = load(name)
    if f"{name}.test" in TABLES:
        X_test, y_test = load(f"{name}.test")
    else:
        shuffled = np.random.default_rng(0).permutation(len(y))
        order, cut = np.arange(len(y)) if name == "letter" else shuffled, len(y) * 4 // 5
        X, X_test, y, y_test = X[order[:cut]], X[order[cut:]], y[order[:cut]], y[order[cut:]]
    if name == "adult":
        return X, y, X_test, y_test
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), y, scaler.transform(X_test), y_test


def synthetic(rows, columns, seed=0):
    """Gaussian rows, labelled by a noisy hyperplane: about one label in ten is on the wrong side."""
    rng = np.random.default_rng(seed)
    X, w = rng.standard_normal((rows, columns)), rng.standard_normal(columns)
    return X, (X @ w / np.linalg.norm(w) + 0.33 * rng.standard_normal(rows) > 0.2).astype(int)
