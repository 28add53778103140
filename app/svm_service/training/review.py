"""Finding the training rows whose targets look wrong.

A row is judged by a fit that did not see it, if there was one. The final fit judges the others. It is kinder to its own
rows, so those suspicions are put on the scale of the rest, by the rows that have both.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from svm_service.dataset.splits import RowSelection
from svm_service.svm.arrays import Floats, Ints, is_sparse
from svm_service.tasks.registry import target_of, trainer_of
from svm_service.tasks.target import Targets
from svm_service.tasks.task import MAX_REVIEWED, Suspects
from svm_service.training.budget import Budget
from svm_service.training.calibration import inputs_of
from svm_service.training.method import Fitted
from svm_service.training.sample import Sample
from svm_service.training.source import SourceTable

_MAX_WORK = 10**9  # comparisons of a row with a vector, and ten for each output
_MAX_BLOCK_VALUES = 2**21


class _Judged(NamedTuple):
    rows: Ints  # of the table
    suspicions: Floats
    suggested: Targets


def find_suspects(fitted: Fitted, source: SourceTable, chosen: RowSelection, budget: Budget) -> Suspects | None:
    """When time is up, no further rows are looked at. None if the task or the fit cannot tell."""
    data = source.data
    unseen = fitted.unseen
    trainer = trainer_of(fitted.task)
    if unseen is None or data.target is None or not len(unseen.rows):
        return None
    if (found := trainer.suspicions(unseen.inputs, data.y[unseen.rows])) is None:
        return None
    out_of_fold = _Judged(unseen.rows, *found)
    target = target_of(fitted.task)
    left_out, left_out_targets = target.left_out(data.target, data.y)
    y = data.y.copy() if len(left_out) else data.y
    y[left_out] = left_out_targets
    judge = _FinalFit(fitted, source, chosen, y, budget)
    parts = [out_of_fold, judge.of_rows(left_out)]
    if budget.left > 0:
        others = chosen.usable[~np.isin(chosen.usable, np.append(fitted.sample.rows, unseen.rows))]
        parts += [judge.of_rows(others[: judge.most_rows]), judge.of_own_rows(out_of_fold)]
    rows, suspicions, suggested = map(np.concatenate, zip(*(part for part in parts if len(part.rows)), strict=True))
    worst = np.flatnonzero(suspicions > 0)
    worst = worst[np.argsort(-suspicions[worst], kind="stable")[:MAX_REVIEWED]]
    return Suspects(
        rows=rows[worst],
        labels=target.shown(y[rows[worst]]),
        suggested=target.shown(suggested[worst]),
        confidences=trainer.confidences(suspicions[worst]),
        checked=len(rows),
    )


class _FinalFit:
    def __init__(self, fitted: Fitted, source: SourceTable, chosen: RowSelection, y: Targets, budget: Budget) -> None:
        self._budget = budget
        self._fitted = fitted
        self._source = source
        self._chosen = chosen
        self._y = y
        machine = fitted.fit.machine
        self.most_rows = _MAX_WORK // (machine.comparisons + 10 * len(machine.bias))
        X = fitted.sample.X
        values_per_row = (X.nnz // X.shape[0] if is_sparse(X) else X.shape[1]) + len(machine.bias)
        self._block_rows = max(256, _MAX_BLOCK_VALUES // values_per_row)

    def of_rows(self, rows: Ints) -> _Judged:
        """Rows that it did not see."""
        encoder = self._fitted.sample.encoder
        blocks = (rows[at : at + self._block_rows] for at in range(0, len(rows), self._block_rows))
        return self._judged(self._source.encoded(block, encoder, self._chosen) for block in blocks)

    def of_own_rows(self, out_of_fold: _Judged) -> _Judged:
        """Those of its training rows that had no fold."""
        sample = self._fitted.sample
        had_fold = np.isin(sample.rows, out_of_fold.rows)
        if had_fold.all():
            return self._judged([])
        own, both = (self._of_places(np.flatnonzero(flags)[: self.most_rows]) for flags in (~had_fold, had_fold))
        if not len(both.rows):
            return own
        kind = np.sort(both.suspicions)
        fair = np.sort(out_of_fold.suspicions[np.isin(out_of_fold.rows, both.rows)])
        beyond = (own.suspicions - kind[-1]).clip(min=0)
        suspicions = np.interp(own.suspicions, kind, fair) + beyond
        # A row cannot be listed with its own target as the suggestion.
        is_same = (own.suggested == self._y[own.rows]).reshape(len(own.rows), -1).all(axis=1)
        return own._replace(suspicions=np.where(is_same, suspicions.clip(max=0), suspicions))

    def _of_places(self, places: Ints) -> _Judged:
        sample = self._fitted.sample
        return self._judged(
            sample.take(places[at : at + self._block_rows]) for at in range(0, len(places), self._block_rows)
        )

    def _judged(self, samples: Iterable[Sample]) -> _Judged:
        fitted = self._fitted
        parts: list[tuple[Ints, Floats, Targets]] = []
        for sample in samples:
            if parts and self._budget.left < 0:
                break
            sample = replace(sample, y=self._y[sample.rows])
            inputs = inputs_of(fitted.candidate.task, fitted.fit, sample, self._source.values_to_calibrate(sample))
            found = trainer_of(fitted.task).suspicions(inputs, sample.y)
            assert found is not None
            parts.append((sample.rows, *found))
        if not parts:
            return _Judged(np.empty(0, dtype=np.intp), np.empty(0), np.empty(0))
        return _Judged(*map(np.concatenate, zip(*parts, strict=True)))
