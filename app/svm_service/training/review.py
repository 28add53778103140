"""Finding the training rows whose targets look wrong.

A row is judged by a fit that did not see it, if there was one. The final fit judges the others. It is kinder to its own
rows, so those suspicions are put on the scale of the rest, by the rows that have both.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svm_service.cells.batch import text_of
from svm_service.dataset.dataset import Dataset
from svm_service.features.column import Column
from svm_service.features.exclusions import IDENTIFIER, INDEX, ROW_NUMBER
from svm_service.svm.arrays import Floats, Ints, is_sparse
from svm_service.tasks.targets import MAX_REVIEWED, Suspects, Targets
from svm_service.training.folds import OutOfFold
from svm_service.training.rows import Fitted, TrainingRows
from svm_service.training.sample import Sample

_MAX_WORK = 10**9  # comparisons of a row with a vector, and ten for each output
_MAX_BLOCK_VALUES = 2**21
_MAX_ID_LENGTH = 200


class _Suspicions(NamedTuple):
    rows: Ints  # of the table
    suspicions: Floats
    suggested: Targets


def find_suspects(fitted: Fitted, training_rows: TrainingRows) -> Suspects | None:
    """When time is up, no further rows are looked at. None if the task or the fit cannot tell."""
    data = training_rows.plan.data
    usable = training_rows.plan.split.usable
    scored = fitted.out_of_fold
    task = fitted.task
    if scored is None or data.target is None or not len(scored.rows):
        return None
    found = task.suspicions(training_rows.calibration_rows(scored, fitted.sample.encoder, fitted.fit.machine))
    if found is None:
        return None
    out_of_fold = _Suspicions(scored.rows, *found)
    left_out, left_out_targets = task.left_out(data.target, data.y)
    y = data.y.copy() if len(left_out) else data.y
    y[left_out] = left_out_targets
    judge = _FinalFit(fitted, training_rows, y)
    parts = [out_of_fold, judge.of_rows(left_out)]
    if training_rows.budget.left > 0:
        others = usable[~np.isin(usable, np.append(fitted.sample.rows, scored.rows))]
        parts += [judge.of_rows(others[: judge.most_rows]), judge.of_training_rows(out_of_fold)]
    rows, suspicions, suggested = map(np.concatenate, zip(*(part for part in parts if len(part.rows)), strict=True))
    worst = np.flatnonzero(suspicions > 0)
    worst = worst[np.argsort(-suspicions[worst], kind="stable")[:MAX_REVIEWED]]
    batch = data.loaded.batch
    id_column = _id_column(data)
    cells, codes = batch.cells(id_column.position, rows[worst]) if id_column and len(worst) else ([], worst[:0])
    return Suspects(
        places=list(map(batch.location, rows[worst].tolist())),
        id_column=id_column and id_column.name,
        ids=[text_of(cells[code])[:_MAX_ID_LENGTH] for code in codes.tolist()],
        rows=training_rows.places_in_table(rows[worst]),
        labels=task.shown_targets(y[rows[worst]]),
        suggested=task.shown_targets(suggested[worst]),
        confidences=task.confidences(suspicions[worst]),
        checked=len(rows),
    )


def _id_column(data: Dataset) -> Column | None:
    """The first column that was left out because it only names its row."""
    names = [column.name for column in data.dropped if column.code in (IDENTIFIER.code, ROW_NUMBER.code, INDEX.code)]
    return next((column for column in data.loaded.columns if column.name in names[:1]), None)


class _FinalFit:
    def __init__(self, fitted: Fitted, rows: TrainingRows, y: Targets) -> None:
        self._fitted = fitted
        self._rows = rows
        self._y = y
        machine = fitted.fit.machine
        self.most_rows = _MAX_WORK // (machine.comparisons + 10 * len(machine.bias))
        X = fitted.sample.X
        values_per_row = (X.nnz // X.shape[0] if is_sparse(X) else X.shape[1]) + len(machine.bias)
        self._block_rows = max(256, _MAX_BLOCK_VALUES // values_per_row)

    def of_rows(self, rows: Ints) -> _Suspicions:
        """Rows that it did not see."""
        encoder = self._fitted.sample.encoder
        blocks = (rows[at : at + self._block_rows] for at in range(0, len(rows), self._block_rows))
        return self._suspicions(self._rows.encoded(block, encoder) for block in blocks)

    def of_training_rows(self, out_of_fold: _Suspicions) -> _Suspicions:
        """Those of its training rows that had no fold."""
        sample = self._fitted.sample
        had_fold = np.isin(sample.rows, out_of_fold.rows)
        if had_fold.all():
            return self._suspicions([])
        only_final, both = (self._of_places(np.flatnonzero(flags)[: self.most_rows]) for flags in (~had_fold, had_fold))
        if not len(both.rows):
            return only_final
        kind = np.sort(both.suspicions)
        fair = np.sort(out_of_fold.suspicions[np.isin(out_of_fold.rows, both.rows)])
        beyond = (only_final.suspicions - kind[-1]).clip(min=0)
        suspicions = np.interp(only_final.suspicions, kind, fair) + beyond
        # A row cannot be listed with its own target as the suggestion.
        is_same = (only_final.suggested == self._y[only_final.rows]).reshape(len(only_final.rows), -1).all(axis=1)
        return only_final._replace(suspicions=np.where(is_same, suspicions.clip(max=0), suspicions))

    def _of_places(self, places: Ints) -> _Suspicions:
        sample = self._fitted.sample
        return self._suspicions(
            sample.take(places[at : at + self._block_rows]) for at in range(0, len(places), self._block_rows)
        )

    def _suspicions(self, samples: Iterable[Sample]) -> _Suspicions:
        fitted = self._fitted
        parts: list[tuple[Ints, Floats, Targets]] = []
        for sample in samples:
            if parts and self._rows.budget.left < 0:
                break
            sample = replace(sample, y=self._y[sample.rows])
            scored = OutOfFold.of_fit(fitted.candidate.task, fitted.fit, sample)
            found = fitted.task.suspicions(self._rows.calibration_rows(scored, sample.encoder, fitted.fit.machine))
            assert found is not None
            parts.append((sample.rows, *found))
        if not parts:
            return _Suspicions(np.empty(0, dtype=np.intp), np.empty(0), np.empty(0))
        return _Suspicions(*map(np.concatenate, zip(*parts, strict=True)))
