import numpy as np
import pandas as pd
import pytest

from tests.samples import tickets
from tests.tabular import fit, read


def test_text_and_dates_are_used_unasked():
    frame = tickets().assign(sent=pd.date_range("2024-01-01", periods=150).strftime("%d %b %Y"), x=np.arange(150) % 7)
    model = fit(frame, target="topic", tune=True)
    assert [feature.type for feature in model.encoder.features] == ["text", "date", "number"]
    assert model.held_out.accuracy > 0.95


def test_auto_finds_text_and_dates_beside_a_column_of_that_name():
    frame = tickets().assign(auto=["diesel", "petrol"] * 75)
    for text, kinds in {"auto": ["text", "category"], '"auto"': ["text", "text"]}.items():
        model = fit(frame, text=text, dates="auto", target="topic")
        assert [feature.type for feature in model.encoder.features] == kinds


def test_columns_that_cannot_be_learned_from_are_left_out_with_reasons():
    rows = [
        f"{k + 1},C-{k * 7919:06x},same,{k % 28 + 1:02}/03/2024,"
        f"the customer wrote note number {k} about it,{k * 7 % 11},{'ab'[k % 2]}"
        for k in range(60)
    ]
    table = "\n".join(["n,ref,site,day,remark,x,label", *rows])
    reasons = {column.name: column.reason for column in read(table).dropped}
    assert reasons == {"n": "row number", "ref": "identifier", "site": "constant"}
    assert [feature.name for feature in read(table, features="n,x").features] == ["n", "x"]


@pytest.mark.parametrize(
    ("name", "spelling", "use"),
    [
        ("customerid", "{n}", "identifier"),
        ("revenue_to_date", "{n}.50", "number"),
        ("amount paid", "{n}", "number"),
        ("mass", "{n}.5 kg", "number"),
        *(
            ("when", day, "date")
            for day in ["2024{m:02}{d:02}", "{m:02}/2024", "{d}-Jan", "{d}. März 2024", "Mon Jan {d} 10:00:00 2024"]
        ),
    ],
)
def test_what_a_column_is_taken_for(name, spelling, use):
    cells = [spelling.format(n=20_000 + k * 7919 % 1000, m=k % 12 + 1, d=k % 28 + 1) for k in range(60)]
    data = read(f"x,{name},label / " + " / ".join(f"{k % 7}.5,{cell},{k % 2}" for k, cell in enumerate(cells)))
    kinds = [kind.__name__.lower() for column, kind in data.features.items() if column.name == name]
    assert kinds + [column.reason for column in data.dropped] == [use]
