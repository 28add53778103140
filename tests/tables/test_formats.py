"""The same table in any format gives the same model, and comes back as its owner needs it."""

import gzip
import io
import json
import zipfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from svm_service.errors import ServiceError
from tests.service import as_csv, mixed_table
from tests.tabular import accuracy, answers, fit, messages, plane, read, scored, scored_bytes

FRAME = mixed_table(120).assign(
    paid=lambda frame: frame["size"] > 10, day=pd.date_range("2024-01-01", periods=120, freq="53h")
)


def workbook(*sheets, start=(1, 1)):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for number, rows in enumerate(sheets, 1):
        sheet = book.create_sheet(f"Sheet {number}")
        for row, cells in enumerate(rows, start[0]):
            for column, cell in enumerate(cells, start[1]):
                sheet.cell(row, column, None if cell != cell else cell)
    book.save(file := io.BytesIO())
    return file.getvalue()


def grid(frame):
    return [list(frame.columns), *frame.astype(object).to_numpy().tolist()]


def zipped(**members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def parquet(table):
    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def arff(frame):
    kinds = {name: "numeric" if column.dtype == float else "string" for name, column in frame.items()}
    head = "% made up\n@RELATION t\n" + "".join(f"@attribute '{name}' {kind}\n" for name, kind in kinds.items())
    return (head + "@data\n" + frame.to_csv(index=False, header=False, na_rep="?", quotechar="'")).encode()


FORMS = {
    "xlsx": lambda frame: workbook(grid(frame)),
    "xlsx with a cover and a title": lambda frame: workbook([["Report"]], [["Sales"], [], *grid(frame)], start=(3, 2)),
    "parquet": lambda frame: frame.set_axis(frame.index[::-1] * 3).to_parquet(),
    "json lines": lambda frame: frame.to_json(orient="records", lines=True, date_format="iso").encode(),
    "json list": lambda frame: frame.to_json(orient="records", indent=2, date_format="iso").encode("utf-16"),
    "json lists": lambda frame: json.dumps(grid(frame), default=str).encode(),
    "arff": arff,
    "zip": lambda frame: zipped(**{"a/table.csv": as_csv(frame), "__MACOSX/._table.csv": b"x"}),
    "gzipped parquet": lambda frame: gzip.compress(frame.to_parquet()),
    "zipped xlsx": lambda frame: zipped(book=workbook(grid(frame))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_format_gives_the_same_model_and_answers(form):
    table = FORMS[form](FRAME)
    clean, other = fit(FRAME, dates="day"), fit(table, dates="day")
    assert other.encoder.terms == clean.encoder.terms
    assert plane(other) == pytest.approx(plane(clean), abs=1e-9)
    assert accuracy(clean, table)["confusion"] == accuracy(clean, FRAME)["confusion"]
    rows, _ = scored(clean, table)
    assert [float(row["predicted_score"]) for row in rows] == pytest.approx(answers(clean, FRAME, "score"))


def test_typed_cells_keep_their_meaning():
    rows = [["n", "code", "y"], [1.234, "007", "a"], ["2,5", 7, "a"], ["#DIV/0!", "007", "b"], ["8,5", 7, "b"]]
    number, code = read(workbook(rows), categorical="code").features
    assert np.array_equal(number.values, [1.234, 2.5, np.nan, 8.5], equal_nan=True)
    assert code.levels.names == ["007", "7"]
    columns = {
        "price": pa.array([Decimal("1.10"), None, Decimal("8.25"), Decimal("9.00")]),
        "small": pa.array([0.1, 0.2, 0.8, 0.9], pa.float32()),
        "kind": pa.array(["u", "u", None, "v"]).dictionary_encode(),
        "when": pa.array([datetime(2024, 1, k, tzinfo=UTC) for k in (1, 2, 8, 9)], pa.timestamp("ns", "Asia/Tokyo")),
        "nothing": pa.nulls(4),
        "tags": pa.array([["x"], [], ["y"], None]),
        "y": pa.array([True, True, False, False]),
    }
    model = fit(parquet(pa.table(columns)), test_size=0)
    price, small, kind, when, tags = model.encoder.features
    assert (price.low, price.has_missing, small.low, kind.levels) == (1.1, True, 0.1, ["u", "v", "?"])
    assert (when.low, model.facts.classes) == (datetime(2024, 1, 1, tzinfo=UTC).timestamp(), ["False", "True"])
    assert tags.tags == ["x", "y"]


def test_sheets_are_chosen_and_others_are_named():
    table = workbook(grid(FRAME[:40]), grid(FRAME))
    assert "'Sheet 2'" in messages(read(table).notices, "several_tables")
    assert [read(table, sheet=sheet).loaded.rows for sheet in ("sheet 2", "2", "1")] == [120, 120, 40]
    assert accuracy(fit(table, sheet="Sheet 2"), table)["total"] == 24
    assert accuracy(fit(table, sheet="Sheet 2", test_size=0), workbook(grid(FRAME[:40])))["total"] == 40
    for absent in ("3", "0000000019", "9" * 50):
        with pytest.raises(ServiceError, match="but the sheets are"):
            read(table, sheet=absent)


def test_json_keys_may_vary_and_sparse_arff_is_read():
    data = read('{"x": 1, "y": "a"}\n\n{"y": "a", "X ": "2"}\n{"x": 8, "z": 1, "y": "b"}\n{"x": 9, "z": 2, "y": "b"}')
    assert [column.values.tolist()[2:] for column in data.features] == [[8, 9], [1, 2]]
    assert data.loaded.batch.lines.tolist() == [1, 3, 4, 5]
    head = "@relation r\n@attribute x numeric\n@attribute k {1, 2}\n@attribute class {no,'y, es'}\n@data\n"
    model = fit(head + "{0 1}\n{1 2}\n{0 8, 2 'y, es'}\n9,2,'y, es'\n", test_size=0)
    assert (model.encoder.terms, model.facts.classes) == (["x", "k=1", "k=2"], ["no", "y, es"])


def far_cell():
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = 1
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (b"\xd0\xcf\x11\xe0" + bytes(600), "workbook cannot be read"),
        (zipped(), "this one holds 0"),
        (zipped(a=b"1,a\n" * 2**19), "SVM_MAX_UPLOAD_MB"),
        (parquet(pa.table({"x": np.zeros(2**21, np.int8), "y": np.zeros(2**21, np.int8)})), "SVM_MAX_UPLOAD_MB"),
        (parquet(pa.table({"x": ["a" * 5000] * 1000, "y": [0, 1] * 500})), "SVM_MAX_UPLOAD_MB"),
        (far_cell(), "far from the table"),
        (FRAME.to_parquet()[:-30], "Parquet file is damaged"),
        (workbook(grid(FRAME))[:-30], "cannot be opened"),
        (b'{"x": 1, "y": "a"}\n{"x": 2, "y": a}\n', "Line 2 is not JSON"),
        (b'[{"x": 1, "y": "a"}, {"x": 2, "y": "b"}', "not JSON"),
        (b'```json\n[\n {"x": 1, "y": "a"},\n {"x": 2, "y": "b"}\n]\n```', "fence"),
        (b'// one\n/* two */\n{"x": 1, "y": "a"}\n{"x": 2, "y": "b"}\n', "starts with a comment"),
        (b'{"x": 1, "y": "a"}\n5\n', "Line 2 is not an object"),
        (b"@relation r\n@attribute x real\n@attribute y {a}\n@data\n1,a\n2\n", "Line 6 has 1 value"),
        (b"+1 1:2 3:1\n-1 2:1\n-1 1:5\n+1 2:x\n", "Line 4 has '2:x'"),
        (b"+1 1:2 1:1\n-1 2:1\n", "Line 1 has '1:1'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_names_its_cause(table, words):
    with pytest.raises(ServiceError, match=words):
        read(table, {"max_upload_mb": 1})


CONTACTS = "name,phone,zip,x\nJosé,+44 20 1234,02134,1\n=1+1,-2+3,10001,9\n"
SIGNS = "x,y / 1,-ve / 2,-ve / 8,+ve / 9,+ve"


@pytest.mark.parametrize(("encoding", "has_mark"), [("utf-8", False), ("utf-8-sig", True), ("cp1252", True)])
def test_a_scored_csv_opens_rightly_in_a_spreadsheet(encoding, has_mark):
    content, _ = scored_bytes(fit(SIGNS), CONTACTS.encode(encoding), keep="phone,name")
    assert content.startswith(b"\xef\xbb\xbf") == has_mark
    lines = [line.split(",")[:3] for line in content.decode("utf-8-sig").splitlines()]
    assert lines == [["phone", "name", "predicted_label"], ["+44 20 1234", "José", "-ve"], ["'-2+3", "'=1+1", "+ve"]]


def test_text_stays_text_in_xlsx_and_parquet():
    expected = [["José", "+44 20 1234", "02134", 1, "-ve"], ["=1+1", "-2+3", "10001", 9, "+ve"]]
    frame = pd.read_parquet(io.BytesIO(scored_bytes(fit(SIGNS), CONTACTS.encode(), output="parquet")[0]))
    assert frame.iloc[:, :5].to_numpy().tolist() == expected
    sheet = openpyxl.load_workbook(io.BytesIO(scored_bytes(fit(SIGNS), CONTACTS.encode(), output="xlsx")[0])).active
    assert [cell.value for cell in sheet[2][:5]] == expected[0]
    assert (sheet["A3"].value, sheet["A3"].data_type) == ("=1+1", "s")


def test_a_workbook_keeps_its_types_through_scoring():
    rows = [
        ["x", "day", "ok", "code"],
        [1.5, date(2024, 3, 1), True, "12"],
        [9, date(2024, 3, 1) + timedelta(1), False, "7"],
    ]
    sheet = openpyxl.load_workbook(io.BytesIO(scored_bytes(fit(SIGNS), workbook(rows), output="xlsx")[0])).active
    assert [cell.value for cell in sheet[2][:4]] == [1.5, datetime(2024, 3, 1), True, "12"]
    table = pq.read_table(io.BytesIO(scored_bytes(fit(SIGNS), workbook(rows), output="parquet")[0]))
    assert table.schema.types[:4] == [pa.float64(), pa.date32(), pa.bool_(), pa.string()]


@pytest.mark.parametrize("text", ["<r>a & b</r>", "<r>a</r>"])
def test_a_cell_that_looks_like_a_workbooks_own_markup_stays_text(text):
    content, _ = scored_bytes(fit("x,y / 1,a / 9,b"), f"x,note / 1,{text}", output="xlsx")
    assert pd.read_excel(io.BytesIO(content), engine="openpyxl")["note"].tolist() == [text]
