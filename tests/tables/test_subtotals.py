"""A subtotal is known by its sums. A row of data that adds up by chance stays."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tabular import accuracy, fit, messages, read, scored

REGIONS = (
    "region,a,b,sales / North,1,5,11 / North,2,3,19 / North,3,8,32 / {} / "
    "South,1,4,21 / South,2,9,29 / South,4,2,52 / {}"
)


@pytest.mark.parametrize(
    "subtotals",
    [
        ("North Total,,,62", "South Total,,,102"),
        ("North yhteensä,,,62", "South yhteensä,,,102"),
        ("小計,6,16,62", "小計,7,15,102"),
        (",,,62", ",,,102"),
        ("North,2,5.33,62", "South,2.33,5,102 / ,,,164"),
        (",,,$62.00", ",,,$102.00 / Kaikki,,,$164.00"),
    ],
)
def test_subtotals_are_skipped_in_every_route(subtotals):
    table = REGIONS.format(*subtotals)
    model = fit(table, target="sales", task="regression", test_size=0)
    assert (model.facts.rows.train, accuracy(model, table)["total"]) == (6, 6)
    assert "Line 5 holds totals" in messages(model.facts.warnings, "totals_skipped")
    rows, _ = scored(model, table)
    assert [row["sales"] for row in rows if row["predicted_value"]] == ["11", "19", "32", "21", "29", "52"]


@pytest.mark.parametrize("label", ["{} Total", "{}", ""])
@pytest.mark.parametrize("is_above", [False, True])
def test_totals_may_be_rounded_apart_from_their_rows_and_stand_above_them(label, is_above):
    lines = ["region,shop,sales"]
    for region, sales in zip("NESW", np.random.default_rng(0).uniform(100, 900, (4, 9)), strict=True):
        rows = [f"{region},s{shop},{amount:.0f}" for shop, amount in enumerate(sales)]
        rows.insert(0 if is_above else 9, f"{label.format(region)},,{sales.sum():.0f}")
        lines += rows
    assert read(" / ".join(lines), target="sales").loaded.rows == 36


def test_a_payout_with_its_own_fee_is_data():
    amounts = np.random.default_rng(0).uniform(10, 900, (30, 5)).round(2)
    lines = [f"sale,{a},{x},a / sale,{b},{y},a / payout,{a + b:.2f},{z},b" for a, b, x, y, z in amounts]
    assert read("kind,amount,fee,y / " + " / ".join(lines)).loaded.rows == 90


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.sampled_from([3, 40, 1000]), st.sampled_from(["", "Razem", "{} ogółem"]))
def test_any_grouping_leaves_the_rows_of_data(seed, groups, label):
    rng = np.random.default_rng(seed)
    lines = ["shop;kind;units;sales"]
    data = []
    for group in range(groups):
        rows = [
            (int(rng.integers(1, 50)), round(rng.uniform(10, 900), 2)) for _ in range(rng.integers(1 + (group < 2), 40))
        ]
        data += rows
        lines += [f"s{group};{'ab'[units % 2]};{units};{sales}" for units, sales in rows]
        lines.append(f"{label.format(f's{group}')};;;{sum(sales for _, sales in rows):.2f}")
    lines.append(f"Wszystko;;;{sum(sales for _, sales in data):.2f}")
    found = read("\n".join(lines).replace(".", ",").encode(), target="sales")
    assert found.y.tolist() == [sales for _, sales in data]


@settings(max_examples=100)
@given(st.integers(0, 10**6), st.integers(1, 4), st.sampled_from([8, 60, 600]), st.sampled_from([0, 0.1]))
def test_chance_sums_are_data(seed, width, rows, gaps):
    rng = np.random.default_rng(seed)
    draws = [
        rng.integers(1, 6, (rows, width)),
        rng.integers(0, 100, (rows, width)),
        rng.normal(size=(rows, width)).round(2),
        rng.lognormal(size=(rows, width)).round(1),
        np.outer(np.arange(1, rows + 1), rng.uniform(1, 9, width).round(2)).round(2),
        np.outer(np.arange(rows) % 3 + 1, rng.uniform(1, 9, width).round(2)).round(2),
    ]
    frame = pd.DataFrame(draws[seed % len(draws)]).add_prefix("c").assign(town=rng.choice(["York", "Bath"], rows))
    frame = frame.mask(rng.random(frame.shape) < gaps).assign(label=np.resize(["a", "a", "b"], rows))
    assert not messages(read(frame, header=True).notices, "totals_skipped")
