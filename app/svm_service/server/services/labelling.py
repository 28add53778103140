"""One request's true labels. All are matched to their predictions and checked before any is stored."""

import numpy as np

from svm_service.cells.batch import Style, distinct
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Notice, Warnings
from svm_service.schemas.operations import FeedbackResult
from svm_service.scoring.identity import are_other_rows
from svm_service.scoring.served import ServedModel
from svm_service.server.storage.traffic import Traffic
from svm_service.svm.arrays import rows_with_nan
from svm_service.tasks.regression.task import Regression
from svm_service.tasks.targets import Targets

_MAX_UNKNOWN_IDS = 100
# More corrections than these, and than that share of the ids that had a label, look like the wrong file or column.
_FEW_CORRECTIONS = 10
_SHARE_OF_CORRECTIONS = 0.25
_FAR_DEVIATIONS = 20


class Labelling:
    def __init__(self, served: ServedModel, labels: dict[str, str], notices: list[Notice], traffic: Traffic) -> None:
        self._served = served
        self._labels = labels
        self._traffic = traffic
        self._is_far = False
        self._notices = notices + self._check_labels()
        self.unknown = list(labels)
        self._new: list[str] = []
        self._repeated = 0
        self._corrected: list[str] = []
        self._ambiguous: list[str] = []

    def _targets(self, labels: list[str], unknown_labels: list[str]) -> Targets:
        return self._served.model.task.read_targets(distinct(labels), Style("."), unknown_labels)

    def _check_labels(self) -> list[Notice]:
        task = self._served.model.task
        unknown_labels: list[str] = []
        y = self._targets(list(self._labels.values()), unknown_labels)
        if (is_unreadable := rows_with_nan(y)).any():
            key = list(self._labels)[int(is_unreadable.argmax())]
            raise task.feedback_error(f"The feedback for the id {quoted([key])} is {quoted([self._labels[key]])}")
        if isinstance(task, Regression) and len(y) > _FEW_CORRECTIONS:
            self._is_far = bool(np.median(np.abs(y - task.mean)) > _FAR_DEVIATIONS * task.deviation > 0)
        if not unknown_labels:
            return []
        is_unknown = y >= len(task.labels) if y.ndim == 1 else (y[:, -1] > 0) & ~y[:, :-1].any(axis=1)
        if is_unknown.mean() > 0.5:
            raise Errors.unknown_labels(
                f"Most of the labels, such as {quoted(unknown_labels, 3)}, are none of the model's "
                f"{quoted(task.labels)}, so none was stored. If another column holds the labels, name it in `target`."
            )
        message = f"The model does not know {quoted(unknown_labels)}, so those predictions count as wrong."
        return [Warnings.unknown_labels(message)]

    def match(self) -> None:
        """Look for the ids that are still unknown."""
        found = set()
        had: dict[str, str] = {}
        is_reused = {}
        for key, rows in self._traffic.predictions_of(self._served.name, self.unknown):
            found.add(key)
            waiting = [row for row in rows if row.label is None]
            is_reused[key] = any(row.is_reused for row in waiting or rows) or (
                len(rows) > 1 and are_other_rows([row.fingerprint for row in waiting or rows])
            )
            if waiting:
                (self._ambiguous if is_reused[key] else self._new).append(key)
            else:
                had[key] = rows[-1].label
        self.unknown = [key for key in self.unknown if key not in found]
        if not had:
            return
        before, now = (self._targets(labels, []) for labels in ([*had.values()], [self._labels[key] for key in had]))
        for key, differs in zip(had, (before != now).reshape(len(had), -1).any(axis=1), strict=True):
            # An anomaly model reads all labels of the caller's own alike.
            if differs or (not self._served.model.task.needs_target and had[key] != self._labels[key]):
                (self._ambiguous if is_reused[key] else self._corrected).append(key)
            else:
                self._repeated += 1

    def store(self, replace: bool) -> FeedbackResult:
        if self._ambiguous:
            raise Errors.ambiguous_feedback(
                f"Different rows were given the id {quoted(self._ambiguous, 3)}, so it is not clear which one a "
                "label is for, and none was stored. Predict again with ids that no other row has had."
            )
        if not replace and self._is_far:
            raise Errors.ambiguous_feedback(
                "Most of the values lie far beyond any that the model was trained on, as if they were another column, "
                "so none was stored. If that is meant, add replace=true.",
                options={"replace": "true"},
            )
        corrections = len(self._corrected)
        if not replace and corrections > max(_FEW_CORRECTIONS, _SHARE_OF_CORRECTIONS * (corrections + self._repeated)):
            raise Errors.ambiguous_feedback(
                f"This would replace {corrections:,} labels with other ones, as if it were another file or column, so "
                "none was stored. If that is meant, add replace=true.",
                options={"replace": "true"},
            )
        for keys, replaces in ((self._new, False), (self._corrected, True)):
            self._traffic.label(self._served.name, {key: self._labels[key] for key in keys}, replaces)
        return FeedbackResult(
            model=self._served.name,
            matched=len(self._labels) - len(self.unknown),
            unknown=len(self.unknown),
            unknown_ids=self.unknown[:_MAX_UNKNOWN_IDS],
            warnings=self._notices,
        )
