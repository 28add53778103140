"""Workbooks as offices and libraries make them. Each is also tried as LibreOffice saves it."""

import io
import re
import subprocess
import zipfile
from datetime import time, timedelta

import numpy as np
import openpyxl
import pytest
import xlsxwriter

from svm_service.errors import ServiceError
from svm_service.limits import TableLimits
from svm_service.tables.formats import xlsx
from tests.programs import program
from tests.tables.test_formats import zipped
from tests.tabular import accuracy, answers, fit, messages, read, scored, scored_bytes

RATES = np.random.default_rng(0).integers(0, 101, 60).tolist()
RATES_CSV = "rate,late / " + " / ".join(f"{rate}%,{'yes' if rate > 55 else 'no'}" for rate in RATES)


def workbook(rows, merged=(), formats=None, at=(0, 0)):
    book = openpyxl.Workbook()
    for row, cells in enumerate(rows, 1 + at[0]):
        for column, value in enumerate(cells):
            cell = book.active.cell(row, 1 + at[1] + column, value)
            if column in (formats or {}):
                cell.number_format = formats[column]
    for span in merged:
        book.active.merge_cells(span)
    book.save(file := io.BytesIO())
    return file.getvalue()


QUARTERS = [["shop", "Q1", None, "Q2", None, "grew"], [None, "Units", "Price", "Units", "Price", None]]
SHOPS = [["ab"[k % 2], k * k, 3.5 + k % 4, k % 5, 7.5 - k % 3, "yes" if k > 5 else "no"] for k in range(12)]
BOOKS = {
    "regions": workbook(
        [["Sales by region"], ["region", "x", "sales"]]
        + [["North" if k < 20 else "South", k % 7, k % 7 + (600 if k < 20 else 120)] for k in range(40)],
        ["C3:E3", "C5:C24", "C25:C44"],
        at=(2, 2),
    ),
    "quarters": workbook([*QUARTERS, *SHOPS], ["A1:A2", "B1:C1", "D1:E1", "F1:F2"]),
    "quarters_alone": workbook(
        [["Report"], [None, "Q1", None, "Q2"], ["shop", *QUARTERS[1][1:5], "grew"], *SHOPS], ["A1:F1", "B2:C2", "D2:E2"]
    ),
    "years": workbook(
        [["shop", "2024", None, None, None, "grew"], [None, *QUARTERS[0][1:5]], QUARTERS[1], *SHOPS],
        ["A1:A3", "B1:E1", "B2:C2", "D2:E2", "F1:F3"],
    ),
    "rates": workbook(
        [["rate", "late"], *([rate / 100, "yes" if rate > 55 else "no"] for rate in RATES)], (), {0: "0.0%"}, (1, 1)
    ),
    "formulas": workbook([["x", "twice", "y"], *([k, f"=A{k + 2}*2", "ab"[k > 3]] for k in range(8))]),
    "runs": workbook(
        [
            ["km", "clock", "took"],
            *([km, time(km // 10, km % 10 * 6), timedelta(minutes=6 * km)] for km in (5, 9, 21, 230)),
        ],
        formats={1: "h:mm:ss", 2: "[h]:mm:ss"},
    ),
}


@pytest.fixture(scope="module")
def resaved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("books")
    for name, content in BOOKS.items():
        (folder / f"{name}.xlsx").write_bytes(content)
    office = [
        program("soffice"),
        f"-env:UserInstallation=file://{folder}/profile",
        "--headless",
        "--convert-to",
        "xlsx",
    ]
    subprocess.run([*office, "--outdir", folder / "saved", *folder.glob("*.xlsx")], check=True, timeout=180)
    return {name: (folder / "saved" / f"{name}.xlsx").read_bytes() for name in BOOKS}


@pytest.fixture(params=["library", "LibreOffice"])
def books(request):
    return BOOKS if request.param == "library" else request.getfixturevalue("resaved")


def test_every_cell_of_a_merged_range_has_its_value(books):
    model = fit(books["regions"], target="sales", task="regression", test_size=0, C=100, epsilon=0)
    rows, notices = scored(model, books["regions"])
    assert [row["region"] for row in rows] == ["North"] * 20 + ["South"] * 20
    assert [float(row["predicted_value"]) for row in rows] == pytest.approx([int(row["sales"]) for row in rows], abs=1)
    assert [notice.code for notice in notices] == ["title_skipped"]


@pytest.mark.parametrize(("name", "year"), [("quarters", ""), ("quarters_alone", ""), ("years", "2024 ")])
def test_merged_headings_join_the_names_below_them(books, name, year):
    data = read(books[name], target="grew")
    grouped = [f"{year}{quarter} {measure}" for quarter in ("Q1", "Q2") for measure in ("Units", "Price")]
    assert (data.loaded.table.names, data.loaded.rows) == (["shop", *grouped, "grew"], 12)


def test_such_a_header_reads_alike_from_a_csv_and_suits_a_model_that_knows_one_row_of_it():
    body = " / ".join(",".join(map(str, row)) for row in SHOPS)
    as_csv = f"shop,Q1,,Q2,,grew / ,Units,Price,Units,Price, / {body}"
    assert read(as_csv).loaded.table.names == read(BOOKS["quarters"]).loaded.table.names
    earlier = fit(f"shop,Q1,x3,Q2,x5,grew / {body}", test_size=0)
    assert accuracy(earlier, BOOKS["quarters"])["accuracy"] == 1


def test_percentages_mean_the_same_in_a_workbook_and_in_a_csv(books):
    for trained_on, other in [(RATES_CSV, books["rates"]), (books["rates"], RATES_CSV)]:
        model = fit(trained_on, test_size=0)
        scores = [[float(row["predicted_score"]) for row in scored(model, file)[0]] for file in (trained_on, other)]
        assert scores[0] == pytest.approx(scores[1])
        assert answers(model, [{"rate": "90%"}, {"rate": "20%"}], "label") == ["yes", "no"]
        share = fit(trained_on, test_size=0, target="rate", task="regression")
        assert accuracy(share, other)["rmse"] == pytest.approx(accuracy(share, trained_on)["rmse"])
    # Trained on bare numbers, a model takes percentages on the scale of those.
    assert accuracy(fit(RATES_CSV.replace("%", ""), test_size=0), books["rates"])["accuracy"] > 0.95
    fractions = re.sub(r"(\d+)%", lambda rate: str(int(rate[1]) / 100), RATES_CSV)
    assert accuracy(fit(fractions, test_size=0), books["rates"])["accuracy"] > 0.95


def test_fractions_for_a_model_of_percentages_get_a_warning():
    _, notices = scored(fit(RATES_CSV, test_size=0), "rate / 0.7 / 0.25 / 0.9")
    assert "'rate' has only fractions" in messages(notices, "percent_signs")


def test_a_scored_workbook_keeps_its_percentages():
    model = fit(RATES_CSV, test_size=0)
    assert accuracy(model, scored_bytes(model, BOOKS["rates"], output="xlsx")[0])["accuracy"] > 0.95


def with_stored_zeros(total_only=False):
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        rows = [[k, 2 * k if total_only else f"=A{k + 2}*2", "ab"[k > 3]] for k in range(8)]
        sheet = book.add_worksheet()
        for number, row in enumerate([["x", "twice", "y"], *rows, *[["Total", "=SUM(B2:B9)"]] * total_only]):
            sheet.write_row(number, 0, row)
    return file.getvalue()


@pytest.mark.parametrize("content", [BOOKS["formulas"], with_stored_zeros()], ids=["nothing", "zeros"])
def test_formulas_that_were_never_calculated_are_named(content, resaved):
    model = fit(resaved["formulas"], test_size=0)
    assert (model.encoder.names, messages(model.facts.warnings, "formulas_not_calculated")) == (["x", "twice"], "")
    for use in (lambda: scored(model, content), lambda: accuracy(model, content), lambda: fit(content, target="twice")):
        with pytest.raises(ServiceError, match=r"'twice' has formulas that were never calculated.*save it") as error:
            use()
        assert error.value.code == "formulas_not_calculated"
    without = fit(content, target="y", test_size=0)
    assert "'twice'" in messages(without.facts.warnings, "formulas_not_calculated")
    assert accuracy(without, content)["accuracy"] == 1


def test_zeros_that_a_spreadsheet_kept_get_a_warning():
    with zipfile.ZipFile(io.BytesIO(with_stored_zeros())) as archive:
        kept = zipped(**{name: archive.read(name).replace(b'fullCalcOnLoad="1"', b"") for name in archive.namelist()})
    assert "Every formula in 'twice' gives 0" in messages(read(kept).notices, "formulas_not_calculated")


def test_an_uncalculated_totals_row_stops_nothing():
    model = fit(with_stored_zeros(total_only=True), test_size=0)
    assert accuracy(model, with_stored_zeros(total_only=True))["total"] == 8


@pytest.mark.parametrize("target", ["clock", "took"])
def test_a_duration_in_either_cell_format_is_a_target_in_seconds(books, target):
    assert read(books["runs"], target=target, task="regression").y.tolist() == [1800, 3240, 7560, 82_800]


def test_a_sheet_that_is_too_large_is_refused_unread(monkeypatch):
    with zipfile.ZipFile(file := io.BytesIO(BOOKS["rates"]), "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", b" " * 2**25)
    monkeypatch.setattr(xlsx, "bounding_box_cells", pytest.fail)
    monkeypatch.setattr(TableLimits, "whole_file_memory", 2**24)
    with pytest.raises(ServiceError, match="needs 32 MB"):
        read(file.getvalue())
