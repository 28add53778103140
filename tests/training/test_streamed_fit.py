"""A fit in passes against the same fit in memory. A low memory limit makes small tables count as large."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from svm_service.dataset import loaded
from svm_service.dataset.loaded import ParsedNumbers
from svm_service.errors import BadData
from svm_service.training.passes import tasks
from tests.tabular import accuracy, answers, fit, messages, plane

SMALL = {"fit_memory_mb": 60}
ROWS = 40_000


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("svm_service.training.passes.pieces._TASK_BYTES", (300_000, 500_000))


def sales(rows=ROWS, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 4)).round(4)
    frame = pd.DataFrame(X * [1, 10, 100, 1] + [0, 50, 1000, 0], columns=list("abcd")).round(4)
    frame["shop"] = rng.choice(["north", "south", "east"], rows)
    frame["day"] = pd.Timestamp("2023") + pd.to_timedelta(np.sort(rng.integers(700, size=rows)), "D")
    frame["customer"] = rng.integers(rows // 8, size=rows)
    merit = X[:, 0] - X[:, 1] + (frame["shop"] == "east") + 0.7 * rng.standard_normal(rows)
    return frame.assign(
        amount=(100 + 10 * merit).round(2),
        two=np.where(merit > 0.8, "yes", "no"),
        four=pd.cut(merit, [-99, -1, 0, 1.5, 99], labels=list("pqrs")).astype(str),
        weak=np.where(X[:, 0] + 3 * rng.standard_normal(rows) > 4, "yes", "no"),
        load=rng.integers(4, size=rows),
    )


SALES = sales()
FEATURES = "a,b,c,d,shop"


def parquet(frame):
    return frame.to_parquet(index=False, row_group_size=4000)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "two"},
        {"target": "two", "class_weight": "balanced", "C": 0.01},
        {"target": "two", "weight": "load", "scale": "none"},
        {"target": "four"},
        {"target": "four", "loss": "squared"},
        {"target": "weak"},
        {"target": "amount"},
        {"target": "amount", "quantile": 0.8},
        {"target": "amount", "loss": "squared"},
    ],
    ids=lambda options: "-".join(map(str, options.values())),
)
def test_the_optimum_is_that_of_a_fit_in_memory(options):
    options |= {"features": FEATURES, "test_size": 0}
    streamed, whole = fit(parquet(SALES), SMALL, **options), fit(parquet(SALES), tolerance=1e-9, **options)
    found, optimum = streamed.facts.solver, whole.facts.solver.objective
    assert (found.name, found.converged, found.passes <= 15) == ("streamed", True, True)
    # Both ends of the certificate hold.
    assert found.objective * (1 - found.gap - 1e-8) <= optimum <= found.objective * (1 + 1e-8)
    assert (found.gap <= 1e-6, streamed.facts.rows) == (True, whole.facts.rows)
    assert plane(streamed) == pytest.approx(plane(whole), rel=0.03, abs=0.03)


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.slow
def test_many_classes_reach_the_optimum_from_thin_bands(is_sorted):
    rng = np.random.default_rng(0)
    codes = rng.integers(4, size=ROWS)
    codes[:40] = 4
    table = pd.DataFrame(rng.standard_normal((5, 8))[codes] + rng.standard_normal((len(codes), 8))).add_prefix("x")
    table["brand"] = [f"b{own}" for own in rng.zipf(1.7, len(codes)).clip(max=12)]
    table["kind"] = [f"k{code}" for code in codes]
    table = table.sort_values("kind") if is_sorted else table
    found = fit(parquet(table), SMALL, test_size=0, calibrate=False).facts.solver
    optimum = fit(parquet(table), test_size=0, calibrate=False, tolerance=1e-9).facts.solver.objective
    assert (found.name, found.converged) == ("streamed", True)
    assert found.objective == pytest.approx(optimum, rel=1e-6)


def test_a_category_with_a_long_tail_takes_few_passes(monkeypatch):
    monkeypatch.setattr("svm_service.training.passes.pieces._TASK_BYTES", (2_000_000, 3_000_000))
    rng = np.random.default_rng(1)
    X = rng.standard_normal((300_000, 4))
    shops = rng.zipf(1.8, len(X)) - 1
    shops[shops >= 40] = 0
    merits = 0.5 * X @ rng.standard_normal((4, 4)) + 0.7 * rng.standard_normal((40, 4))[shops] + [3, 1, 0, -1]
    kinds = (merits + rng.gumbel(size=merits.shape)).argmax(axis=1)
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"s{own}" for own in shops], kind=[f"k{own}" for own in kinds])
    solver = fit(parquet(table.sort_values("kind")), {"fit_memory_mb": 450}, calibrate=False).facts.solver
    assert (solver.name, solver.converged, solver.passes <= 13) == ("streamed", True, True)


def test_the_objective_is_over_every_row():
    model = fit(SALES, SMALL, target="two", features="a,b,shop,day", test_size=0)
    scores = np.array(answers(model, SALES[["a", "b", "shop", "day"]], "score"))
    loss = np.maximum(1 - np.where(SALES["two"] == "yes", 1, -1) * scores, 0).sum()
    assert model.facts.solver.objective == pytest.approx(loss + (model.machine.weights**2).sum() / 2, rel=1e-9)


@pytest.fixture
def sides_read(monkeypatch):
    """The values of `a` and `d` in the rows that passes trained on, and in those that they scored."""
    seen = {False: set(), True: set()}
    blocks = tasks._Reader.blocks

    def watched(reader, held_out=False):
        for block in blocks(reader, held_out):
            seen[held_out].update(map(tuple, block.rows.values[:, [0, 1, 3]]))
            yield block

    monkeypatch.setattr(tasks._Reader, "blocks", watched)
    keys = list(map(tuple, SALES[["a", "b", "d"]].to_numpy()))
    return lambda: [SALES[[key in seen[side] for key in keys]] for side in (False, True)]


@pytest.mark.parametrize(
    "split", [{}, {"group": "customer"}, {"time": "day"}, {"group": "customer", "time": "day"}], ids=str
)
def test_splits_and_the_report_hold(split, sides_read):
    table = SALES.assign(customer="c" + SALES["customer"].astype(str)) if len(split) == 2 else SALES
    model = fit(table, SMALL, target="two", features=FEATURES, by="shop", **split)
    train, test = sides_read()
    assert (model.facts.rows.train, model.held_out.total) == (len(train), len(test))
    assert train.index.intersection(test.index).empty
    assert len(test) / ROWS == pytest.approx(0.04 if len(split) == 2 else 0.2, abs=0.02)
    assert "group" not in split or not {*train["customer"]} & {*test["customer"]}
    assert "time" not in split or train["day"].max() < test["day"].min()
    report = accuracy(model, test)
    assert model.held_out.confusion == report["confusion"]
    assert model.held_out.roc_auc == pytest.approx(report["roc_auc"], abs=0.03)
    assert sum(own.total for own in model.held_out.segments) == pytest.approx(len(test), abs=2)
    assert all(abs(own["predicted"] - own["observed"]) < 0.08 for own in report["reliability"] if own["rows"] > 300)


@pytest.mark.parametrize("kind", ["stems", "copies"])
def test_dependent_rows_of_a_large_table_stay_on_one_side(kind, sides_read):
    table = SALES[["a", "b", "c", "d", "two"]]
    if kind == "copies":
        table = table.iloc[np.arange(ROWS) % 2000]
    else:
        unit = "P" + (table.index // 100).astype(str)
        table = table.assign(
            sample=unit + "_" + (table.index % 100).astype(str), two=table["two"].iloc[table.index // 100].array
        )
    model = fit(table, SMALL, target="two", refit=False)
    assert model.facts.solver.passes
    train, test = sides_read()
    assert len(test)
    assert train.index.intersection(test.index).empty
    assert kind == "copies" or not {*unit[train.index]} & {*unit[test.index]}


def test_a_refit_takes_every_row_and_intervals_cover():
    model = fit(parquet(SALES), SMALL, target="amount", features=FEATURES, refit=True)
    assert (model.facts.rows.train, model.facts.scored_fit.train_rows + model.held_out.total) == (ROWS, ROWS)
    assert accuracy(model, sales(5000, 1))["coverage"] == pytest.approx(0.9, abs=0.02)


def test_what_the_sample_would_miss_is_found():
    table = SALES.astype({"b": object})
    table.loc[[39_000, 39_500, 39_900], "four"] = "late"
    table.loc[20_000, "shop"] = "once"
    table.loc[30_000, "b"] = "ERR"
    table.loc[30_001, "four"] = None
    table.loc[31_000, "c"] = None
    options = {"target": "four", "features": FEATURES, "test_size": 0}
    streamed, whole = fit(table, SMALL, **options), fit(table, **options)
    assert (streamed.encoder.terms, streamed.task.classes) == (whole.encoder.terms, whole.task.classes)
    assert (streamed.facts.rows, streamed.facts.solver.converged) == (whole.facts.rows, True)
    assert streamed.facts.solver.objective == pytest.approx(whole.facts.solver.objective, rel=1e-4)
    assert "ine 30002" in messages(streamed.facts.warnings, "stray_text")
    assert messages(streamed.facts.warnings, "rows_skipped").endswith("1 row of the whole table, with no label.")
    suspect = streamed.task.suspects
    assert list(table["four"][suspect.rows]) == suspect.labels


def test_parts_as_people_save_them_give_the_same_optimum():
    table = SALES[["a", "b", "shop", "two"]]
    parts = {
        "1.csv": b"Sales\n\n" + table[:15_000].to_csv(index=False).encode(),
        "2.csv.gz": gzip.compress(
            table[15_000:30_000].iloc[:, ::-1].to_csv(index=False, sep=";", decimal=",").encode()
        ),
        "3.csv": b"a,b,shop,two\n",
        "4.parquet": parquet(table[30_000:].rename(columns=str.upper)),
    }
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    streamed, whole = fit(file.getvalue(), SMALL, test_size=0).facts, fit(table, test_size=0).facts
    assert (streamed.solver.name, streamed.rows.train) == ("streamed", ROWS)
    assert streamed.solver.objective == pytest.approx(whole.solver.objective, rel=3e-6)


def test_a_table_that_is_too_long_is_never_gathered_whole(monkeypatch):
    gathered = []
    monkeypatch.setattr(loaded, "ParsedNumbers", lambda *shape: gathered.append(shape[1]) or ParsedNumbers(*shape))
    for table in (sales(3 * ROWS), parquet(SALES)):
        fit(table, SMALL, target="two", features=FEATURES)
    assert max(gathered) < ROWS / 5


def test_a_broken_row_is_named():
    text = SALES.to_csv(index=False).splitlines()
    text[35_000] += ",surplus,cells"
    with pytest.raises(BadData, match="Line 35001 has"):
        fit("\n".join(text).encode(), SMALL, target="two")


@pytest.mark.usefixtures("small_blends")
@pytest.mark.parametrize("options", [{"kernel": "rbf"}, {"auto": True}, {"budget": 0.001}], ids=str)
def test_other_fits_take_a_sample_and_say_so(options):
    model = fit(parquet(SALES), SMALL, target="two", features=FEATURES, **options)
    assert "40,000 rows" in messages(model.facts.warnings, "sampled")
    assert model.facts.rows.train < ROWS / 2 < model.facts.rows.skipped
    assert accuracy(model, sales(2000, 1))["accuracy"] > 0.84


@pytest.mark.parametrize("fault", [{"two": "yse"}, {"a": 999_999_999}])
@pytest.mark.parametrize(("place", "limits"), [(ROWS - 2, [SMALL]), (ROWS - 1, [SMALL]), (ROWS - 1, [])])
def test_one_dirty_row_does_not_spoil_the_probabilities(fault, place, limits):
    dirty = SALES.copy()
    dirty.loc[place, list(fault)] = list(fault.values())
    model = fit(parquet(dirty), *limits, target="two", features="a,d")
    fresh = sales(2000, seed=1)
    chances = pd.DataFrame(answers(model, fresh[["a", "d"]], "probabilities", probabilities=True)).mean()
    assert (model.facts.solver.name == "streamed") == bool(limits)
    assert chances["yes"] == pytest.approx((fresh["two"] == "yes").mean(), abs=0.03)
    assert chances.get("yse", 0) < 0.005
