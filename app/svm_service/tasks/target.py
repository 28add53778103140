"""The part of a task that reads what is to be predicted."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from svm_service.cells.batch import Cell, Cells, Style, text_of
from svm_service.errors import ServiceError, counted, in_sentence
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import Label, Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.svm.arrays import Flags, Floats, Ints, rows_with_nan
from svm_service.tasks.task import TaskPart, TaskT

# The first axis is the rows. A task may give each row one number or several. NaN means that a row has no target.
Targets = Floats


class Target(TaskPart[TaskT], ABC):
    is_required: ClassVar[bool] = True  # whether training needs a target column
    takes_lists: ClassVar[bool] = False  # whether feedback may be a JSON list
    may_have_totals_row: ClassVar[bool] = False  # whether to look for a row whose target is the sum of the others

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        return None, []

    @classmethod
    @abstractmethod
    def new_task(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[TaskT, list[Notice]]:
        """The task for this target column, or an error that says why it cannot be one."""

    @property
    def column_type(self) -> str:
        """As a preview shows it."""
        return "category"

    @property
    def classes(self) -> list[str]:
        """The values that the model learns to tell apart."""
        return []

    @abstractmethod
    def read(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """Each row's target. Cells that the task does not know are added to `unknown_labels`."""

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        y = self.read(target.cells, target.style, [])
        return y, training_skip_notices(target, rows_with_nan(y))

    def left_out(self, target: Column, y: Targets) -> tuple[Ints, Targets]:
        """The rows whose targets `read_training` took for mistakes, and those targets."""
        return np.empty(0, dtype=np.intp), y[:0]

    def shown(self, y: Targets) -> list[Label]:
        """The targets as a reply gives them."""
        return [self.classes[int(code)] for code in y] if self.classes else y.tolist()

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        """A file's cells as texts that `read` will understand later, without that file's style."""
        return list(map(text_of, cells))

    def feedback_error(self, sentence: str) -> ServiceError:
        """The error for a feedback value that is not a valid target. It completes `sentence`, which names the value."""
        return Errors.invalid_label(f"{sentence}, and must be a class.")

    def strata(self, y: Targets) -> Ints:
        """Each row's stratum, for stratified splits."""
        return np.zeros(len(y), dtype=np.intp)

    def distance(self, first: Targets, second: Targets) -> float:
        """How much two lists of targets differ, on average."""
        return float(np.mean(first != second))

    def leak_notices(self, values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
        """Warnings for columns that give the target away. `values` has a column for each feature."""
        return []


def no_targets(rows: int) -> Targets:
    """Placeholder targets, all -1 for unknown, for a table that has no target column and needs none."""
    return np.full(rows, -1.0)


def training_skip_notices(target: Column, is_skipped: Flags) -> list[Notice]:
    return skip_notices(int(is_skipped.sum()), target.batch.location(int(is_skipped.argmax())), target.name)


def skip_notices(count: int, first_location: str, target: str) -> list[Notice]:
    message = f"Skipped {counted(count, 'row')} with no label in {target!r}, from {in_sentence(first_location)}."
    return [Warnings.rows_skipped(message, columns=[target])] if count else []
