"""The rows that a job uses: their weights, groups and times, and which of them are held out."""

from dataclasses import dataclass

import numpy as np

from app.errors import BadData, counted, quoted
from app.model import dates
from app.model.columns import Column, Date, kind_of
from app.model.columns.date import read_dates
from app.model.matrix import Floats, Ints
from app.options import TrainOptions
from app.schemas import Notice, Split
from app.tables.dataset import Dataset
from app.training.splits import Splitter


@dataclass(frozen=True)
class ChosenRows:
    train: Ints  # places in the table
    test: Ints
    weights: Floats | None  # for every row of the table
    splitter: Splitter  # likewise
    split: Split
    notices: list[Notice]

    def weights_of(self, rows: Ints) -> Floats | None:
        return None if self.weights is None else self.weights[rows]


def choose_rows(data: Dataset, options: TrainOptions, has_test_file: bool) -> ChosenRows:
    is_usable = ~np.isnan(data.y)
    helpers = data.helpers
    weights = _weights(helpers["weight"], np.flatnonzero(is_usable)) if "weight" in helpers else None
    usable = np.flatnonzero(is_usable if weights is None else is_usable & (weights > 0))
    if len(usable) < 2:
        raise BadData("no_rows", "Training needs two rows or more that have a target and a weight above 0.")
    groups = _groups(helpers["group"]) if "group" in helpers else None
    times = _times(helpers["time"], usable) if "time" in helpers else None
    splitter = Splitter(data.task.strata(np.nan_to_num(data.y)), options.seed, groups, times)
    share = 0 if has_test_file else options.test_size
    train, test = (usable[rows] for rows in splitter.take(usable).hold_out(share))
    names = {option: column.name for option, column in helpers.items() if option != "weight"}
    kind = "test_file" if has_test_file else "time" if "time" in names else "group" if names else "random"
    split = Split.model_validate(names | {"kind": kind})
    if names and share and not (len(train) > 1 and len(test)):
        detail = f"{quoted(list(names.values()))} has too few different values to hold out {share:.0%} of the rows."
        raise BadData("cannot_split", f"{detail} Change `test_size`, or name another column.")
    if times is not None and len(test):
        first = int(test[times[test].argmin()])
        is_date = kind_of(helpers["time"]) is Date
        split.held_out_from = dates.spelled(times[first]) if is_date else helpers["time"].text_at(first)
    notices = []
    if unused := len(usable) - len(train) - len(test):
        message = f"Left out {counted(unused, 'row')} that `group` and `time` would put on different sides."
        notices.append(Notice(code="rows_skipped", message=message))
    return ChosenRows(train, test, weights, splitter, split, notices)


def _weights(column: Column, rows: Ints) -> Floats:
    if len(bad := rows[~((column.values[rows] >= 0) & (column.values[rows] <= 1e12))]):
        raise _bad_cell("bad_weight", column, int(bad[0]), "A weight must be a number from 0 to 1e12.")
    return column.values


def _groups(column: Column) -> Ints:
    """A row with no group is one of its own."""
    codes = column.identities
    return np.where(codes < 0, codes.max() + 1 + np.arange(len(codes)), codes)


def _times(column: Column, rows: Ints) -> Floats:
    times = column.values if column.is_numbers and not Date.recognises(column) else read_dates(column)[0]
    if len(bad := rows[np.isnan(times[rows])]):
        raise _bad_cell("bad_time", column, int(bad[0]), "With `time`, every row needs a date or a number there.")
    return times


def _bad_cell(code: str, column: Column, row: int, rule: str) -> BadData:
    found = quoted([text]) if (text := column.text_at(row)) else "missing"
    return BadData(code, f"{column.batch.where(row)}{column.name!r} is {found}. {rule}")
