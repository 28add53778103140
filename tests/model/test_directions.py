"""`increasing` and `decreasing` hold for every input."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import svm_service
from svm_service import ServiceError
from tests.samples import LOAN_INPUTS, loans

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("small_blends")]
DEBT = 'debt "ratio"'
REQUESTS = [
    f"{target} {machine}" for target in ("default", "loss", "quantile") for machine in ("linear", "additive", "auto")
]


def train(request, **options):
    target, machine = request.split()
    options |= {"auto": True} if machine == "auto" else {"kernel": machine}
    options |= {"target": "rate", "quantile": 0.8} if target == "quantile" else {"target": target}
    return svm_service.train(loans(), features=LOAN_INPUTS, **options)


@cache
def constrained(request):
    return train(request, increasing=[DEBT], decreasing=["income"])


def risks(model, rows):
    """Each answer that must follow the direction."""
    if model.describe().task == "regression":
        return model.predict(rows)[["predicted_value"]].to_numpy()
    scored = model.predict(rows, probabilities=True)
    return np.c_[scored.probability_bad, scored.predicted_label == "bad"]


def along(row, column, values):
    return pd.DataFrame([row] * len(values)).assign(**{column: values})


@pytest.mark.parametrize("request_", REQUESTS)
@settings(max_examples=8)
@given(st.integers(0, 49), st.lists(st.floats(-1e12, 1e12), max_size=20))
def test_the_answer_moves_one_way_only(request_, number, drawn):
    model, row = constrained(request_), loans(50, seed=1)[LOAN_INPUTS].iloc[number]
    for column, sign, usual in (("income", -1, np.linspace(0, 2e5, 200)), (DEBT, 1, np.linspace(-1, 2, 200))):
        found = risks(model, along(row, column, np.unique([*usual, *drawn, -999, -1e9, 1e9])))
        assert (sign * np.diff(found, axis=0) >= -1e-12 * np.abs(found[1:])).all()
        assert np.ptp(found[:, 0]) > 0


@pytest.mark.parametrize("machine", ["additive", "auto"])
def test_without_it_the_same_table_gives_a_bump(machine):
    found = risks(train(f"default {machine}"), along(loans().iloc[0][LOAN_INPUTS], "income", np.linspace(2e4, 9e4)))
    assert np.diff(found[:, 0]).max() > 0.01


def test_the_direction_is_that_of_the_positive_class():
    model = train("default additive", positive="good", increasing=["income"])
    found = risks(model, along(loans().iloc[0][LOAN_INPUTS], "income", np.linspace(2e4, 9e4)))[:, 0]
    assert np.diff(found).max() <= 1e-12 < found[0] - found[-1]


@pytest.mark.parametrize(
    ("request_", "options", "words"),
    [
        ("default rbf", {"increasing": "income"}, "rbf"),
        ("grade linear", {"increasing": "income"}, "two classes"),
        ("default linear", {"increasing": "purpose"}, "'purpose'"),
        ("default linear", {"increasing": "income", "decreasing": "income"}, "both"),
        ("default linear", {"increasing": "wage"}, "'wage'"),
    ],
)
def test_what_cannot_keep_a_direction_is_refused_by_name(request_, options, words):
    with pytest.raises(ServiceError, match=words):
        train(request_, **options)


@pytest.mark.parametrize("request_", ["default linear", "default additive", "default auto", "rate additive"])
def test_a_direction_that_the_rows_contradict_is_named(request_):
    def opposed(**directions):
        warnings = train(request_, **directions).describe().warnings
        return [notice.columns for notice in warnings if notice.code == "direction_opposed"]

    assert opposed(decreasing=[DEBT, "income"]) == [[DEBT]]
    assert opposed(increasing=[DEBT]) == []


def test_retraining_keeps_the_class_that_directions_are_about(server, name):
    table = loans()
    bad, good = table[table.default == "bad"], table[table.default == "good"]
    with svm_service.Client(server.url) as client:
        client.train(table, model=name, target="default", features=LOAN_INPUTS, increasing=[DEBT])
        client.train(pd.concat([bad, good[: len(bad) // 2]]), model=name, like="active", activate="always")
        scored = client.predict(along(table.iloc[0][LOAN_INPUTS], DEBT, [0.1, 0.8]), model=name, probabilities=True)
    assert np.diff(scored.probability_bad)[0] > 0.05
