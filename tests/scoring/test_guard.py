"""A broken table never takes over, and no other is held back."""

import numpy as np
import pandas as pd
import pytest

from svm_service.scoring.guard import signs_of_breakage
from tests.samples import issues, tickets
from tests.service import FLOWER, IRIS, IRIS3, SWAPPED_IRIS, as_csv, codes
from tests.tabular import answers, challenge, fit


def loans(seed, rows=800):
    rng = np.random.default_rng(seed)
    income, age = rng.lognormal(10.5, 0.5, rows).round(), rng.integers(20, 70, rows)
    heat, region = rng.normal(15, 6, rows).round(1), rng.choice(["north", "south", "east"], rows)
    merit = 2 * (np.log(income) - 10.5) + (age - 45) / 20 + (heat - 15) / 6 + (region == "north")
    merit += rng.normal(0, 0.5, rows)
    columns = {"income": income, "age": age, "heat": heat, "region": region}
    return pd.DataFrame(columns).assign(y=np.where(merit > 0.3, "good", "bad"), amount=(900 + 100 * merit).round(2))


OLD, NEW = loans(0), loans(1)
CLASSES, AMOUNTS = {"target": "y", "ignore": "amount"}, {"target": "amount", "ignore": "y"}


@pytest.mark.parametrize(
    ("options", "change", "words"),
    [
        (CLASSES, {"y": NEW["y"].map({"good": "bad", "bad": "good"})}, "labels meant something else"),
        (CLASSES, {"y": NEW["y"].sample(frac=1, random_state=0).to_numpy()}, "labels meant something else"),
        (CLASSES, {"income": NEW["income"] / 1000}, "'income' is about 0.00"),
        (CLASSES, {"income": NEW["income"] * 2.2}, "'income' is about 2"),
        (CLASSES, {"age": NEW["age"] * 12}, "'age' is about 12 times"),
        (CLASSES, {"heat": NEW["heat"] * 1.8 + 32}, "another unit"),
        (CLASSES, {"heat": NEW["heat"] + 273.15}, "another unit"),
        (CLASSES, {"age": None}, "'age' is empty"),
        (CLASSES, {"age": 0}, "'age' is empty"),
        (CLASSES, {"region": NEW["region"].str[0].str.upper()}, "'region' is recoded"),
        (AMOUNTS, {"amount": NEW["amount"] * 100}, "'amount' is about"),
        (AMOUNTS, {"amount": -NEW["amount"]}, "labels meant something else"),
        (AMOUNTS, {"amount": np.log(NEW["amount"])}, "another"),
        (
            CLASSES,
            {"y": NEW["y"].map({"good": "bad", "bad": "good"}), "extra": NEW["age"].where(NEW["heat"] > 9) % 7},
            "labels meant something else",
        ),
    ],
    ids=range(14),
)
@pytest.mark.parametrize("rule", ["unless_broken", "if_better"])
def test_a_broken_table_is_held_back(options, change, words, rule):
    trained = challenge(fit(OLD, **options), NEW.assign(**change), rule, **options)
    assert not trained.comparison.promoted
    assert "activate=always" in trained.comparison.detail
    assert rule == "if_better" or words in trained.comparison.detail
    assert "suspect_table" in [notice.code for notice in trained.model.facts.warnings]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (tickets(), tickets().replace({"topic": {"card": "loan", "loan": "login", "login": "card"}})),
        (IRIS3, IRIS3.replace(b"setosa", b"@").replace(b"virginica", b"setosa").replace(b"@", b"virginica")),
        (IRIS, IRIS.replace(b".", b"")),
    ],
    ids=["text", "two of three", "every column"],
)
def test_so_are_other_kinds_of_table(old, new):
    assert challenge(fit(old), new, "unless_broken").comparison.reasons


@pytest.mark.parametrize("options", [CLASSES, AMOUNTS], ids=["classes", "amounts"])
def test_a_newcomer_never_meets_it(options):
    old = fit(OLD, **options)
    other = NEW.assign(income=NEW["age"] - 99.5, age=NEW["income"] % 7, heat=-NEW["heat"] - 80)
    tables = [OLD, NEW, NEW[:12], NEW[:60], NEW.assign(extra=NEW.index % 7), NEW.drop(columns="income"), other]
    tables += [NEW[NEW["region"] == "north"], NEW.sort_values("income")[:300], NEW.assign(income=NEW["income"] * 1.2)]
    for table in tables:
        assert challenge(old, table, "unless_broken", **options).comparison is None
    for more in ({"kernel": "rbf"}, {"C": 1e-6}, {"features": "heat", "ignore": None}, {"categorical": "age"}):
        assert challenge(old, NEW, "unless_broken", **options | more).comparison is None
    assert challenge(fit(IRIS), IRIS3, "unless_broken").comparison is None
    assert challenge(fit(issues(300)), issues(400), "unless_broken").comparison is None


def test_a_flag_with_other_codes_is_held_back():
    old, new = (table.assign(region=(table["region"] == "north") + 0) for table in (OLD, NEW))
    trained = challenge(fit(old, **CLASSES), new.assign(region=new["region"] + 1), "unless_broken", **CLASSES)
    assert "holds 1 and 2, and callers send 0 and 1" in trained.comparison.detail


def test_a_retrain_keeps_the_order_of_the_columns():
    old = fit(OLD, **CLASSES)
    new = challenge(old, NEW[NEW.columns[::-1]], "unless_broken", **CLASSES)
    assert (new.model.encoder.names, "breaking_change" in str(new.warnings)) == (old.encoder.names, False)
    assert answers(new.model, [[90_000, 60, 20, "north"], [9000, 22, 5, "east"]], "label") == ["good", "bad"]


def test_a_job_and_an_import_say_why_and_the_finding_stays_with_the_version(server, name):
    server.train(IRIS, model=name)
    job = server.train(SWAPPED_IRIS, model=name)
    assert (job["activated"], {"not_promoted", "suspect_table"} <= codes(job)) == (False, True)
    assert "suspect_table" in codes(server.get(f"/models/{name}?version=2").json())
    assert "broken" in server.get(f"/models/{name}/card?version=2").text
    exported = server.get(f"/models/{name}/export?format=model&version=2").content
    imported = server.post(f"/models/{name}/import", files={"file": exported}).json()
    assert (imported["active"], "not_promoted" in codes(imported)) == (False, True)
    assert server.predict(FLOWER, model=name).json()["label"] == "setosa"
    elsewhere = server.post(f"/models/{name}-2/import", files={"file": exported}).json()
    assert (elsewhere["active"], "suspect_table" in codes(elsewhere)) == (True, True)
    server.put(f"/models/{name}/active", json={"version": 2}).raise_for_status()
    assert server.predict(FLOWER, model=name).json()["label"] == "versicolor"
    assert server.train(as_csv(OLD), model=name, **CLASSES)["activated"]


def test_a_rare_count_is_no_flag_with_other_codes():
    old, new = (fit(OLD.assign(claims=count * (OLD.index % 200 == 0)), **CLASSES) for count in (1, 2))
    assert signs_of_breakage(new, old, "it") == []


@pytest.mark.parametrize("spelling", ["{}h 10m", "${}.50", "{}0%"])
def test_the_same_spellings_as_categories_are_not_recoded(spelling):
    table = pd.DataFrame({"a": np.arange(300) % 11, "took": [spelling.format(1 + row % 7) for row in range(300)]})
    table["y"] = np.where(table["a"] + np.arange(300) % 7 > 8, "late", "soon")
    old = fit(table, target="y")
    assert old.encoder.features[1].type != "category"
    assert signs_of_breakage(fit(table, target="y", categorical="took"), old, "it") == []
