"""From observations to a history: one value for each period, and a sentence on all that this took."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from svm_service.cells.dates import DAY
from svm_service.cells.names import suggests_level, suggests_total
from svm_service.errors import counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.forecast.history import History
from svm_service.forecast.oddities import ends_unfinished, refuse_dotted_periods, refuse_stray_end
from svm_service.forecast.periods import HOUR, LEAST_WEEKS, WEEK, Periods, find_periods
from svm_service.forecast.reading import Chunk, Observations
from svm_service.schemas import Notice
from svm_service.svm.arrays import Flags, Ints

_SERIES_FOR_STEP = 200
_MAX_PERIODS_A_ROW = 50
_FEW_PERIODS = 5_000_000
_SHARED_END = 0.6  # the share of series that must reach the table's end, for the others to count as ended
_SMALL_COUNT = 3
_MOSTLY_MISSING = 0.3
_COMMON_REPEATS = 0.05
_NEVER = 2**60


@dataclass(frozen=True)
class Habits:
    """How the training table was kept. A later file is taken to be kept alike."""

    holds_events: bool  # whether its rows keep no step
    omits_zeros: bool
    shares_end: bool = True  # or else each series has an end of its own
    repeats: Literal["sum", "mean"] | None = None  # what the rows of one period come to


def periods_of(found: Observations, time: str, are_dates: bool) -> tuple[Periods, Habits]:
    pairs = []
    for chunk in found.chunks:
        rows = chunk.series % (1 + len(found.keys) // _SERIES_FOR_STEP) == 0
        pairs.append(chunk.series[rows] + 1j * chunk.times[chunk.time_codes[rows]])  # which sorts as a pair
    ordered = np.unique(np.concatenate(pairs))
    gaps = np.diff(ordered.imag)[np.diff(ordered.real) == 0]
    if not len(gaps):
        raise Errors.no_rows(f"No series has two different times in {time!r}. Check `time` and `series`.", [time])
    times = np.unique(np.concatenate([chunk.times for chunk in found.chunks]))
    if not are_dates:
        refuse_dotted_periods(times, time)
    periods, keeps_step = find_periods(times, gaps, are_dates)
    return periods, Habits(not keeps_step, not any((chunk.values == 0).any() for chunk in found.chunks))


class Gathering:
    """With `earlier`, the observations go on from a model's own history, and replace it where they overlap."""

    def __init__(
        self, found: Observations, periods: Periods, habits: Habits, target: str, horizon: int, earlier: History | None
    ) -> None:
        self.habits = habits
        self.notices: list[Notice] = []
        self._found = found
        self.periods = periods
        self._target = target
        self._earlier = earlier
        refuse_stray_end(found, periods, earlier)
        self._survey()
        self.keys = [key for key, has_values in zip(found.keys, self._has_values, strict=True) if has_values]
        self.history = self._empty_history(horizon)
        self._fill()

    def _numbers(self, chunk: Chunk) -> Ints:
        return np.asarray(self.periods.number(chunk.times)[chunk.time_codes])

    def _named(self, series: Flags | Ints) -> str:
        return quoted([", ".join(self.keys[k]) for k in np.arange(len(self.keys))[series]], 5)

    def _survey(self) -> None:
        count = len(self._found.keys)
        firsts, lasts = np.full(count, _NEVER), np.full(count, -_NEVER)
        rows, least, self._are_counts = np.zeros(count, np.int64), np.full(count, np.inf), True
        for chunk in self._found.chunks:
            has_value = ~np.isnan(chunk.values)
            series, numbers, values = chunk.series[has_value], self._numbers(chunk)[has_value], chunk.values[has_value]
            np.minimum.at(firsts, series, numbers)
            np.maximum.at(lasts, series, numbers)
            np.minimum.at(least, series, values)
            rows += np.bincount(series, minlength=count)
            self._are_counts &= bool(((values == np.rint(values)) & (values >= 0)).all())
        is_sent = rows > 0
        if earlier := self._earlier:
            old = slice(len(earlier.lengths))
            firsts[old] = np.minimum(firsts[old], earlier.firsts)
            lasts[old] = np.maximum(lasts[old], earlier.firsts + earlier.lengths - 1)
            rows[old] += earlier.lengths
        kept = self._has_values = rows > 0
        if not kept.any():
            raise Errors.no_labels(f"No row has a number in {self._target!r}.", [self._target])
        if empty := [", ".join(self._found.keys[k]) for k in np.flatnonzero(~kept)]:
            message = f"No forecast is made for {quoted(empty, 5)}, with no value of {self._target!r}."
            self.notices.append(Warnings.series_left_out(message))
        self._new_numbers = np.where(kept, np.cumsum(kept) - 1, -1)
        self._firsts, self._lasts, self._rows = firsts[kept], lasts[kept], rows[kept]
        self._least, self._is_sent = least[kept], is_sent[kept]

    def _empty_history(self, horizon: int) -> History:
        firsts, lasts = self._firsts, self._lasts
        spacing = ((lasts - firsts + 1) / self._rows).clip(min=1)
        a_week = WEEK / self.periods.step if self.periods.unit == "second" else 0
        end = lasts[self._is_sent].max(initial=lasts.min())
        is_live = end - lasts <= np.maximum(3 + 8 * (spacing - 1), a_week)
        is_settled = np.ones(len(lasts), bool)
        if self._earlier is None:
            self.habits = replace(self.habits, shares_end=bool(is_live.mean() >= _SHARED_END))
        else:
            was_live = np.pad(self._earlier.is_live, (0, len(lasts) - len(self._earlier.is_live)))
            # A table without zeros lacks the series that had nothing else. Otherwise a series that is absent waits.
            is_whole = self.habits.omits_zeros and self._is_sent.sum() >= _SHARED_END * was_live.sum()
            is_settled = self._is_sent | (was_live & is_whole & (self._least[self._is_sent].min(initial=9) <= 1))
            is_live = self._is_sent | was_live
            if self._is_sent.any() and (waiting := is_live & ~is_settled).any():
                message = f"The file has no values for {self._named(waiting)}, so there the origin has not moved."
                self.notices.append(Warnings.series_behind(message))
        if self.habits.shares_end:
            lasts = np.where(is_live & is_settled, np.maximum(lasts, end), lasts)
        else:
            is_live = np.ones(len(lasts), bool)
        lengths = lasts - firsts + 1
        if lengths.sum() > min(_MAX_PERIODS_A_ROW * self._rows.sum(), 4 * self._rows.sum() + 10**8) + _FEW_PERIODS:
            span = " to ".join(str(self.periods.shown(number)) for number in (firsts.min(), lasts.max()))
            raise Errors.bad_time(f"The times run from {span}, and nearly every step of {self.periods.name} is empty.")
        constants = self._found.constants[self._has_values]
        if self._earlier is not None:
            constants[: len(self._earlier.constants)] = self._earlier.constants
        history = History.empty(horizon, firsts, lengths, is_live, self._found.chunks[0].known.shape[1], constants)
        if not is_live.all() and self._earlier is None:
            count = np.count_nonzero(~is_live)
            message = f"{count:,} series ended before the others, so they are not forecast: {self._named(~is_live)}."
            self.notices.append(Warnings.series_left_out(message))
        return history

    def _places(self, chunk: Chunk) -> tuple[Ints, Ints]:
        """The rows that fall within their series or its horizon, and where."""
        history = self.history
        series = self._new_numbers[chunk.series]
        within = self._numbers(chunk) - history.firsts[series]
        rows = np.flatnonzero((series >= 0) & (within >= 0) & (within < history.lengths[series] + history.horizon))
        return rows, (history.starts[series] + within)[rows]

    def _fill(self) -> None:
        history = self.history
        counts = np.zeros(len(history.values), np.int32)
        for chunk in self._found.chunks:
            rows, places = self._places(chunk)
            history.known[places] = chunk.known[rows]
            has_value = ~np.isnan(chunk.values[rows])
            history.has_row[places] = True
            np.add.at(history.values, places[has_value], chunk.values[rows[has_value]])
            np.add.at(counts, places[has_value], np.int32(1))
        history.is_observed[:] = counts > 0
        self._refuse_two_plans()
        if counts.max() > 1:
            self._settle_repeats(counts)
        is_old = self._add_earlier()
        self._fill_zeros(history.has_row & ~self._was_planned | is_old)
        self._fill_closed_times()
        self.gaps = int((history.gaps - self._earlier_gaps).clip(min=0).sum())

    def _add_earlier(self) -> Flags:
        history, earlier = self.history, self._earlier
        is_old = np.zeros(len(history.values), bool)
        self._earlier_gaps = np.zeros(len(history.lengths), np.int64)
        self._was_planned = is_old.copy()  # a future row of the training table says nothing of what came
        if earlier is None:
            return is_old
        count = len(earlier.lengths)
        shifts = history.starts[:count] + earlier.firsts - history.firsts[:count] - earlier.starts
        places = np.arange(len(earlier.values)) + np.repeat(shifts, earlier.lengths + earlier.horizon)
        is_old[places] = True
        is_old[places[earlier.ahead(earlier.ends)]] = False
        is_kept = ~history.is_observed[places]
        history.values[places[is_kept]] = earlier.values[is_kept]
        history.is_observed[places] |= earlier.is_observed
        history.known[places] = np.where(np.isnan(history.known[places]), earlier.known, history.known[places])
        self._was_planned[places] = earlier.has_row & ~history.has_row[places]
        history.has_row[places] |= earlier.has_row
        self._earlier_gaps[:count] = earlier.gaps
        return is_old

    def _fill_zeros(self, is_exempt: Flags) -> None:
        """A table of sales often has no row for a period with none."""
        history = self.history
        if not self.habits.omits_zeros or self._least.min() < 0:
            return
        gaps = history.gaps
        is_total = self.habits.repeats == "sum" or suggests_total(self._target)
        are_zeros = (self._least <= _SMALL_COUNT) & self._are_counts & (not suggests_level(self._target))
        are_zeros |= is_total & (self.habits.holds_events | (gaps > _MOSTLY_MISSING * history.lengths))
        are_zeros |= ~self._is_sent
        filled = 0
        for span in map(history.of, np.flatnonzero(are_zeros & (gaps > 0)).tolist()):
            is_zero = ~(history.is_observed[span] | is_exempt[span])
            history.is_observed[span] |= is_zero
            filled += int(is_zero.sum())
        if filled:
            message = f"Took {counted(filled, 'period')} with no row for 0, since the table never says 0 itself."
            self.notices.append(Warnings.periods_filled(message, [self._target]))

    def _fill_closed_times(self) -> None:
        """A shop that is closed on Sundays has no rows for them, beside others that have."""
        history, week = self.history, self.periods.a_week
        is_total = suggests_total(self._target) or (self._are_counts and not suggests_level(self._target))
        if not (week and is_total):
            return
        filled = np.zeros(len(history.lengths), np.int64)
        for series in np.flatnonzero((history.gaps > 0) & (history.lengths >= LEAST_WEEKS * week)).tolist():
            span = history.of(series)
            phases = np.arange(history.lengths[series]) % week
            is_closed = np.bincount(phases, (history.values[span] != 0) & history.is_observed[span]) == 0
            is_zero = is_closed[phases] & ~history.is_observed[span]
            history.values[span][is_zero] = 0
            history.is_observed[span] |= is_zero
            filled[series] = is_zero.sum()
        if filled.any():
            message = (
                f"Took {counted(int(filled.sum()), 'period')} with no row for 0, at times of the week when their "
                "series never has more."
            )
            self.notices.append(Warnings.periods_filled(message, [self._target]))

    def _refuse_two_plans(self) -> None:
        history = self.history
        for chunk in self._found.chunks if history.known.shape[1] else ():
            rows, places = self._places(chunk)
            is_same = np.isclose(history.known[places], chunk.known[rows], rtol=0, atol=0, equal_nan=True).all(axis=1)
            if len(lost := rows[~is_same & ~history.is_observed[places]]):
                line = self._found.line_name(chunk.lines[lost[0]])
                detail = f"{line} and a later row are for the same series and period, but their `known` values differ."
                raise Errors.ambiguous_period(detail, options=["known"])

    def _settle_repeats(self, counts: Ints) -> None:
        history = self.history
        repeated = np.flatnonzero(counts > 1)
        highest = np.full(len(counts), -np.inf, np.float32)
        for chunk in self._found.chunks:
            rows, places = self._places(chunk)
            np.fmax.at(highest, places, chunk.values[rows].astype(np.float32))
        means = history.values[repeated] / counts[repeated]
        differing = repeated[~np.isclose(highest[repeated], means, rtol=1e-6, atol=0)]
        are_alike = np.ptp(highest[history.is_observed]) == 0  # as when each row counts 1
        rule = self.habits.repeats
        if not rule and (len(differing) or are_alike or self.habits.holds_events):
            rule = self._rule_for(differing if len(differing) else repeated)
        if rule != "sum":
            history.values[repeated] = means
        done = {"sum": "added up", "mean": "averaged", None: "equal, so each was taken once"}[rule]
        message = f"{counted(len(repeated), 'period')} had several rows. Their {self._target!r} were {done}."
        self.notices.append(Warnings.rows_combined(message, [self._target]))

    def _rule_for(self, places: Ints) -> Literal["sum", "mean"]:
        history = self.history
        series = np.searchsorted(history.starts, places, side="right") - 1
        numbers = history.firsts[series] + places - history.starts[series]
        times = self.periods.times(numbers)
        is_sunday_night = (times // DAY % 7 == 3) & (times % DAY < 4 * HOUR)
        if self.periods.unit == "second" and self.periods.step < DAY and is_sunday_night.all():
            return "mean"  # summer time has ended, and an hour came twice
        observed = np.count_nonzero(history.is_observed)
        is_sparse = observed < (1 - _MOSTLY_MISSING) * history.lengths.sum() and self._earlier is None
        is_usual = self.habits.holds_events or is_sparse or len(places) >= max(3, _COMMON_REPEATS * observed)
        is_level = suggests_level(self._target)
        if is_usual and (is_level or suggests_total(self._target) or self._are_counts):
            self.habits = replace(self.habits, repeats="mean" if is_level else "sum")
            return "mean" if is_level else "sum"
        lines = []
        for chunk in self._found.chunks:
            rows, own = self._places(chunk)
            lines += [self._found.line_name(chunk.lines[row]) for row in rows[own == places[0]][:3]]
        of_series = f" of {self._named(series[:1])}" * bool(self.keys[0])
        raise Errors.ambiguous_period(
            f"{' and '.join(lines[:3])} are all in the period {self.periods.shown(numbers[0])}{of_series}, with "
            f"different {self._target!r}, as in {counted(len(places), 'period')} in all. They could add up, or one "
            "could correct another. Leave one row for each period, or name in `series` what tells them apart. "
            "If many periods are like this, put the word total, or mean, in the column's name.",
            [self._target],
        )

    def filled(self, season: int) -> History:
        self.history.fill_gaps(season)
        if self.gaps:
            source = "a season earlier" if season > 1 else "before"
            message = f"Filled {counted(self.gaps, 'period')} that had no value with the value {source}."
            self.notices.append(Warnings.periods_filled(message, [self._target]))
        if self.habits.shares_end and not suggests_level(self._target):
            self._replace_unfinished(season)
        return self.history

    def _replace_unfinished(self, season: int) -> None:
        """If the fall is real, the next period will show it, and then both count."""
        history = self.history
        if ends_unfinished(history, season):
            history.is_observed[history.ahead(history.ends)[:, 0] - 1] = False
            history.fill_gaps(season)
            last = self.periods.shown(int((history.firsts + history.lengths).max()) - 1)
            message = (
                f"The last period, {last}, is far below the earlier ones, as an unfinished one is. So it counts as "
                "missing. To have it forecast, leave its rows out."
            )
            self.notices.append(Warnings.periods_filled(message, [self._target]))
