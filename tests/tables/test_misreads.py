"""Small tables that are easily misread, each with its right answer."""

import numpy as np
import pandas as pd
import pytest

from svm_service.errors import ServiceError
from tests.tabular import fit, messages, read, scored


def values(data):
    return {column.name: column.values.tolist() for column in data.features}


@pytest.mark.parametrize("cell", ["€{}", "{} €", "${}.00", "{} kg", "{}kg", "USD {}", "{} °C", "{} zł"])
def test_signs_and_units_leave_a_number_column(cell):
    rows = zip([10, 12, 15, 80, 85, 90], "aaabbb", strict=True)
    data = read("price,y / " + " / ".join(f"{cell.format(value)},{label}" for value, label in rows))
    assert values(data) == {"price": [10, 12, 15, 80, 85, 90]}


@pytest.mark.parametrize("odd", ["12,34", "1.234,5", "0,5"])
def test_one_odd_cell_never_changes_how_the_others_are_read(odd):
    data = read(f'pay,y / "20,000",a / "30,000",a / "{odd}",a / "80,000",b / "90,000",b / "70,000",b')
    assert values(data)["pay"][3:] == [80_000, 90_000, 70_000]
    assert f"'{odd}' on line 4" in messages(data.notices, "stray_text")


def test_a_column_in_the_other_style():
    data = read("u;v;y / 1,5;1.25;a / 2,5;2.5;a / 7,25;8.5;b / 9,5;9.5;b / 3,5;3.5;a / 4,5;4;a")
    assert [column[:2] for column in values(data).values()] == [[1.5, 2.5], [1.25, 2.5]]


SIX = "1,2,a / 2,1,a / 2,2,a / {}8,9,b / 9,8,b / 9,9,b"


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ("x,z,y / limit,age,default / " + SIX.format(""), "second_header_skipped"),
        ("x,z,y / cm,kg, / " + SIX.format(""), "second_header_skipped"),
        ("x,z,y / " + SIX.format("x,z,y  / "), "header_repeated"),
        ("x,z,y / " + SIX.format("X,Z,Y / "), "header_repeated"),
        ("North / x,z,y / " + SIX.format("South / x,z,y / "), "title_skipped"),
        ("North,, / x,z,y / " + SIX.format(",, / South,, / x,z,y / "), "title_skipped"),
        ("x,z,y / " + SIX.format("u,v,label / "), "several_tables"),
        ("x,z,y / " + SIX.format("") + " / Source: a survey,,", "footer_skipped"),
        ("x,z,y / " + SIX.format("") + " / 31,31,Total", "totals_skipped"),
        ("x,z,y / " + SIX.format("5,5,a total / ") + " / 31,31,Grand Total", "totals_skipped"),
        ("# made by a script\n# x z y / " + SIX.format("").replace(",", " "), "title_skipped"),
        ("# x z y / " + SIX.format("").replace(",", " "), "delimiter_guessed"),
    ],
)
def test_rows_that_are_no_data(table, code):
    data = read(table)
    assert values(data) == {"x": [1, 2, 2, 8, 9, 9], "z": [2, 1, 2, 9, 8, 9]}
    assert data.task.classes == ["a", "b"]
    assert messages(data.notices, code)


def test_a_totals_row_is_no_class_but_a_class_may_be_called_total():
    assert read("y,x / a,1 / a,2 / a,3 / b,7 / b,8 / b,9 / Total,30").task.classes == ["a", "b"]
    cover = read("y,x / Partial,1 / Total,7 / Partial,2 / Partial,4 / Partial,5 / Partial,3 / Total,9", target="y")
    assert cover.loaded.rows == 7


def test_spreadsheet_errors_are_gaps():
    model = fit("x,y / 1,0 / 2,0 / 3,#NUM! / 8,1 / 9,1 / 7,#DIV/0!", test_size=0)
    assert (model.facts.classes, model.facts.rows.skipped) == (["0", "1"], 2)


def test_a_whole_value_that_names_a_column_is_that_column():
    data = read('"If yes, why",x,y / p,1,a / q,2,a / p,8,b / q,9,b', ignore="If yes, why")
    assert list(values(data)) == ["x"]


def test_a_row_that_swallowed_others_says_so():
    rows, notices = scored(fit("x,y / 1,a / 2,a / 8,b / 9,b"), 'note,x / p,1 / "p,two / q,three / q",8 / q,9')
    assert ["stray quote" in row["prediction_warning"] for row in rows] == [False, True, False]
    assert "Line 3" in messages(notices, "rows_in_quotes")


def test_a_line_past_the_limit_is_refused():
    with pytest.raises(ServiceError, match="4 MB"):
        read(b"x,y\n" + b"1,a\n" * 100 + b"2," + b"b" * (2**22 + 10) + b"\n")


def test_an_arff_comment_may_end_a_line():
    head = "@relation r / @attribute x real % in cm / @attribute class {a,'5 % b'} % two / @data"
    rows = " / ".join(f"{k},a % note / {k + 0.5},'5 % b'" for k in range(10))
    assert read(f"{head} / {rows}").task.labels == ["5 % b", "a"]


@pytest.mark.parametrize("separator", [",", ";", "|", "\t"])
@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%d.%m.%Y %H:%M", "%Y-%m-%d %H:%M:%S.%f+01:00", "%H:%M"])
def test_a_table_that_starts_with_a_time_is_not_libsvm(spelling, separator):
    times = pd.date_range("2026-09-01", periods=60, freq="7min").strftime(spelling)
    frame = pd.DataFrame({"time": times, "heat": np.arange(60) % 7, "ok": ["y", "n"] * 30})
    assert read(frame.to_csv(index=False, sep=separator)).loaded.table.names == ["time", "heat", "ok"]
