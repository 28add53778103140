"""The fit that is kept, with its calibration: of all training rows, or of those that a budget allows."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Ints
from app.options import TrainOptions
from app.svm.fit import Fit
from app.tasks.registry import trainer_of
from app.tasks.task import Task
from app.training.budget import Budget, OutOfTimeError, TimedFit, check_forecast, fit_growing_samples, stopping_after
from app.training.calibration import calibrate, calibrated_on
from app.training.fitting import Candidate, Fitter, Sample
from app.training.stages import Stages

ENOUGH_ROWS = 20_000  # to calibrate or score with


class FittedTask(NamedTuple):
    sample: Sample  # the rows that were fitted
    fit: Fit
    task: Task
    has_no_time_to_score_all: bool = False


class FinalFit:
    def __init__(
        self,
        fitter: Fitter,
        candidate: Candidate,
        options: TrainOptions,
        stages: Stages,
        read: Callable[[Ints], Floats],
    ) -> None:
        """`read` gives the values of some of the table's rows."""
        self._fitter = fitter
        self._candidate = candidate
        self._options = options
        self._stages = stages
        self._read = read

    def of_all_rows(self, sample: Sample) -> FittedTask:
        check_forecast(self._fitter, self._candidate, sample, self._options.time_limit)
        fit = self._fitter.fit(self._candidate, sample, self._stages.begin("fitting"))
        return FittedTask(sample, fit, self._calibrated(sample, fit))

    def within_budget(self, budget: Budget, sample: Sample, test_rows: int) -> FittedTask:
        decisions = min(ENOUGH_ROWS + min(test_rows, ENOUGH_ROWS), len(sample.y))
        progress = self._stages.begin("fitting")
        attempts = fit_growing_samples(self._fitter, self._candidate, sample, 0.95 * budget.left, decisions, progress)
        used, fit, seconds_per_decision = attempts[-1]
        is_late = test_rows > ENOUGH_ROWS and test_rows * seconds_per_decision > budget.left / 2
        if len(used.y) < len(sample.y):
            budget.cuts.append(
                f"the fit and its certificate cover {len(used.y):,} of the {len(sample.y):,} training rows, "
                "drawn at random with `seed`"
            )
        return FittedTask(used, fit, self._calibrated_within(budget, sample, attempts), is_late)

    def _calibrated(self, sample: Sample, fit: Fit, seconds: float | None = None) -> Task:
        if not self._options.calibrate:
            return self._candidate.task
        progress = self._stages.begin("calibrating")
        if seconds is not None:
            progress = stopping_after(seconds, progress)
        return calibrate(self._fitter, self._candidate, sample, fit, self._read, progress)

    def _calibrated_within(self, budget: Budget, sample: Sample, attempts: list[TimedFit]) -> Task:
        used, fit, _ = attempts[-1]
        task = self._candidate.task
        if not self._options.calibrate or trainer_of(task).calibrates_on_training_rows:
            return self._calibrated(used, fit)
        if len(used.y) == len(sample.y):
            with suppress(OutOfTimeError):
                return self._calibrated(used, fit, budget.left if len(attempts) > 1 else None)
            budget.cuts.append("probabilities or intervals were calibrated on a smaller fit")
        # With no time for folds, calibrate the largest earlier fit on the rows that it did not see.
        for attempt in reversed(attempts):
            unseen = sample.take(sample.splitter.unseen_rows(np.isin(sample.rows, attempt.sample.rows)))
            if len(unseen.y) >= min(ENOUGH_ROWS, len(sample.y)) / 10:
                unseen = unseen.take(unseen.splitter.sample(ENOUGH_ROWS))
                return calibrated_on(task, attempt.fit, unseen, self._read(unseen.rows))
        return self._calibrated(used.take(used.splitter.sample(ENOUGH_ROWS // 4)), fit)
