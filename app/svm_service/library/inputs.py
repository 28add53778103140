"""What a Python caller passes, in the forms that a request has: tables as files, and options as fields."""

import io
import os
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar

import narwhals.stable.v2 as nw
from pydantic import BaseModel, ValidationError

from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.schemas.options import joined_list
from svm_service.tables.archives import pack

if TYPE_CHECKING:
    from pandas import DataFrame

Options = TypeVar("Options", bound=BaseModel)


def plain(value: Any) -> Any:
    """NumPy's and pandas's values as JSON's. Their missing values become null."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {name: plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, str | int) or value is None:
        return value
    return None if str(value) in ("nan", "NaT", "<NA>") else value if isinstance(value, float) else str(value)


def as_form_fields(options: Mapping[str, Any]) -> dict[str, str]:
    def spell(value: Any) -> str:
        if isinstance(value, Mapping):
            value = [f"{name}:{cost}" for name, cost in value.items()]
        is_list = isinstance(value, list | tuple | set) or getattr(value, "ndim", 0) == 1
        return joined_list(value) if is_list else str(value)

    return {name: spell(value) for name, value in options.items() if value is not None}


def validated(kind: type[Options], options: Mapping[str, Any]) -> Options:
    try:
        return kind.model_validate(as_form_fields(options))
    except ValidationError as error:
        fault = error.errors()[0]
        if isinstance(own := fault.get("ctx", {}).get("error"), ServiceError):
            raise own from None
        name = str(fault["loc"][0])
        cause = "there is no such option" if fault["type"] == "extra_forbidden" else fault["msg"]
        raise Errors.invalid_option(f"`{name}`: {cause}.", options=[name]) from None


def as_frame(value: Any) -> nw.DataFrame[Any] | None:
    """If it is a table of pandas, Polars, Arrow or the like. A lazy one is computed."""
    if isinstance(value, Mapping | list):
        return None
    if nw.dependencies.is_pandas_dataframe(value) and not value.columns.is_unique:
        names = list(map(str, value.columns[value.columns.duplicated()]))
        raise Errors.ambiguous_column(f"Several columns are named {quoted(names)}. Rename them.", names)
    frame = nw.from_native(value, pass_through=True)
    return frame.collect() if isinstance(frame, nw.LazyFrame) else frame if isinstance(frame, nw.DataFrame) else None


def in_kind_of(frame: nw.DataFrame[Any], table: "DataFrame") -> nw.DataFrame[Any]:
    import pyarrow as pa

    return nw.from_arrow(pa.Table.from_pandas(table, preserve_index=False), backend=frame.implementation)


@contextmanager
def opened_table(table: Any, options: dict[str, Any]) -> Iterator[tuple[IO[bytes], dict[str, Any]]]:
    """A file, a folder, a frame, an open file or a list of those, which are parts, with the options that it needs."""
    if isinstance(table, list | tuple):
        with tempfile.TemporaryFile() as archive:
            pack(_named_parts(table), archive)
            yield archive, options
    elif isinstance(table, str | os.PathLike):
        path = Path(table).expanduser()
        with _packed_folder(path) if path.is_dir() else path.open("rb") as file:
            yield file, options
    elif (frame := as_frame(table)) is not None:
        has_no_names = list(map(str, frame.columns)) == list(map(str, range(frame.shape[1])))
        yield _as_parquet(frame), {"header": False} | options if has_no_names else options
    elif isinstance(table, bytes) or hasattr(table, "read"):
        yield io.BytesIO(table) if isinstance(table, bytes) else table, options
    else:
        raise Errors.not_a_table(
            f"A table is a path, an open file, or a pandas, Polars or Arrow table, not a {type(table).__name__}."
        )


def file_name(file: IO[bytes]) -> str:
    name = getattr(file, "name", None)
    return Path(name).name if isinstance(name, str) else ""


def _named_parts(parts: Sequence[Any]) -> Iterator[tuple[str, IO[bytes]]]:
    for part in parts:
        with opened_table(part, {}) as (file, _):
            yield file_name(file), file


@contextmanager
def _packed_folder(folder: Path) -> Iterator[IO[bytes]]:
    """The paths are kept, since they name partitions and a lake table's log."""
    with tempfile.TemporaryFile() as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
        file.seek(0)
        yield file


def _as_parquet(frame: nw.DataFrame[Any]) -> IO[bytes]:
    """Each column keeps its type. One of pandas's that mixes types goes as text."""
    import pyarrow as pa

    def column(values: Any) -> Any:
        with suppress(pa.ArrowException, OverflowError):
            if not isinstance((array := pa.array(values, from_pandas=True)).type, pa.BaseExtensionType):
                return array
        return pa.array([None if cell is None else str(cell) for cell in plain(values.astype(object))], pa.string())

    if frame.implementation.is_pandas():
        columns = [column(values) for _, values in frame.to_native().items()]
        frame = nw.from_native(pa.table(columns, list(map(str, frame.columns))))
    frame.write_parquet(file := io.BytesIO())
    file.seek(0)
    return file
