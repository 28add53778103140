"""Reading a column of quantities."""

import math

import numpy as np

from app.arrays import Floats
from app.cells import durations
from app.cells.batch import Cell, Cells, Style, text_of
from app.cells.name_hints import label_rank
from app.cells.numbers import read_number
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.columns.duration import colon_notices, holds_durations, read_durations
from app.columns.encoder import Encoder
from app.columns.number import Number, likely_hundred_percent, mixed_with_words
from app.errors import ServiceError, quoted
from app.options import ColumnOptions
from app.schemas import Notice
from app.settings import TableLimits
from app.tasks import label_column
from app.tasks.regression.record import Regression
from app.tasks.target import Target, Targets, training_skip_notices
from app.tasks.totals_row import totals_notice, totals_row


class QuantityTarget(Target[Regression]):
    may_have_totals_row = True

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        plausible = [column for column in columns if column.is_numbers and label_column.is_usable(column)] or columns
        if named := [column for column in plausible if label_rank(column.name) is not None]:
            return named[-1], []
        return plausible[-1], [label_column.guessed(plausible[-1], "as it is the last column of numbers")]

    @classmethod
    def new_task(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Regression, list[Notice]]:
        assert target is not None
        before_colon = None
        notices = []
        if holds_durations(target):
            target, before_colon = read_durations(target)
            notices = colon_notices(target, before_colon)
        if target.number_count <= len(target.word_rows):
            found = quoted(target.words or [""], 3)
            raise Errors.not_a_number(
                f"Regression needs numbers in {target.name!r}, which holds {found}.", columns=[target.name]
            )
        if np.ptp(target.numbers) == 0:
            raise Errors.constant_target(
                f"{target.name!r} never varies, so there is nothing to learn.", columns=[target.name]
            )
        said_otherwise = (Warnings.stray_text.name, Warnings.far_value.name)
        notices += [notice for notice in Number.reading_notices(target) if notice.code not in said_otherwise]
        if len(target.word_rows):
            notices.append(
                Warnings.stray_text(f"{mixed_with_words(target)} Those rows are skipped.", columns=[target.name])
            )
        task = Regression(unit=target.unit, hundred_percent=target.hundred_percent, before_colon=before_colon)
        return task, notices + _far_value_notices(target)

    @property
    def column_type(self) -> str:
        return "duration" if self.task.before_colon else "number"

    def _number_in(self, cell: Cell, decimal: str) -> float | None:
        task = self.task
        if task.before_colon:
            return durations.read(cell, decimal, task.before_colon)
        hundred_percent = task.hundred_percent or likely_hundred_percent(abs(task.mean) + 2 * task.deviation)
        return read_number(cell, decimal, task.unit, hundred_percent)

    def read(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        found = [self._number_in(cell, style.decimal or ".") for cell in cells.values]
        words = [text_of(cell) for cell, value in zip(cells.values, found, strict=True) if value is None]
        unknown_labels += words[: max(0, 5 - len(unknown_labels))]
        return np.array(found, dtype=float)[cells.codes]

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        target = read_durations(target)[0] if self.task.before_colon else target
        values = target.values  # what `read` would give, without a look at each distinct cell
        total = totals_row(values)
        y = values if total is None else np.where(np.arange(len(values)) == total, np.nan, values)
        return y, training_skip_notices(target, np.isnan(values))

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        numbers = (self._number_in(cell, decimal) for cell in cells)
        return [text_of(cell if number is None else number) for cell, number in zip(cells, numbers, strict=True)]

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.not_a_number(f"{sentence}, and must be a number.")

    def distance(self, first: Targets, second: Targets) -> float:
        return float(np.mean((first - second) ** 2))

    def leak_notices(self, values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
        """Name the few number columns from which the target can be computed."""
        places = [k for k, feature in enumerate(encoder.features) if isinstance(feature, Number)]
        # Greedy least squares: take the column that explains most of what is left, and project it out.
        residuals = y - y.mean()
        columns = np.where(np.isnan(values[:, places]), encoder.fill, values[:, places])
        columns -= columns.mean(axis=0)
        total = residuals @ residuals
        chosen: list[str] = []
        while len(chosen) < min(4, len(places), len(y) // 10):
            lengths = (columns**2).sum(axis=0).clip(min=1e-9)
            best = int(((residuals @ columns) ** 2 / lengths).argmax())
            chosen.append(encoder.names[places[best]])
            direction = columns[:, best] / math.sqrt(lengths[best])
            residuals = residuals - direction * (direction @ residuals)
            columns -= np.outer(direction, direction @ columns)
            if residuals @ residuals < (1e-2 if len(chosen) == 1 else 1e-4) * total:
                subject = "A sum of columns" if len(chosen) > 1 else "One column alone"
                message = (
                    f"{subject} nearly gives the target away: {quoted(chosen)}. "
                    "Leave out with `ignore` what is not known before the target is."
                )
                return [Warnings.possible_leak(message, columns=chosen, options=["ignore"])]
        return []


def _far_value_notices(target: Column) -> list[Notice]:
    """Warn of one target far from all others: epsilon and the RMSE scale with the deviation that it causes."""
    values = target.values
    if (row := totals_row(values)) is not None:
        return [totals_notice(target.batch.location(row), target.name, values[row])]
    distances = np.nan_to_num(values - np.nanmedian(values)) ** 2
    row = int(distances.argmax())
    if target.number_count < 20 or distances[row] < 0.8 * distances.sum():
        return []
    message = (
        f"{target.batch.location(row)}: {target.name!r} is {values[row]:,.10g}, so far from all other values "
        "that it can spoil the model and its score. Mend or remove it."
    )
    return [Warnings.far_target(message, columns=[target.name])]
