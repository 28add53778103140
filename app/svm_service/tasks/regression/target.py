"""Reading a column of quantities."""

import math
from typing import Any

import numpy as np

from svm_service.cells import durations
from svm_service.cells.batch import Cell, Cells, Style, text_of
from svm_service.cells.names import label_rank
from svm_service.cells.numbers import read_number
from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.duration import colon_notices, holds_durations, read_durations
from svm_service.features.encoder import Encoder
from svm_service.features.number import Number, likely_hundred_percent, mixed_with_words
from svm_service.limits import TableLimits
from svm_service.schemas import Notice
from svm_service.schemas.options import ColumnOptions
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks import label_column
from svm_service.tasks.regression.far_targets import mistyped_rows
from svm_service.tasks.regression.record import Regression
from svm_service.tasks.target import Target, Targets, training_skip_notices
from svm_service.tasks.totals_row import totals_notice, totals_row

_SCALE_ENDS = (1, 5, 7, 10, 100)  # of shares, ratings and percentages
_MIN_ROWS_AT_END = 10
_SHARE_AT_END = 0.01
_NEAR_END = 0.98
_SHARE_NEAR_END = 0.04  # twice what evenly spread values have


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
        values = _usable_values(target, options.auto)
        task = Regression(
            unit=target.unit,
            hundred_percent=target.hundred_percent,
            before_colon=before_colon,
            is_auto=options.auto,
            **_bounds(values[~np.isnan(values)], options.auto),
        )
        if task.floor is None and options.transform == "log":
            row = int((values < 0).argmax())
            raise Errors.negative_target(
                f"{target.batch.location(row)}: {target.name!r} is {values[row]:,.10g}, and transform=log takes no "
                "negative target.",
                columns=[target.name],
            )
        return task, notices + _far_value_notices(target, options.auto)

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
        return _usable_values(target, self.task.is_auto), training_skip_notices(target, np.isnan(target.values))

    def left_out(self, target: Column, y: Targets) -> tuple[Ints, Targets]:
        values = _usable_values(read_durations(target)[0] if self.task.before_colon else target, is_auto=False)
        rows = np.flatnonzero(np.isnan(y) & ~np.isnan(values))
        return rows, values[rows]

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        numbers = (self._number_in(cell, decimal) for cell in cells)
        return [text_of(cell if number is None else number) for cell, number in zip(cells, numbers, strict=True)]

    def feedback_error(self, sentence: str) -> ServiceError:
        return Errors.not_a_number(f"{sentence}, and must be a number.")

    def distance(self, first: Targets, second: Targets) -> float:
        """By ranks, because a few rows of a long tail would decide any difference of values."""
        ordered = np.sort(np.append(first, second))
        return float(
            np.mean(((np.searchsorted(ordered, first) - np.searchsorted(ordered, second)) / len(ordered)) ** 2)
        )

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


def _usable_values(target: Column, is_auto: bool) -> Floats:
    """What `read` would give, without a look at each distinct cell, and with NaN for a total or a mistyped value."""
    values = target.values.copy()
    if (row := totals_row(values)) is not None:
        values[row] = np.nan
    if is_auto:
        values[mistyped_rows(values)] = np.nan
    return values


def _bounds(values: Floats, is_auto: bool) -> dict[str, Any]:
    """The task's fields about the values that a target can take."""
    lowest, highest = values.min(), values.max()
    if lowest < 0:
        return {}
    # Few zeros go just below the other values, and many further up, where they pull a logarithm's fit less.
    shift = 0.0 if lowest else np.quantile(values[values > 0], min(np.mean(values == 0), 0.5), method="lower")
    fields = {"floor": 0.0, "log_shift": float(shift)}
    for end in _SCALE_ENDS if is_auto else ():
        is_near = values >= _NEAR_END * end
        is_piled = np.mean(values == end) >= _SHARE_AT_END or (end in (1, 100) and is_near.mean() >= _SHARE_NEAR_END)
        if highest <= end and is_piled and is_near.sum() >= _MIN_ROWS_AT_END:
            return fields | {"floor": float(lowest == 1), "ceiling": float(end)}
    return fields


def _far_value_notices(target: Column, is_auto: bool) -> list[Notice]:
    """Squared errors, epsilon and the RMSE all grow with a target that is far from the others."""
    values = _usable_values(target, is_auto=False)
    notices = []
    if (total := totals_row(target.values)) is not None:
        notices.append(totals_notice(target.batch.location(total), target.name, target.values[total]))
    if not len(rows := mistyped_rows(values)):
        return notices
    found = "; ".join(f"{target.batch.location(row)}: {target.name!r} is {values[row]:,.10g}" for row in rows[:5])
    more = f"; and {len(rows) - 5:,} more" * (len(rows) > 5)
    outcome = "That can spoil the model and its score. Mend it, or give auto=true to leave such rows out."
    if is_auto:
        outcome = f"So {counted(len(rows), 'row')} went unused. If there is no mistake, auto=false keeps all."
    message = f"{found}{more}, far from all other values. {outcome}"
    return [*notices, Warnings.far_target(message, columns=[target.name], options={"auto": str(not is_auto).lower()})]
