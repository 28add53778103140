"""What the client and an embedded model share: `predict`, on rows, lists, files and DataFrames."""

import inspect
import io
import json
import os
import re
import traceback
import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import IO, TYPE_CHECKING, Any, TypeVar, overload

import narwhals.stable.v2 as nw
from pydantic import BaseModel

from svm_service.errors import printable
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.library.inputs import as_frame, in_kind_of, plain
from svm_service.schemas import Notice, Prediction, Predictions

if TYPE_CHECKING:
    from pandas import DataFrame

Reply = TypeVar("Reply", bound=BaseModel)
Cell = float | str | None
_LABEL_COLUMNS = re.compile(r"predicted_labels?|explanation_label|top_\d+|reason_\d+")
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
    @overload
    def predict(self, rows: Any, **options: Any) -> Any: ...
    def predict(self, rows: Any, **options: Any) -> Any:
        """One row, a list of rows, or a table, which comes back with the predictions added.

        A pandas, Polars or Arrow table comes back in its own kind, and a file as pandas's. With `typed_labels=True`, a
        frame's labels get the type of its own label column. If it has none, give a Series of labels in place of True.
        """
        if (frame := as_frame(rows)) is not None:
            return self._predict_frame(frame, options)
        if isinstance(rows, str | os.PathLike | io.IOBase):
            options.pop("typed_labels", None)
            return self._scored_table(rows, options.pop("output", None) in (None, "csv"), options)[0]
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
    def _forecast(self, table: Any, options: dict[str, Any]) -> tuple[bytes, list[Notice]]: ...

    def _forecast_table(self, table: Any, options: dict[str, Any]) -> Any:
        """A frame, or with `output` the reply's bytes."""
        import pandas as pd

        content, notices = self._forecast(table, options | {"output": options.get("output") or "parquet"})
        for notice in notices:
            warn(notice.message, ReadingGuessed)
        if options.get("output"):
            return content
        found = pd.read_parquet(io.BytesIO(content))
        return found if (frame := as_frame(table)) is None else in_kind_of(frame, found).to_native()

    @abstractmethod
    def predict_csv(self, table: Any, output: IO[bytes], output_format: str | None = None, **options: Any) -> Scored:
        """Write the scored table to `output`, as CSV unless `output_format` says otherwise."""

    @abstractmethod
    def _predict_rows(self, kind: type[Reply], body: str, options: dict[str, Any]) -> Reply: ...

    @abstractmethod
    def _target(self, scored: Scored) -> str:
        """The name of the column that the version predicts."""

    def _predict_frame(self, frame: nw.DataFrame[Any], options: dict[str, Any]) -> Any:
        options.pop("output", None)
        typed_labels = options.pop("typed_labels", False)
        table = frame.to_native()
        found, scored = self._scored_table(table, False, options)
        added = found[found.columns[added_from(found.columns.tolist()) :]]
        if typed_labels is not False and "predicted_label" in added:
            known = _label_column(frame, self._target(scored)) if typed_labels is True else typed_labels
            known = nw.from_native(known, series_only=True, pass_through=True).to_pandas()
            found["predicted_label"] = added["predicted_label"] = _typed_like(known, added["predicted_label"])
        if frame.implementation.is_pandas():
            return (
                found.set_axis(table.index)
                if options.get("keep")
                else table.assign(**{name: added[name].array for name in added.columns})
            )
        answer = in_kind_of(frame, found if options.get("keep") else added)
        return (answer if options.get("keep") else frame.with_columns(answer.iter_columns())).to_native()

    def _scored_table(self, table: Any, as_text: bool, options: dict[str, Any]) -> "tuple[DataFrame, Scored]":
        import pandas as pd

        output = io.BytesIO()
        scored = self.predict_csv(table, output, "csv" if as_text else "parquet", **options)
        output.seek(0)
        if as_text:
            frame = pd.read_csv(output, sep=scored.delimiter, dtype=str, keep_default_na=False)
        else:
            frame = pd.read_parquet(output)
        for name in frame.columns[added_from(frame.columns.tolist()) :]:
            if _LABEL_COLUMNS.fullmatch(name):
                frame[name] = frame[name].map(unguarded) if as_text else frame[name].fillna("")
            elif name == "predicted_sure":
                frame[name] = frame[name].isin([True, "true"])
            elif as_text and holds_numbers(name):
                frame[name] = frame[name].str.replace(",", ".").replace("", "nan").astype(float)
        _warn_of(frame["prediction_error"].tolist(), scored.warnings)
        return frame, scored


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
        warn(message, RowsFailed)
    for notice in notices:
        if notice.code not in _TOLD_IN_ROWS:
            warn(notice.message, ReadingGuessed)


def warn(message: str, category: type[Warning]) -> None:
    """At the line of the user's own program."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    depth = sum(
        1 for _ in takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("svm_service."), frames)
    )
    warnings.warn(printable(message), category, depth + 1)


def unguarded(label: str) -> str:
    """A scored CSV's label, without the apostrophe that keeps a spreadsheet from running it."""
    return re.sub(r"^'(?=[-=+@])", "", label)


def _label_column(table: nw.DataFrame[Any], target: str) -> Any:
    column = next((table.get_column(name) for name in table.columns if str(name) == target), None)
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
