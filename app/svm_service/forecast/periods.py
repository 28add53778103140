"""The step of a table's time column. Its periods are numbered, so that a series is an array."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from svm_service.cells.dates import DAY, iso_text
from svm_service.svm.arrays import Floats, Ints

HOUR = DAY // 24
WEEK = 7 * DAY
_MONTH = 365.25 * DAY / 12
_NAMES = {WEEK: "week", DAY: "day", HOUR: "hour", 60: "minute", 1: "second"}
_MONTH_NAMES = {12: "year", 3: "quarter", 1: "month"}
_JITTER = 0.1  # of a step, by which a reading may be early or late
_REGULAR = 0.8  # the share of gaps that must be whole steps
LEAST_WEEKS = 4  # without a row, before a time of the week counts as closed
_LONGEST_SEASON = 2100  # a week of five minutes


@dataclass(frozen=True)
class Periods:
    unit: Literal["number", "second", "month"]
    step: float
    origin: float  # where period 0 lies, in the unit
    day: int = 1  # of the month, on which a period is dated. 31 is the last.
    # The steps of a week that are periods, if some never have a row, as on Sundays or at night. Else it is empty.
    open_steps: tuple[int, ...] = ()

    def steps(self, times: Floats) -> Ints:
        if self.unit == "month":
            return (_months(times) - int(self.origin)) // int(self.step)
        return np.asarray(np.rint((times - self.origin) / self.step).astype(np.int64))

    def number(self, times: Floats) -> Ints:
        """A time that is closed falls into the next period."""
        if not self.open_steps:
            return self.steps(times)
        weeks, within = np.divmod(self.steps(times), self._steps_a_week)
        return np.asarray(weeks * len(self.open_steps) + np.searchsorted(self.open_steps, within))

    def times(self, numbers: Ints) -> Floats:
        if self.open_steps:
            weeks, within = np.divmod(numbers, len(self.open_steps))
            numbers = weeks * self._steps_a_week + np.take(self.open_steps, within)
        if self.unit != "month":
            return self.origin + self.step * numbers
        months = (int(self.origin) + int(self.step) * numbers).astype("datetime64[M]")
        days = np.minimum(months.astype("datetime64[D]") + (self.day - 1), (months + 1).astype("datetime64[D]") - 1)
        return np.asarray(days.astype(float) * DAY)

    def shown(self, number: int) -> str | int | float:
        time = float(self.times(np.array([number]))[0])
        if self.unit == "number":
            return int(time) if time.is_integer() else float(f"{time:.10g}")
        text = iso_text(time)
        return f"{text}T00:00:00" if self.unit == "second" and self.step < DAY and "T" not in text else text

    @property
    def _steps_a_week(self) -> int:
        return round(WEEK / self.step)

    @property
    def a_week(self) -> int:
        """How many periods it has, or 0 if they do not divide it."""
        divides = self.unit == "second" and self.step < WEEK and not WEEK % self.step
        return (len(self.open_steps) or self._steps_a_week) * divides

    @property
    def name(self) -> str:
        if self.unit == "number":
            return f"{self.step:.6g}"
        names = _MONTH_NAMES if self.unit == "month" else _NAMES
        size = next(size for size in names if self.step % size == 0)
        return f"1 {names[size]}" if self.step == size else f"{self.step / size:g} {names[size]}s"

    @property
    def a_year(self) -> float:
        """How many periods it has, or 0 if the time is a plain number."""
        if self.unit != "second":
            return 12 / self.step * (self.unit == "month")
        return 12 * _MONTH / self.step * (len(self.open_steps) / self._steps_a_week if self.open_steps else 1)

    @property
    def seasons(self) -> list[int]:
        """Those that the calendar suggests, shortest first. Beside a week, a year is left to the calendar's terms."""
        if self.unit != "second" or self.step >= WEEK:
            return [round(self.a_year)] * (self.a_year >= 2)
        lengths = [HOUR / self.step * (self.step < 300), DAY / self.step, WEEK / self.step]
        if self.open_steps:
            days = np.unique((self.origin + self.step * np.array(self.open_steps)) // DAY % 7)
            lengths[1:] = len(self.open_steps) / len(days), len(self.open_steps)
        return [int(length) for length in lengths if length % 1 == 0 and 2 <= length <= _LONGEST_SEASON][-2:]


def _months(seconds: Floats) -> Ints:
    return np.asarray((seconds // DAY).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64))


def find_periods(times: Floats, gaps: Floats, are_dates: bool) -> tuple[Periods, bool]:
    """With whether the rows keep a step. If not, they are events such as sales, and a period gathers them.

    `times` are the distinct ones in order, and `gaps` lie between the neighbouring times of single series.
    """
    if not are_dates:
        return _numbered(times, gaps), True
    if np.quantile(gaps, 0.1) >= 0.85 * _MONTH and not (gaps % WEEK == 0).all():
        return _monthly(times, gaps), True
    usual = float(np.quantile(gaps, 0.25, method="lower"))
    size = next((size for size in _NAMES if abs(usual / size - max(1, round(usual / size))) <= _JITTER), 1)
    step = size * max(1, round(usual / size))
    # A series with many empty periods has few gaps of one step.
    for finer in (step, WEEK, DAY, HOUR):
        is_whole = np.abs(gaps / finer - np.rint(gaps / finer).clip(min=1)) <= _JITTER
        if finer <= step and is_whole.mean() >= _REGULAR and np.mean(gaps < 1.5 * finer) >= _JITTER:
            offset = float(_commonest(np.rint(times % finer / min(finer, 60)))) * min(finer, 60)
            return _with_open_steps(Periods("second", finer, offset), times), True
    step = DAY if np.ptp(times) >= LEAST_WEEKS * WEEK else HOUR
    return _with_open_steps(Periods("second", step, 0.0), times // step * step), False


def _numbered(times: Floats, gaps: Floats) -> Periods:
    step = float(np.quantile(gaps, 0.25, method="lower"))
    if (times % 1 == 0).all():
        step = float(np.gcd.reduce(gaps.astype(np.int64)))
    else:  # such as 2001.083, which is rounded
        step = float(gaps.sum() / np.rint(gaps / step).clip(min=1).sum())
    return Periods("number", step, float(times[-1]))


def _monthly(times: Floats, gaps: Floats) -> Periods:
    months = _months(times)
    days = (times // DAY).astype(np.int64) - months.astype("datetime64[M]").astype("datetime64[D]").astype(int) + 1
    are_last = np.mean(_months(times + DAY) > months) > 0.5
    step = int(np.gcd.reduce(np.rint(gaps / _MONTH).astype(np.int64).clip(min=1)))
    return Periods("month", step, int(_commonest(months % step)), 31 if are_last else int(_commonest(days)))


def _with_open_steps(periods: Periods, times: Floats) -> Periods:
    if not periods.a_week or np.ptp(times) < LEAST_WEEKS * WEEK:
        return periods
    steps_a_week = periods.a_week
    used, counts = np.unique(np.unique(periods.steps(times)) % steps_a_week, return_counts=True)
    is_closed_by_rule = len(used) < steps_a_week and np.median(counts) >= LEAST_WEEKS
    return replace(periods, open_steps=tuple(used.tolist())) if is_closed_by_rule else periods


def _commonest(values: Floats | Ints) -> float:
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[counts.argmax()])
