"""Timing small fits of one machine, to forecast how many rows its final fit can afford."""

import math
import time
from typing import NamedTuple

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.svm.arrays import is_sparse
from svm_service.svm.certificate import Progress, no_progress
from svm_service.svm.fit import Fit
from svm_service.training.budget import OutOfTimeError, largest_affordable, stopping_after
from svm_service.training.fitting import Candidate, Fitter, decide_in_blocks
from svm_service.training.sample import Sample

_FIRST_ROWS = 2000
_FIRST_CELLS = 2_000_000
_GROWTH = 3
_SURELY_AFFORDABLE = 0.1  # of the time that is left
_MIN_GROWTH_FOR_REFIT = 1.25
_ROWS_TO_TIME_DECISIONS = 1000
_FORECAST_FROM = 60_000  # rows; a smaller kernel fit is over before a forecast would help


class TimedFit(NamedTuple):
    """A fit of some of the rows, with the time that its machine takes to compute one row's decision values."""

    sample: Sample
    fit: Fit
    seconds_per_decision: float

    def forecast_seconds(self, rows: int, decisions: int, exponent: float) -> float:
        """The time to fit `rows` rows and then predict `decisions` rows, if fit time grows as rows ** exponent."""
        growth = rows / len(self.sample.y)
        # A kernel machine gains support vectors with its rows, so its decisions slow down too. A linear one's do not.
        return float(
            self.fit.seconds * growth**exponent + decisions * self.seconds_per_decision * growth ** (exponent > 1.2)
        )


def _timed_fit(fitter: Fitter, candidate: Candidate, sample: Sample, rows: int, progress: Progress) -> TimedFit:
    subsample = sample.at_most(rows)
    fit = fitter.fit(candidate, subsample, progress)
    probe = subsample.take(np.arange(min(_ROWS_TO_TIME_DECISIONS, len(subsample.y))))
    started = time.perf_counter()
    for _ in decide_in_blocks(candidate.task, fit, probe):
        pass
    return TimedFit(subsample, fit, (time.perf_counter() - started) / len(probe.y))


def fit_growing_samples(
    fitter: Fitter, candidate: Candidate, sample: Sample, seconds: float, decisions: int, progress: Progress
) -> list[TimedFit]:
    """Fit ever larger subsamples until all rows are used or `seconds` run out, and return the last one or two fits.

    Time is kept back to predict `decisions` rows afterwards. The first fit is finished however long it takes.
    """
    end = time.monotonic() + seconds
    total = len(sample.y)
    if candidate.kernel != "linear":
        total = fitter.most_kernel_rows(candidate.task, sample, total)
    exponent = 1.1 if candidate.kernel == "linear" else 2.0

    def report(fraction: float) -> None:
        progress(min(max(1 - (end - time.monotonic()) / max(seconds, 1e-3), 0.0), 1.0))

    first = _FIRST_ROWS if is_sparse(sample.X) else min(_FIRST_ROWS, max(500, _FIRST_CELLS // sample.X.shape[1]))
    fits = [_timed_fit(fitter, candidate, sample, min(first, total), report)]
    while (rows := len(fits[-1].sample.y)) < total:
        left = end - time.monotonic()
        affordable = largest_affordable(
            lambda n: fits[-1].forecast_seconds(n, decisions, exponent) < 0.85 * left,  # noqa: B023
            rows,
            total,
        )
        if affordable < min(total, _MIN_GROWTH_FOR_REFIT * rows):
            break
        # A forecast far beyond the last fit's size is unreliable, so a smaller fit comes first.
        has_time_to_spare = fits[-1].forecast_seconds(total, decisions, exponent) < _SURELY_AFFORDABLE * left
        wanted = affordable if affordable <= 2 * _GROWTH * rows or has_time_to_spare else _GROWTH * rows
        for_decisions = min(decisions * fits[-1].seconds_per_decision, 0.25 * left)
        try:
            fits.append(_timed_fit(fitter, candidate, sample, wanted, stopping_after(left - for_decisions, report)))
        except OutOfTimeError:
            break
        if len(fits[-1].sample.y) <= rows:
            break
    return fits[-2:]


def check_forecast(fitter: Fitter, candidate: Candidate, sample: Sample, time_limit: float) -> None:
    """Refuse a large kernel fit if two small timed fits forecast that it would take over twice `time_limit`."""
    if candidate.kernel == "linear" or len(sample.y) < _FORECAST_FROM:
        return
    small, large = (_timed_fit(fitter, candidate, sample, rows, no_progress) for rows in (3000, 12_000))
    exponent = min(max(math.log(large.fit.seconds / small.fit.seconds, 4), 1.0), 2.0)
    forecast = large.forecast_seconds(len(sample.y), 0, exponent)
    if forecast > 2 * time_limit:
        raise Errors.time_limit(
            f"Fitting all {len(sample.y):,} rows with kernel={candidate.kernel} would take about {forecast:,.0f} s, "
            f"and time_limit is {time_limit:g} s. Give `budget` for the best model in that time, or raise time_limit."
        )
