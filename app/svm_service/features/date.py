"""The date kind: a trend, and a term for each month, weekday and hour if they vary.

A time of day with no date has no trend. Its terms are waves around the clock, so that 23:59 lies next to 00:01.
"""

import math
import time
from datetime import date
from typing import Any, ClassVar, Literal, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from svm_service.cells import dates
from svm_service.cells.batch import Cell, DateOrder, Style, shown, text_of
from svm_service.cells.missing import is_missing_number
from svm_service.cells.names import suggests_date
from svm_service.errors import counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.exclusions import is_numeric_time
from svm_service.features.far_values import DATE_LEAP, far_rows, kept_range, widened_range
from svm_service.features.feature import BadCell, Feature, FitContext
from svm_service.features.number import scaling
from svm_service.schemas import Notice
from svm_service.svm.arrays import Entries, Flags, Floats, Ints, Matrix, dense

ASK_FOR_ORDER = "Give date_order=dmy or date_order=mdy"
_YEARS_AHEAD = 10  # how far in the future the middle of a column's years may lie
CYCLES = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [str(hour) for hour in range(24)],
}
WAVES = np.arange(1, 7)  # in a day; the last tells apart times two hours from each other
_MAX_WORDS = 100


class DateColumn(NamedTuple):
    seconds: Floats  # since 1970, for each row
    reading: dates.Reading
    words: list[str]  # the texts that are not dates
    short_year: Cell  # a cell whose year has two digits, or None


_READ: WeakKeyDictionary[Column, DateColumn] = WeakKeyDictionary()


def read_dates(column: Column) -> DateColumn:
    """Several steps of a job ask, and each distinct cell is parsed in Python, so the answer is kept."""
    if column not in _READ:
        _READ[column] = _read_dates(column)
    return _READ[column]


def _far_dates(column: Column) -> Ints:
    return far_rows(read_dates(column).seconds, DATE_LEAP)


def plausible_seconds(column: Column) -> Floats:
    """Each row's date, with NaN for a far one."""
    seconds = read_dates(column).seconds.copy()
    seconds[_far_dates(column)] = np.nan
    return seconds


def _read_dates(column: Column) -> DateColumn:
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
        message = f"{column.name!r} holds dates, and {others}. Each counts as a missing value."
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
            if not is_missing_number(text_of(cell)):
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
    steps = np.diff(digits, append=digits[0] + 100)
    end = int(digits[steps.argmax()])
    span = 100 - int(steps.max())
    latest_end = date.today().year + _YEARS_AHEAD + span // 2
    end = latest_end - (latest_end - end) % 100
    if end <= usual and end - span > usual - 100:
        return usual
    return end + int(steps.max()) // 2


class Date(Feature):
    option: ClassVar[str | None] = "dates"
    fitting_options: ClassVar[tuple[str, ...]] = ("scale", "date_order")
    noun: ClassVar[str | None] = "a date"
    unseen_noun: ClassVar[str] = "dates far from those of training"

    type: Literal["date"] = "date"
    order: DateOrder | None
    fill: float
    low: float
    high: float
    centre: float
    spread: float
    cycles: list[Literal["month", "weekday", "hour"]]
    missing_words: list[str] | None  # stray words that were missing values in training; None means that any word is
    has_trend: bool = True  # without one, its term is always 0
    is_held: bool = False  # whether dates are clamped to the training range; see `for_kernel`
    is_time_of_day: bool = False
    is_local: bool = False  # whether its cycles go by the time as it is written; stored models may go by UTC
    plausible: tuple[float, float] | None = None  # a date outside, such as 9999-12-31, is missing
    # These three and `order` are its `dates.Reading`.
    last_year: int = dates.Reading().last_year
    is_compact: bool = False
    has_year: bool | None = None

    @classmethod
    def recognises(cls, column: Column) -> bool:
        return holds_dates(column) or is_numeric_time(column)

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        all_seconds, reading, words, _ = read_dates(column)
        plausible = None
        if not context.detects_novelty and len(far := _far_dates(column)):
            plausible = kept_range(all_seconds, far)
            all_seconds = plausible_seconds(column)
        values = all_seconds[context.rows]
        known = values[~np.isnan(values)]
        fill = float(np.sort(known)[len(known) // 2]) if len(known) else 0.0
        values[np.isnan(values)] = fill
        centre, spread = scaling(values, context.weights, "minmax" if context.scale == "minmax" else "standard")
        local = values
        if any(map(dates.utc_offset, column.probe_cells)):
            local = (
                values + np.array(list(map(dates.utc_offset, column.cells.values)))[column.cells.codes[context.rows]]
            )
        cycles = [cycle for cycle in CYCLES if np.ptp(phase_in(cycle, local))]
        # A row is not an anomaly for being later, nor for being in a month that training did not reach.
        if context.detects_novelty and "month" in cycles and len(np.unique(phase_in("month", values))) < 12:
            cycles.remove("month")
        if "weekday" in cycles and not reading.has_year:
            cycles.remove("weekday")
        is_time_of_day = sum(map(dates.is_time_of_day, column.probe_cells)) > len(column.probe_cells) / 2
        return cls(
            **reading._asdict(),
            is_time_of_day=is_time_of_day,
            is_local=True,
            plausible=plausible,
            name=column.name,
            position=column.position,
            has_missing=bool(np.isnan(all_seconds).any()),
            fill=fill,
            low=values.min(),
            high=values.max(),
            centre=centre,
            spread=max(spread, 1.0) if np.ptp(values) else dates.DAY,
            cycles=[] if is_time_of_day else cycles,
            has_trend=not (context.detects_novelty or is_time_of_day),
            missing_words=words if len(words) <= _MAX_WORDS else None,
        )

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        if not len(far := _far_dates(column)):
            return date_notices(column)
        first = int(far[0])
        message = (
            f"{column.batch.location(first)}: {column.name!r} is {quoted([column.text_at(first)])}, far from all other "
            f"dates. That was taken for missing, in {counted(len(far), 'row')}."
        )
        return [*date_notices(column), Warnings.far_value(message, columns=[column.name])]

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        order = style.date_order or self.order
        if order is None and len(votes := dates.orders_in(cells)) == 1:
            (order,) = votes
        reading = dates.Reading(order, self.last_year, self.is_compact, self.has_year)
        found = [self._read(cell, reading) for cell in cells]
        if style.date_order or not order or not any(isinstance(value, BadCell) for value in found):
            return found
        if not (others := set(dates.orders_in(cells)) - {order}):
            return found
        # Some dates can only be in the other order, so those that read both ways cannot be trusted.
        other = reading._replace(order=others.pop())
        fault = f"reads two ways: training had {order}, and other dates here have {other.order}. {ASK_FOR_ORDER}"
        return [
            value
            if isinstance(value, BadCell) or value != value or _seconds(cell, other) in (None, value)
            else BadCell(Errors.ambiguous_date, f"is {shown(cell)}, which {fault}")
            for cell, value in zip(cells, found, strict=True)
        ]

    def read_with_rest(self, cells: list[Cell], style: Style) -> tuple[list[float | BadCell], Floats | None]:
        return self.read(cells, style), np.array(list(map(dates.utc_offset, cells))) if self.is_local else None

    def _read(self, cell: Cell, reading: dates.Reading) -> float | BadCell:
        text = text_of(cell)
        try:
            seconds = math.nan if is_missing_number(text) else dates.parse(cell, reading)
            return math.nan if self.plausible and not self.plausible[0] <= seconds <= self.plausible[1] else seconds
        except dates.OrderUnknown:
            return BadCell(Errors.ambiguous_date, f"is {shown(cell)}, which reads two ways. {ASK_FOR_ORDER}")
        except (ValueError, OverflowError) as error:
            if self.missing_words is None or text in self.missing_words:
                return math.nan
            how = " with a year" if isinstance(error, dates.YearMissing) else ""
            if reading.order and dates.orders_in([cell]):
                how = f" in the order {reading.order} (`date_order`)"
            return BadCell(Errors.not_a_date, f"must be a date{how}, not {shown(cell)}")

    def for_kernel(self) -> Self:
        """A copy that clamps dates to the training range, because a kernel cannot extrapolate to future dates."""
        return self.model_copy(update={"is_held": True})

    def encode(self, values: Floats, cells: Any) -> Entries:
        local = np.where(np.isnan(values), self.fill, values if cells is None else values + cells)
        values = np.where(np.isnan(values), self.fill, values)
        if self.is_time_of_day:
            angles = np.outer(local % dates.DAY, WAVES * 2 * np.pi / dates.DAY)
            # Shorter waves are weaker, so that a kernel finds two times the further apart the more they differ.
            waves = np.hstack([np.sin(angles) / WAVES, np.cos(angles) / WAVES])
            places = np.indices(waves.shape).reshape(2, -1)
            return Entries(places[0], places[1], waves.ravel())
        columns: list[Ints] = [np.zeros(len(values), dtype=np.intp)]
        clamped = values.clip(self.low, self.high) if self.is_held else values
        start = 1
        for cycle in self.cycles:
            phases = phase_in(cycle, local)
            if cycle == "month" and self.is_held:
                phases = np.where(self.is_month_in_training(phases), phases, phase_in(cycle, clamped))
            columns.append(start + phases)
            start += len(CYCLES[cycle])
        trend = (clamped - self.centre) / self.spread * self.has_trend
        terms = np.append(trend, np.ones(len(values) * len(self.cycles)))
        return Entries(np.tile(np.arange(len(values)), len(columns)), np.concatenate(columns), terms)

    def is_month_in_training(self, months: Ints) -> Flags:
        first, last = _months_since_1970(np.array([self.low, self.high]))
        return np.asarray((months - first) % 12 <= last - first)

    @property
    def terms(self) -> list[str]:
        if self.is_time_of_day:
            return [f"{self.name}:{wave}({24 / count:g}h)" for wave in ("sin", "cos") for count in WAVES]
        cyclic = [f"{self.name}:{cycle}={phase}" for cycle in self.cycles for phase in CYCLES[cycle]]
        return [f"{self.name}:days", *cyclic]

    def coordinates(self, shares: Floats) -> Floats:
        """The trend, and the place in each cycle as one number."""
        if self.is_time_of_day:
            return super().coordinates(shares)
        sizes = [1, *(len(CYCLES[cycle]) for cycle in self.cycles)]
        places = np.concatenate([np.arange(1, size + 1) / size for size in sizes])
        return np.asarray(np.repeat(np.eye(len(sizes)), sizes, axis=0) * places[:, None])

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        centres, spreads = super().term_scaling
        if not self.is_time_of_day:
            centres[0] = self.centre / dates.DAY
            spreads[0] = self.spread / dates.DAY
        return centres, spreads

    def _rough_text(self, seconds: float) -> str:
        """The start of its year, month, day or hour, whichever the column spans several of. A birthday stays hidden."""
        days = 0 if self.is_time_of_day else (self.high - self.low) / dates.DAY
        unit = "Y" if days > 3650 else "M" if days > 90 else "D" if days > 3 else "h"
        moment = np.datetime64(int(seconds), "s").astype(f"datetime64[{unit}]")
        return self._text(float(moment.astype("datetime64[s]").astype(np.int64)))

    def _text(self, seconds: float) -> str:
        """A moment as a text that `read` takes."""
        if self.is_time_of_day:
            return time.strftime("%H:%M:%S", time.gmtime(seconds % dates.DAY))
        return dates.iso_text(seconds)

    @property
    def usual_range(self) -> tuple[float, float]:
        return widened_range(self.low, self.high) if self.has_trend else super().usual_range

    def filling(self) -> str:
        return f"the training median, about {self._rough_text(self.fill)}"

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        known = f"about {self._rough_text(self.low)} to {self._rough_text(self.high)}"
        message = f"{self.name!r} is {quoted(cells, 1)}, far outside its training range of {known}."
        return Warnings.out_of_range(message, columns=[self.name])

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        """0 for a date in the usual range, -inf (unseen) for one outside it, and NaN for a missing value.

        The dates themselves would always show drift: time moves on, and a day of traffic holds one weekday.
        For a time of day it is the hour.
        """
        if self.is_time_of_day:
            return np.floor((values if cells is None else values + cells) % dates.DAY / 3600)
        low, high = self.usual_range
        return np.where((values < low) | (values > high), -np.inf, values * 0)

    @property
    def drift_parts(self) -> list[list[str]]:
        return [[f"hour {hour}" for hour in range(24)] if self.is_time_of_day else ["dates near those of training"]]

    def json_schema(self, is_shown: Flags | None = None) -> tuple[dict[str, Any], Cell]:
        what = "A time of day" if self.is_time_of_day else "A date"
        text = self._text if is_shown is None else self._rough_text
        known = f"{what}, from {text(self.low)} to {text(self.high)} in training."
        return {"type": "string", "description": known}, text(self.fill)

    def restore(self, X: Matrix) -> list[Cell]:
        if not self.has_trend:
            return super().restore(X)
        return list(map(self._text, (dense(X)[:, 0] * self.spread + self.centre).round().tolist()))

    def grid(self, terms: Floats, totals: Floats) -> list[Cell]:
        if self.is_time_of_day:
            return [self._text(3600 * hour) for hour in range(24)]
        # Whole days and weeks keep the hour and the weekday the same, which would otherwise hide the trend.
        least_step = (self.high - self.low) / 24
        unit = next(unit for unit in (7 * dates.DAY, dates.DAY, 3600, 1) if least_step > unit / 2 or unit == 1)
        step = unit * max(np.ceil(least_step / unit), 1)
        return list(map(self._text, np.arange(self.low, self.high + 1, step).tolist()))


def phase_in(cycle: str, seconds: Floats) -> Ints:
    """Each moment's month, weekday or hour, counted from 0."""
    if cycle == "month":
        return _months_since_1970(seconds) % 12
    whole = np.floor(seconds).astype(np.int64)
    return (whole // dates.DAY + 3) % 7 if cycle == "weekday" else whole % dates.DAY // 3600


def _months_since_1970(seconds: Floats) -> Ints:
    return np.floor(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)


def holds_dates(column: Column) -> bool:
    """Whether it is written as dates are, or is named like one. Unix time is neither."""
    if column.is_numbers:
        if suggests_date(column.name) and column.numbers.min() > 10_000:
            return True
        # A spreadsheet's count of days, from 1982 to 2064.
        if column.name.casefold() == "day" and 30_000 < column.numbers.min() < column.numbers.max() < 60_000:
            return True
        return column.is_integer and column.number_count >= 10 and all(map(dates.is_yyyymmdd, column.sample))
    texts = column.sample_texts
    return sum(map(dates.is_date, texts)) >= 0.8 * len(texts) > 0
