"""Files scored by a model that was trained on another."""

import pytest

from svm_service.errors import BadData
from tests.tabular import fit, scored


def score(training, table):
    rows, notices = scored(fit(training, test_size=0), table)
    return rows, {notice.code for notice in notices}


@pytest.mark.parametrize(
    ("training", "table"),
    [
        ("v,v,y / 1,2,a / 2,3,a / 7,2,b / 8,3,b", "v,v / 1,2 / 8,3"),
        ("city,y / New York,a / New York,a / Los Angeles,b / Los Angeles,b", "city / New York / Los Angeles"),
        ("u,y / 1.1,a / 1.2,a / 1.8,b / 1.9,b", "u / 1,15 / 1,85"),
        ("u,y / 1.1,a / 1.2,a / 1.8,b / 1.9,b", "U / 1.15 / 1.85"),
        ("1.5,2,a / 2.5,1,a / 7.5,9,b / 9.5,4,b", "1.5,2 / 9.5,4"),
    ],
)
def test_columns_are_matched(training, table):
    assert [row["predicted_label"] for row in score(training, table)[0]] == ["a", "b"]


def test_columns_are_never_shifted_unnoticed():
    with pytest.raises(BadData, match="Line 1 has 2 fields"):
        score("age,bmi,y / 25,20,a / 31,22,a / 58,30,b / 64,33,b", "age,bmi / 64,33,1 / 58,30,1")
    unnamed = "1.5,2,a / 2.5,1,a / 7.5,9,b / 9.5,4,b"
    with pytest.raises(BadData, match="should be the label"):
        score(unnamed, "id,u,v / 1,1.5,2 / 2,2.5,3 / 3,9.5,4")
    assert "matched_by_position" in score(unnamed, "u,v / 1.5,2")[1]


def test_a_percentage_saved_as_a_fraction_is_flagged():
    rows, _ = score("rate,y / 10%,a / 20%,a / 60%,b / 70%,b", "rate / 65% / 0.65")
    assert [bool(row["prediction_warning"]) for row in rows] == [False, True]


@pytest.mark.parametrize("later", ["gbk", "utf-8"])
def test_overrides_are_remembered(later):
    table = "报告\n\n城市:y\n北京:a\n北京:a\n上海:b\n上海:b\n"
    model = fit(table.encode("gbk"), encoding="gbk", delimiter=":", skip_rows=2, test_size=0)
    for text in (table, table.partition("\n\n")[2], "城市,y\n北京,a\n北京,a\n上海,b\n上海,b\n"):
        assert [row["predicted_label"] for row in scored(model, text.encode(later))[0]] == list("aabb")
