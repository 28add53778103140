"""Planning a job by the clock: how many rows the final fit can afford, and what had to be cut."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.schemas import Notice
from app.svm.certificate import Progress, no_progress
from app.svm.fit import Fit
from app.training.fitting import Candidate, Fitter, Sample, decide_in_blocks

_FIRST_ROWS = 2000
_GROWTH = 3
_WORTH_A_REFIT = 1.25
_PROBED_ROWS = 1000
_FORECAST_FROM = 60_000  # rows; a smaller kernel fit is over before a forecast would help


class OutOfTimeError(Exception):
    """Stops a fit from inside its progress reports."""


class Budget:
    """With no `seconds`, there is always time."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds
        self._end = time.monotonic() + (seconds or math.inf)
        self.cuts: list[str] = []

    @property
    def left(self) -> float:
        return self._end - time.monotonic()

    def notices(self) -> list[Notice]:
        if not self.cuts:
            return []
        message = f"To end in about {self.seconds:g} s, {'; '.join(self.cuts)}. A larger `budget` cuts less."
        return [Warnings.budget_cut(message)]


def stopping_after(seconds: float, progress: Progress) -> Progress:
    end = time.monotonic() + seconds

    def watched(fraction: float) -> None:
        progress(fraction)
        if time.monotonic() > end:
            raise OutOfTimeError

    return watched


class TimedFit(NamedTuple):
    """A timed fit of some of the rows."""

    sample: Sample
    fit: Fit
    seconds_a_decision: float

    def cost(self, rows: int, decisions: int, power: float) -> float:
        """The seconds that a fit of that many rows should take, with that many rows decided after it."""
        growth = rows / len(self.sample.y)
        return float(self.fit.seconds * growth**power + decisions * self.seconds_a_decision * growth ** (power > 1.2))


def _attempt(fitter: Fitter, candidate: Candidate, sample: Sample, rows: int, progress: Progress) -> TimedFit:
    some = sample.take(sample.splitter.sample(rows))
    fit = fitter.fit(candidate, some, progress)
    probe = some.take(np.arange(min(_PROBED_ROWS, len(some.y))))
    started = time.perf_counter()
    for _ in decide_in_blocks(candidate.task, fit, probe):
        pass
    return TimedFit(some, fit, (time.perf_counter() - started) / len(probe.y))


def grow(
    fitter: Fitter, candidate: Candidate, sample: Sample, seconds: float, decisions: int, progress: Progress
) -> list[TimedFit]:
    """Fits of ever more rows, up to all of them or the most that time allows. The first is always finished."""
    end = time.monotonic() + seconds
    total = len(sample.y)
    power = 1.1 if candidate.kernel == "linear" else 2.0

    def report(fraction: float) -> None:
        progress(min(max(1 - (end - time.monotonic()) / max(seconds, 1e-3), 0.0), 1.0))

    attempts = [_attempt(fitter, candidate, sample, _FIRST_ROWS, report)]
    while (rows := len(attempts[-1].sample.y)) < total:
        left = end - time.monotonic()
        affordable = _most(lambda n: attempts[-1].cost(n, decisions, power) < 0.85 * left, rows, total)  # noqa: B023
        if affordable < min(total, _WORTH_A_REFIT * rows):
            break
        # A long jump is forecast badly, so a cheap step comes first.
        wanted = affordable if affordable <= 2 * _GROWTH * rows else _GROWTH * rows
        try:
            attempts.append(_attempt(fitter, candidate, sample, wanted, stopping_after(1.1 * left, report)))
        except OutOfTimeError:
            break
        if len(attempts[-1].sample.y) <= rows:
            break
    return attempts[-2:]


def _most(is_affordable: Callable[[int], bool], low: int, high: int) -> int:
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if is_affordable(middle) else (low, middle - 1)
    return low


def check_forecast(fitter: Fitter, candidate: Candidate, sample: Sample, time_limit: float) -> None:
    """Two small fits forecast a large kernel fit, which is not begun if it would take twice its limit."""
    if candidate.kernel == "linear" or len(sample.y) < _FORECAST_FROM:
        return
    small, large = (_attempt(fitter, candidate, sample, rows, no_progress) for rows in (3000, 12_000))
    power = min(max(math.log(large.fit.seconds / small.fit.seconds, 4), 1.0), 2.0)
    forecast = large.cost(len(sample.y), 0, power)
    if forecast > 2 * time_limit:
        raise Errors.time_limit(
            f"Fitting all {len(sample.y):,} rows with kernel={candidate.kernel} would take about {forecast:,.0f} s, "
            f"and time_limit is {time_limit:g} s. Give `budget` for the best model in that time, or raise time_limit."
        )
