"""All series in one array. After its last value, each has empty places for the horizon."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from svm_service.svm.arrays import Flags, Floats, Ints

_MAX_FOUND_SEASON = 400
_SAMPLED_SERIES = 300
_LEAST_CORRELATION = 0.1
_CLEARLY_BETTER = 0.9


class Origins(NamedTuple):
    """Points from which to forecast: a series, and how many of its periods have passed."""

    series: Ints
    lengths: Ints

    def take(self, some: Ints | Flags | slice) -> "Origins":
        return Origins(self.series[some], self.lengths[some])


@dataclass(frozen=True)
class History:
    horizon: int
    firsts: Ints  # the number of each series' first period
    lengths: Ints
    is_live: Flags  # a series that has ended is learned from, and not forecast
    values: Floats
    is_observed: Flags  # and not filled in, or still to come
    has_row: Flags
    known: Floats  # places x columns, as `Encoder.read` gives them
    constants: Floats  # series x columns, likewise

    @classmethod
    def empty(
        cls, horizon: int, firsts: Ints, lengths: Ints, is_live: Flags, known_count: int, constants: Floats
    ) -> Self:
        size = int(lengths.sum()) + horizon * len(lengths)
        known: Any = np.full((size, known_count), np.nan, np.float32)
        is_observed, has_row = np.zeros((2, size), bool)
        return cls(horizon, firsts, lengths, is_live, np.zeros(size), is_observed, has_row, known, constants)

    @cached_property
    def starts(self) -> Ints:
        return np.asarray(np.cumsum(self.lengths + self.horizon) - self.lengths - self.horizon)

    @property
    def ends(self) -> Origins:
        return Origins(np.arange(len(self.lengths)), self.lengths).take(self.is_live)

    @property
    def typical_length(self) -> int:
        """Of the series that a random period belongs to, so that many new ones do not hide the seasons of the old."""
        ordered = np.sort(self.lengths)
        return int(ordered[np.searchsorted(np.cumsum(ordered), ordered.sum() / 2)])

    @property
    def gaps(self) -> Ints:
        """How many periods of each series were not observed."""
        observed = [np.count_nonzero(self.is_observed[self.of(k)]) for k in range(len(self.lengths))]
        return self.lengths - np.array(observed, np.int64)

    def of(self, series: int) -> slice:
        return slice(self.starts[series], self.starts[series] + self.lengths[series])

    def ahead(self, origins: Origins) -> Ints:
        """Origins x steps of places."""
        return np.asarray((self.starts[origins.series] + origins.lengths)[:, None] + np.arange(self.horizon))

    def behind(self, origins: Origins, lags: Ints) -> tuple[Floats, Flags]:
        """The values so many periods before each origin, where 1 is the last, and whether the series had begun."""
        within = origins.lengths[:, None] - lags
        return self.values[self.starts[origins.series, None] + within.clip(min=0)], within >= 0

    def truth(self, origins: Origins, limits: Ints | None = None) -> Floats:
        """What followed, with NaN for what was not observed within the first `limits` periods of its series."""
        places = self.ahead(origins)
        ends = (self.starts + (self.lengths if limits is None else limits))[origins.series, None]
        return np.where(self.is_observed[places] & (places < ends), self.values[places], np.nan)

    def tails(self, most: int) -> "History":
        """The last periods of each series."""
        lengths = self.lengths.clip(max=most)
        skipped = self.lengths - lengths
        kept = np.column_stack([skipped, lengths + self.horizon]).ravel()
        is_kept = np.repeat(np.tile([False, True], len(lengths)), kept)
        return replace(
            self,
            firsts=self.firsts + skipped,
            lengths=lengths,
            values=self.values[is_kept],
            is_observed=self.is_observed[is_kept],
            has_row=self.has_row[is_kept],
            known=self.known[is_kept],
        )

    def fill_gaps(self, season: int) -> None:
        """With the value a season earlier. Nothing later is used, or backtests would flatter."""
        for series in np.flatnonzero(self.gaps).tolist():
            values, is_observed = self.values[self.of(series)], self.is_observed[self.of(series)]
            edges = np.flatnonzero(np.diff(is_observed, prepend=True, append=True))
            for start, end in edges.reshape(-1, 2).tolist():
                cycle = values[start - season : start] if start >= season else values[max(start - 1, 0) : start]
                values[start:end] = np.resize(cycle, end - start)

    def naive_errors(self, season: int, series: Ints) -> Floats:
        """For each of the series, the mean absolute change over a season, which is the unit of MASE."""
        errors = np.zeros(len(series))
        for place, values in enumerate(self.values[self.of(number)] for number in series):
            lag = season if len(values) > season + 1 else 1
            errors[place] = np.abs(values[lag:] - values[:-lag]).sum() / max(len(values) - lag, 1)
        return errors


def find_seasons(history: History, suggested: list[int]) -> list[int]:
    """Those of the calendar that the series are long enough for, or else those that their autocorrelation shows."""
    if suggested:
        return [season for season in suggested if history.typical_length >= 1.25 * season + 2]
    most = min(history.typical_length // 3, _MAX_FOUND_SEASON)
    sums, counts = np.zeros((2, most + 2))
    for series in range(0, len(history.lengths), 1 + len(history.lengths) // _SAMPLED_SERIES):
        changes = np.diff(history.values[history.of(series)][-20 * most :])
        if len(changes) > 4 and changes.std():
            changes = (changes - changes.mean()) / changes.std()
            products = np.fft.irfft(np.abs(np.fft.rfft(changes, 2 * len(changes))) ** 2)[: len(changes)][: most + 2]
            sums[: len(products)] += products
            counts[: len(products)] += len(changes) - np.arange(len(products))
    correlations = sums / counts.clip(min=1)
    lags = np.arange(2, most + 1)
    is_peak = (correlations[lags] > correlations[lags - 1]) & (correlations[lags] >= correlations[lags + 1])
    peaks = lags[is_peak & (correlations[lags] > _LEAST_CORRELATION + 3 / np.sqrt(counts[lags].clip(min=1)))]
    if not len(peaks):
        return []
    first = int(peaks[correlations[peaks] >= 0.6 * correlations[peaks].max()][0])
    errors = {lag: _relative_error(history, lag) for lag in range(first, most + 1, first)[:31]}
    best = min(errors, key=errors.__getitem__)
    return [first, best] if errors[best] < _CLEARLY_BETTER * errors[first] else [first]


def _relative_error(history: History, season: int) -> float:
    some = np.arange(0, len(history.lengths), 1 + len(history.lengths) // _SAMPLED_SERIES)
    with np.errstate(all="ignore"):
        ratios = history.naive_errors(season, some) / history.naive_errors(1, some)
    return float(ratios[np.isfinite(ratios)].mean()) if np.isfinite(ratios).any() else 1.0


def naive_season(history: History, seasons: list[int]) -> int:
    """That of the seasonal naive forecast: of two seasons, the one that it does better with."""
    return min(seasons or [1], key=lambda season: _relative_error(history, season))
