import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, delayed
from sklearn.datasets import load_digits, load_iris
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks
from threadpoolctl import threadpool_info

from svm_service import SVM, SVR, OneClassSVM
from svm_service.errors import BadData
from tests.datasets import synthetic
from tests.service import clean_environment

X, y = load_iris(return_X_y=True)
EXCEPTIONS = {
    f"check_sample_weight_equivalence_on_{form}_data": "it asks for 7 digits, and a fit stops at its tolerance"
    for form in ("dense", "sparse")
}


@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly"])
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_agrees_with_libsvm(kernel, class_weight):
    rows, names = X[20:], np.array(["a", "b", "c"])[y[20:]]
    ours = SVM(kernel=kernel, class_weight=class_weight, tolerance=1e-9).fit(rows, names)
    theirs = SVC(kernel=kernel, class_weight=class_weight, tol=1e-9, decision_function_shape="ovo").fit(rows, names)
    ours.set_params(decision_function_shape="ovo")
    assert ours.decision_function(X) == pytest.approx(-theirs.decision_function(X), abs=0.01)
    assert ours.predict(X).tolist() == theirs.predict(X).tolist()
    by_class = [svm.set_params(decision_function_shape="ovr").decision_function(X) for svm in (ours, theirs)]
    assert by_class[0] == pytest.approx(by_class[1], abs=0.01)


@parametrize_with_checks(
    [SVM(), SVM(kernel="rbf"), SVR(), SVR(kernel="rbf"), OneClassSVM()],
    expected_failed_checks=lambda _: EXCEPTIONS,
)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_columns_are_known_by_name():
    frame = load_iris(as_frame=True).data
    check_dataframe_column_names_consistency("SVM", SVM())
    with pytest.raises(ValueError, match="same order"):
        SVM().fit(frame, y).predict(frame[frame.columns[::-1]])


def test_errors_survive_other_processes():
    with pytest.raises(BadData, match="C must") as refusal:
        Parallel(n_jobs=2)(delayed(SVM(C=C).fit)(X, y) for C in (0, 1))
    assert refusal.value.code == "invalid_option"


def test_a_class_that_class_weight_omits_weighs_one():
    omitted, spelled = (SVM(class_weight=costs).fit(X, y).objective_ for costs in ({1: 3}, {0: 1, 1: 3, 2: 1}))
    assert omitted == spelled != SVM().fit(X, y).objective_


def test_works_inside_scikit_learn():
    search = GridSearchCV(make_pipeline(StandardScaler(), SVM()), {"svm__C": [1e-3, 1]}).fit(X, y)
    assert search.best_params_ == {"svm__C": 1}
    assert search.best_score_ > 0.95


@pytest.mark.parametrize("classes", [2, 10])
def test_neither_threads_nor_runs_change_the_result(classes):
    rows, digits = load_digits(return_X_y=True)
    fits = [SVM(kernel="rbf", C=10, threads=threads).fit(rows, digits % classes) for threads in (1, 2, 2)]
    assert len({svm.decision_function(rows).tobytes() for svm in fits}) == 1


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_progress_rises_and_can_stop_the_fit(kernel):
    rows, labels = synthetic(5000, 10)
    seen = []
    SVM(kernel=kernel).fit(rows, labels, progress=seen.append)
    assert seen == sorted(seen)
    assert len(set(seen)) > 2
    assert seen[-1] == 1
    with pytest.raises(ZeroDivisionError):
        SVM(kernel=kernel).fit(rows, labels, progress=lambda _: 1 / 0)


@pytest.mark.parametrize(
    ("rows", "labels", "options", "words"),
    [
        ([[1.0], [np.nan]], [0, 1], {}, "contains NaN"),
        ([[1.0], [2.0]], [0, 0], {}, "two classes"),
        ([[1.0], [2.0]], [0], {}, "inconsistent numbers of samples"),
        ([1.0, 2.0], [0, 1], {}, "Expected 2D array"),
        ([[1.0], [2.0]], [0, 1], {"C": 0}, "C must"),
        ([[1.0], [2.0]], [0, 1], {"kernel": "rbf", "solver": "newton"}, "solver must"),
    ],
)
def test_bad_input(rows, labels, options, words):
    with pytest.raises(ValueError, match=words):
        SVM(**options).fit(rows, labels)


AFTER_WARM_UP = """
import numpy as np, warnings
from scipy import sparse
from svm_service import SVM, SVR, OneClassSVM
from svm_service.svm.solvers import coordinate, newton, row_products, small_pairs, tiles, working_set
from svm_service.svm.warm_up import warm_up_steps

def compiled():
    return {(name, str(s)) for m in (coordinate, newton, row_products, small_pairs, tiles, working_set)
            for name, f in vars(m).items() for s in getattr(f, "signatures", ())}

for step in warm_up_steps():
    step()
before, rng = compiled(), np.random.default_rng(1)
warnings.simplefilter("ignore")
for n, d in [(6, 1), (40, 200), (700, 1), (2000, 40), (40000, 3)]:
    for density in (1, 0.1):
        X = rng.standard_normal((n, d)) * (rng.random((n, d)) < density)
        for y in (X[:, 0] + rng.standard_normal(n) > 0) | (np.arange(n) == 0), np.arange(n) % 3:
            kinds = [{}, {"C": 10}, {"solver": "smo"}, {"kernel": "poly"}, {"kernel": "rbf", "tolerance": 1e-10}]
            for options in kinds[: 2 if n > 2000 else None]:
                y[1] = 0
                SVM(warm_start=True, **options).fit(X, y).set_params(C=2 * options.get("C", 1)).fit(X, y)
X = sparse.random_array((300, 4000), density=0.01, rng=rng)
for estimator in SVM(), SVM(kernel="rbf"), SVR(), SVR(kernel="laplace"), OneClassSVM():
    estimator.fit(X, np.arange(300) % 3).fit(rng.standard_normal((300, 3)), np.arange(300) % 3)
print(len(before), sorted(compiled() - before))
"""


def test_nothing_is_left_to_compile_after_the_warm_up():
    output = subprocess.run([sys.executable, "-c", AFTER_WARM_UP], capture_output=True, text=True, check=True).stdout
    count, new = output.split(maxsplit=1)
    assert int(count) > 10
    assert new.strip() == "[]"


def test_large_batches_from_several_callers_get_scikit_learns_kernel_sums():
    rows, labels = synthetic(3000, 5)
    model = SVM(kernel="rbf", gamma=0.3).fit(rows, labels)
    machine = model.machine_
    assert len(rows) * len(machine.vectors) > 2**20, "too small to be shared among threads"
    expected = rbf_kernel(rows, machine.vectors, 0.3) @ machine.coefficients[:, 0] + machine.bias
    before = threadpool_info()
    with ThreadPoolExecutor(3) as pool:
        for decisions in pool.map(model.decision_function, [rows] * 6):
            assert decisions == pytest.approx(expected, abs=1e-9)
    assert threadpool_info() == before


@pytest.mark.parametrize("kind", [SVM, SVR, OneClassSVM])
def test_weights_may_come_third_as_in_scikit_learn(kind):
    weights = np.random.default_rng(0).uniform(0.1, 5, len(y))
    named = kind().fit(X, y, sample_weight=weights).objective_
    assert kind().fit(X, y, weights).objective_ == named
    assert kind().fit(X, y, list(weights)).objective_ == named != kind().fit(X, y).objective_


OVERLAPPING = """
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from threadpoolctl import threadpool_info
from svm_service import SVM

def threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

first_began, second_began, first_ended = Event(), Event(), Event()
with ThreadPoolExecutor(2) as pool:
    first = pool.submit(SVM().fit, [[0], [1]], [0, 1], progress=lambda _: (first_began.set(), second_began.wait(60)))
    first_began.wait(60)
    print(threads())
    pool.submit(SVM().fit, [[0], [1]], [0, 1], progress=lambda _: (second_began.set(), first_ended.wait(60)))
    first.result()
    first_ended.set()
print(threads())
"""


def test_overlapping_fits_give_blas_its_threads_back():
    printed = subprocess.check_output(
        [sys.executable, "-c", OVERLAPPING], env=clean_environment(OPENBLAS_NUM_THREADS=2)
    )
    assert printed.split() == [b"{1}", b"{2}"]
