"""Cells as people really write them: the value that each must get in training, in a scored file and in a JSON row."""

import csv
import io
import json

import numpy as np
import pandas as pd
import pytest

from svm_service.cells.batch import ListBatch
from svm_service.errors import BadData
from svm_service.model import file as model_format
from svm_service.model.stand_ins import for_export
from svm_service.scoring.any_model import read_untrusted
from tests.samples import tickets
from tests.tabular import answers, fit, messages, predict, read, scored

RNG = np.random.default_rng(0)


def value_of(model, cell, name="v"):
    """What the model reads, checked to be the same in a file."""
    model_format.write(model, file := io.BytesIO())
    model = model_format.read(io.BytesIO(file.getvalue()))
    row = model.row_schema("write")["examples"][0] | {name: cell}
    (from_json,) = answers(model, [row], model.task.score_field)
    (from_file,), _ = scored(model, pd.DataFrame([row]), header=True)
    assert float(from_file[f"predicted_{model.task.score_field}"]) == pytest.approx(from_json)
    return model.encoder.read(
        ListBatch([row[key] for key in model.encoder.names], len(row), str), range(len(row))
    ).values[0, 0]


def table(cells, **others):
    return pd.DataFrame(
        {"v": cells, "z": RNG.normal(size=len(cells)).round(2), "y": np.resize(["a", "b"], len(cells))} | others
    )


def refusal(content, code, **options):
    with pytest.raises(BadData) as caught:
        fit(content, **options)
    assert caught.value.code == code
    return caught.value.detail


@pytest.mark.parametrize("separator", ";\t,")
def test_points_that_can_only_group_thousands(separator):
    content = "price;y / 850;a / 920;a / 990;a / 875;a / 1.250;b / 12.400;b / 212.805;b / 3.100;b".replace(
        ";", separator
    )
    assert read(content).loaded.columns[0].values[4:].tolist() == [1250, 12400, 212805, 3100]
    model = fit(content, test_size=0)
    rows, _ = scored(model, "price;y / 900;a / 300.500;b".replace(";", separator))
    assert [float(row["predicted_score"].replace(",", ".")) for row in rows] == pytest.approx(
        answers(model, [[900], [300_500]], "score")
    )


def test_a_mark_that_nothing_decides_is_refused():
    content = "price;y / 1.250;a / 2.125;a / 12.400;b / 212.805;b"
    assert "`decimal`" in refusal(content, "ambiguous_number")
    assert read(content, decimal=",").loaded.columns[0].values[0] == 1250
    assert read(content.replace(";", ",")).loaded.columns[0].values[0] == 1.25


@pytest.mark.parametrize("columns", [["size", "note", "y"], ["note", "y"], ["size", "y", "note"]])
def test_two_stray_quotes_swallow_no_row(columns):
    frame = pd.DataFrame({"size": np.arange(200) % 37, "note": "plain", "y": ["a", "b"] * 100})[columns]
    frame.loc[[30, 170], "note"] = ['"12 inch', 'pipe 3"']
    data = read(frame.to_csv(index=False, quoting=csv.QUOTE_NONE).encode(), target="y")
    assert data.loaded.rows == 200
    assert data.loaded.batch.typed(columns.index("note")) == frame["note"].tolist()


def test_an_address_over_two_lines_stays_one_cell():
    frame = table([f"{number} High St\nTown, County" for number in range(30)]).drop(columns="z")
    assert read(frame).loaded.rows == 30


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["<5", ">75", *range(5, 76)], {"<5": 5, ">75": 75, "\u2264 5": 5, "40": 40}),
        ([f"{number:,}+" for number in range(1000, 40_000, 1000)], {"10,000+": 10_000}),
        (["<0.5 mg", *(f"{number} mg" for number in range(1, 40))], {"<0.5 mg": 0.5}),
        ([*(f"{n}k" for n in range(200, 900, 25)), *(f"{n}.0M" for n in range(1, 61))], {"200k": 2e5, "60.0M": 6e7}),
        ([*(f"{n}M" for n in range(1, 61)), *["Varies with device"] * 6], {"19M": 19e6, "1.5k": 1500}),
        ([*(f"${n}m" for n in range(1, 900, 20)), "$1.2bn"], {"$1.2bn": 1.2e9, "$41m": 41e6}),
        ([f"{n}.50 {'DR' if n % 2 else 'CR'}" for n in range(60)], {"47.50 DR": -47.5, "12.50 CR": 12.5}),
        ([f"{n}.50{' CR' * (n % 4 == 0)}" for n in range(60)], {"47.50": 47.5, "12.50 CR": -12.5}),
        ([*["unknown"] * 300, *range(20_000, 60_000, 200)], {"31000": 31_000}),
        ([f"{n}m" for n in range(1, 60)], {"19m": 19}),
    ],
)
def test_numbers_with_more_to_them(cells, expected):
    model = fit(table(RNG.permutation(np.array(cells, dtype=str))), target="y", test_size=0)
    feature = model.encoder.features[0]
    assert (feature.name, feature.type) == ("v", "number")
    assert {cell: value_of(model, cell) for cell in expected} == expected


def test_a_target_with_a_scale():
    sizes = np.arange(1, 80) * 100
    model = fit(
        pd.DataFrame({"x": sizes % 7919, "y": [f"{n}k" if n < 1000 else f"{n / 1000}M" for n in sizes]}), target="y"
    )
    assert answers(model, [{"x": 4000}], "value") == pytest.approx([4e6], rel=0.02)


@pytest.mark.parametrize(
    "levels",
    [
        [f"90071992547409930{number}" for number in range(1, 5)],
        ["AA", "Aa", "aa"],
        ["xK3p", "Xk3P", "abc"],
        ["1", "2", "3", "4+"],
        ["<=50K", ">50K"],
    ],
)
def test_values_that_must_stay_apart(levels):
    cells = np.resize(levels, 120)
    as_feature = fit(table(cells, y=np.where(cells == levels[1], "yes", "no")), target="y")
    assert sorted(as_feature.encoder.features[0].levels) == sorted(levels)
    sent = [int(level) if level.isdecimal() else level for level in levels]
    assert (
        answers(as_feature, [{"v": cell, "z": 0} for cell in sent], "label") == ["no", "yes", "no", "no"][: len(levels)]
    )
    as_label = fit(
        table(cells, z=np.resize(range(len(levels)), 120) + 0.5)[["v", "z"]], target="v", task="classification"
    )
    assert (sorted(as_label.task.labels), as_label.held_out.accuracy) == (sorted(levels), 1)


def test_spellings_that_must_stay_one():
    cells = ["Paris", "paris ", "PARIS", "New York", "New\u00a0York", "New  York", "AA", "aa"] * 10
    assert len(fit(table(cells), target="y").encoder.features[0].levels) == 3


@pytest.mark.parametrize(("name", "first"), [("age", 20), ("year", 1980), ("alter", 20), ("dose", 1)])
def test_consecutive_measurements_are_features(name, first):
    frame = pd.DataFrame({name: range(first, first + 40), "z": RNG.normal(size=40), "pay": np.arange(40) * 10.5})
    assert name in fit(frame, target="pay").encoder.names


@pytest.mark.parametrize("kind", ["heaped", "count"])
def test_quantities_with_rough_targets_are_no_codes(kind):
    values = RNG.poisson(30, 4000)
    if kind == "heaped":
        values = np.where(RNG.random(4000) < 0.7, 5 * RNG.integers(20, 40, 4000), RNG.integers(100, 200, 4000))
    frame = table(values, y=RNG.normal(size=300)[values] + RNG.normal(size=4000))
    assert fit(frame, target="y").encoder.features[0].type == "number"


@pytest.mark.parametrize("between", ["\n", "\nStaff by shop\n", ",,\n"])
def test_a_second_table_is_left_out(between):
    first = table(RNG.normal(size=40).round(2)).to_csv(index=False)
    second = "shop,staff,region\n" + "".join(f"{n},{n + 3},{'north' if n % 2 else 'south'}\n" for n in range(12))
    model = fit((first + between + second).encode(), test_size=0)
    assert (model.task.labels, model.facts.rows.train) == (["a", "b"], 40)
    assert "another table" in messages(model.facts.warnings, "several_tables")


def test_a_header_in_another_order_is_refused():
    frame = table(RNG.normal(size=20).round(2))
    assert "Line 22" in refusal(
        (frame.to_csv(index=False) + frame[["z", "v", "y"]].to_csv(index=False)).encode(), "broken_row"
    )


@pytest.mark.parametrize(("dollars", "other"), [("${}", "¥{}"), ("{} USD", "{} JPY"), ("${}", "{} €")])
def test_two_currencies_are_no_one_scale(dollars, other):
    assert "'v'" in refusal(
        table([(dollars if n % 3 else other).format(n + 10) for n in range(60)]), "mixed_currencies", target="y"
    )
    model = fit(table([dollars.format(n + 10) for n in range(60)]), target="y")
    with pytest.raises(BadData):
        predict(model, {"v": other.format(20), "z": 0})


def test_the_hour_is_the_one_that_is_written():
    times = pd.Series(pd.date_range("2023-01-01", periods=3000, freq="7h", tz="Europe/Berlin"))
    frame = pd.DataFrame({"at": times, "y": np.where(times.dt.hour == 8, "rush", "calm")})
    sent = [
        "2023-03-01T08:00+01:00",
        "2023-07-01 08:00:00+02:00",
        "2023-03-01T08:00",
        "1 Mar 2023 08:00 CET",
        "2023-03-01T07:00+01:00",
    ]
    for content in (frame, frame.to_parquet()):
        model = fit(content, target="y")
        assert answers(model, [{"at": text} for text in sent], "label") == ["rush"] * 4 + ["calm"]
        assert value_of(model, sent[0], "at") == pd.Timestamp("2023-03-01T07:00Z").timestamp()


@pytest.mark.parametrize(
    ("form", "cell", "day"),
    [
        ("{0}-Q{1}", "2012-Q3", "2012-07-01"),
        ("Q{1} {0}", "Q3 2012", "2012-07-01"),
        ("{0}Q{1}", "3Q12", "2012-07-01"),
        ("{0}-W0{1}", "2010-W05", "2010-02-01"),
        ("W{1} {0}", "Week 5, 2010", "2010-02-01"),
        ("{0}M0{1}", "2012M03", "2012-03-01"),
    ],
)
def test_quarters_and_weeks_are_dates(form, cell, day):
    model = fit(table([form.format(year, part) for year in range(2010, 2024) for part in range(1, 5)]), target="y")
    assert (model.encoder.features[0].type, value_of(model, cell)) == ("date", pd.Timestamp(day).timestamp())


@pytest.mark.parametrize("form", ["({}, {})", "{},{}", "POINT ({} {})", "[{} {}]"])
def test_a_pair_of_coordinates_is_two_numbers(form):
    points = RNG.uniform([47, 10], [49, 12], (200, 2)).round(4)
    model = fit(table([form.format(*point) for point in points], y=points @ [3, -2]), target="y")
    assert model.encoder.terms[:2] == ["v[0]", "v[1]"]
    rows = [{"v": cell, "z": 0} for cell in (form.format(48.5, 11.5), [48.5, 11.5])]
    assert answers(model, rows, "value") == pytest.approx([122.5] * 2, abs=0.05)
    value_of(model, form.format(48.5, 11.5))


@pytest.mark.parametrize("options", [{}, {"auto": True}])
@pytest.mark.parametrize("save", ["to_parquet", "to_json", "to_csv"])
def test_an_embedding_is_its_numbers(save, options, small_blends):
    vectors = RNG.normal(size=(400, 16))
    frame = pd.DataFrame({"v": list(vectors), "y": np.where(vectors[:, 3] > vectors[:, 9], "a", "b")})
    saved = frame.to_json(orient="records") if save == "to_json" else getattr(frame, save)(index=False)
    content = saved if isinstance(saved, bytes) else saved.encode()
    model = fit(content, **options)
    assert (model.encoder.width, model.held_out.accuracy > 0.9) == (16, True)
    from_file = [row["predicted_label"] for row in scored(model, content)[0]]
    assert answers(model, [{"v": vector} for vector in vectors.tolist()], "label") == from_file
    with pytest.raises(BadData, match="16 numbers, not one of 2"):
        predict(model, {"v": [1.0, 2.0]})
    model_format.write(for_export(model), file := io.BytesIO())
    file.seek(0)
    assert answers(read_untrusted(file, 2**30), [{"v": vectors[0].tolist()}], "label") == from_file[:1]


def test_a_list_of_messages_needs_no_header():
    model = fit(tickets(), features="message")
    for content in (
        "win a big prize today / see you at six / ok",
        "ok / Hello, is it you? / no, not me, sorry",
        "message / a / b c / d",
    ):
        assert len(scored(model, content)[0]) == 3
    with pytest.raises(BadData, match="lacks"):
        scored(model, "id,body / 1,hello there / 2,bye")


def test_names_that_contradict_the_positions_are_refused():
    model = fit(table(RNG.normal(size=40), y=[0, 1] * 20).to_csv(index=False, header=False).encode())
    with pytest.raises(BadData, match="'label' stands where"):
        scored(model, "label,a,b / 0,0.5,1 / 1,0.2,0")


@pytest.mark.parametrize("cells", [[100 + k + k % 2 / 8 for k in range(40)], [100, *(k + 1.007 for k in range(39))]])
def test_decimals_of_three_places_stay_decimals(cells):
    content = "v,y / " + " / ".join(f"{cell:.10g},{'ab'[k % 2]}" for k, cell in enumerate(cells))
    assert read(content).loaded.columns[0].values == pytest.approx(cells)


def test_a_model_remembers_which_column_groups_thousands():
    rows = [f"{cell};0.{k}7;{'ab'[k // 3]}" for k, cell in enumerate(["850", "920", "990", "1.250", "8.805", "3.100"])]
    model = fit(" / ".join(["v;z;y", *rows]), test_size=0)
    (row,), _ = scored(model, "v;z / 1.250;0.5")
    assert [float(row["predicted_score"].replace(",", "."))] == pytest.approx(answers(model, [[1250, 0.5]], "score"))


@pytest.mark.parametrize("signs", [("$", "R$"), ("US$", "C$")])
def test_dollars_of_two_countries_are_two_currencies(signs):
    refusal(table([f"{signs[k % 2]}{100 + 7 * k}" for k in range(40)]), "mixed_currencies")


@pytest.mark.parametrize("levels", [["2B", "10K", "11B", "3K"], ["1M", "3M", "1Y", "2Y"], ["RR", "Rr", "rr", "other"]])
def test_codes_stay_as_many_categories(levels):
    assert sorted(fit(table(levels * 15)).encoder.features[0].levels) == sorted(levels)


def test_a_bound_among_decimal_commas():
    cells = ["<0,5", *(f"{k % 9},{k * k % 7 + 1}" for k in range(19))] * 3
    data = read(table(cells).to_csv(sep=";", index=False, decimal=",").encode())
    assert data.loaded.columns[0].values[:3].tolist() == [0.5, 0.1, 1.2]


@pytest.mark.parametrize(
    ("middle", "last", "rows"), [("2022,2023,region", "north", 40), ("pending,refused,c", "a", 80)]
)
def test_what_follows_an_empty_line_is_another_table_only_if_it_looks_so(middle, last, rows):
    lines = ["x,w,y", *(f"{k},{k % 7}.5,{'ab'[k % 2]}" for k in range(40)), "", middle]
    lines += [f"{k},{k % 5}.5,{last}" for k in range(40)]
    assert read("\n".join(lines).encode()).loaded.rows == rows


def test_json_fields_that_come_and_go():
    rows = [{"p": k % 9 if k % 3 else {"amount": k * k % 11}, "k": k * k % 17, "y": "ab"[k % 2]} for k in range(60)]
    model = fit(json.dumps({"data": rows, "next": None}).encode(), target="y")
    assert sorted(model.encoder.names) == ["k", "p", "p.amount"]
    row = {"k": 3, "p": 2, "p_currency": "EUR"}
    (found,), _ = scored(model, (json.dumps(row) + "\n").encode())
    assert [float(found["predicted_score"])] == pytest.approx(answers(model, [row], "score"))


@pytest.mark.parametrize("codes", [[-1], [997, 998, 999]])
def test_survey_codes_are_missing_values(codes):
    cells = RNG.normal(50, 10, 300).round(1)
    cells[::10] = np.resize(codes, 30)
    assert np.isnan(value_of(fit(table(cells)), codes[0]))
