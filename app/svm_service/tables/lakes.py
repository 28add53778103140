"""The files that a Delta or an Iceberg table has now. Its folder also holds those of deleted and overwritten rows.

Their libraries read only the log, and only through the caller's opener. So no address in a log is ever followed.
"""

import io
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.tables.folders import LakeColumn, Listing, PartFile

Opener = Callable[[PartFile], AbstractContextManager[IO[bytes]]]
_LOG_FILE = re.compile(r"_delta_log/(?:(\d{20})\.[\w.-]+|_sidecars/[\w.-]+\.parquet)")
_READABLE_FEATURES = {
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "typeWidening",
    "deletionVectors",
    "columnMapping",
}


def current_snapshot(table: tuple[str, str], files: list[PartFile], opener: Opener) -> Listing:
    """`table` is its folder and its kind."""
    root, kind = table
    if kind not in _READERS:
        raise _unsupported(f"The folder is a table of {kind}, whose current rows cannot be told from its old ones")
    package, read = _READERS[kind]
    if find_spec(package) is None:
        raise Errors.lake_not_installed(f"The folder is a table of {kind}. To read it, install svm-service[lake].")
    inside = {file.name.removeprefix(root): file for file in files if file.name.startswith(root)}
    try:
        values, columns = read(inside, opener)
    except ServiceError:
        raise
    except Exception as error:  # whatever a damaged log makes those libraries raise
        cause = re.sub(r"\S*/tmp\S*", "", " ".join(str(error).split()))[:200]
        raise Errors.broken_file(f"The log of the {kind} table cannot be read: {cause}") from None
    if absent := sorted(values.keys() - inside.keys()):
        raise _unsupported(f"The {kind} table's folder lacks its file {quoted(absent, 1)}")
    if not values:
        raise Errors.no_rows(f"The {kind} table has no rows now.")
    return Listing(
        parts=[inside[name].model_copy(update={"values": values[name]}) for name in sorted(values)], columns=columns
    )


def _unsupported(fault: str) -> ServiceError:
    return Errors.unsupported_table(f"{fault}. Write its rows out as plain Parquet, and send that.")


def _delta(files: dict[str, PartFile], opener: Opener) -> tuple[dict[str, Any], list[LakeColumn]]:
    import pyarrow as pa
    from deltalake import DeltaTable

    log = {name: int(match[1] or 10**20) for name in files if (match := _LOG_FILE.fullmatch(name))}
    start = max((version for name, version in log.items() if name.endswith(".checkpoint.parquet")), default=0)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "_delta_log/_sidecars").mkdir(parents=True)
        for name in (name for name, version in log.items() if version >= start):
            with opener(files[name]) as file, Path(folder, name).open("wb") as copy:
                shutil.copyfileobj(file, copy)
        table = DeltaTable(folder)
        features = set(table.protocol().reader_features or ())
        if unknown := sorted(features - _READABLE_FEATURES):
            raise _unsupported(f"The Delta table uses {quoted(unknown)}")
        if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
            raise _unsupported("The Delta table uses column mapping")
        if "deletionVectors" in features and any(
            _names_deletion_vector(Path(folder, name)) for name in log if log[name] >= start
        ):
            raise _unsupported("The Delta table has deletion vectors")
        added = pa.table(table.get_add_actions())
        partitions = added["partition"].to_pylist() if "partition" in added.column_names else [{}] * len(added)
        columns = [LakeColumn(field.name, None) for field in table.schema().fields]
    texts = (
        {name: None if value is None else str(value) for name, value in (some or {}).items()} for some in partitions
    )
    return dict(zip(map(unquote, added["path"].to_pylist()), texts, strict=True)), columns


def _names_deletion_vector(path: Path) -> bool:
    """Since the last checkpoint. Asking the library would have it fetch them."""
    import pyarrow.parquet as pq

    if path.suffix != ".parquet":
        return b'"pathOrInlineDv"' in path.read_bytes()
    found = pq.ParquetFile(path).read(["add.deletionVector.storageType"]).flatten().flatten()
    return any(column.null_count < len(column) for column in found.columns)


def _iceberg(files: dict[str, PartFile], opener: Opener) -> tuple[dict[str, Any], list[LakeColumn]]:
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io import FileIO, InputFile
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    def own_name(location: str) -> str:
        """The table may have been moved or copied since its addresses were written."""
        ends = (location[match.end() :] for match in re.finditer("^|/", location))
        return next((end for end in ends if end in files), location)

    class Input(InputFile):
        def __len__(self) -> int:
            return files[own_name(self.location)].size

        def exists(self) -> bool:
            return own_name(self.location) in files

        def open(self, seekable: bool = True) -> Any:
            with opener(files[own_name(self.location)]) as file:
                return io.BytesIO(file.read())

    class OwnFiles(FileIO):
        def new_input(self, location: str) -> InputFile:
            return Input(location)

        def new_output(self, location: Any) -> Any:
            raise PermissionError(location)

        delete = new_output

    versions = {
        name: int(match[1])
        for name in files
        if (match := re.fullmatch(r"metadata/v?(\d+)[^/]*\.metadata\.json(\.gz)?", name))
    }
    latest, *rivals = (name for name, version in versions.items() if version == max(versions.values()))
    if rivals:
        raise _unsupported(f"Only its catalog knows whether the Iceberg table is at {quoted([latest, *rivals], 2)}")
    if sum(version == 0 for version in versions.values()) > 1:
        raise _unsupported("The folder holds an Iceberg table that was dropped, and only its catalog knows which")
    metadata = FromInputFile.table_metadata(Input(latest))
    table = StaticTable(("table",), metadata, latest, OwnFiles(), NoopCatalog("none"))
    tasks = list(table.scan().plan_files())
    if any(task.delete_files for task in tasks):
        raise _unsupported("The Iceberg table has delete files")
    if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
        raise _unsupported(f"The Iceberg table has files of {quoted(sorted(others))}")
    columns = [LakeColumn(field.name, field.field_id) for field in table.schema().fields]
    return {own_name(task.file.file_path): {} for task in tasks}, columns


_READERS = {"Delta": ("deltalake", _delta), "Iceberg": ("pyiceberg", _iceberg)}
