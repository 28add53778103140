"""What the machines see of the past and the calendar. Each window has its own scale, so that all series look alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from svm_service.cells.dates import DAY
from svm_service.forecast.history import History, Origins
from svm_service.forecast.periods import WEEK, Periods
from svm_service.forecast.smoothing import padded, seasonal_naive, theta
from svm_service.svm.arrays import Floats, Ints

_MOST_LAGS = 200
_ALIGNED = 4  # earlier seasons, whose value at the same phase a step sees
_YEARS = 3
_MANY_ZEROS = 0.3
_FAR = 8.0  # in a window's scale


@dataclass(frozen=True)
class Layout:
    periods: Periods
    seasons: list[int]  # up to two, the shorter first
    season: int  # that of the simple forecasts, or 1
    years: int  # how many earlier years a step sees, if a year is not one of the seasons

    @classmethod
    def of(cls, history: History, periods: Periods, seasons: list[int], season: int) -> "Layout":
        is_finer = periods.a_year > 2 * max(seasons, default=periods.a_year)
        years = min(int(history.typical_length / periods.a_year - 0.2), _YEARS) if is_finer else 0
        return cls(periods, seasons, season, years)

    @property
    def width(self) -> int:
        """Of a window: whole seasons."""
        return self.season * int(np.clip(120 // self.season, _ALIGNED + 1, 40))

    @property
    def reach(self) -> int:
        """How many periods of a series a forecast looks at."""
        longest = max(self.seasons, default=1)
        return max(self.width, (_ALIGNED + 1) * longest, int(self.years * self.periods.a_year) + 2 * longest)

    @property
    def lags(self) -> int:
        """How many of a window's last values are terms."""
        return min(max(3 * self.season + 1, 20), _MOST_LAGS)


class Windows:
    def __init__(self, layout: Layout, history: History, origins: Origins, constants: Floats) -> None:
        """`constants` holds the terms of each series' own columns."""
        self.layout = layout
        self.history = history
        self.origins = origins
        self.constants = constants[origins.series]
        season, horizon = layout.season, history.horizon
        values, has_begun = history.behind(origins, np.arange(layout.width, 0, -1))
        values = padded(values, has_begun, season)
        recent = max(3 * season, 12)
        self.level = values[:, -max(season, 4) :].mean(axis=1, keepdims=True)
        changes = np.abs(values[:, -recent:] - values[:, -recent - season : -season])
        seen = has_begun[:, -recent - season : -season].sum(axis=1, keepdims=True)
        size = np.abs(values).mean(axis=1, keepdims=True)
        scale = changes.sum(axis=1, keepdims=True) / seen.clip(min=1)
        scale += 0.5 * values[:, -recent:].std(axis=1, keepdims=True) + 0.1 * values.std(axis=1, keepdims=True)
        # Of a short series little is known but its size.
        scale += size * (0.002 + 0.3 / origins.lengths[:, None].clip(max=layout.width) ** 1.5)
        self.is_flat = (size == 0).ravel()
        self.scale = np.where(size > 0, scale, 1.0)
        zeros = ((values == 0) & has_begun).sum(axis=1) / has_begun.sum(axis=1)
        self.is_intermittent = zeros >= _MANY_ZEROS
        self.naive = self.scaled(seasonal_naive(values, has_begun, season, horizon))
        self.theta, self._adjusted = map(self.scaled, theta(values, has_begun, season, horizon))
        self._values = self.scaled(values)
        self._traits = np.column_stack([
            zeros, 1 / origins.lengths.clip(max=layout.width) ** 0.5, np.tanh(self.level / self.scale / 10),
            np.log(np.abs(np.diff(self._adjusted[:, -recent:])).mean(axis=1) + 0.05),
        ])  # fmt: skip

    def scaled(self, values: Floats, rows: Ints | slice = slice(None)) -> Floats:
        return np.asarray((values - self.level[rows]) / self.scale[rows])

    def unscaled(self, values: Floats) -> Floats:
        return np.asarray(np.where(self.is_flat[:, None], 0.0, self.level + self.scale * values))

    @cached_property
    def _levels(self) -> Floats:
        """The means of ever longer stretches of the window, less its season."""
        width = self.layout.width
        edges = np.unique(np.rint(np.geomspace(1, width, 10)).astype(int))
        sums = np.add.reduceat(self._adjusted[:, ::-1], np.append(0, edges[:-1]), axis=1)
        return np.asarray((sums / np.diff(edges, prepend=0)).clip(-_FAR, _FAR))

    @cached_property
    def terms(self) -> Floats:
        """Origins x terms, for a machine with an output for each step."""
        smooth = self.theta[:, : min(self.layout.season, _MOST_LAGS)], self.theta[:, -1:]
        past = np.hstack([self._values[:, -self.layout.lags :], *smooth]).clip(-_FAR, _FAR)
        return np.hstack([past, self._levels, self._traits, self.constants])

    def step_terms(self, rows: Ints, steps: Ints) -> tuple[Floats, Floats]:
        """For a machine with a row for each origin and step: terms of the past, and the calendar of that step."""
        layout = self.layout
        origins = self.origins.take(rows)
        smooth = self.theta[rows, steps, None]
        columns = [smooth]
        for season in layout.seasons or [1]:
            lags = season * np.arange(1, _ALIGNED + 1) - steps[:, None] % season
            values, has_begun = self.history.behind(origins, lags)
            aligned = np.where(has_begun, self.scaled(values, rows), smooth)
            columns += [aligned, np.median(aligned, axis=1, keepdims=True)]
            # What the last values were a season ago tells whether they are high now.
            values, has_begun = self.history.behind(origins, season + np.arange(1, 3))
            columns.append(np.where(has_begun, self._values[rows, :-3:-1] - self.scaled(values, rows), 0.0))
        columns += self._years_ago(origins, rows, steps)
        past = np.hstack([np.hstack(columns).clip(-_FAR, _FAR), self._levels[rows], self._traits[rows]])
        numbers = self.history.firsts[origins.series] + origins.lengths + steps
        return past, _calendar(layout, numbers)

    def _years_ago(self, origins: Origins, rows: Ints, steps: Ints) -> list[Floats]:
        """How the same weekday of earlier years stood out from its neighbours, and how the level moved up to it."""
        week = max(self.layout.seasons, default=1)
        columns = []
        for years in range(1, self.layout.years + 1):
            exact = round(years * self.layout.periods.a_year)
            lag = round(exact / week) * week
            lags = np.array([lag, lag - week, lag + week, exact, exact - week, exact + week]) - steps[:, None]
            before = lag + week - steps[:, None] % week + np.array([0, week])
            values, has_begun = self.history.behind(origins, np.hstack([lags, before]).clip(min=1))
            values = self.scaled(values, rows) * (has_begun.all(axis=1) & (lags.min(axis=1) > 0))[:, None]
            around, around_date, earlier = (values[:, at : at + 2].mean(axis=1) for at in (1, 4, 6))
            columns.append(np.column_stack([values[:, 0] - around, values[:, 3] - around_date, around - earlier]))
        return columns


def _calendar(layout: Layout, numbers: Ints) -> Floats:
    """Shares from 0 to 1: of each season, and of the day, the week, the month and the year where a step is shorter."""
    periods = layout.periods
    if periods.unit == "number":
        return np.asarray(numbers[:, None] / np.array(layout.seasons) % 1)
    times = periods.times(numbers)
    days = (times // DAY).astype("datetime64[D]")
    months = days.astype("datetime64[M]")
    day_of_month = (days - months).astype(float) / 31
    of_year = (months.astype(np.int64) % 12 + day_of_month) / 12
    step = periods.step if periods.unit == "second" else np.inf
    shares = [times / DAY % 1, (times // DAY + 3) % 7 / 7, day_of_month, of_year]
    has_years = layout.years > 0 or (step >= WEEK and bool(layout.seasons))
    is_used = [step < DAY, step < WEEK, DAY <= step <= WEEK, has_years]
    return np.column_stack(shares)[:, is_used]
