"""One machine: raced if it is to be tuned, fitted to all rows or to those that a budget allows, and calibrated."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from svm_service.errors.warnings import Warnings
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.fit import Fit
from svm_service.tasks.registry import TASKS, trainer_of
from svm_service.tasks.task import Task
from svm_service.training.auto import wants_committee, why_one_machine
from svm_service.training.budget import OutOfTimeError, stopping_after
from svm_service.training.calibration import Calibrated, calibrate, calibrated_on
from svm_service.training.committee import MEMBERS
from svm_service.training.fitting import Candidate, Fitter
from svm_service.training.forecast import TimedFit, check_forecast, fit_growing_samples
from svm_service.training.method import ENOUGH_ROWS, Fitted, Method
from svm_service.training.sample import Sample
from svm_service.training.tuning import Race

_DECISIONS_PER_CALIBRATION = 12  # the cost of a row, with time left to score others
_SHARE_BEFORE_REFIT = 0.45  # of the time that is left


class OneMachine(Method):
    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self.options, self.limits)

    def fit(self, task: Task, sample: Sample) -> Fitted:
        candidate = self._choose(task, sample)
        if self.scale > 1:
            # With a larger C, the sample's scores are on the scale of the whole table's, and so can calibrate them.
            fitted = self._final(replace(candidate, C=self.scale * candidate.C), sample, self.stages.begin, 0.3)
            return replace(fitted, candidate=candidate)
        return self._final(candidate, sample, self.stages.begin, _SHARE_BEFORE_REFIT if self.refit_rows else 1.0)

    def refit(self, first: Fitted, sample: Sample) -> Fitted:
        if self.budget.left < 0:
            raise OutOfTimeError
        progress = self.stages.begin("refitting")
        candidate = first.candidate
        trainer = trainer_of(candidate.task)
        if trainer.is_tied_to_encoder:
            candidate = replace(
                candidate, task=trainer.prepare(sample.y, sample.weights, sample.encoder, sample.X, self.options)
            )
        if first.task.labels and not trainer.is_tied_to_encoder:
            # Its probabilities and cuts go by scores alone, so the first fit's folds still serve.
            sample = replace(sample, encoder=sample.encoder.for_kernel(candidate.kernel))
            used, fit, _ = self._attempts(candidate, sample, self.budget.left, progress)[-1]
            return Fitted(used, candidate, fit, first.task, first.unseen)
        return self._final(candidate, sample, lambda stage: part_of(progress, int(stage != "fitting"), 2), 1.0)

    def choices(self, fitted: Fitted) -> list[str]:
        candidate = fitted.candidate
        if candidate.is_committee:
            return [
                f"It is a committee of {MEMBERS} one-class machines, each fitted to a few rows drawn at random. "
                "Most of them meet no outlier, so a cluster of outliers cannot pass as usual."
            ]
        sentences = [f"It is one {candidate.kernel} machine, because {why_one_machine(self.options, self.data)}."]
        if len(self.trials) > 1:
            sentences.append(
                f"With C = {candidate.C:g}, it was the best of {len(self.trials)} settings on rows that it did not see."
            )
        return sentences

    def _choose(self, task: Task, sample: Sample) -> Candidate:
        options = self.options
        kernels = TASKS[task.name].kernels
        kernel = options.kernel if options.kernel in kernels and options.kernel != "auto" else kernels[0]
        given = Candidate(task, kernel, options.gamma, options.C, is_committee=wants_committee(options, self.data))
        if not options.is_tuned:
            return given
        winner, self.trials = Race(self._fitter, task, sample, options, self.budget).run(self.stages.begin("tuning"))
        if winner is None and not self.budget.cuts:
            self.notices.append(Warnings.not_tuned("There are too few rows to tune on, so nothing was tuned."))
        return winner or given

    def _final(self, candidate: Candidate, sample: Sample, begin: Callable[[str], Progress], share: float) -> Fitted:
        """`begin` starts a stage, and `share` is how much of the remaining budget the fit may take."""
        sample = replace(sample, encoder=sample.encoder.for_kernel(candidate.kernel))
        kept_back = (1 - share) * max(self.budget.left, 0.0) if self.options.budget else 0.0
        attempts = self._attempts(candidate, sample, self.budget.left - kept_back, begin("fitting"))
        used, fit, _ = attempts[-1]
        if not self.options.budget:
            return Fitted(sample, candidate, fit, *self._calibrated(candidate, sample, fit, begin))
        task, unseen = self._calibrated_within(self.budget.left - kept_back, candidate, sample, attempts, begin)
        return Fitted(used, candidate, fit, task, unseen)

    def _attempts(self, candidate: Candidate, sample: Sample, seconds: float, progress: Progress) -> list[TimedFit]:
        """A fit of all rows, or under a budget the last of ever larger ones."""
        if not self.options.budget:
            check_forecast(self._fitter, candidate, sample, self.options.time_limit)
            return [TimedFit(sample, self._fitter.fit(candidate, sample, progress), 0.0)]
        decisions = min(ENOUGH_ROWS + min(self.test_rows, ENOUGH_ROWS), len(sample.y))
        return fit_growing_samples(self._fitter, candidate, sample, 0.95 * seconds, decisions, progress)

    def _calibrated(
        self,
        candidate: Candidate,
        sample: Sample,
        fit: Fit,
        begin: Callable[[str], Progress],
        seconds: float | None = None,
    ) -> Calibrated:
        if not self.should_calibrate(candidate.task):
            return candidate.task, None
        progress = begin("calibrating")
        if seconds is not None:
            progress = stopping_after(seconds, progress)
        return calibrate(self._fitter, candidate, sample, fit, self.source, progress)

    def _calibrated_within(
        self,
        seconds: float,
        candidate: Candidate,
        sample: Sample,
        attempts: list[TimedFit],
        begin: Callable[[str], Progress],
    ) -> Calibrated:
        used, fit, _ = attempts[-1]
        task = candidate.task
        if not self.should_calibrate(task):
            return self._calibrated(candidate, used, fit, begin)
        if len(used.y) == len(sample.y):
            with suppress(OutOfTimeError):
                return self._calibrated(candidate, used, fit, begin, seconds if len(attempts) > 1 else None)
            self.budget.cuts.append("probabilities or intervals were calibrated on a smaller fit")
        # With no time for folds, calibrate the largest earlier fit on the rows that it did not see.
        for attempt in reversed(attempts):
            unseen = sample.take(sample.splitter.unseen_rows(np.isin(sample.rows, attempt.sample.rows)))
            if len(unseen.y) >= min(ENOUGH_ROWS, len(sample.y)) / 10:
                affordable = max(self.budget.left, 0) / (_DECISIONS_PER_CALIBRATION * attempt.seconds_per_decision)
                unseen = unseen.at_most(int(np.clip(affordable, ENOUGH_ROWS / 10, ENOUGH_ROWS)))
                return calibrated_on(task, attempt.fit, unseen, self.source.values_to_calibrate(unseen))
        return self._calibrated(candidate, used.at_most(ENOUGH_ROWS // 4), fit, begin)
