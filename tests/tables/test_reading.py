import gzip
import io

import numpy as np
import pandas as pd
import pytest

from svm_service.dataset.dataset import dataset_in
from svm_service.dataset.loaded import LoadedTable
from svm_service.errors import ServiceError
from svm_service.limits import TableLimits
from svm_service.schemas.options import TrainOptions
from svm_service.tables.formats import open_table
from tests.samples import BODY, MANY, first_feature
from tests.tabular import fit, messages, read, scored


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
        dataset_in(LoadedTable(open_table(file, TrainOptions(), TableLimits())), TrainOptions(), TableLimits())


@pytest.mark.parametrize("line", ["1,2,a", "", ",,", "x,z,y", "oops,2,a", '1, 2, "a,b"', '1,2,"a\nb"', "1,2,"])
def test_an_odd_line_deep_in_a_long_file_leaves_the_others_as_pandas_reads_them(line):
    data = read(long_file(line))
    frame = pd.read_csv(io.BytesIO(long_file(line)), skiprows=1, skipinitialspace=True, dtype=str).dropna(how="all")
    frame = frame[frame["x"] != "x"]
    for column in data.features:
        assert np.array_equal(column.values, pd.to_numeric(frame[column.name], errors="coerce"), equal_nan=True)
    assert data.task.classes == sorted(frame["y"].dropna().unique())
    assert data.loaded.batch.lines[-1] == 500_002 + line.count("\n")


@pytest.mark.parametrize(
    ("table", "code"),
    [
        ("g,u,y / AB,1,a / Ab,2,a / ab,1,b / BB,1,a", "levels_merged"),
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


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1251", "Москва Казань Новосибирск Самара"),
        ("cp1250", "Łódź Kraków Gdańsk Poznań Wrocław"),
        ("cp1253", "Αθήνα Πάτρα Λάρισα Βόλος"),
        ("shift_jis", "東京 大阪 名古屋 札幌"),
        ("cp1252", "España Paris"),
        ("cp1252", "Tromsø Umeå"),
        ("cp1252", "Größe Berlin"),
    ],
)
def test_a_code_page_is_found_and_remembered(encoding, words):
    towns = words.split()
    rows = [f"{k % 7}.5,{towns[k % len(towns)]},{'ab'[k % len(towns) == 0]}" for k in range(60)]
    model = fit("\n".join(["size,town,label", *rows]).encode(encoding))
    assert sorted(model.encoder.features[1].levels) == sorted(towns)
    (row,), _ = scored(model, f"size,town\n1.5,{towns[0]}".encode(encoding))
    assert (row["town"], row["predicted_label"]) == (towns[0], "b")
