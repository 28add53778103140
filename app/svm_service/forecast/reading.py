"""A table's rows as observations of series. It is read a batch at a time, and only the numbers are kept."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from svm_service.cells.batch import Cell, Locator, text_of
from svm_service.cells.levels import level_key
from svm_service.cells.names import match_names
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder
from svm_service.forecast.columns import Columns
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.certificate import Progress

if TYPE_CHECKING:  # a process that only serves JSON loads no pyarrow
    from svm_service.tables.batches import FileBatch
    from svm_service.tables.table import Table


class Chunk(NamedTuple):
    series: Ints
    times: Floats  # the distinct ones, by the clock where they were written
    time_codes: Ints
    values: Floats  # NaN where the target is missing
    known: Floats
    lines: Sequence[int]


@dataclass
class Observations:
    keys: list[list[str]]  # each series' cells in the columns of `series`
    chunks: list[Chunk]
    constants: Floats  # series x columns
    varies: Flags  # for each of those columns
    line_name: Locator

    def sort(self) -> None:
        """Number the series by their names, so that the order of the rows does not matter."""
        order = sorted(range(len(self.keys)), key=lambda series: list(map(_natural, self.keys[series])))
        numbers = np.argsort(order).astype(np.int32)
        self.keys, self.constants = [self.keys[series] for series in order], self.constants[order]
        for chunk in self.chunks:
            chunk.series[:] = numbers[chunk.series]


def _natural(text: str) -> tuple[int, str]:
    return (len(text), text) if text.isdecimal() else (2**31, text.casefold())


class _Series:
    """Numbers each series as it first appears, by any spelling."""

    def __init__(self, columns: Columns, keys: list[list[str]]) -> None:
        self.keys = list(keys)
        self._columns = columns
        self._spellings: dict[Cell, str] = {}
        self._numbers = {tuple(map(self._spelling, key)): number for number, key in enumerate(keys)}

    def _spelling(self, cell: Cell) -> str:
        if cell not in self._spellings:
            self._spellings[cell] = text_of(cell) if self._columns.keeps_case else level_key(text_of(cell))
        return self._spellings[cell]

    def numbers(self, batch: FileBatch, places: list[int], rows: Ints) -> Ints:
        cells = [batch.cells(place, rows) for place in places]
        codes = np.zeros(len(rows), np.int64)
        for values, own in cells:
            codes = np.unique(codes, return_inverse=True)[1] * len(values) + own
        _, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        by_column = [[values[code] for code in own[firsts].tolist()] for values, own in cells]
        numbers = []
        for first, key in zip(firsts.tolist(), zip(*by_column, strict=True) if cells else [()], strict=True):
            spelled = tuple(map(self._spelling, key))
            if spelled not in self._numbers:
                if "" in spelled:
                    name = self._columns.series[spelled.index("")]
                    detail = f"{name!r} is empty, so the row belongs to no series."
                    raise Errors.missing_value(batch.about_row(rows[first], detail), [name], ["series"])
                self._numbers[spelled] = len(self.keys)
                self.keys.append(list(map(text_of, key)))
            numbers.append(self._numbers[spelled])
        return np.array(numbers, np.int32)[codes]


def read(table: Table, columns: Columns, keys: list[list[str]], progress: Progress) -> Observations:
    """`keys` are the series that are known already. Only the columns of the time and of the series must be there."""
    features = [columns.time, columns.target, *columns.known, *columns.constants]
    names = list(dict.fromkeys([*columns.series, *(feature.name for feature in features)]))
    place_of = {name: at for name, at in zip(names, match_names(names, table.names), strict=True) if at is not None}
    needed = [*columns.series, columns.time.name]
    needed += [feature.name for feature in columns.known] or [columns.target.name]
    if lacking := [name for name in needed if name not in place_of]:
        detail = f"The file lacks {quoted(lacking)}. Its columns are {quoted(table.names, 30)}."
        raise Errors.missing_column(detail, lacking)
    table.require(place_of.values())
    present = [k for k, feature in enumerate(features) if feature.name in place_of]
    encoder = Encoder([features[k] for k in present], columns.missing)
    series = _Series(columns, keys)
    first_constant = 2 + len(columns.known)
    count = len(columns.constants)
    found = Observations(series.keys, [], np.empty((0, count)), np.zeros(count, bool), table.line_name)
    for batch, read_values in _batches(table, encoder, [place_of[name] for name in encoder.names]):
        values = np.full((len(batch), len(features)), np.nan)
        values[:, present] = read_values
        has_time = ~np.isnan(values[:, 0])
        if len(lost := np.flatnonzero(~has_time & ~np.isnan(values[:, 1]))):
            (cell,) = batch.cells(place_of[columns.time.name], lost[:1]).values
            detail = f"{columns.time.name!r} is {quoted([text_of(cell)])}, which is no time, or is far from all others."
            raise Errors.bad_time(batch.about_row(lost[0], detail), [columns.time.name])
        if len(rows := np.flatnonzero(has_time)):
            numbers = series.numbers(batch, [place_of[name] for name in columns.series], rows)
            times, codes = np.unique(values[rows, 0], return_inverse=True)
            known: Any = values[rows, 2:first_constant].astype(np.float32)
            lines = _compact(batch.lines[rows])
            found.chunks.append(Chunk(numbers, times, codes.astype(np.int32), values[rows, 1], known, lines))
            _add_constants(found, numbers, values[rows, first_constant:])
        progress(table.share_read)
    if not found.chunks:
        raise Errors.no_rows(f"No row has a time in {columns.time.name!r}.", [columns.time.name])
    return found


def _batches(table: Table, encoder: Encoder, places: list[int]) -> Iterator[tuple[FileBatch, Floats]]:
    for batch in table.data_batches():
        rows = encoder.read(batch, places)
        for row, (error, *_) in sorted(rows.errors.items()):
            raise error.code(batch.about_row(row, error.message), [error.column])
        rows.values[:, 0] += rows.cells_by_feature.get(0, 0.0)  # a date's offset from UTC
        yield batch, rows.values


def _compact(lines: Ints) -> Sequence[int]:
    return range(lines[0], lines[-1] + 1) if lines[-1] - lines[0] == len(lines) - 1 else lines  # type: ignore[return-value]


def _add_constants(found: Observations, series: Ints, values: Floats) -> None:
    if added := len(found.keys) - len(found.constants):
        found.constants = np.pad(found.constants, ((0, added), (0, 0)), constant_values=np.nan)
    for k, (kept, own) in enumerate(zip(found.constants.T, values.T, strict=True)):
        rows = np.flatnonzero(~np.isnan(own))
        new = rows[np.isnan(kept[series[rows]])]
        kept[series[new]] = own[new]
        found.varies[k] |= (kept[series[rows]] != own[rows]).any()
