"""Against published answers: Clarabel's optima, LIBSVM's guide, and scikit-learn's accuracies."""

import numpy as np
import pytest
from sklearn.datasets import load_iris
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from svm_service import SVM
from svm_service.errors import BadData
from tests import datasets

X, y = load_iris(return_X_y=True)


@pytest.mark.parametrize("solver", ["smo", "newton"])
def test_setosa_against_versicolor(solver):
    svm = SVM(solver=solver).fit(X[:100], y[:100])
    assert svm.coef_[0] == pytest.approx([0.04603, -0.52172, 1.00316, 0.46418], abs=2e-4)
    assert svm.intercept_[0] == pytest.approx(-1.45056, abs=1e-3)
    assert svm.margin_ == pytest.approx(1.63511, abs=1e-4)
    assert svm.objective_ == pytest.approx(0.748058, abs=2e-6)
    assert len(svm.support_) == 3


@pytest.mark.parametrize("solver", ["smo", "newton"])
def test_versicolor_against_virginica(solver):
    svm = SVM(solver=solver).fit(X[50:], y[50:])
    assert svm.converged_
    assert svm.objective_ == pytest.approx(15.759872, rel=1e-6)


def test_step_search_finds_a_narrower_margin_and_says_so():
    svm = SVM(solver="step-search").fit(X[:100], y[:100])
    assert svm.margin_ == pytest.approx(1.24, abs=0.01)
    assert len(set(np.abs(svm.coef_[0]))) == 1
    assert (np.where(y[:100], 1, -1) * svm.decision_function(X[:100])).min() >= 1 - 1e-12
    assert svm.gap_ == pytest.approx(1 - 0.748058 / svm.objective_, abs=1e-5)
    assert not svm.converged_


@pytest.mark.parametrize(
    ("rows", "labels", "code"),
    [
        (X[50:], y[50:], "not_separable"),
        (np.tile(X[:100], 3), y[:100], "step_search_too_large"),
        (np.tile(X[:100], (101, 1)), np.tile(y[:100], 101), "step_search_too_large"),
        (X, y, "invalid_option"),
    ],
)
def test_step_search_refuses(rows, labels, code):
    with pytest.raises(BadData) as refusal:
        SVM(solver="step-search").fit(rows, labels)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("data", "standardise", "optimum"),
    [
        ("heart_scale", False, 92.473375),
        ("breast-cancer", False, 48.875726),
        ("spambase", False, 882.648345),
        ("spambase", True, 881.491095),
        ("magic04", False, 9125.687139),
        ("magic04", True, 9118.881450),
        ("adult", False, 11092.809994),
        ("a9a", False, 11433.387237),
        ("w8a", False, 1486.820595),
    ],
)
def test_linear_optimum(data, standardise, optimum):
    X, y = datasets.load(data)
    X = StandardScaler().fit_transform(X) if standardise else X
    svm = SVM().fit(X, y)
    w, signs = svm.coef_[0], np.where(y == svm.classes_[1], 1, -1)
    objective = w @ w / 2 + np.maximum(0, 1 - signs * (X @ w + svm.intercept_)).sum()
    assert objective == pytest.approx(optimum, rel=1e-6)
    assert svm.objective_ == pytest.approx(objective, rel=1e-9)
    assert svm.gap_ <= 1e-6


@pytest.mark.parametrize(
    ("scaled", "C", "gamma", "published"), [(False, 1, 0.25, 0.66925), (True, 1, 0.25, 0.96150), (True, 2, 2, 0.96875)]
)
def test_libsvm_guide(scaled, C, gamma, published):
    (X, y), (X_test, y_test) = datasets.load("svmguide1"), datasets.load("svmguide1.test")
    if scaled:
        scaler = MinMaxScaler((-1, 1)).fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    accuracy = SVM(kernel="rbf", C=C, gamma=gamma).fit(X, y).score(X_test, y_test)
    # One row of the second case lies 0.0002 from the boundary, and changes sides if LIBSVM runs to the optimum.
    assert accuracy == SVC(C=C, gamma=gamma, tol=1e-8).fit(X, y).score(X_test, y_test)
    assert accuracy == pytest.approx(published, abs=1.01 / len(y_test))


@pytest.mark.parametrize(
    ("data", "expected"), [("svmguide1", 0.96800), ("pendigits", 0.97913), ("letter", 0.94300), ("shuttle", 0.99759)]
)
def test_rbf_accuracy(data, expected):
    X, y, X_test, y_test = datasets.split(data)
    assert SVM(kernel="rbf").fit(X, y).score(X_test, y_test) == pytest.approx(expected, abs=0.001)
