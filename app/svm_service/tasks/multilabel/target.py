"""Reading a column whose cells are lists of labels.

A row's target has a 0 or a 1 for each label, and last the number of its labels that the model does not know.
"""

from collections import Counter
from functools import cached_property

import numpy as np

from svm_service.cells import tags
from svm_service.cells.batch import Cell, Cells, Style, shown, text_of
from svm_service.errors import ServiceError, counted, in_sentence, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.limits import TableLimits
from svm_service.schemas import Label, Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.svm.arrays import Ints, rows_with_nan
from svm_service.tasks import label_column
from svm_service.tasks.classification.target import MAX_UNKNOWN_LABELS
from svm_service.tasks.multilabel.cells import is_unlabelled, label_key, labels_in, usual_separator
from svm_service.tasks.multilabel.record import Multilabel
from svm_service.tasks.target import Target, Targets, training_skip_notices

_MAX_SINGLES = 10


class MultilabelTarget(Target[Multilabel]):
    takes_lists = True

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        lists = list(filter(label_column.holds_label_lists, columns))
        return label_column.find_label(lists or columns, limits.max_classes)

    @classmethod
    def new_task(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Multilabel, list[Notice]]:
        assert target is not None
        texts = list(map(text_of, target.cells.values))
        separator = usual_separator(texts)
        known = {label_key(label) for text in texts for label in labels_in(text, separator) or ()}
        spellings: dict[str, Counter[str]] = {}
        for code, (text, rows) in enumerate(zip(texts, np.bincount(target.cells.codes), strict=False)):
            if (found := labels_in(text, separator, known)) is None:
                location = target.batch.location(int((target.cells.codes == code).argmax()))
                detail = f"{location}: {target.name!r} must be a list of labels, not {shown(text)}."
                raise Errors.invalid_row(detail, columns=[target.name])
            for label in found:
                spellings.setdefault(label_key(label), Counter())[label] += rows
        notices = []
        once = [key for key, counts in spellings.items() if counts.total() == 1]
        if _MAX_SINGLES < len(once) < len(spellings):  # one row of stray labels must not cost a machine for each
            names = [label for key in once for label in spellings.pop(key)]
            message = f"Left out {len(names):,} labels that only one row has, such as {quoted(names, 3)}."
            notices.append(Warnings.class_too_small(message, columns=[target.name]))
        classes = [counts.most_common(1)[0][0] for counts in spellings.values()]
        if not classes:
            raise Errors.no_labels(f"{target.name!r} holds no label. Give `target`.", [target.name], ["target"])
        if len(classes) > limits.max_classes:
            raise Errors.too_many_classes(
                f"{target.name!r} has {len(classes):,} labels, such as {quoted(classes, 3)}; "
                f"the limit is {limits.max_classes} (SVM_MAX_CLASSES).",
                columns=[target.name],
            )
        classes.sort(
            key=int if all(name.isascii() and name.isdecimal() and len(name) < 18 for name in classes) else str.casefold
        )
        if merged := [quoted(list(counts)) for counts in spellings.values() if len(counts) > 1]:
            message = f"Merged labels that differ only in spelling: {'; '.join(merged[:5])}."
            notices.append(Warnings.labels_merged(message, columns=[target.name]))
        writes_lists = sum(text.startswith("[") for text in texts) > len(texts) / 2
        task = Multilabel(classes=classes, separator=separator, writes_lists=writes_lists, has_empty_cells="" in texts)
        return task, notices

    @property
    def column_type(self) -> str:
        return "tags"

    @property
    def classes(self) -> list[str]:
        return self.task.classes

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label_key(name): code for code, name in enumerate(self.classes)}

    def _labels_in(self, text: str) -> list[str] | None:
        """A later file may join them otherwise, so this takes the reading that leaves the fewest unknown."""
        if label_key(text) in self._codes:
            return [text]
        labels = labels_in(text, self.task.separator)
        if not labels or self._known_share(labels) == 1:
            return labels
        marks = (self.task.separator, tags.usual_separator([text]))
        readings = [labels_in(text, mark, self._codes) or labels for mark in marks]
        by_spaces = text.split()
        return by_spaces if self._known_share(by_spaces) == 1 else max(readings, key=self._known_share)

    def _known_share(self, labels: list[str]) -> float:
        return sum(label_key(label) in self._codes for label in labels) / max(len(labels), 1)

    def read(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """An empty cell has no labels. One such as ? or NA has no target."""
        found = np.zeros((len(cells.values), len(self.classes) + 1))
        for targets, text in zip(found, map(text_of, cells.values), strict=True):
            labels = self._labels_in(text)
            if labels is None or is_unlabelled(text, self._codes):
                targets[:] = np.nan
                continue
            targets[[self._codes[key] for key in map(label_key, labels) if key in self._codes]] = 1
            for label in (label for label in labels if label_key(label) not in self._codes):
                targets[-1] += 1
                if label not in unknown_labels and len(unknown_labels) < MAX_UNKNOWN_LABELS:
                    unknown_labels.append(label)
        return found[cells.codes]

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        y = self.read(target.cells, target.style, [])
        notices = training_skip_notices(target, rows_with_nan(y))
        is_empty = np.array([not text_of(cell) for cell in target.cells.values])[target.cells.codes]
        if is_empty.any():
            message = (
                f"{target.name!r} is empty in {counted(int(is_empty.sum()), 'row')}, from "
                f"{in_sentence(target.batch.location(int(is_empty.argmax())))}. They train as rows that have none of "
                "the labels. Write ? in those that are not labelled yet."
            )
            notices.append(Warnings.empty_labels(message, columns=[target.name]))
        return y, notices

    def shown(self, y: Targets) -> list[Label]:
        return [[self.classes[code] for code in np.flatnonzero(row[: len(self.classes)])] for row in y]

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        """An empty cell means what it did in training."""
        return [text or "[]" * self.task.has_empty_cells for text in map(text_of, cells)]

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.invalid_label(f"{sentence}, and must be a list of labels.")

    def strata(self, y: Targets) -> Ints:
        """Each row's rarest label, so that a rare one is on both sides of a split."""
        has_label = y[:, :-1] > 0
        rarest_first = np.argsort(has_label.sum(axis=0), kind="stable")
        strata = np.where(has_label.any(axis=1), has_label[:, rarest_first].argmax(axis=1), len(self.classes))
        return np.unique(strata, return_inverse=True)[1]
