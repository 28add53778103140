"""The rows that a job uses: their weights, groups and times, and which of them are held out."""

from dataclasses import dataclass

import numpy as np

from app.arrays import Floats, Ints, rows_with_nan
from app.cells import dates
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.columns.date import Date
from app.columns.date_column import read_dates
from app.columns.kinds import kind_of
from app.dataset.dataset import Dataset
from app.dataset.splits import Splitter
from app.errors import ServiceError, counted, quoted
from app.options import TrainOptions
from app.schemas import Notice, Split
from app.tasks.registry import target_of


@dataclass(frozen=True)
class RowSelection:
    train: Ints  # row indices in the table
    test: Ints
    usable: Ints  # those and any that fall on neither side of the split
    weights: Floats | None  # for every row of the table
    splitter: Splitter  # also over every row of the table
    split: Split
    notices: list[Notice]

    def weights_of(self, rows: Ints) -> Floats | None:
        return None if self.weights is None else self.weights[rows]


def select_rows(data: Dataset, options: TrainOptions, has_test_file: bool) -> RowSelection:
    is_usable = ~rows_with_nan(data.y)
    auxiliary_columns = data.auxiliary_columns
    weights = (
        _weights(auxiliary_columns["weight"], np.flatnonzero(is_usable)) if "weight" in auxiliary_columns else None
    )
    usable = np.flatnonzero(is_usable if weights is None else is_usable & (weights > 0))
    if len(usable) < 2:
        raise Errors.no_rows("Training needs two rows or more that have a target and a weight above 0.")
    groups = _groups(auxiliary_columns["group"]) if "group" in auxiliary_columns else None
    times = _times(auxiliary_columns["time"], usable) if "time" in auxiliary_columns else None
    splitter = Splitter(target_of(data.task).strata(np.nan_to_num(data.y)), options.seed, groups, times)
    test_share = 0 if has_test_file else options.test_size
    train, test = (usable[rows] for rows in splitter.take(usable).hold_out(test_share))
    names = {option: column.name for option, column in auxiliary_columns.items() if option != "weight"}
    kind = "test_file" if has_test_file else "time" if "time" in names else "group" if names else "random"
    split = Split.model_validate(names | {"kind": kind})
    if names and test_share and not (len(train) > 1 and len(test)):
        detail = (
            f"{quoted(list(names.values()))} has too few different values to hold out {test_share:.0%} of the rows."
        )
        raise Errors.cannot_split(
            f"{detail} Change `test_size`, or name another column.", columns=names.values(), options=list(names)
        )
    if times is not None and len(test):
        first = int(test[times[test].argmin()])
        is_date = kind_of(auxiliary_columns["time"]) is Date
        split.held_out_from = dates.iso_text(times[first]) if is_date else auxiliary_columns["time"].text_at(first)
    notices = []
    if unused := len(usable) - len(train) - len(test):
        message = f"Left out {counted(unused, 'row')} that `group` and `time` would put on different sides."
        notices.append(Warnings.rows_skipped(message, options=["group", "time"]))
    return RowSelection(train, test, usable, weights, splitter, split, notices)


def _weights(column: Column, rows: Ints) -> Floats:
    if len(bad := rows[~((column.values[rows] >= 0) & (column.values[rows] <= 1e12))]):
        raise _cell_error(Errors.bad_weight, column, int(bad[0]), "A weight must be a number from 0 to 1e12.")
    return column.values


def _groups(column: Column) -> Ints:
    """Each row's group as an integer. A row with a gap there gets a group to itself."""
    codes = column.value_codes
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _times(column: Column, rows: Ints) -> Floats:
    times = column.values if column.is_numbers and not Date.recognises(column) else read_dates(column).seconds
    if len(bad := rows[np.isnan(times[rows])]):
        raise _cell_error(
            Errors.bad_time, column, int(bad[0]), "With `time`, every row needs a date or a number there."
        )
    return times


def _cell_error(code: Errors, column: Column, row: int, rule: str) -> ServiceError:
    found = quoted([text]) if (text := column.text_at(row)) else "missing"
    return code(f"{column.batch.location(row)}: {column.name!r} is {found}. {rule}", [column.name])
