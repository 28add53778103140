"""auto=true changes the machine and nothing else, and a field that is given is kept."""

import pytest

from tests.samples import tickets
from tests.service import IRIS, mixed_table
from tests.storage.make_fixture import visits
from tests.tabular import fit


@pytest.mark.parametrize("target", ["count", "size", "extras", "zip"])
def test_a_table_is_read_alike_with_and_without_auto(small_blends, target):
    table = visits(200)
    table.loc[:14, "size"] = None
    table.loc[20, "size"] = 1e9
    plain, auto = (fit(table, target=target, **options) for options in ({}, {"auto": True, "refit": False}))
    assert plain.task.name == auto.task.name
    assert plain.encoder.terms == auto.encoder.terms
    assert (plain.facts.rows, plain.facts.dropped) == (auto.facts.rows, auto.facts.dropped)
    assert plain.facts.options["kernel"] == "linear"


@pytest.mark.parametrize(
    "given",
    [
        {"C": 1}, {"C": 2}, {"kernel": "linear"}, {"loss": "hinge"}, {"tune": False}, {"refit": False},
        {"kernel": "rbf", "gamma": 0.5}, {"metric": "accuracy"}, {"tolerance": 1e-3}, {"budget": 30},
    ],
    ids=str,
)  # fmt: skip
def test_auto_keeps_what_was_given(small_blends, given):
    facts = fit(mixed_table(60, classes=2), auto=True, **given).facts
    assert facts.options.items() >= given.items()
    assert (facts.parts is None) == bool(given.keys() & {"C", "kernel", "loss", "tune"})


def test_kernels_are_raced_at_the_c_that_was_given():
    for given in ({"C": 3}, {"tune": False}):
        trials = fit(mixed_table(60), kernel="auto", **given).facts.tuning
        assert {trial.C for trial in trials} == {given.get("C", 1)}
        assert len({trial.kernel for trial in trials}) == 4


def test_only_what_is_not_obvious_is_said():
    assert fit(IRIS).facts.choices is None
    assert fit(tickets()).facts.choices == ["It reads 'message' as free text."]


def test_numeric_keeps_a_column_as_numbers_and_whole():
    table = visits(200)
    table.loc[20, "size"] = 1e9
    found, told = (fit(table, target="count", **options) for options in ({}, {"numeric": "zip,size,created_at"}))
    kinds = [{feature.name: feature.type for feature in model.encoder.features} for model in (found, told)]
    assert [(kind["zip"], kind["created_at"]) for kind in kinds] == [("category", "date"), ("number", "number")]
    assert [model.encoder.features[0].plausible is None for model in (found, told)] == [False, True]


def test_an_idempotency_key_tells_a_default_from_the_same_value_given(server, name):
    headers = {"Idempotency-Key": name}
    first = server.submit(IRIS, model=name, headers=headers, tune=True, wait=120).json()
    assert server.submit(IRIS, model=name, headers=headers, tune=True).json()["id"] == first["id"]
    assert server.submit(IRIS, model=name, headers=headers, tune=True, C=1).status_code == 422
