import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from sklearn.base import clone
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from svm_service import TableClassifier, TableRegressor
from tests.samples import RICH, TABLE, houses

pytestmark = pytest.mark.filterwarnings("ignore::svm_service.TrainingWarning")
X, Y = RICH.drop(columns="label"), RICH["label"]
EXCEPTIONS = {"check_sample_weight_equivalence_on_dense_data": "repeated rows fall into other folds"}


@parametrize_with_checks([TableClassifier(), TableRegressor()], expected_failed_checks=lambda _: EXCEPTIONS)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [TableClassifier, TableRegressor])
def test_columns_are_known_by_name(kind):
    check_dataframe_column_names_consistency(kind.__name__, kind())


@pytest.mark.parametrize(
    "labels",
    [(True, False), (10, 2), (2.0, -1.0), ("a", "A"), ("NA", ""), ("?", "x"), ("1.0", "1"), ("b;c", "a;b")],
    ids=str,
)
def test_labels_keep_their_type_and_their_probabilities_order(labels):
    y = np.where(Y == "A", *labels)
    fitted = TableClassifier().fit(X, y)
    assert fitted.predict(X).dtype == y.dtype
    assert fitted.score(X, y) > 0.98
    assert (fitted.classes_[fitted.predict_proba(X).argmax(axis=1)] == fitted.predict(X)).all()


def test_every_row_gets_an_answer_or_the_call_fails():
    fitted = TableClassifier().fit(TABLE.drop(columns="label"), Y)
    rows = TABLE.drop(columns="label")[:3].reindex([2, 99, 0])
    assert fitted.predict_proba(rows)[[0, 2]] == pytest.approx(fitted.predict_proba(rows.dropna(how="all")))
    with pytest.raises(ValueError, match="Row 2: 'size' must be a number"):
        fitted.predict(rows.assign(size=[1, "wide", 3]))


def test_it_works_in_scikit_learns_tools():
    pipeline = make_pipeline(FunctionTransformer(), TableClassifier(ignore=["said"]))
    assert cross_val_score(pipeline, X, Y, n_jobs=2, scoring="roc_auc", error_score="raise").min() > 0.9
    search = GridSearchCV(TableRegressor(), {"C": [1e-6, 1]}, cv=2, error_score="raise")
    table = houses(300)
    assert search.fit(pl.from_pandas(table[["area", "age"]]), table["price"]).best_params_ == {"C": 1}
    fitted = pickle.loads(pickle.dumps(clone(pipeline).fit(X, Y)))
    falls = pd.Series(permutation_importance(fitted, X, Y, n_repeats=1, random_state=0).importances_mean, X.columns)
    assert (falls.idxmax(), falls["said"]) == ("size", 0)


def test_weights_are_routed_and_count():
    rows = pd.DataFrame(
        {"target": np.tile([0.0, 1.0], 100), "sample_weight": np.arange(200) % 7}, index=range(200, 0, -1)
    )
    y = np.where(np.arange(200) % 4 < 2, 10.0, 20.0)
    weights = np.where(y == 20, 3.0, 1.0)
    with sklearn.config_context(enable_metadata_routing=True):
        estimator = TableRegressor().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        found = cross_validate(estimator, rows, y, params={"sample_weight": weights}, return_estimator=True)
    assert [fitted.predict(rows).mean() for fitted in found["estimator"]] == pytest.approx([17.5] * 5, abs=0.2)


def test_a_class_that_class_weight_omits_weighs_one():
    y = (Y == "A").astype(int)
    omitted, spelled, none = (
        TableClassifier(class_weight=costs).fit(X, y).model_.describe().W for costs in ({1: 5}, {0: 1, 1: 5}, None)
    )
    assert omitted == spelled != none


def test_auto_learns_what_a_line_cannot(small_blends):
    rows = np.random.default_rng(0).standard_normal((600, 2))
    y = rows[:, 0] * rows[:, 1] > 0
    assert TableClassifier(auto=True).fit(rows[:400], y[:400]).score(rows[400:], y[400:]) > 0.9
