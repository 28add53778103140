"""Several files are one table."""

import gzip

import numpy as np
import pyarrow as pa
import pytest

from svm_service.errors import ServiceError
from tests.service import as_csv, mixed_table
from tests.tables.test_formats import grid, parquet, workbook, zipped
from tests.tabular import accuracy, fit, messages, plane, read, scored, scored_bytes

FRAME = mixed_table(120)
JAN, FEB, MAR = FRAME[:40], FRAME[40:80], FRAME[80:]


def european(frame):
    return (
        frame[frame.columns[::-1]].rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",").encode("utf-16")
    )


def as_parquet(frame):
    return parquet(pa.Table.from_pandas(frame, preserve_index=False))


@pytest.mark.parametrize(
    "savers",
    [
        (as_csv, as_csv, lambda frame: gzip.compress(b"March\n\n" + as_csv(frame))),
        (as_csv, european, as_csv),
        (lambda frame: frame.to_csv(index=False, sep=";", decimal=","), as_csv, as_csv),
        (as_parquet, as_parquet, as_parquet),
        (lambda frame: workbook(grid(frame)), european, as_parquet),
    ],
)
def test_parts_give_the_model_and_the_answers_of_the_whole(savers):
    parts = {name: save(frame) for name, save, frame in zip("abc", savers, (JAN, FEB, MAR), strict=True)}
    content = zipped(**parts, **{"__MACOSX/._a": b"\0", "_SUCCESS": b""})
    whole = fit(FRAME)
    assert np.allclose(plane(fit(content)), plane(whole))
    assert accuracy(whole, content)["confusion"] == accuracy(whole, FRAME)["confusion"]
    expected = [row["predicted_label"] for row in scored(whole, FRAME)[0]]
    assert [row["predicted_label"] for row in scored(whole, content)[0]] == expected
    for output in ("xlsx", "parquet"):
        assert accuracy(whole, scored_bytes(whole, content, output=output)[0])["total"] == 24


def test_a_part_that_lacks_a_needed_column_is_named():
    content = zipped(jan=as_csv(JAN), feb=as_csv(FEB.drop(columns="size")), mar=as_csv(MAR[:0]))
    for use in (fit, lambda file: scored(fit(FRAME), file)):
        with pytest.raises(ServiceError, match="'size' is missing from 'feb'") as error:
            use(content)
        assert (error.value.code, error.value.columns) == ("parts_differ", ["size"])
    model = fit(content, ignore="size")
    assert model.facts.rows.train + model.facts.rows.test == 80
    assert "'mar': It has no rows" in messages(model.facts.warnings, "parts_differ")


def test_a_part_that_writes_a_column_differently_is_named():
    kilos = "w,y / " + " / ".join(f"{k} kg,{'ab'[k % 2]}" for k in range(30))
    content = zipped(jan=kilos.replace(" / ", "\n"), feb=kilos.replace(" / ", "\n"), mar="w,y\n3 lb,a\n")
    assert "'w' holds numbers in lb in 'mar', but numbers in kg" in messages(read(content).notices, "parts_differ")
    with pytest.raises(ServiceError, match="day first in 'uk', and the month in 'us'"):
        fit(zipped(uk="day,y\n25/01/2024,a\n02/03/2024,b\n", us="day,y\n01/25/2024,a\n03/02/2024,b\n"), dates="day")


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("x,z,y\n1,2,a\n2,1\n3,3,b\n", "Line 3 of 'Feb.csv' has 2 fields"),
        ("Read me\nExported in May\n", "'Feb.csv': Its columns are"),
        (b"%PDF", "'Feb.csv': The file is a PDF"),
        (zipped(a="x\n1", b="x\n2"), "inside another zip"),
    ],
)
def test_an_error_names_its_part(second, words):
    with pytest.raises(ServiceError, match=words):
        fit(zipped(**{"Jan.csv": "x,z,y\n1,2,a\n2,1,b\n", "Feb.csv": second}))


def test_the_parts_together_keep_the_limit():
    part = gzip.compress(b"x,y\n" + b"1,a\n2,b\n" * 50_000)
    with pytest.raises(ServiceError, match="SVM_MAX_UPLOAD_MB"):
        read(zipped(a=part, b=part, c=part), {"max_upload_mb": 1})
