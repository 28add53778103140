"""Reading a training column as dates, and settling what a single cell leaves open."""

from datetime import date
from typing import NamedTuple

import numpy as np

from app.arrays import Floats
from app.cells import dates
from app.cells.batch import Cell, DateOrder, shown, text_of
from app.cells.gaps import is_number_gap
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.errors import counted, quoted
from app.schemas import Notice

ASK_FOR_ORDER = "Give date_order=dmy or date_order=mdy"
_YEARS_AHEAD = 10  # how far in the future the middle of a column's years may lie


class DateColumn(NamedTuple):
    seconds: Floats  # since 1970, for each row
    reading: dates.Reading
    words: list[str]  # the texts that are not dates
    short_year: Cell  # a cell whose year has two digits, or None


def read_dates(column: Column) -> DateColumn:
    reading = _first_reading(column)
    values, words = _parsed(column, reading)
    if len(words) > max(1, int(np.isfinite(values).sum())) or np.isnan(values).all():
        raise Errors.not_a_date(
            f"{column.name!r} must hold dates, but it has {quoted(words or [''], 3)}.", columns=[column.name]
        )
    a_century_on = reading._replace(last_year=reading.last_year + 100)
    short_year = next((cell for cell in column.probe_cells if _differs(cell, reading, a_century_on)), None)
    if short_year is not None:
        last_year = _last_year(values[np.isfinite(values)], reading.last_year)
        if last_year != reading.last_year:
            reading = reading._replace(last_year=last_year)
            values, words = _parsed(column, reading)
    return DateColumn(values[column.cells.codes], reading, words, short_year)


def are_dates(column: Column) -> bool:
    """Whether most numbers in a column of numbers can be read as dates."""
    return (
        sum(_seconds(number, dates.Reading()) is not None for number in column.sample.tolist()) > len(column.sample) / 2
    )


def date_notices(column: Column) -> list[Notice]:
    _, reading, words, short_year = read_dates(column)
    notices = []
    if words:
        others = f"{counted(len(words), 'other value')}: {quoted(words, 3)}"
        message = f"{column.name!r} holds dates, and {others}. Each counts as a gap."
        notices.append(Warnings.stray_text(message, columns=[column.name]))
    if reading.order and not column.style.date_order:
        first = "day" if reading.order == "dmy" else "month"
        message = f"{column.name!r}: read dates with the {first} first. Give `date_order` to change that."
        notices.append(Warnings.date_order_guessed(message, columns=[column.name]))
    if short_year is not None:
        message = (
            f"{column.name!r}: guessed the century, and read {shown(short_year)} as "
            f"{dates.iso_text(dates.parse(short_year, reading))}. Write years with four digits to be sure."
        )
        notices.append(Warnings.year_guessed(message, columns=[column.name]))
    if not reading.has_year:
        message = f"{column.name!r} has no year, so only its place in the year and its hour are used, not its weekday."
        notices.append(Warnings.year_guessed(message, columns=[column.name]))
    return notices


def _first_reading(column: Column) -> dates.Reading:
    """All but the century, which needs the years."""
    is_compact = column.is_numbers and np.mean(list(map(dates.is_compact, column.sample))) > 0.8
    is_compact = is_compact and column.numbers.max() > 1e9
    has_year = sum(map(dates.lacks_year, column.probe_cells)) <= 0.15 * len(column.probe_cells)
    return dates.Reading(column.style.date_order or _order(column), is_compact=bool(is_compact), has_year=has_year)


def _order(column: Column) -> DateOrder | None:
    if not (votes := dates.orders_in(column.cells.values)):
        return None
    order, most = votes.most_common(1)[0]
    if votes.total() - most > 0.1 * most:
        detail = f"{column.name!r} has dates with the day first and others with the month first. Use one order."
        raise Errors.ambiguous_date(detail, columns=[column.name])
    return order


def _parsed(column: Column, reading: dates.Reading) -> tuple[Floats, list[str]]:
    """The seconds of each distinct cell, and the texts that are not dates."""
    cells = column.cells
    values = np.full(len(cells.values), np.nan)
    words = []
    for code, cell in enumerate(cells.values):
        try:
            if not is_number_gap(text_of(cell)):
                values[code] = dates.parse(cell, reading)
        except dates.OrderUnknown:
            location = column.batch.location(int((cells.codes == code).argmax()))
            detail = f"{location}: {column.name!r} is {shown(cell)}, and no date there shows which number is the day."
            raise Errors.ambiguous_date(f"{detail} {ASK_FOR_ORDER}.", columns=[column.name]) from None
        except (ValueError, OverflowError):
            words.append(text_of(cell))
    return values, words


def _seconds(cell: Cell, reading: dates.Reading) -> float | None:
    try:
        return dates.parse(cell, reading)
    except (ValueError, OverflowError):
        return None


def _differs(cell: Cell, first: dates.Reading, second: dates.Reading) -> bool:
    return _seconds(cell, first) != _seconds(cell, second)


def _last_year(seconds: Floats, usual: int) -> int:
    """Place the two-digit years as one unbroken run that is not far in the future: 40 to 68 are births, not plans."""
    years = np.unique(seconds.astype(np.int64).astype("datetime64[s]").astype("datetime64[Y]").astype(int) + 1970)
    digits = np.unique(years % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    end = int(digits[gaps.argmax()])
    span = 100 - int(gaps.max())
    latest_end = date.today().year + _YEARS_AHEAD + span // 2
    end = latest_end - (latest_end - end) % 100
    if end <= usual and end - span > usual - 100:
        return usual
    return end + int(gaps.max()) // 2
