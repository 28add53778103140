"""What the client and an embedded model share: `predict`, on rows, lists, files and DataFrames."""

import io
import json
import os
import re
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, TypeVar, overload

from pydantic import BaseModel

from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice, Prediction, Predictions
from svm_service.schemas.options import joined_list
from svm_service.tables.archives import pack

if TYPE_CHECKING:
    from pandas import DataFrame

Reply = TypeVar("Reply", bound=BaseModel)
Cell = float | str | None
_LABEL_COLUMNS = re.compile(r"predicted_labels?|explanation_label|top_\d+")
_SENTENCE_COLUMNS = ("explanation_words", "prediction_error", "prediction_warning")
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float")
_TOLD_IN_ROWS = {
    code.name for code in (Warnings.gaps_filled, Warnings.unseen_category, Warnings.unseen_text, Warnings.out_of_range)
}


class RowsFailed(UserWarning):
    """Some rows of a table have an error in place of a prediction."""


class ReadingGuessed(UserWarning):
    """The service guessed or skipped something in a table that it scored."""


@dataclass(frozen=True)
class Scored:
    """Which version scored a file, and what it guessed in reading it."""

    model: str
    version: int
    delimiter: str
    warnings: list[Notice]
    failed: int | None = None  # rows with no prediction; not known for a long CSV, whose headers come first


class Predictor(ABC):
    @overload
    def predict(self, rows: "str | os.PathLike[str] | DataFrame", **options: Any) -> "DataFrame": ...
    @overload
    def predict(self, rows: Mapping[str, Cell] | Sequence[Cell], **options: Any) -> Prediction: ...
    @overload
    def predict(self, rows: Sequence[Mapping[str, Cell] | Sequence[Cell]], **options: Any) -> Predictions: ...
    def predict(self, rows: Any, **options: Any) -> Any:
        """One row, a list of rows, or a table, which comes back as a DataFrame with the predictions added.

        With `typed_labels=True`, a DataFrame's labels get the type of its own label column. If it has none, give a
        Series of labels in place of True.
        """
        if isinstance(rows, str | os.PathLike | io.IOBase) or _is_frame(rows):
            return self._predict_table(rows, options)
        if options.pop("typed_labels", False) is not False:
            raise Errors.invalid_option(
                "typed_labels is for a DataFrame. A row's label is always text.", options=["typed_labels"]
            )
        rows = rows.to_dict() if hasattr(rows, "to_dict") else rows
        kind: type[BaseModel] = Prediction
        if isinstance(rows, Mapping):
            body = dict(rows)
        elif len(rows) and (isinstance(rows[0], str) or not hasattr(rows[0], "__len__")):
            body = {"features": rows}
        else:
            body = {"instances": rows}
            kind = Predictions
        if (ids := options.pop("ids", None)) is not None:
            body["ids"] = ids
        return self._predict_rows(kind, json.dumps(plain(body)), options)

    @abstractmethod
    def predict_csv(self, table: Any, output: IO[bytes], output_format: str | None = None, **options: Any) -> Scored:
        """Write the scored table to `output`, as CSV unless `output_format` says otherwise."""

    @abstractmethod
    def _predict_rows(self, kind: type[Reply], body: str, options: dict[str, Any]) -> Reply: ...

    @abstractmethod
    def _target(self, scored: Scored) -> str:
        """The name of the column that the version predicts."""

    def _predict_table(self, table: Any, options: dict[str, Any]) -> "DataFrame":
        import pandas as pd

        output = io.BytesIO()
        is_frame = isinstance(table, pd.DataFrame)
        wanted = options.pop("output", None)
        as_text = not is_frame and wanted in (None, "csv")
        typed_labels = options.pop("typed_labels", False)
        keep = options.get("keep")
        scored = self.predict_csv(table, output, "csv" if as_text else "parquet", **options)
        output.seek(0)
        if as_text:
            frame = pd.read_csv(output, sep=scored.delimiter, dtype=str, keep_default_na=False)
        else:
            frame = pd.read_parquet(output)
        added = frame.columns[added_from(frame.columns.tolist()) :]
        for name in added:
            if _LABEL_COLUMNS.fullmatch(name):
                frame[name] = frame[name].map(unguarded) if as_text else frame[name].fillna("")
            elif name == "predicted_sure":
                frame[name] = frame[name].isin([True, "true"])
            elif as_text and holds_numbers(name):
                frame[name] = frame[name].str.replace(",", ".").replace("", "nan").astype(float)
        _warn_of(frame["prediction_error"].tolist(), scored.warnings)
        if not isinstance(table, pd.DataFrame):
            return frame
        is_series = isinstance(typed_labels, pd.Series)
        if (is_series or typed_labels) and "predicted_label" in added:
            known_labels = typed_labels if is_series else _label_column(table, self._target(scored))
            frame["predicted_label"] = _typed_like(known_labels, frame["predicted_label"])
        return frame.set_axis(table.index) if keep else table.assign(**{name: frame[name].array for name in added})


def added_from(names: list[str]) -> int:
    """Where the columns that scoring added begin."""
    firsts = ("predicted_label", "predicted_labels", "predicted_value")
    return max(place for place, name in enumerate(names) if name in firsts)


def holds_numbers(added: str) -> bool:
    """For the name of a column that scoring added."""
    return not (_LABEL_COLUMNS.fullmatch(added) or added in (*_SENTENCE_COLUMNS, "predicted_sure"))


def _warn_of(errors: list[str], notices: list[Notice]) -> None:
    if failed := list(filter(None, errors)):
        message = f"{len(failed):,} of {len(errors):,} rows have no prediction; see `prediction_error`. {failed[0]}"
        warnings.warn(message, RowsFailed, 4)
    for notice in notices:
        if notice.code not in _TOLD_IN_ROWS:
            warnings.warn(notice.message, ReadingGuessed, 4)


def unguarded(label: str) -> str:
    """A scored CSV's label, without the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-=+@])", "", label)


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


def _is_frame(value: Any) -> bool:
    return hasattr(value, "to_csv") and hasattr(value, "columns")


def as_form_fields(options: Mapping[str, Any]) -> dict[str, str]:
    def spell(value: Any) -> str:
        if isinstance(value, Mapping):
            value = [f"{name}:{cost}" for name, cost in value.items()]
        return joined_list(value) if isinstance(value, list | tuple) else str(value)

    return {name: spell(value) for name, value in options.items() if value is not None}


@contextmanager
def opened_table(table: Any, options: dict[str, Any]) -> Iterator[tuple[IO[bytes], dict[str, Any]]]:
    """A path, a DataFrame, an open file or a list of those, which are parts, with the options that it needs."""
    if isinstance(table, list | tuple):
        with tempfile.TemporaryFile() as archive:
            pack(_named_parts(table), archive)
            yield archive, options
    elif isinstance(table, str | os.PathLike):
        with Path(table).open("rb") as file:
            yield file, options
    elif _is_frame(table):
        has_no_names = table.columns.tolist() == list(range(table.shape[1]))
        yield io.BytesIO(_as_parquet(table)), {"header": False} | options if has_no_names else options
    else:
        yield io.BytesIO(table) if isinstance(table, bytes) else table, options


def _named_parts(parts: Sequence[Any]) -> Iterator[tuple[str, IO[bytes]]]:
    for part in parts:
        with opened_table(part, {}) as (file, _):
            name = getattr(file, "name", None)
            yield Path(name).name if isinstance(name, str) else "", file


def _label_column(table: "DataFrame", target: str) -> Any:
    column = next((table[name] for name in table.columns if str(name) == target), None)
    if column is None:
        detail = f"typed_labels=True needs the label column {target!r}. Add it, or give a Series of labels instead."
        raise Errors.missing_column(detail, columns=[target], options=["typed_labels"])
    return column


def _typed_like(column: Any, labels: Any) -> Any:
    import pandas as pd

    from svm_service.cells.levels import level_key, truth_of

    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    known = column.cat.categories if is_categorical else pd.Index(column.dropna().unique().tolist())
    by_key = {level_key(str(value)): value for value in known} | {str(value): value for value in known}
    kind = pd.api.types.infer_dtype(known)

    def typed(label: str) -> Any:
        if not label or level_key(label) in by_key:
            return by_key.get(label, by_key.get(level_key(label)))
        return truth_of(label) if kind == "boolean" else pd.to_numeric(label) if kind in _NUMBER_KINDS else label

    found = labels.map({label: typed(label) for label in labels.unique()})
    if is_categorical:
        return found.astype(pd.CategoricalDtype(known.union(found.dropna().unique(), sort=False), column.cat.ordered))
    return found.astype(column.dtype) if found.notna().all() else found.convert_dtypes()


def _as_parquet(frame: "DataFrame") -> bytes:
    """Each column keeps its type. One that mixes types goes as text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def column(values: Any) -> Any:
        with suppress(pa.ArrowException, OverflowError):
            if not isinstance((array := pa.array(values, from_pandas=True)).type, pa.BaseExtensionType):
                return array
        return pa.array([None if cell is None else str(cell) for cell in plain(values.astype(object))], pa.string())

    file = io.BytesIO()
    pq.write_table(pa.table([column(values) for _, values in frame.items()], list(map(str, frame.columns))), file)
    return file.getvalue()
