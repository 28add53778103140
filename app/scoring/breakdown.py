"""`by`: dividing a report's rows into segments, by the values of some columns."""

from dataclasses import replace

import numpy as np

from app.arrays import Floats, Ints
from app.cells import dates
from app.cells.batch import ListBatch, Style
from app.cells.name_hints import suggests_code, suggests_identifier
from app.codes.errors import Errors
from app.columns.category import Category
from app.columns.column import Column
from app.columns.date import Date
from app.columns.date_column import read_dates
from app.errors import BadData
from app.schemas import Measured
from app.scoring.binding import Binding
from app.tables.lookup import listed_columns
from app.tables.table import Table
from app.tasks.metrics import Results
from app.tasks.segments import add_segments

MAX_CELLS = 2_000_000  # of those columns that are held; past it, the segments come from a sample
_MAX_COLUMNS = 10
_MAX_VALUES = 100
_FEW_NUMBERS = 24  # up to so many are each a segment, as are the hours of a day
_RANGES = 5
_LONGEST_VALUE = 100
_GAP = "(missing)"
_OTHER = "(other)"


def segment_places(table: Table, by: str | None) -> tuple[int, ...]:
    places = tuple(dict.fromkeys(listed_columns(table.names, by, "by")))
    if len(places) > _MAX_COLUMNS:
        raise Errors.invalid_option(f"`by` takes up to {_MAX_COLUMNS} columns, not {len(places)}.", options=["by"])
    if table.label_place is not None and set(places) - {table.label_place}:
        raise Errors.invalid_option("`by` cannot name the columns of a LIBSVM file.", options=["by"])
    table.require(places)
    return places


def break_down(report: Measured, binding: Binding, results: Results, groups: Ints | None = None) -> None:
    """Add `segments` to the report. In `results`, the cells under "by" give way to each row's segments."""
    cells = results.pop("by")
    categories = {feature.name for feature in binding.model.encoder.features if isinstance(feature, Category)}
    names: list[tuple[str, str]] = []
    results["segments"] = np.empty(cells.shape, dtype=np.int16)
    for k, place in enumerate(binding.by):
        name = binding.table.names[place]
        column = _column_of(cells[:, k].tolist(), name, binding.table.style.of_column(place))
        values, codes = _segments_of(column, is_category=name in categories)
        results["segments"][:, k] = len(names) + codes
        names += [(name, value[:_LONGEST_VALUE]) for value in values]
    if names:
        add_segments(report, binding.model.task, results, names, groups)


def _column_of(cells: list[object], name: str, style: Style) -> Column:
    batch = ListBatch(cells, 1, str)
    batch.style = replace(style, decimal_by_column={})
    return Column(batch, 0, name, name, batch.numbers([0])[:, 0])


def _segments_of(column: Column, is_category: bool) -> tuple[list[str], Ints]:
    """The segments' names, and each row's place among them."""
    found = None
    if not is_category and column.distinct > _FEW_NUMBERS:
        if Date.recognises(column):
            found = _periods(column)
        if not found and column.is_numbers and not (suggests_code(column.name) or suggests_identifier(column.name)):
            found = _ranges(column.values)
    values, codes = found or _levels(column)
    if codes.min() < 0:
        return [*values, _GAP], np.where(codes < 0, len(values), codes)
    return values, codes


def _levels(column: Column) -> tuple[list[str], Ints]:
    """The commonest values, in order."""
    levels = column.levels
    names = [name.removesuffix(".0") for name in levels.names] if column.is_numbers else levels.names
    counts = np.bincount(levels.codes + 1, minlength=len(names) + 1)[1:]
    kept = np.sort(np.argsort(-counts, kind="stable")[:_MAX_VALUES])
    if column.is_numbers:
        numbers = np.full(len(names) + 1, np.nan)
        numbers[levels.codes] = column.values
        kept = kept[np.argsort(numbers[kept], kind="stable")]
    places = np.append(np.full(len(names), len(kept)), -1)
    places[kept] = np.arange(len(kept))
    return [names[code] for code in kept] + [_OTHER] * (len(kept) < len(names)), places[levels.codes]


def _ranges(values: Floats) -> tuple[list[str], Ints]:
    """About equally full. Rows of one value stay together."""
    is_known = ~np.isnan(values)
    edges = np.unique(np.quantile(values[is_known], np.arange(1, _RANGES) / _RANGES, method="lower"))
    codes = np.where(is_known, np.searchsorted(edges, values), -1)
    parts = [values[codes == code] for code in range(codes.max() + 1)]
    return [" to ".join(dict.fromkeys(f"{end:.10g}" for end in (own.min(), own.max()))) for own in parts], codes


def _periods(column: Column) -> tuple[list[str], Ints] | None:
    """Years, months, days or hours: whichever makes some dozens at most."""
    try:
        seconds = read_dates(column).seconds
    except BadData:
        return None
    is_known = ~np.isnan(seconds)
    days = np.ptp(seconds[is_known]) / dates.DAY
    unit = "Y" if days > 3 * 366 else "M" if days > 62 else "D" if days > 1 else "h"
    starts, places = np.unique(
        seconds[is_known].astype("datetime64[s]").astype(f"datetime64[{unit}]"), return_inverse=True
    )
    codes = np.full(len(seconds), -1)
    codes[is_known] = places
    return [f"{str(start)[-2:]}:00" if unit == "h" else str(start) for start in starts], codes
