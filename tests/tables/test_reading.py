import gzip
import io

import numpy as np
import pandas as pd
import pytest

from app.errors import ServiceError
from app.options import TrainOptions
from app.settings import TableLimits
from app.tables.dataset import load_dataset
from tests.tabular import answers, fit, messages, read

BODY = "1.5,2,a / 2.5,1,a / 7.5,9,b / 9.25,4,b"
MANY = " / ".join(f"{k * 7 % 31}.5,{k % 5},{'ab'[k % 2]}" for k in range(60))


def first_feature(data):
    return next(iter(data.features)).values.tolist()


@pytest.mark.parametrize(
    "table",
    [
        f"x,z,y / {BODY}",
        BODY,
        f"My survey /  / x,z,y / {BODY}",
        f"sep=; / x;z;y / {BODY.replace(',', ';').replace('.', ',')}",
        "x    z  y /   1.5  2  a / 2.5  1   a / 7.5 9 b / 9.25\t4\t\tb",
        "x, z, y / 1.5, 2, a / 2.5, 1, a / 7.5, 9, b / 9.25, 4, b",
        "x,z,y / 1.5,2,a / 2.5,1,a / x,z,y / 7.5,9,b / ,, / 9.25,4,b",
    ],
)
def test_layouts(table):
    data = read(table)
    assert first_feature(data) == [1.5, 2.5, 7.5, 9.25]
    assert data.task.classes == ["a", "b"]


def test_guesses_are_reported_and_can_be_overridden():
    table = "x;y / 1,250;é / 2,500;é / 7,125;b / 9,750;b".replace(" / ", "\n").encode("cp1252")
    guessed = fit(table)
    assert (
        guessed.facts.options.items()
        >= {"delimiter": ";", "decimal": ",", "header": True, "encoding": "cp1252"}.items()
    )
    assert "'1,250'" in messages(guessed.facts.warnings, "ambiguous_number")
    assert first_feature(read(table)) == [1.25, 2.5, 7.125, 9.75]
    assert first_feature(read(table, decimal=".")) == [1250, 2500, 7125, 9750]
    assert read(table, encoding="cp1251").task.classes == ["b", "й"]
    assert read(f"10,20,30 / {BODY}", header=True).loaded.table.names == ["10", "20", "30"]


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (f"x,z,y / {MANY} / 1,2,a,extra / {MANY}", "Line 62"),
        (f"x,z,y / {MANY} / 1,2 / {MANY}", "Line 62"),
        (f'x,z,y / {MANY} / 1,"2,a / {MANY}', "Line 62"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 9, "binary"),
        (b"PK\x03\x04" + bytes(99), "Excel"),
        (gzip.compress(MANY.encode())[:-20], "gzip"),
        (" /  / ", "no rows"),
        ("age,bmi,y / 25,20,a, / 31,22,a,check / 58,30,b, / 64,33,b,", "Line 1 has 3 fields"),
        ("x,z,y", "no rows"),
        ("x / 1 / 2", "one column"),
        ("x,y / 1,a / 3,a", "'a'"),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else "bytes",
)
def test_broken_files_name_the_cause(table, words):
    with pytest.raises(ServiceError, match=words):
        read(table)


def long_file(odd_line):
    rows = [f"{k % 977}.25,{k % 13},{'ab'[k % 2]}" for k in range(500_000)]
    rows[450_000], rows[-1] = odd_line, "7,?,b"
    return ("Title\nx,z,y\n" + "\n".join(rows) + "\n\n").encode()


@pytest.mark.parametrize("line", ["1,2,a,b,c", "1,2", '1,"2,a', "1,2,\0"])
def test_a_fault_deep_in_a_long_file_has_its_own_line_number(tmp_path, line):
    (tmp_path / "long").write_bytes(long_file(line))
    with (tmp_path / "long").open("rb") as file, pytest.raises(ServiceError, match="Line 450003 "):
        load_dataset(file, TrainOptions(), TableLimits())


@pytest.mark.parametrize("line", ["1,2,a", "", ",,", "x,z,y", "oops,2,a", '1, 2, "a,b"', '1,2,"a\nb"', "1,2,"])
def test_an_odd_line_deep_in_a_long_file_leaves_the_others_as_pandas_reads_them(line):
    data = read(long_file(line))
    frame = pd.read_csv(io.BytesIO(long_file(line)), skiprows=1, skipinitialspace=True, dtype=str).dropna(how="all")
    frame = frame[frame["x"] != "x"]
    for column in data.features:
        assert np.array_equal(column.values, pd.to_numeric(frame[column.name], errors="coerce"), equal_nan=True)
    assert data.task.classes == sorted(frame["y"].dropna().unique())
    assert data.loaded.batch.lines[-1] == 500_002 + line.count("\n")


def test_one_stray_word_is_reported_and_the_column_stays_numbers():
    data = read(f"x,z,y / {MANY} / oops,2,a")
    assert next(iter(data.features)).is_numbers
    assert np.isnan(first_feature(data)[-1])
    assert any("line 62" in notice.message and "'oops'" in notice.message for notice in data.notices)


@pytest.mark.parametrize("gap", ["", "?", "NA", " "])
def test_gaps_are_filled_from_the_training_rows(gap):
    model = fit(f"x,c,y / 1,u,a / 2,u,a / {gap},{gap},a / 10,v,b / 30,u,b", test_size=0)
    assert [(feature.type, feature.has_gaps) for feature in model.encoder.features] == [
        ("number", True),
        ("category", True),
    ]
    assert model.encoder.terms == ["x", "c=u", "c=v", "c=?"]
    assert "1 gap with the training median, 6" in messages(model.facts.warnings, "gaps_filled")


def test_columns_that_cannot_be_learned_from_are_left_out_with_reasons():
    rows = [
        f"{k + 1},C-{k * 7919:06x},same,{k % 28 + 1:02}/03/2024,"
        f"the customer wrote note number {k} about it,{k * 7 % 11},{'ab'[k % 2]}"
        for k in range(60)
    ]
    table = "\n".join(["n,ref,site,day,remark,x,label", *rows])
    reasons = {column.name: column.reason for column in read(table).dropped}
    assert reasons == {"n": "row number", "ref": "identifier", "site": "constant", "day": "date", "remark": "free text"}
    assert [feature.name for feature in read(table, features="n,x").features] == ["n", "x"]


@pytest.mark.parametrize(
    ("name", "spelling", "reason"),
    [
        ("customerid", "{n}", "identifier"),
        ("revenue_to_date", "{n}.50", None),
        ("amount paid", "{n}", None),
        ("mass", "{n}.5 kg", None),
        *(
            ("when", day, "date")
            for day in ["2024{m:02}{d:02}", "{m:02}/2024", "{d}-Jan", "{d}. März 2024", "Mon Jan {d} 10:00:00 2024"]
        ),
    ],
)
def test_what_a_column_is_taken_for(name, spelling, reason):
    cells = [spelling.format(n=20_000 + k * 7919 % 1000, m=k % 12 + 1, d=k % 28 + 1) for k in range(60)]
    dropped = read(
        f"x,{name},label / " + " / ".join(f"{k % 7}.5,{cell},{k % 2}" for k, cell in enumerate(cells))
    ).dropped
    assert [column.reason[:19] for column in dropped] == [reason] * bool(reason)


@pytest.mark.parametrize("tick", ["X", "1"])
def test_a_tick_box_is_a_feature(tick):
    model = fit(f"member,u,y / ,1,a / ,2,a / {tick},1,b / {tick},2,b", test_size=0)
    assert answers(model, [[None, 1], [tick, 1]], "label") == ["a", "b"]


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ('size,u,y / ",1,a / ok,2,a / ",3,a / ok,7,b / no,8,b', "rows_in_quotes"),
        ("g,u,y / AA,1,a / Aa,2,a / aa,1,b / BB,1,a", "levels_merged"),
        ("u,y / 1,1.5,a / 2,2.5,a / 3,7.5,b", "row_names_guessed"),
        ("Age,Class,mood / 30,Eco,good / 41,First,bad / 30,Eco,bad / 52,First,good", "target_guessed"),
        ("rate,y / 10%,a / 20%,a / 60%,b / 70%,b", "percent_signs"),
    ],
)
def test_doubtful_readings_are_reported(table, code):
    assert messages(fit(table, test_size=0).facts.warnings, code)


@pytest.mark.parametrize("top", ["country,2019,2020,status", "Exported,2024-01-01,, / country,u,v,status"])
def test_headers_that_look_like_something_else(top):
    data = read(f"{top} / DE,1,2,a / FR,2,4,a / DE,7,9,b / FR,9,3,b")
    assert (data.target.name, data.task.classes) == ("status", ["a", "b"])


def test_rare_levels_are_pooled():
    table = "c,y / " + " / ".join(f"{level},{'ab'[k % 2]}" for k, level in enumerate("pppppqqqqrrss"))
    assert fit(table, {"max_levels": 2}, test_size=0).encoder.terms == ["c=p", "c=q", "c=(other)"]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["None", "NA", "EU"], ["EU", "NA", "None"]),
        (["10", "9", "-1"], ["-1", "9", "10"]),
        (["01", "02"], ["01", "02"]),
        (["Yes", "Yes", " yes ", "no"], ["Yes", "no"]),
        (["a", "A"], ["A", "a"]),
    ],
)
def test_labels_stay_text(labels, classes):
    data = read("x,y / " + " / ".join(f"{k * k}.5,{label}" for k, label in enumerate(labels * 2)))
    assert data.task.classes == classes
    assert bool(messages(data.notices, "labels_merged")) == (" yes " in labels)


def test_full_width_text_and_near_twin_labels():
    data = read("x,y / １.５,ｌｏ / 2.5,lo / 7.5,hi / 9.25,hi. / 3,lo")
    assert (first_feature(data)[0], data.task.classes) == (1.5, ["hi", "hi.", "lo"])
    assert "'hi.'" in messages(data.notices, "similar_labels")


def test_rows_with_no_label_are_counted():
    model = fit(f"x,z,y / {BODY} / 3,3,")
    assert model.facts.rows.skipped == 1
    assert "line 6" in messages(model.facts.warnings, "rows_skipped")


def test_finding_the_label():
    rows = " / ".join(f"{'pq'[k % 2]},{k * 7 % 31}.5,{k * 11 % 53}.25" for k in range(60))
    assert not messages(read(f"Class,a,b / {rows}").notices, "target_guessed")
    assert "'kind'" in messages(read(f"thing,a,b / {rows}".replace("thing", "kind")).notices, "target_guessed")
    assert read(f"u,a,b / {rows}", target="1").target.name == "u"
    with pytest.raises(ServiceError, match=r"'b'.*'u'"):
        read(f"u,a,b / {rows}", target="b", task="classification")
    with pytest.raises(ServiceError, match="the columns are 'u', 'a', 'b'"):
        read(f"u,a,b / {rows}", target="nope")


@pytest.mark.parametrize(
    ("limits", "table"),
    [
        ({"max_columns": 2}, f"x,z,y / {BODY}"),
        ({"max_classes": 2}, "x,y / 1,a / 4,b / 2,c / 1,a / 4,b / 2,c"),
        ({"max_encoded_width": 2}, "c,y / p,a / q,b / r,a / p,a / q,b / r,a"),
        ({"max_upload_mb": 1}, gzip.compress(b"1,a\n" * 2**19)),
    ],
    ids=["columns", "classes", "width", "unpacked"],
)
def test_limits_name_their_setting(limits, table):
    with pytest.raises(ServiceError, match=f"SVM_{next(iter(limits)).upper()}"):
        fit(table, limits, test_size=0)
