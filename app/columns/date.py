"""The date kind: a trend, and a term for each month, weekday and hour if they vary."""

import math
from typing import Any, ClassVar, Literal, Self

import numpy as np

from app.arrays import Entries, Flags, Floats, Ints
from app.cells import dates
from app.cells.batch import Cell, DateOrder, Style, shown, text_of
from app.cells.gaps import is_number_gap
from app.cells.name_hints import suggests_date
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.columns.column import Column
from app.columns.feature import BadCell, Feature, FitContext, widened_range
from app.columns.number import scaling
from app.errors import counted, quoted
from app.schemas import Notice

_CYCLES = {
    "month": ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"],
    "weekday": ["Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun"],
    "hour": [str(hour) for hour in range(24)],
}
_MOST_WORDS = 100
_ASK_FOR_ORDER = "Give date_order=dmy or date_order=mdy"


class Date(Feature):
    option: ClassVar[str | None] = "dates"
    fitting_options: ClassVar[tuple[str, ...]] = ("scale", "date_order")
    opt_in_name: ClassVar[str | None] = "date"
    unseen_noun: ClassVar[str] = "dates far from those of training"

    type: Literal["date"] = "date"
    order: DateOrder | None
    fill: float
    low: float
    high: float
    centre: float
    spread: float
    cycles: list[Literal["month", "weekday", "hour"]]
    gap_words: list[str] | None  # stray words that were gaps in training; None means that any word is
    has_trend: bool = True  # without one, its term is always 0
    is_held: bool = False  # whether dates are clamped to the training range; see `for_kernel`

    @classmethod
    def recognises(cls, column: Column) -> bool:
        if column.is_numbers:
            if suggests_date(column.name) and column.numbers.min() > 10_000:
                return True
            return column.is_integer and column.number_count >= 10 and all(map(dates.is_yyyymmdd, column.sample))
        texts = column.sample_texts
        return sum(map(dates.is_date, texts)) >= 0.8 * len(texts) > 0

    @classmethod
    def fit(cls, column: Column, context: FitContext) -> Self:
        all_seconds, order, words = read_dates(column)
        values = all_seconds[context.rows]
        known = values[~np.isnan(values)]
        fill = float(np.sort(known)[len(known) // 2]) if len(known) else 0.0
        values[np.isnan(values)] = fill
        centre, spread = scaling(values, context.weights, "minmax" if context.scale == "minmax" else "standard")
        cycles = [cycle for cycle in _CYCLES if np.ptp(_phase_in(cycle, values))]
        # A row is not an anomaly for being later, nor for being in a month that training did not reach.
        if context.detects_novelty and "month" in cycles and len(np.unique(_phase_in("month", values))) < 12:
            cycles.remove("month")
        return cls(
            name=column.name,
            position=column.position,
            has_gaps=bool(np.isnan(all_seconds).any()),
            order=order,
            fill=fill,
            low=values.min(),
            high=values.max(),
            centre=centre,
            spread=max(spread, 1.0) if np.ptp(values) else dates.DAY,
            cycles=cycles,
            has_trend=not context.detects_novelty,
            gap_words=words if len(words) <= _MOST_WORDS else None,
        )

    @classmethod
    def reading_notices(cls, column: Column) -> list[Notice]:
        _, order, words = read_dates(column)
        notices = []
        if words:
            others = f"{counted(len(words), 'other value')}: {quoted(words, 3)}"
            message = f"{column.name!r} holds dates, and {others}. Each counts as a gap."
            notices.append(Warnings.stray_text(message, columns=[column.name]))
        if order and not column.style.date_order:
            first = "day" if order == "dmy" else "month"
            message = f"{column.name!r}: read dates with the {first} first. Give `date_order` to change that."
            notices.append(Warnings.date_order_guessed(message, columns=[column.name]))
        return notices

    def read(self, cells: list[Cell], style: Style) -> list[float | BadCell]:
        order = style.date_order or self.order
        if order is None and len(votes := dates.orders_in(cells)) == 1:
            (order,) = votes
        return [self._read(cell, order) for cell in cells]

    def _read(self, cell: Cell, order: DateOrder | None) -> float | BadCell:
        text = text_of(cell)
        try:
            return math.nan if is_number_gap(text) else dates.parse(cell, order)
        except dates.OrderUnknown:
            return BadCell(Errors.ambiguous_date, f"is {shown(cell)}, which reads two ways. {_ASK_FOR_ORDER}")
        except (ValueError, OverflowError):
            if self.gap_words is None or text in self.gap_words:
                return math.nan
            how = f" in the order {order} (`date_order`)" if dates.orders_in([cell]) and order else ""
            return BadCell(Errors.not_a_date, f"must be a date{how}, not {shown(cell)}")

    def for_kernel(self) -> Self:
        """A copy that clamps dates to the training range, because a kernel cannot extrapolate to future dates."""
        return self.model_copy(update={"is_held": True})

    def encode(self, values: Floats, cells: Any) -> Entries:
        values = np.where(np.isnan(values), self.fill, values)
        columns: list[Ints] = [np.zeros(len(values), dtype=np.intp)]
        clamped = values.clip(self.low, self.high) if self.is_held else values
        start = 1
        for cycle in self.cycles:
            phases = _phase_in(cycle, values)
            if cycle == "month" and self.is_held:
                phases = np.where(self._is_month_in_training(phases), phases, _phase_in(cycle, clamped))
            columns.append(start + phases)
            start += len(_CYCLES[cycle])
        trend = (clamped - self.centre) / self.spread * self.has_trend
        terms = np.append(trend, np.ones(len(values) * len(self.cycles)))
        return Entries(np.tile(np.arange(len(values)), len(columns)), np.concatenate(columns), terms)

    def _is_month_in_training(self, months: Ints) -> Flags:
        first, last = _months_since_1970(np.array([self.low, self.high]))
        return np.asarray((months - first) % 12 <= last - first)

    @property
    def terms(self) -> list[str]:
        cyclic = [f"{self.name}:{cycle}={phase}" for cycle in self.cycles for phase in _CYCLES[cycle]]
        return [f"{self.name}:days", *cyclic]

    @property
    def term_scaling(self) -> tuple[Floats, Floats]:
        centres, spreads = super().term_scaling
        centres[0] = self.centre / dates.DAY
        spreads[0] = self.spread / dates.DAY
        return centres, spreads

    @property
    def usual_range(self) -> tuple[float, float]:
        return widened_range(self.low, self.high) if self.has_trend else super().usual_range

    def filling(self) -> str:
        return f"the training median, {dates.iso_text(self.fill)}"

    def unusual_notice(self, count: int, first: float, cells: list[str]) -> Notice:
        known = f"{dates.iso_text(self.low)} to {dates.iso_text(self.high)}"
        message = f"{self.name!r} is {quoted(cells, 1)}, far outside its training range of {known}."
        return Warnings.out_of_range(message, columns=[self.name])

    def drift_values(self, values: Floats, cells: Any) -> Floats:
        """0 for a date in the usual range, -inf (unseen) for one outside it, and NaN for a gap.

        The dates themselves would always show drift: time moves on, and a day of traffic holds one weekday.
        """
        low, high = self.usual_range
        return np.where((values < low) | (values > high), -np.inf, values * 0)

    @property
    def drift_names(self) -> list[str]:
        return ["dates near those of training"]

    def json_schema(self) -> tuple[dict[str, Any], Cell]:
        known = f"A date, from {dates.iso_text(self.low)} to {dates.iso_text(self.high)} in training."
        return {"type": "string", "description": known}, dates.iso_text(self.fill)


def read_dates(column: Column) -> tuple[Floats, DateOrder | None, list[str]]:
    """Each row's seconds since 1970, the column's order of day and month, and its texts that are not dates."""
    cells = column.cells
    order = column.style.date_order
    if order is None and (votes := dates.orders_in(cells.values)):
        order, most = votes.most_common(1)[0]
        if votes.total() - most > 0.1 * most:
            detail = f"{column.name!r} has dates with the day first and others with the month first. Use one order."
            raise Errors.ambiguous_date(detail, columns=[column.name])
    values = np.full(len(cells.values), np.nan)
    words = []
    for code, cell in enumerate(cells.values):
        try:
            if not is_number_gap(text_of(cell)):
                values[code] = dates.parse(cell, order)
        except dates.OrderUnknown:
            location = column.batch.location(int((cells.codes == code).argmax()))
            detail = f"{location}: {column.name!r} is {shown(cell)}, and no date there shows which number is the day."
            raise Errors.ambiguous_date(f"{detail} {_ASK_FOR_ORDER}.", columns=[column.name]) from None
        except (ValueError, OverflowError):
            words.append(text_of(cell))
    if len(words) > max(1, int(np.isfinite(values).sum())) or np.isnan(values).all():
        raise Errors.not_a_date(
            f"{column.name!r} must hold dates, but it has {quoted(words or [''], 3)}.", columns=[column.name]
        )
    return values[cells.codes], order, words


def _phase_in(cycle: str, seconds: Floats) -> Ints:
    """Each moment's month, weekday or hour, counted from 0."""
    if cycle == "month":
        return _months_since_1970(seconds) % 12
    whole = np.floor(seconds).astype(np.int64)
    return (whole // dates.DAY + 3) % 7 if cycle == "weekday" else whole % dates.DAY // 3600


def _months_since_1970(seconds: Floats) -> Ints:
    return np.floor(seconds).astype(np.int64).astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
