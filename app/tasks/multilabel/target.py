"""Reading a column whose cells are lists of labels.

A row's target has a 0 or a 1 for each label, and last the number of its labels that the model does not know.
"""

from collections import Counter
from functools import cached_property

import numpy as np

from app.arrays import Ints, rows_with_nan
from app.cells import tags
from app.cells.batch import Cells, Style, shown, text_of
from app.cells.gaps import is_gap
from app.cells.levels import level_key
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.errors import ServiceError, counted, in_sentence, quoted
from app.options import ColumnOptions
from app.schemas import Label, Notice
from app.settings import TableLimits
from app.tasks import label_column
from app.tasks.classification.target import MAX_UNKNOWN_LABELS
from app.tasks.multilabel.record import Multilabel
from app.tasks.target import Target, Targets, training_skip_notices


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
        separator = _separator_of(texts)
        spellings: dict[str, Counter[str]] = {}
        for code, (text, rows) in enumerate(zip(texts, np.bincount(target.cells.codes), strict=False)):
            if (found := _labels_in(text, separator)) is None:
                location = target.batch.location(int((target.cells.codes == code).argmax()))
                detail = f"{location}: {target.name!r} must be a list of labels, not {shown(text)}."
                raise Errors.invalid_row(detail, columns=[target.name])
            for label in found:
                spellings.setdefault(_key(label), Counter())[label] += rows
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
        notices = []
        if merged := [quoted(list(counts)) for counts in spellings.values() if len(counts) > 1]:
            message = f"Merged labels that differ only in spelling: {'; '.join(merged[:5])}."
            notices.append(Warnings.labels_merged(message, columns=[target.name]))
        writes_lists = sum(text.startswith("[") for text in texts) > len(texts) / 2
        return Multilabel(classes=classes, separator=separator, writes_lists=writes_lists), notices

    @property
    def column_type(self) -> str:
        return "tags"

    @property
    def classes(self) -> list[str]:
        return self.task.classes

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {_key(name): code for code, name in enumerate(self.classes)}

    def read(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """An empty cell has no labels. One such as ? or NA has no target."""
        found = np.zeros((len(cells.values), len(self.classes) + 1))
        for targets, text in zip(found, map(text_of, cells.values), strict=True):
            labels = _labels_in(text, self.task.separator)
            # A later file may join the labels with another separator.
            if labels and not any(_key(label) in self._codes for label in labels):
                labels = _labels_in(text, tags.usual_separator([text]))
            if labels is None or (text and not labels and is_gap(text)):
                targets[:] = np.nan
                continue
            targets[[self._codes[key] for key in map(_key, labels) if key in self._codes]] = 1
            for label in (label for label in labels if _key(label) not in self._codes):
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

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.invalid_label(f"{sentence}, and must be a list of labels.")

    def strata(self, y: Targets) -> Ints:
        """Each row's rarest label, so that a rare one is on both sides of a split."""
        has_label = y[:, :-1] > 0
        rarest_first = np.argsort(has_label.sum(axis=0), kind="stable")
        strata = np.where(has_label.any(axis=1), has_label[:, rarest_first].argmax(axis=1), len(self.classes))
        return np.unique(strata, return_inverse=True)[1]


def _key(label: str) -> str:
    return level_key(label.removesuffix(".0") if label[:-2].isdecimal() else label)


def _labels_in(text: str, separator: str) -> list[str] | None:
    """None if the cell nests lists or objects. `none` is as good a label as any."""
    return tags.split(text, separator, is_absent=lambda label: is_gap(label) and label.lower() != "none")


def _separator_of(texts: list[str]) -> str:
    """Spaces separate the labels if nothing else does, and the words come again in other combinations."""
    if any(mark in text for text in texts for mark in tags.SEPARATORS + "["):
        return tags.usual_separator(texts)
    return " " if tags.are_lists([";".join(text.split()) for text in texts]) else ";"
