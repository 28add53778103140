"""The way a table is saved does not change its model."""

import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tabular import fit, plane

HEADER = ["länge", "price", "town", "count", "label"]


def table(seed):
    rng = np.random.default_rng(seed)
    towns = ["Zürich", "São Paulo", 'The "Hill"', "Paris, Texas", "a;b|c"]
    return [
        [round(rng.normal(), 2), round(rng.uniform(500, 90_000), 2), str(rng.choice(towns)),
         None if row % 7 == 3 else int(rng.integers(9)), ["né", "oui"][row % 2]]
        for row in range(40)
    ]  # fmt: skip


forms = st.fixed_dictionaries(
    {
        "delimiter": st.sampled_from(",;\t| "),
        "newline": st.sampled_from(["\n", "\r\n", "\r"]),
        "encoding": st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
        "gap": st.sampled_from(["", "?", "NA", " "]),
        "title": st.sampled_from(["", "Survey of 2024\n", "Survey\nExported by the office, in May\n\n"]),
    }
    | dict.fromkeys(
        ["comma", "thousands", "quote_all", "gzip", "empty_rows", "trailing", "last_newline"], st.booleans()
    )
)
CLEAN = {"delimiter": ",", "newline": "\n", "encoding": "utf-8", "gap": "", "title": "", "last_newline": True}


def save(rows, form):
    spaces = form["delimiter"] == " "

    def spell(value):
        if not isinstance(value, float):
            return ("?" if spaces else form["gap"]) if value is None else value
        text = f"{value:,.2f}" if form.get("thousands") else f"{value:.2f}"
        return text.translate(str.maketrans(",.", ".,")) if form.get("comma") else text

    out = io.StringIO()
    quoting = csv.QUOTE_ALL if form.get("quote_all") else csv.QUOTE_MINIMAL
    ending = form["delimiter"] * bool(form.get("trailing")) + "\n"
    out.write(form["title"])
    for number, row in enumerate([HEADER, *rows]):
        line = io.StringIO()
        csv.writer(line, delimiter=form["delimiter"], quoting=quoting, lineterminator="").writerow(map(spell, row))
        out.write(line.getvalue() + ending)
        if form.get("empty_rows") and number % 9 == 4:
            out.write(form["delimiter"] * 4 * (number % 2) + "\n")
    text = out.getvalue() if form["last_newline"] else out.getvalue().rstrip("\n")
    data = text.replace("\n", form["newline"]).encode(form["encoding"])
    return gzip.compress(data) if form.get("gzip") else data


@settings(max_examples=100)
@given(st.integers(0, 20), forms)
def test_every_form_gives_the_same_model(seed, form):
    clean, other = (fit(save(table(seed), saved), calibrate=False) for saved in (CLEAN, form))
    assert other.facts.classes == ["né", "oui"]
    assert other.encoder.names == HEADER[:4]
    assert other.facts.rows == clean.facts.rows
    assert other.encoder.terms == clean.encoder.terms
    assert plane(other) == pytest.approx(plane(clean), abs=1e-9)
