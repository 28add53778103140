"""Small tables that are easily misread, each with its right answer."""

import numpy as np
import pandas as pd
import pytest

from app.errors import BadData, ServiceError
from app.model import dates
from app.model.names import match_names
from tests.tabular import accuracy, answers, fit, messages, predict, read, scored


def values(data):
    return {column.name: column.values.tolist() for column in data.features}


@pytest.mark.parametrize("cell", ["€{}", "{} €", "${}.00", "{} kg", "{}kg", "USD {}", "{} °C", "{} zł"])
def test_signs_and_units_leave_a_number_column(cell):
    rows = zip([10, 12, 15, 80, 85, 90], "aaabbb", strict=True)
    data = read("price,y / " + " / ".join(f"{cell.format(value)},{label}" for value, label in rows))
    assert values(data) == {"price": [10, 12, 15, 80, 85, 90]}


def test_a_unit_may_be_left_off_but_not_swapped():
    model = fit("mass,y / 50 kg,a / 52 kg,a / 55 kg,a / 80 kg,b / 85 kg,b / 90 kg,b", test_size=0)
    assert len(set(answers(model, [["60 kg"], ["60"], [60], ["60KG"]], "score"))) == 1
    with pytest.raises(BadData, match="a number in kg, not '60 lb'"):
        predict(model, {"mass": "60 lb"})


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


def test_a_placeholder_is_noticed_and_can_be_named():
    table = "t,y / 1,a / 2,a / -999,a / 3,a / 7,b / -999,b / 8,b / 9,b"
    assert "missing=-999" in messages(fit(table, test_size=0).facts.warnings, "possible_placeholder")
    model = fit(table, test_size=0, missing="-999")
    assert (model.encoder.features[0].low, model.encoder.features[0].fill) == (1, 5)
    assert len(set(answers(model, [[-999], ["-999.0"], [None], [5]], "score"))) == 1


def test_any_spelling_of_no():
    model = fit("paid,y / true,a / true,a / false,b / false,b", test_size=0)
    reply = predict(model, [["no"], [0], [False], ["N"], ["false"]])
    assert (len({row["score"] for row in reply["predictions"]}), reply["warnings"]) == (1, [])


@pytest.mark.parametrize(
    ("one", "other"), [("CD4+", "CD4-"), ("age<30", "age>30"), ("कम", "काम"), ("CD4+ cells", "CD4- cells"), ("a", "a+")]
)
def test_signs_and_vowel_marks_tell_names_apart(one, other):
    assert match_names([one], [other]) == [None]
    assert match_names([one], [other, one.upper()]) == [1]


@pytest.mark.parametrize("later", ["gbk", "utf-8"])
def test_overrides_are_remembered(later):
    table = "报告\n\n城市:y\n北京:a\n北京:a\n上海:b\n上海:b\n"
    model = fit(table.encode("gbk"), encoding="gbk", delimiter=":", skip_rows=2, test_size=0)
    for text in (table, table.partition("\n\n")[2], "城市,y\n北京,a\n北京,a\n上海,b\n上海,b\n"):
        assert [row["predicted_label"] for row in scored(model, text.encode(later))[0]] == list("aabb")


def test_a_whole_value_that_names_a_column_is_that_column():
    data = read('"If yes, why",x,y / p,1,a / q,2,a / p,8,b / q,9,b', ignore="If yes, why")
    assert list(values(data)) == ["x"]


def test_a_row_that_swallowed_others_says_so():
    rows, notices = scored(fit("x,y / 1,a / 2,a / 8,b / 9,b"), 'note,x / p,1 / "p,2 / q,3 / q",8 / q,9')
    assert ["stray quote" in row["prediction_warning"] for row in rows] == [False, True, False]
    assert "Line 3" in messages(notices, "rows_in_quotes")


def test_a_stray_word_means_the_same_everywhere():
    table = "x,y / " + " / ".join(f"{k}.5,{'ab'[k > 30]}" for k in range(60)) + " / oops,a"
    model = fit(table, test_size=0)
    assert answers(model, [["oops"]], "score") == answers(model, [[None]], "score")
    assert not any(row["prediction_error"] for row in scored(model, table)[0])
    report = accuracy(model, f"{table} / other,b")
    assert (report["total"], "Line 63" in messages(report["warnings"], "rows_failed")) == (61, True)


def test_a_line_past_the_limit_is_refused():
    with pytest.raises(ServiceError, match="4 MB"):
        read(b"x,y\n" + b"1,a\n" * 100 + b"2," + b"b" * (2**22 + 10) + b"\n")


@pytest.mark.parametrize("labels", [("--1", "+-1"), ("1.2.3", "+")])
def test_labels_that_only_look_like_numbers(labels):
    rows = " / ".join(f"{k % 2 + k / 100},{labels[k % 2]}" for k in range(20))
    assert labels[0] in read(f"x,label / {rows} / 5,other / 6,other").task.labels


def test_a_month_before_a_comma_is_no_weekday_and_a_minute_has_no_99_seconds():
    assert dates.spelled(dates.parse("March, 2020", None)) == "2020-03-01"
    assert dates.spelled(dates.parse("mar, 3 mars 2020", None)) == "2020-03-03"
    assert not dates.is_date("2020-03-03 10:00:99")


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


@pytest.mark.parametrize(("first", "target"), [(range(30, 70), "price"), (range(1, 41), "first")])
def test_a_first_column_of_many_numbers_is_the_label_only_if_they_are_codes(first, target):
    frame = pd.DataFrame({"first": np.repeat(first, 10), "rooms": np.arange(400) % 4})
    assert read(frame.assign(price=np.random.default_rng(0).normal(3000, 500, 400))).target.name == target
