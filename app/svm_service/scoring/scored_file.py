"""Scoring a table: the same rows back, a batch at a time, with the predictions added."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings, unrecorded_ids_notice
from svm_service.features.encoder import Failures, InputWarnings, Rows
from svm_service.schemas import Notice
from svm_service.schemas.options import Extras, ScoringOptions
from svm_service.scoring.binding import Binding
from svm_service.scoring.predictions import id_text
from svm_service.scoring.replies import add_cells, table_columns
from svm_service.svm.arrays import Ints, rows_with_nan
from svm_service.tables.batches import FileBatch, no_rows
from svm_service.tables.table import find_column, listed_columns
from svm_service.tables.writers import WRITERS, Part
from svm_service.tasks.answers import Answers


class ScoringListener(Protocol):
    def answered(self, rows: Rows, answers: Answers, ids: list[str | None] | None) -> None: ...

    def sent(self, binding: Binding, batch: FileBatch, answered: Ints, ids: list[str | None] | None) -> None: ...

    def failed(self, failures: Failures) -> None: ...


class ScoredFile:
    def __init__(
        self, binding: Binding, options: ScoringOptions, extras: Extras, listener: ScoringListener | None = None
    ) -> None:
        model = binding.model
        model.task.check_supports(extras)
        if extras.explain and len(model.encoder.inputs) > model.encoder.most_listed:
            raise Errors.invalid_option(
                "A table cannot hold this model's contributions. Send the rows as JSON.", options=["explain"]
            )
        self._binding = binding
        self._extras = extras
        self._input_warnings = InputWarnings(model.encoder)
        table = binding.table
        kept = list(dict.fromkeys(listed_columns(table.names, options.keep, "keep"))) if options.keep else None
        self.writer = WRITERS[options.output](table, kept, binding.number_places)
        self._listener = listener
        self._id_place = find_column(table.names, options.id_column, "id_column") if options.id_column else None
        if options.id_column and listener is None:
            table.add_notice(unrecorded_ids_notice("id_column"))
        self.rows = 0
        self.failed = 0
        self.warned = 0

    def __iter__(self) -> Iterator[bytes]:
        return self.writer.write(self._parts())

    @property
    def notices(self) -> list[Notice]:
        """For the rows that have been read."""
        return self._binding.table.notices + self._input_warnings.notices()

    def _parts(self) -> Iterator[Part]:
        model = self._binding.model
        labels = pa.array(model.task.labels, pa.string())
        for batch in self._binding.table.batches():
            batch = _without_repeated_headers(batch)
            rows = self._binding.read(batch)
            errors = {row: batch.about_row(row, found[0].message) for row, found in rows.errors.items()}
            for row in model.encoder.empty_rows(rows).tolist():
                errors.setdefault(row, batch.about_row(row, "None of the model's columns has a value."))
            row_warnings: dict[int, str] = {}
            for line, issue in batch.issues.items():
                messages = row_warnings if issue.is_data else errors
                messages[int(np.searchsorted(batch.lines, line))] = f"{batch.line_name(line)} {issue.text}."
            has_answer = np.ones(len(batch), dtype=bool)
            has_answer[list(errors)] = False
            self._input_warnings.add(rows, batch, self._binding.features, has_answer)
            warnings = self._warnings(rows, row_warnings)
            ids = self._ids(batch, warnings)
            outputs = []
            for some, answers in model.predict(rows, self._extras):
                for row in np.flatnonzero(rows_with_nan(answers[model.task.score_field])).tolist():
                    errors[some.start + row] = "The values are too large to score."
                    has_answer[some.start + row] = False
                if self._extras.reasons:
                    add_cells(model, answers, rows.take(some), partial(self._cells, batch, np.arange(len(batch))[some]))
                is_failed = ~has_answer[some]
                if (is_doubted := model.task.doubts(answers)) is not None:
                    for row in (some.start + np.flatnonzero(is_doubted)).tolist():
                        warnings[row] = f"{warnings.get(row, '')} {model.task.doubt_phrase}".strip()
                outputs.append(answers[model.task.prediction_field])
                added: dict[str, Any] = {
                    name: pa.array(
                        values, pa.string() if values.dtype == object else None, is_failed if is_failed.any() else None
                    )
                    for name, values in table_columns(model, answers).items()
                }
                if "predicted_label" in added:
                    added["predicted_label"] = labels.take(added["predicted_label"])
                places = np.arange(len(batch))[some]
                added["prediction_error"] = _texts(errors, places, is_failed)
                added["prediction_warning"] = _texts(warnings, places, ~is_failed)
                yield Part(batch if len(places) == len(batch) else batch.take(places), added)
            if self._listener and len(good := np.flatnonzero(has_answer)):
                answered = {model.task.prediction_field: np.concatenate(outputs)[good]}
                good_ids = ids and [ids[row] for row in good.tolist()]
                self._listener.answered(rows.take(good), answered, good_ids)
                self._listener.sent(self._binding, batch, good, good_ids)
            if self._listener and errors:
                # A title or a totals row gets no prediction either, but is no sign of a broken feed.
                not_data = {line for line, issue in batch.issues.items() if issue.code and not issue.is_data}
                self._listener.failed([rows.failed_columns(row) for row in errors if batch.lines[row] not in not_data])
            self.rows += len(batch)
            self.failed += len(errors)
            self.warned += len(warnings.keys() - errors.keys())
        if not self.rows:
            raise no_rows()

    def _cells(self, batch: FileBatch, rows: Ints, feature: int) -> list[Any]:
        values, codes = batch.cells(self._binding.features[feature], rows)
        return [values[code] for code in codes.tolist()]

    def _ids(self, batch: FileBatch, warnings: dict[int, str]) -> list[str | None] | None:
        if self._id_place is None:
            return None
        cells = batch.cells(self._id_place)
        texts = list(map(id_text, cells.values))
        ids = [texts[code] for code in cells.codes.tolist()]
        for row in (row for row, text in enumerate(ids) if text is None):
            warnings[row] = f"{warnings.get(row, '')} No usable id, so it cannot get feedback.".strip()
        return ids

    def _warnings(self, rows: Rows, found: dict[int, str]) -> dict[int, str]:
        """What JSON replies give as warnings, row by row."""
        if rows.is_in_range:
            return found
        encoder = self._binding.model.encoder
        is_unusual = encoder.is_unusual(rows)
        kinds = {"Filled in": np.isnan(rows.values)}
        # Unseen values are told before far ones.
        for k in sorted(np.flatnonzero(is_unusual.any(axis=0)), key=lambda k: encoder.features[k].has_range):
            flags = kinds.setdefault(encoder.features[k].unusual_phrase, np.zeros_like(is_unusual))
            flags[:, k] = is_unusual[:, k]
        for kind, flags in kinds.items():
            phrases: dict[bytes, str] = {}
            for row in np.flatnonzero(flags.any(axis=1)).tolist():
                if (pattern := flags[row].tobytes()) not in phrases:
                    phrases[pattern] = f"{kind} {quoted([encoder.names[k] for k in np.flatnonzero(flags[row])])}."
                found[row] = f"{found[row]} {phrases[pattern]}" if row in found else phrases[pattern]
        return found


def _without_repeated_headers(batch: FileBatch) -> FileBatch:
    repeats = [line for line, issue in batch.issues.items() if issue.code is Warnings.header_repeated]
    if not repeats:
        return batch
    kept = batch.take(np.flatnonzero(~np.isin(batch.lines, repeats)))
    kept.issues = {line: issue for line, issue in batch.issues.items() if issue.code is not Warnings.header_repeated}
    return kept


def _texts(by_row: dict[int, str], rows: Any, is_wanted: Any) -> pa.Array:
    if not by_row:
        return pa.repeat("", len(rows))
    texts = [
        by_row.get(row, "") if wanted else "" for row, wanted in zip(rows.tolist(), is_wanted.tolist(), strict=True)
    ]
    return pa.array(texts, pa.string())
