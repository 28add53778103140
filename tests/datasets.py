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


def nonlinear(rows):
    """12 columns, whose products and waves decide the class, with noise."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, 12))
    signal = (
        np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.5 * (X[:, 3] ** 2 - 1) + 0.5 * X[:, 4] - 0.5 * abs(X[:, 5]) + 0.4
    )
    return X, (signal + 0.3 * rng.standard_normal(rows) > 0).astype(int)


def few_that_matter(rows, columns, seed):
    """Only the first 10 columns differ between the classes."""
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % 2
    X = rng.standard_normal((rows, columns))
    X[:, :10] += 1.2 * y[:, None]
    return X, y


# name: (file, how pandas reads it, target, columns to leave out)
FRAMES = {
    "adult": ("tables/adult.data", {"header": None, "skipinitialspace": True}, -1, []),
    "bank": ("tables/bank.csv", {"sep": ";"}, -1, []),
    "Telco": ("tables/Telco-Customer-Churn.csv", {"na_values": " "}, -1, ["customerID"]),
    "spambase": ("tables/spambase.data", {"header": None}, -1, []),
    "magic04": ("tables/magic04.data", {"header": None}, -1, []),
    "phoneme": ("tables/phoneme.csv", {"header": None}, -1, []),
    "thyroid": ("tables/ann-thyroid.data", {"header": None, "sep": r"\s+"}, -1, []),
    "pendigits": ("tables/pendigits.tra", {"header": None}, -1, []),
    "letter": ("tables/letter-recognition.data", {"header": None}, 0, []),
    "cal_housing": ("regression/cal_housing.data", {"header": None}, -1, []),
    "abalone": ("regression/abalone.data", {"header": None}, -1, []),
    "wine": ("regression/winequality-white.csv", {"header": None}, -1, []),
    "bike-hour": ("regression/bike-hour.csv", {}, -1, ["instant", "dteday", "casual", "registered"]),
    "mammography": ("novelty/mammography.csv", {"header": None, "quotechar": "'"}, -1, []),
    "shuttle": ("tables/shuttle.tst", {"header": None, "sep": " "}, -1, []),
    "sms": ("text/sms.tsv", {"header": None, "sep": "\t", "quoting": 3}, 0, []),
}


def frame(name):
    """A table with named columns, of which `y` is the target."""
    file, how, target, unused = FRAMES[name]
    table = pd.read_csv(path(file), **how).drop(columns=unused)
    y = table.pop(table.columns[target])
    return table.rename(columns=lambda column: f"v{column}" if isinstance(column, int) else column).assign(y=y)


def every_fifth(name, first=5):
    """The training rows, and every fifth row from the `first` on to test with."""
    if name == "banking77":
        return [
            pd.read_csv(path(f"text/{name}.{part}.csv")).set_axis(["v1", "y"], axis=1) for part in ("train", "test")
        ]
    table = frame(name)
    is_test = np.arange(len(table)) % 5 == first - 1
    return table[~is_test], table[is_test]


def encoded(train, test):
    """Both as arrays for a peer: numbers standardised on the training rows, and categories one-hot."""
    numbers = train.drop(columns="y").select_dtypes("number").columns
    both = pd.concat([train, test]).drop(columns="y")
    both[numbers] = StandardScaler().fit(train[numbers]).transform(both[numbers].fillna(train[numbers].median()))
    X = np.ascontiguousarray(pd.get_dummies(both), dtype=float)
    return X[: len(train)], X[len(train) :]


def outliers(name):
    """The first three rows of every five, the others, and which of those are outliers."""
    table = pd.read_csv(path(f"outliers/{name}.csv.gz"))
    is_outlier = table.pop("outlier")
    is_train = np.arange(len(table)) % 5 < 3
    return table[is_train], table[~is_train], is_outlier[~is_train]
