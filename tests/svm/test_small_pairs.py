import pytest
from sklearn.datasets import make_blobs
from sklearn.svm import SVC

from svm_service import SVM
from svm_service.svm.solvers import small_pairs


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
def test_pairs_solved_together_match_libsvm_and_the_general_solvers(kernel, monkeypatch):
    X, y = make_blobs(400, 4, centers=20, cluster_std=3, random_state=0)
    X = X / X.std(axis=0) + 1
    together = SVM(kernel=kernel, tolerance=1e-8).fit(X, y)
    monkeypatch.setattr(small_pairs, "suits", lambda *_: False)
    apart = SVM(kernel=kernel, tolerance=1e-8).fit(X, y)
    assert together.objective_ == pytest.approx(apart.objective_, rel=1e-7)
    assert (together.predict(X) == SVC(kernel=kernel, tol=1e-6).fit(X, y).predict(X)).mean() > 0.99
