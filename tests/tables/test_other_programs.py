"""Files as survey tools, pandas, Spark, Weka and LIBSVM write them, and scored files that go back to them."""

import io
import uuid
from datetime import date, datetime, timedelta
from decimal import Decimal

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from svm_service.errors import ServiceError
from tests.tabular import accuracy, fit, messages, plane, read, scored, scored_bytes

X = [1.0, 2.0, 3.0, 7.0, 8.0, 9.0] * 2
Y = list("aaabbb" * 2)
MODEL = fit(pd.DataFrame({"x": X, "y": Y}), test_size=0)
IMPORT_IDS = '"{""ImportId"":""QID1""}","{""ImportId"":""QID2""}"'


def parquet(columns, **options):
    pq.write_table(pa.table({"x": X, **columns, "y": Y}), file := io.BytesIO(), **options)
    return file.getvalue()


def sheet(content):
    header, *rows = openpyxl.load_workbook(io.BytesIO(content)).active.values
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def test_a_run_of_header_like_rows_is_skipped():
    survey = f"Q1,Q2 / Your age?,Will you renew? / {IMPORT_IDS} / 20,No / 21,No / 50,Yes / 51,Yes"
    model = fit(survey, test_size=0)
    assert (model.facts.classes, accuracy(model, survey)["total"]) == (["No", "Yes"], 4)
    assert "2 lines from line 2" in messages(model.facts.warnings, "second_header_skipped")


def test_so_are_questions_above_answers_that_hold_no_number():
    answers = " / ".join(
        f"{'Agree' if k % 2 else 'Disagree'},{'AB'[k % 3 > 0]},{'Yes' if k % 4 else 'No'}" for k in range(16)
    )
    assert read(f"Q1,Q2,Q3 / Is it fair?,Which plan?,Will you renew? / {answers}").loaded.rows == 16
    ticks = " / ".join(f"{k * k},{'Apples' * (k % 2)},{'Yes' if k % 4 else 'No'}" for k in range(16))
    assert read(f"Age,Fruit,Renew / Open answer,Apples,Response / {ticks}").loaded.rows == 16
    assert read(f"Q1,Q2,Q3 / Unsure,C,Yes / {answers}").loaded.rows == 17


def test_a_header_that_is_one_short_leaves_the_first_column_unnamed():
    model = fit("hue,edge / sky,3,1 / sky,4,2 / sky,5,1 / path,9,7 / path,8,8 / path,9,9", test_size=0, target="1")
    assert (model.encoder.names, model.facts.classes) == (["hue", "edge"], ["path", "sky"])
    assert messages(model.facts.warnings, "row_names_guessed")


def test_accuracy_reports_a_short_row_and_goes_on():
    report = accuracy(MODEL, "x,z,y / 1,0,a / 2,a / 8,0,b / 9,0,b")
    assert (report["total"], report["accuracy"]) == (3, 1)
    assert "Line 3 has 2 fields" in messages(report["warnings"], "rows_failed")


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_json_in_another_orientation_names_the_right_one(orient):
    with pytest.raises(ServiceError, match='orient="records"'):
        read(pd.DataFrame({"x": X, "y": Y}).to_json(orient=orient))


def test_int96_timestamps_keep_their_year():
    content = parquet(
        {"until": [datetime(9999, 12, 31)] + [datetime(2024, 1, 1)] * 11}, use_deprecated_int96_timestamps=True
    )
    assert scored(MODEL, content)[0][0]["until"] == "9999-12-31 00:00:00"


ODD_COLUMNS = {
    "uuid": pa.array([uuid.UUID(int=k * 7919**9).bytes for k in range(12)], pa.uuid()),
    "json": pa.array([f'{{"k": {k}}}' for k in range(12)], pa.json_()),
    "decimal32": pa.array([Decimal(k) / 4 for k in range(12)], pa.decimal32(5, 2)),
    "period": pa.array(pd.Series(pd.period_range("2024-01", periods=12, freq="M"))),
    "binary": pa.array([bytes([255, k]) for k in range(12)]),
    "infinity": pa.array([2147483647, *range(19_000, 19_011)], pa.date32()),
    "far": pa.array([2**63 - 1, *range(11)], pa.timestamp("us")),
    "nanoseconds": pa.array(range(1, 12 * 10**12, 10**12), pa.duration("ns")),
    "map": pa.array([[("k", k)] for k in range(12)], pa.map_(pa.string(), pa.int64())),
}


@pytest.mark.parametrize("name", ODD_COLUMNS)
def test_any_parquet_type_trains_or_is_left_out_by_name(name):
    content = parquet({name: ODD_COLUMNS[name]})
    for options in ({}, {"dates": "auto", "tags": "auto"}):
        model = fit(content, test_size=0, **options)
        assert (name in model.encoder.names) != (repr(name) in messages(model.facts.warnings, "column_dropped"))
        assert [row["predicted_label"] for row in scored(model, content)[0]] == Y
    assert sheet(scored_bytes(model, content, output="xlsx")[0])["predicted_label"] == Y
    returned = pq.read_table(io.BytesIO(scored_bytes(model, content, output="parquet")[0]))
    assert name == "period" or returned[name] == pq.read_table(io.BytesIO(content))[name]


def test_periods_and_small_decimals_keep_their_meaning():
    row = scored(MODEL, parquet({name: ODD_COLUMNS[name] for name in ("period", "decimal32")}))[0][1]
    assert (row["period"][:10], row["decimal32"]) == ("2024-02-01", "0.25")


def test_libsvm_is_told_from_clock_times():
    assert read("1 1:35 2:20 / -1 1:12 2:44 / 1 1:31 2:25 / -1 1:10 2:50").loaded.table.format == "libsvm"
    assert read("1 1:35 9:20 / 2 8:12 9:44 / 1 7:31 11:25 / 2 1:10 2:50").loaded.table.format == "csv"
    assert read("1 qid:1 1:35 12:20 / -1 qid:1 2:12 13:44").loaded.table.format == "libsvm"
    several = read("0,3 1:35 2:20 / 1 1:12 2:44 / 0,1 1:31 2:25 / 3 1:10 2:50")
    assert several.loaded.table.format == "libsvm"
    assert several.task.labels == ["0", "1", "3"]


def test_arff_dates_and_weights_are_as_the_format_defines_them():
    head = '@relation r / @attribute day date "MM/dd/yyyy" / @attribute x numeric / @attribute y {a,b} / @data / '
    rows = ["01/02/2024,1,a", "03/04/2024,4,a", "05/06/2024,3,b", "07/08/2024,9,b"]
    weighted = fit(head + " / ".join([f"{rows[0]},{{3}}", *rows[1:]]), dates="day", test_size=0, calibrate=False)
    repeated = fit(head + " / ".join([rows[0]] * 2 + rows), dates="day", test_size=0, calibrate=False)
    assert weighted.encoder.features[0].low == (datetime(2024, 1, 2) - datetime(1970, 1, 1)).total_seconds()
    assert plane(weighted) == pytest.approx(plane(repeated), abs=1e-4)
    assert accuracy(weighted, head + " / ".join(rows))["total"] == 4
    assert read(head + "{0 01/02/2024, 1 2}, {0.5} / {0 01/03/2024, 2 b}").auxiliary_columns[
        "weight"
    ].values.tolist() == [0.5, 1]


def test_codes_go_back_as_they_came():
    table = "lot,release,count,x / 2E10,1.10,3,1.50 / 3E10,1.2,4,8.00"
    expected = {"lot": ["2E10", "3E10"], "release": ["1.10", "1.2"], "count": [3, 4], "x": [1.5, 8]}
    assert sheet(scored_bytes(MODEL, table, output="xlsx")[0]).items() >= expected.items()
    returned = pq.read_table(io.BytesIO(scored_bytes(MODEL, table, output="parquet")[0]))
    assert returned.to_pydict().items() >= expected.items()


def test_an_integer_beyond_any_float_goes_back_as_text():
    table = f'{{"x": 1, "serial": {10**400}}}'
    assert sheet(scored_bytes(MODEL, table, output="xlsx")[0])["serial"] == [str(10**400)]


def test_decimals_old_dates_and_an_unnamed_index_go_back_as_they_came():
    frame = pd.DataFrame(
        {
            "x": [1.0, 9.0],
            "price": [Decimal("1.10"), Decimal("123456789012345678.25")],
            "born": [date(1815, 12, 10), date(1985, 1, 2)],
            "late": [timedelta(hours=-1), timedelta(hours=30)],
        },
        index=["k1", "k2"],
    )
    returned = pd.read_parquet(io.BytesIO(scored_bytes(MODEL, frame.to_parquet(), output="parquet")[0]))
    pd.testing.assert_frame_equal(returned[frame.columns], frame)
    cells = sheet(scored_bytes(MODEL, frame.to_parquet(), output="xlsx")[0])
    assert (cells[None], cells["price"]) == (["k1", "k2"], [1.1, "123456789012345678.25"])
    assert cells["born"] == ["1815-12-10", datetime(1985, 1, 2)]


@pytest.mark.parametrize("cell", ["sql;excel;r", "a|b|c", "8 hrs 54 mins"])
def test_separators_inside_the_cells_of_two_columns_split_nothing(cell):
    assert read(f"first one,y / {cell},a / {cell[:-1]},b / {cell},a / {cell[:-1]},b").loaded.table.names == [
        "first one",
        "y",
    ]
