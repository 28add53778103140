import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from tests.tabular import accuracy, answers, fit, predict, scored


def libsvm(X, y):
    X = sparse.csr_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), X.shape)
    dump_svmlight_file(X, y, file := io.BytesIO(), zero_based=False)
    return file.getvalue()


@pytest.mark.parametrize("options", [{}, {"kernel": "rbf", "gamma": 0.1}, {"task": "regression"}])
def test_libsvm_gives_the_model_of_its_dense_table(options):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(200, 8)) * (rng.random((200, 8)) < 0.5)).round(3)
    y = np.digitize(X.sum(axis=1), [-1, 1])
    frame = pd.DataFrame(X, columns=[f"x{k}" for k in range(1, 9)])
    tight = {"tolerance": 1e-9} | options
    model, dense = fit(libsvm(sparse.csr_array(X), y), **tight), fit(frame.assign(label=y), **tight)
    figure = model.task.score_field
    expected = pytest.approx(answers(dense, frame, figure), abs=1e-3)
    rows = [{name: value for name, value in row.items() if value} for row in frame.to_dict("records")]
    assert answers(model, rows, figure) == expected
    assert answers(model, X, figure) == expected
    for table in (frame, libsvm(sparse.csr_array(X), y)):
        assert [float(row[f"predicted_{figure}"]) for row in scored(model, table)[0]] == expected


def test_a_billion_columns_cost_what_they_hold():
    rows = [f"{k % 2} {1 + k % 2}:1 {1_000_000_000 - k}:0.5" for k in range(700)]
    model = fit("\n".join(rows).encode(), scale="none")
    assert (model.encoder.width, model.facts.solver.name, model.facts.solver.converged) == (562, "coordinate", True)
    assert predict(model, {"x2": 1, "x77": 5})["label"] == "1"
    assert accuracy(model, "\n".join(rows).encode())["accuracy"] == 1
