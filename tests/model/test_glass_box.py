"""SQL, scorecards and reasons, against the model's own answers."""

import io
import re
import sqlite3
from contextlib import closing
from functools import cache

import duckdb
import numpy as np
import pandas as pd
import psycopg
import pytest
import sqlglot
from scipy.stats import binomtest

import svm_service
from svm_service import ServiceError
from tests.samples import LOAN_INPUTS, loans, tickets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REQUESTS = {
    f"{target} {kernel}": {"target": target, "kernel": kernel}
    for target in ("default", "grade", "loss", "rate")
    for kernel in ("linear", "additive")
} | {
    "threshold": {"target": "default", "kernel": "additive", "min_recall": 0.8},
    "balanced": {"target": "default", "class_weight": "balanced", "positive": "good"},
    "constrained": {"target": "default", "decreasing": "income"},
}


@cache
def trained(request):
    return svm_service.train(loans(), features=LOAN_INPUTS, **REQUESTS[request])


def new_rows():
    rows = loans(200, seed=1)[LOAN_INPUTS]
    rows.loc[:3, "purpose"] = ["boat", " CAR ", "", "NA"]
    rows.loc[4:6, "income"] = [-5000, 400_000, 1e12]
    rows.loc[7:9, "opened"] = [None, "1969-03-01", "2031-07-04"]
    rows.loc[10:12, "owns"] = [None, "TRUE", "No"]
    return rows


def in_sqlite(rows, statement):
    with closing(sqlite3.connect(":memory:")) as connection:
        rows.to_sql("input", connection, index=False)
        return pd.read_sql(statement, connection)


def in_duckdb(rows, statement):
    with duckdb.connect() as connection:
        return connection.register("input", rows).sql(statement).df()


def check_sql(request, dialect, run):
    model, rows = trained(request), new_rows()
    found = run(rows, model.export("sql", dialect=dialect).decode())
    expected = model.predict(rows, probabilities=REQUESTS[request]["target"] == "default")
    assert {"predicted_label", "predicted_value"} & set(found)
    shared = [name for name in found.columns[len(LOAN_INPUTS) :] if not name[-1].isdigit()]
    pd.testing.assert_frame_equal(found[shared], expected[shared], check_dtype=False, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("request_", REQUESTS)
def test_sql_gives_the_model_s_answers(request_):
    check_sql(request_, "sqlite", in_sqlite)
    check_sql(request_, "duckdb", in_duckdb)
    for dialect in ("bigquery", "snowflake"):
        (statement,) = sqlglot.parse(trained(request_).export("sql", dialect=dialect).decode(), read=dialect)
        assert statement.key == "select"


def test_sql_gives_the_model_s_answers_in_postgres(postgres):
    def run(rows, statement):
        with psycopg.connect(postgres.url()) as connection:
            columns = 'income bigint, "debt ""ratio""" numeric, purpose text, opened date, owns varchar(9)'
            connection.execute(f"CREATE TEMP TABLE input ({columns})")
            cells = rows.astype(object).where(rows.notna(), None).to_numpy().tolist()
            connection.cursor().executemany("INSERT INTO input VALUES (%s, %s, %s, %s, %s)", cells)
            cursor = connection.execute(statement)
            return pd.DataFrame(cursor.fetchall(), columns=[column.name for column in cursor.description])

    for request in REQUESTS:
        check_sql(request, "postgres", run)


@pytest.mark.parametrize("request_", ["default additive", "grade linear", "grade additive", "loss linear"])
def test_sqlite_gives_no_answer_for_a_cell_that_it_cannot_read(request_):
    rows = loans(5, seed=1)[LOAN_INPUTS].assign(income=["37,479", "$9", "37479", "9", " 37479.0 "])
    rows["opened"] = ["2021-10-17", "2021-10-17", "10/17/2021", "20211017", "2021-10-17"]
    found = in_sqlite(rows, trained(request_).export("sql", dialect="sqlite").decode()).iloc[:, len(LOAN_INPUTS) :]
    assert found[:4].isna().all(axis=None)
    assert found[4:].notna().all(axis=None)


@pytest.mark.parametrize(("dialect", "run"), [("sqlite", in_sqlite), ("duckdb", in_duckdb)])
def test_sql_takes_a_table_as_loaders_type_it(dialect, run):
    table = loans().assign(zip=lambda it: it.grade.map({"A": "01234", "B": "1.10", "C": "7"}))
    model = svm_service.train(table, "rate", features=["income", "zip"], categorical=["zip"])
    rows = table[["income", "zip"]][:30].assign(income=["NA", " ", "41000"] * 10)
    found = run(rows.astype({"zip": float}), model.export("sql", dialect=dialect).decode())
    assert found.predicted_value.tolist() == pytest.approx(model.predict(rows).predicted_value.tolist(), abs=1e-9)


@pytest.mark.parametrize("options", [{}, {"decreasing": "income"}, {"kernel": "additive"}])
def test_a_low_value_beside_a_placeholder_is_not_missing(options):
    table = loans().fillna({"income": -999})
    table.loc[0, "income"] = 3000
    rows = pd.DataFrame({"income": [0, 500, 3000, 3500, -999, 1e7], "owns": "no"})
    for seed in range(8):  # in some, the lowest income is held out
        model = svm_service.train(table, "rate", features=["income", "owns"], seed=seed, refit=False, **options)
        values = model.predict(rows).predicted_value.tolist()
        assert values[:2] == pytest.approx(values[2:4], abs=0.3)  # a missing income is 1.4 lower
        found = in_sqlite(rows, model.export("sql", dialect="sqlite").decode())
        assert found.predicted_value.tolist() == pytest.approx(values, abs=1e-9)
    assert not (scorecard(model)["to"].astype(float) > 1e9).any()


def scorecard(model):
    return pd.read_parquet(io.BytesIO(model.export("scorecard", output="parquet")))


def by_hand(card, row):
    """As docs/decisions.md tells a person to."""
    total = 0.0
    for column, lines in card.groupby("column"):
        name, _, cycle = column.partition(":")
        points = dict(zip(lines.value, lines.points, strict=True))
        ranges = lines[lines.value.isna()]
        if column == "(base)":
            total += lines.points.item()
        elif pd.isna(cell := row[name]):
            total += points["(missing)"]
        elif cycle:
            text = pd.Timestamp(cell).day_name() if cycle == "weekday" else pd.Timestamp(cell).month_name()
            total += next(own for value, own in points.items() if text.lower().startswith(value.lower()))
        elif len(ranges):
            number = (lambda text: pd.Timestamp(text).timestamp()) if name == "opened" else float
            ranges = ranges[ranges["from"].notna()]
            total += np.interp(number(cell), ranges["from"].map(number), ranges.points)
        else:
            total += points.get(cell, points["(other)"])
    return total


def usual_rows():
    rows = loans(60, seed=2)[LOAN_INPUTS]
    rows.loc[0, "purpose"] = "boat"
    return rows[~(rows.income > 1e5)]


@pytest.mark.parametrize("request_", ["rate linear", "rate additive"])
def test_a_scorecard_adds_up_to_the_value(request_):
    model, rows = trained(request_), usual_rows()
    card = scorecard(model)
    assert list(card) == ["column", "from", "to", "value", "points"]
    totals = [by_hand(card, row) for _, row in rows.iterrows()]
    assert totals == pytest.approx(model.predict(rows).predicted_value.tolist(), abs=1e-8)


@pytest.mark.parametrize("request_", ["default additive", "threshold"])
def test_twenty_points_double_the_odds(request_):
    model, rows = trained(request_), usual_rows()
    card, scored = scorecard(model), model.predict(rows, probabilities=True)
    totals = [by_hand(card, row) for _, row in rows.iterrows()]
    assert totals == pytest.approx(20 * np.log2(scored.probability_bad / scored.probability_good).to_numpy(), abs=1e-6)
    assert "(missing)" in model.card()


@pytest.mark.parametrize("request_", ["default linear", "balanced", "threshold"])
def test_a_scorecard_says_how_its_total_gives_the_score_and_the_label(request_):
    model, rows = trained(request_), usual_rows()
    card, scored = scorecard(model), model.predict(rows)
    totals = np.array([by_hand(card, row) for _, row in rows.iterrows()])
    pattern = r"It says '(\w+)' from a total of (\S+)\. .* is \(?total(?: (. \S+)\))? / (\S+)\."
    label, cut, shift, factor = re.fullmatch(pattern, card.value[0]).groups("0")
    assert ((totals >= float(cut)) == (scored.predicted_label == label)).all()
    scores = (totals + float(shift.replace(" ", ""))) / float(factor)
    assert scores == pytest.approx(scored.predicted_score.to_numpy(), abs=1e-7)


@pytest.mark.parametrize("format", ["sql", "scorecard"])
def test_what_cannot_be_written_is_refused_with_a_way_out(format):
    with pytest.raises(ServiceError, match="kernel=additive"):
        svm_service.train(loans(200), "default", features=LOAN_INPUTS, kernel="rbf").export(format)
    with pytest.raises(ServiceError, match=r"which is .*text.*`ignore`"):
        svm_service.train(tickets(200)).export(format)


@pytest.mark.parametrize("request_", ["default additive", "balanced", "loss linear", "grade linear"])
def test_reasons_are_the_largest_contributions_with_the_cells_as_sent(request_):
    model, rows = trained(request_), usual_rows().dropna()
    table = model.predict(rows, reasons=2)
    positive = REQUESTS[request_].get("positive", "bad")
    for (_, row), (_, scored) in zip(rows.iterrows(), table.iterrows(), strict=True):
        answer = model.predict(row, reasons=2, explain=True)
        sign = -1 if REQUESTS[request_]["target"] == "default" and positive == "bad" else 1
        pushes = pd.Series(answer.explanation.contributions) * sign
        expected = pushes[pushes > 0].nlargest(2)
        assert [(it.column, it.value) for it in answer.reasons] == [(name, row[name]) for name in expected.index]
        assert [it.contribution for it in answer.reasons] == pytest.approx(expected.tolist())
        assert [text.partition(" = ")[0] for text in (scored.reason_1, scored.reason_2) if text] == list(expected.index)


def test_segments_have_error_rates_with_intervals():
    model, rows = trained("default additive"), loans(600, seed=3)
    scored = model.predict(rows)
    segments = model.accuracy(rows, by="owns").segments
    assert {segment.value for segment in segments} == {"yes", "no"}
    for segment in segments:
        own = scored[scored.owns == segment.value]
        for truth, kind in (("good", "positive"), ("bad", "negative")):
            wrong = own.predicted_label[own.default == truth] != truth
            interval = binomtest(wrong.sum(), len(wrong)).proportion_ci(method="wilson")
            assert getattr(segment, f"false_{kind}_rate") == pytest.approx(wrong.mean())
            assert getattr(segment, f"false_{kind}_interval") == pytest.approx(tuple(interval), abs=1e-3)


@pytest.mark.parametrize("target", ["default", "grade", "rate"])
def test_an_additive_model_answers_alike_by_every_way(client, name, target, tmp_path):
    columns = ["income", 'debt "ratio"']
    client.train(loans().dropna(), model=name, target=target, features=columns, kernel="additive")
    rows = new_rows()[columns].dropna()
    field = "value" if target == "rate" else "score"
    expected = client.predict(rows, model=name)[f"predicted_{field}"].tolist()
    one_by_one = [getattr(client.predict(row, model=name), field) for row in rows.to_dict("records")]
    assert one_by_one == pytest.approx(expected, abs=1e-9)
    statement = client.export(name, format="sql", dialect="sqlite").decode()
    assert in_sqlite(rows, statement)[f"predicted_{field}"].tolist() == pytest.approx(expected, abs=1e-9)
    (tmp_path / "m").write_bytes(client.export(name, format="model"))
    assert svm_service.load(tmp_path / "m").predict(rows)[f"predicted_{field}"].tolist() == expected
