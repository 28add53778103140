"""Tables that other tools wrote, made with those tools, and read as an upload and by `path`."""

import io
import json
import shutil
import subprocess
import zipfile

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pyreadstat
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.types import DoubleType

from svm_service.errors import ServiceError
from svm_service.limits import TableLimits
from svm_service.schemas.options import ReadOptions, TrainOptions
from svm_service.server.settings import Settings
from svm_service.server.storage.source import SourceStore
from svm_service.tables.folders import Listing
from svm_service.tables.formats import open_table
from svm_service.tables.source import PartFiles
from svm_service.training.pipeline import train
from svm_service.training.reading import Reader, Upload
from tests.programs import lacking
from tests.tabular import fit, read, scored

ROWS = pd.DataFrame({"x": np.arange(60) * 1.5, "shop": ["a/b", "c d", "e"] * 20, "label": ["no"] * 30 + ["yes"] * 30})


def zipped(folder):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for path in sorted(folder.rglob("*")):
            archive.write(path, path.relative_to(folder.parent))
    return file.getvalue()


def files_at(source, path):
    store = SourceStore(Settings(source_url=str(source)))
    listing = Listing.model_validate_json(store.find(path).model_dump_json())
    return PartFiles(listing.parts, store.open, columns=listing.columns)


def frame_of(table):
    loaded = (
        Reader(
            Upload(io.BytesIO(table) if isinstance(table, bytes) else table),
            TrainOptions(target="label"),
            TableLimits(),
        )
        .read(lambda _: None)
        .data.loaded
    )
    cells = {
        column.name: column.values if column.is_numbers else loaded.batch.typed(column.position)
        for column in loaded.columns
    }
    return pd.DataFrame(cells).sort_values("x", ignore_index=True)


def check(folder, expected):
    for table in (zipped(folder), files_at(folder.parent, folder.name)):
        pd.testing.assert_frame_equal(
            frame_of(table), expected.reset_index(drop=True), check_dtype=False, check_like=True
        )


def refusal(folder):
    details = []
    for table in (lambda: zipped(folder), lambda: files_at(folder.parent, folder.name)):
        with pytest.raises(ServiceError) as caught:
            frame_of(table())
        details.append((caught.value.code, caught.value.detail))
    assert details[0] == details[1]
    return details[0]


def test_delta_is_read_at_its_current_version(tmp_path):
    folder = tmp_path / "t"
    write_deltalake(folder, ROWS.assign(x=-1.0), partition_by=["label", "shop"])
    write_deltalake(folder, ROWS[:50], mode="overwrite", partition_by=["label", "shop"])
    DeltaTable(folder).create_checkpoint()
    DeltaTable(folder).delete("x < 10")
    write_deltalake(folder, ROWS[50:].assign(z=2.5), mode="append", schema_mode="merge", partition_by=["label", "shop"])
    expected = ROWS.assign(z=np.where(ROWS.index >= 50, 2.5, np.nan))[7:]
    check(folder, expected)
    assert (
        frame_of(files_at(tmp_path, "t/*/shop=e/*.parquet"))["x"].tolist()
        == expected["x"][ROWS["shop"] == "e"].tolist()
    )
    assert len(files_at(tmp_path, "t/label=no").parts) == 3
    ROWS.to_parquet(tmp_path / "other.parquet")
    with pytest.raises(ServiceError, match="Name one"):
        files_at(tmp_path, "**/*.parquet")


def test_iceberg_is_read_at_its_current_snapshot(tmp_path):
    catalog = SqlCatalog("test", uri="sqlite:///:memory:", warehouse=(tmp_path / "first").as_uri())
    catalog.create_namespace("n")
    old = pa.Table.from_pandas(ROWS.rename(columns={"shop": "store"}).assign(gone=1))
    table = catalog.create_table("n.t", old.schema)
    table.append(old)
    table.overwrite(old[:50])
    table.delete("x < 10")
    with table.update_schema() as update:
        update.rename_column("store", "shop").delete_column("gone").add_column("z", DoubleType())
    table.append(pa.Table.from_pandas(ROWS[50:].assign(z=2.5), preserve_index=False))
    catalog.close()
    moved = (tmp_path / "first/n/t").rename(tmp_path / "t")
    check(moved, ROWS.assign(z=np.where(ROWS.index >= 50, 2.5, np.nan))[7:])
    next(moved.glob("metadata/0*.json")).with_name("00099-a.metadata.json").write_text("{")
    assert refusal(moved)[0] == "broken_file"


def test_what_cannot_be_read_is_refused_by_name(tmp_path, monkeypatch):
    write_deltalake(folder := tmp_path / "t", ROWS)
    with monkeypatch.context() as patch:
        patch.setattr("svm_service.tables.lakes.find_spec", lambda _: None)
        assert refusal(folder)[0] == "lake_not_installed"
    (added,) = (json.loads(line) for line in next(folder.glob("_delta_log/*.json")).open() if '"add"' in line)
    added["add"]["deletionVector"] = {"storageType": "i", "pathOrInlineDv": "x", "sizeInBytes": 1, "cardinality": 1}
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features}
    (folder / f"_delta_log/{1:020}.json").write_text("\n".join(map(json.dumps, (protocol, added))))
    assert "deletion vectors" in refusal(folder)[1]
    shutil.rmtree(folder / "_delta_log")
    (folder / ".hoodie").mkdir()
    (folder / ".hoodie/hoodie.properties").write_text("hoodie.table.name=t")
    code, detail = refusal(folder)
    assert (code, "Hudi" in detail) == ("unsupported_table", True)


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_hives_folders_are_columns(tmp_path, kind):
    rows = ROWS.assign(_date=[1, 2] * 30)
    pyarrow.dataset.write_dataset(
        pa.Table.from_pandas(rows), folder := tmp_path / "t", format=kind, basename_template="part-{i}.c000",
        partitioning=["_date", "shop", "label"], partitioning_flavor="hive",
    )  # fmt: skip
    (folder / "_SUCCESS").touch()
    (folder / "_temporary").mkdir()
    (folder / "_temporary/part-0.c000").write_text("x\n1\n")
    check(folder, rows)
    assert len(scored(fit(zipped(folder)), zipped(folder / "_date=1"))[0]) == 30


def test_a_large_table_gets_its_label_from_its_folders(tmp_path):
    X = np.random.default_rng(0).normal(size=(40_000, 6))
    rows = pd.DataFrame(X).add_prefix("v").assign(label=np.where(X[:, 0] > 0, "a", "b"))
    write_deltalake(tmp_path / "t", rows, partition_by=["label"])
    model = train(Upload(files_at(tmp_path, "t")), TrainOptions(), TableLimits(fit_memory_mb=60)).model
    assert (bool(model.facts.solver.passes), model.held_out.accuracy > 0.99) == (True, True)


@pytest.mark.parametrize("place", [0, 5000])
def test_sparks_escaped_quotes(place):
    notes = ["C:\\plain"] * 5001
    notes[place] = 'a "big", red one "'
    lines = [f'{k % 7}.5,"{note.replace(chr(34), chr(92) + chr(34))}",{"ab"[k % 2]}' for k, note in enumerate(notes)]
    assert read("\n".join(["x,note,y", *lines]).encode()).loaded.batch.typed(1) == notes


@pytest.mark.parametrize("name", ["__null_dask_index__", "key"])
@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_an_index_is_no_feature_and_no_label(name, save):
    frame = ROWS.rename(columns={"label": "sold"}).set_index(pd.Index([3, 5, 8] * 20, name=name))
    getattr(frame, save)(file := io.BytesIO())
    model = fit(file.getvalue())
    assert (model.encoder.names, model.facts.target) == (["x", "shop"], "sold")


def test_polars_int128():
    values = [-5, None, *range(58)]
    pl.from_pandas(ROWS).with_columns(n=pl.Series(values, dtype=pl.Int128)).write_parquet(file := io.BytesIO())
    assert frame_of(file.getvalue())["n"].tolist() == pytest.approx(pd.Series(values).tolist(), nan_ok=True)


@pytest.mark.parametrize("other", ["float64", "float32", "int64", "uint64", "str", "category", "bool"])
def test_parts_of_different_types(tmp_path, other):
    (folder := tmp_path / "t").mkdir()
    ROWS[:30].assign(n=np.int32(2**24 + 1)).to_parquet(folder / "1.parquet")
    ROWS[30:].assign(n=1).astype({"n": other}).to_parquet(folder / "2.parquet")
    found = frame_of(zipped(folder))["n"]
    assert (float(found[0]), float(found[59])) == (2**24 + 1, 1)


def test_unique_strings_are_read_without_their_dictionary():
    pq.write_table(pa.table({"id": np.char.add("id", np.arange(600_000).astype(str))}), file := io.BytesIO())
    before = pa.total_allocated_bytes()
    table = open_table(file, ReadOptions(), TableLimits())
    table.batch_cells = 5000
    assert max(pa.total_allocated_bytes() - before for _ in table.read()) < 8_000_000


@pytest.mark.parametrize(
    "kind", ["feather", "feather 1", "stream", "polars", "sav", "dta", "old dta", "xport", "xls", "ods"]
)
@pytest.mark.filterwarnings("ignore:Feather V1")
def test_other_formats_give_the_same_table(tmp_path, kind):
    path = tmp_path / "table"
    coded = ROWS.assign(label=(ROWS["label"] == "yes") + 1)
    if kind in ("xls", "ods"):
        if not shutil.which("soffice"):
            lacking("LibreOffice is not installed")
        ROWS.to_csv(path.with_suffix(".csv"), index=False)
        profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
        subprocess.run(
            ["soffice", profile, "--convert-to", kind, "table.csv"], cwd=tmp_path, check=True, capture_output=True
        )
        path = path.with_suffix(f".{kind}")
    elif kind in ("sav", "dta"):
        getattr(pyreadstat, f"write_{kind}")(coded, path, variable_value_labels={"label": {1: "no", 2: "yes"}})
    elif kind == "xport":
        pyreadstat.write_xport(ROWS, path)
    elif kind == "old dta":
        ROWS.astype({"label": "category"}).to_stata(path, write_index=False, version=114)
    elif kind.startswith("feather"):
        ROWS.to_feather(path, version=1 if "1" in kind else 2)
    else:
        getattr(pl.from_pandas(ROWS), "write_ipc_stream" if kind == "stream" else "write_ipc")(path)
    content = path.read_bytes()
    pd.testing.assert_frame_equal(frame_of(content), ROWS, check_dtype=False)
    assert len(scored(fit(content), content)[0]) == 60
    with pytest.raises(ServiceError):
        frame_of(content[: len(content) // 8])


def test_a_code_for_no_answer_is_missing(tmp_path):
    ages = ROWS.assign(age=[98.0, *range(20, 79)])
    pyreadstat.write_sav(ages, tmp_path / "a.sav", variable_value_labels={"age": {98: "Don't know", 20: "youngest"}})
    assert frame_of((tmp_path / "a.sav").read_bytes())["age"][:2].tolist() == pytest.approx([np.nan, 20], nan_ok=True)
