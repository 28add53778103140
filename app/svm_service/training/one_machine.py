"""One machine: raced if it is to be tuned, fitted to all rows or to those that a budget allows, and calibrated."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from svm_service.dataset.splits import Fold
from svm_service.errors import BadData
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.svm.arrays import Ints, is_sparse
from svm_service.svm.certificate import Progress, no_progress, part_of
from svm_service.svm.committee import Committee
from svm_service.svm.fit import Fit
from svm_service.svm.machine import KernelMachine
from svm_service.tasks.task import Task
from svm_service.training.budget import Cost, OutOfTimeError, stopping_after
from svm_service.training.committee import MEMBERS
from svm_service.training.fit_warnings import flat_share
from svm_service.training.fitting import Candidate, Fitter, decide_in_blocks
from svm_service.training.folds import FOLDS, OutOfFold, run_folds
from svm_service.training.rows import ENOUGH_ROWS, Fitted, Learner, TrainingRows
from svm_service.training.sample import Sample
from svm_service.training.tuning import Race

_SHARE_BEFORE_REFIT = 0.45  # of the time that is left
_SHARE_BEFORE_PASSES = 0.3

# Under a budget, ever larger samples are fitted, and each fit's time forecasts that of the next.
_FIRST_ROWS = 2000
_FIRST_CELLS = 2_000_000
_GROWTH = 3
_LEAST_GROWTH = 1.25  # that is worth another fit
_SURELY_AFFORDABLE = 0.1  # of the time that is left
_ROWS_TO_TIME_DECISIONS = 1000
_FORECAST_FROM = 60_000  # rows; a smaller kernel fit is over before a forecast would help
_DECISIONS_PER_CALIBRATION = 12  # the cost of a row, with time left to score others

# The folds that calibrate.
_FOLD_TOLERANCE = 1e-3
_WIDE_TOLERANCE = 1e-2  # for coordinate descent on wide rows, whose scores settle long before its gap does
_FEW_ROWS = 500
_MAX_ROWS_IN_ALL_FOLDS = 20_000
_MAX_TEST_ROWS = 50_000
_ENOUGH_TO_FIT = 300_000
_ROWS_PER_TERM = 500  # of the rarest class


class _TimedFit(NamedTuple):
    sample: Sample
    fit: Fit
    seconds_per_decision: float

    def cost(self, power: float, decisions: int) -> Cost:
        """Of a fit whose time grows with that power of its rows, and of so many decisions by it."""
        rows = len(self.sample.y)
        # A kernel machine gains support vectors with its rows, so its decisions slow down too. A linear one's do not.
        slows_down = isinstance(self.fit.machine, KernelMachine | Committee)
        return Cost.of(self.fit.seconds, rows, power) + Cost.of(decisions * self.seconds_per_decision, rows, slows_down)


class OneMachine(Learner):
    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self.plan.options, self.plan.limits)

    def fit(self, rows: TrainingRows) -> Fitted:
        candidate = self._choose(rows.task_for(rows.sample), rows.sample)
        share = _SHARE_BEFORE_PASSES if rows.rows_each > 1 else _SHARE_BEFORE_REFIT if rows.refit_rows else 1.0
        # With a larger C, a sample's scores are on the scale of the whole table's, and so can calibrate them.
        fitted = self._final(rows, replace(candidate, C=rows.rows_each * candidate.C), self.stages.begin, share)
        other = candidate.task.for_flat_fit()
        if other and flat_share(fitted.fit.machine, fitted.task, fitted.sample):
            candidate = replace(candidate, task=other)
            fitted = self._final(rows, replace(candidate, C=rows.rows_each * candidate.C), self.stages.begin, share)
        return replace(fitted, candidate=candidate)

    def refit(self, rows: TrainingRows, first: Fitted) -> Fitted:
        if self.budget.left < 0:
            raise OutOfTimeError
        progress = self.stages.begin("refitting")
        candidate = first.candidate
        if candidate.task.is_tied_to_encoder:
            candidate = replace(candidate, task=rows.task_for(rows.sample))
            return self._final(rows, candidate, lambda stage: part_of(progress, int(stage != "fitting"), 2), 1.0)
        sample = _for_kernel(rows.sample, candidate)
        used, fit, _ = self._attempts(candidate, sample, self.budget.left, progress)[-1]
        return rows.fitted(used, candidate, fit, first.out_of_fold)

    def fit_fold(self, rows: TrainingRows, first: Fitted, train: Sample, progress: Progress) -> tuple[Fit, Task]:
        options = self.plan.options
        candidate = first.candidate
        if candidate.task.is_tied_to_encoder:
            candidate = replace(candidate, task=rows.task_for(train))
        # A learner of its own, because the kernel spaces that this one's fitter keeps are those of another encoder.
        learner = replace(self)
        fit = learner._fitter.fit(candidate, train, part_of(progress, 0, 2))
        task = candidate.task
        has_cut = options.goals or first.task.with_choices().operating_point["threshold"]
        if task.must_calibrate_to_score(options.calibrate) or has_cut:
            out_of_fold = learner._out_of_fold(rows, candidate, train, fit, part_of(progress, 1, 2))
            task = rows.fitted(train, candidate, fit, out_of_fold).task
        return fit, task

    def choices(self, fitted: Fitted) -> list[str]:
        candidate = fitted.candidate
        if candidate.is_committee:
            return [
                f"It is a committee of {MEMBERS} one-class machines, each fitted to a few rows drawn at random. "
                "Most of them meet no outlier, so a cluster of outliers cannot pass as usual."
            ]
        why = self.plan.why_single
        sentences = [f"It is one {candidate.kernel} machine, because {why}."] if why else []
        if candidate.kernel == "additive":
            sentences.append("Its score adds up one curve for each number, and one value for each category.")
        if len(self.trials) > 1:
            sentences.append(
                f"With C = {candidate.C:g}, it was the best of {len(self.trials)} settings on rows that it did not see."
            )
        return sentences

    def _choose(self, task: Task, sample: Sample) -> Candidate:
        plan = self.plan
        options = plan.options
        kernel = task.kernels[0] if options.kernel == "auto" else options.kernel
        given = Candidate(task, kernel, options.gamma, options.C, is_committee=plan.machine == "committee")
        if not plan.searched:
            return given
        winner, self.trials = Race(self._fitter, task, sample, plan, self.budget).run(self.stages.begin("tuning"))
        if winner is None and not self.budget.cuts:
            self.notices.append(Warnings.not_tuned("There are too few rows to tune on, so nothing was tuned."))
        return winner or given

    def _final(
        self, rows: TrainingRows, candidate: Candidate, begin: Callable[[str], Progress], share: float
    ) -> Fitted:
        """`begin` starts a stage, and `share` is how much of the remaining budget the fit may take."""
        sample = _for_kernel(rows.sample, candidate)
        kept_back = (1 - share) * max(self.budget.left, 0.0) if self.budget.seconds else 0.0
        attempts = self._attempts(candidate, sample, self.budget.left - kept_back, begin("fitting"))
        used, fit, _ = attempts[-1]
        if not self.should_calibrate(candidate.task):
            return rows.fitted(used, candidate, fit, None)
        progress = begin("calibrating")
        if len(used.y) == len(sample.y):
            seconds = self.budget.left - kept_back if len(attempts) > 1 else math.inf
            with suppress(OutOfTimeError):
                out_of_fold = self._out_of_fold(rows, candidate, used, fit, progress, seconds)
                return rows.fitted(used, candidate, fit, out_of_fold)
            self.budget.cuts.append("probabilities or intervals were calibrated on a smaller fit")
        out_of_fold = self._beside_attempts(candidate.task, sample, attempts) or self._out_of_fold(
            rows, candidate, used.at_most(ENOUGH_ROWS // 4), fit, progress
        )
        return rows.fitted(used, candidate, fit, out_of_fold)

    def _attempts(self, candidate: Candidate, sample: Sample, seconds: float, progress: Progress) -> list[_TimedFit]:
        """A fit of all rows, or under a budget the last two of ever larger ones."""
        if self.budget.seconds:
            return self._growing_fits(candidate, sample, 0.95 * seconds, progress)
        if not candidate.is_linear and len(sample.y) >= _FORECAST_FROM:
            self._check_time_limit(candidate, sample)
        return [_TimedFit(sample, self._fitter.fit(candidate, sample, progress), 0.0)]

    def _timed_fit(self, candidate: Candidate, sample: Sample, progress: Progress) -> _TimedFit:
        fit = self._fitter.fit(candidate, sample, progress)
        probe = sample.take(np.arange(min(_ROWS_TO_TIME_DECISIONS, len(sample.y))))
        started = time.perf_counter()
        for _ in decide_in_blocks(candidate.task, fit, probe):
            pass
        return _TimedFit(sample, fit, (time.perf_counter() - started) / len(probe.y))

    def _growing_fits(
        self, candidate: Candidate, sample: Sample, seconds: float, progress: Progress
    ) -> list[_TimedFit]:
        """Time is kept back to calibrate and score afterwards. The first fit is finished however long it takes."""
        end = time.monotonic() + seconds
        total = len(sample.y)
        test_rows = ENOUGH_ROWS if self.plan.has_test_file else min(len(self.plan.split.test), ENOUGH_ROWS)
        decisions = min(ENOUGH_ROWS + test_rows, total)
        if not candidate.is_linear:
            total = self._fitter.most_kernel_rows(candidate.task, sample, total)

        def report(fraction: float) -> None:
            progress(min(max(1 - (end - time.monotonic()) / max(seconds, 1e-3), 0.0), 1.0))

        first = _FIRST_ROWS if is_sparse(sample.X) else min(_FIRST_ROWS, max(500, _FIRST_CELLS // sample.X.shape[1]))
        fits = [self._timed_fit(candidate, sample.at_most(min(first, total)), report)]
        while (rows := len(fits[-1].sample.y)) < total:
            left = end - time.monotonic()
            cost = fits[-1].cost(1.1 if candidate.is_linear else 2.0, decisions)
            affordable = cost.affordable_rows(0.85 * left, rows, total)
            if affordable < min(total, _LEAST_GROWTH * rows):
                break
            # A forecast far beyond the last fit's size is unreliable, so a smaller fit comes first.
            is_safe = affordable <= 2 * _GROWTH * rows or cost.seconds(total) < _SURELY_AFFORDABLE * left
            larger = sample.at_most(affordable if is_safe else _GROWTH * rows)
            for_decisions = min(decisions * fits[-1].seconds_per_decision, 0.25 * left)
            try:
                fits = [fits[-1], self._timed_fit(candidate, larger, stopping_after(left - for_decisions, report))]
            except OutOfTimeError:
                break
            if len(larger.y) <= rows:
                break
        return fits

    def _check_time_limit(self, candidate: Candidate, sample: Sample) -> None:
        """Refuse a fit if two small ones forecast that it would take over twice `time_limit`."""
        limit = self.plan.options.time_limit
        small, large = (self._timed_fit(candidate, sample.at_most(rows), no_progress) for rows in (3000, 12_000))
        power = min(max(math.log(large.fit.seconds / small.fit.seconds, 4), 1.0), 2.0)
        if (forecast := large.cost(power, 0).seconds(len(sample.y))) > 2 * limit:
            raise Errors.time_limit(
                f"Fitting all {len(sample.y):,} rows with kernel={candidate.kernel} would take about {forecast:,.0f} "
                f"s, and time_limit is {limit:g} s. Give `budget` for the best model in that time, or raise time_limit."
            )

    def _beside_attempts(self, task: Task, sample: Sample, attempts: list[_TimedFit]) -> OutOfFold | None:
        """With no time for folds: the rows that the largest attempt left out, if there are enough."""
        for attempt in reversed(attempts):
            left_out = sample.take(sample.splitter.unseen_rows(np.isin(sample.rows, attempt.sample.rows)))
            if len(left_out.y) >= min(ENOUGH_ROWS, len(sample.y)) / 10:
                cost = Cost.of(_DECISIONS_PER_CALIBRATION * attempt.seconds_per_decision)
                count = cost.affordable_rows(self.budget.left, ENOUGH_ROWS // 10, ENOUGH_ROWS)
                return OutOfFold.of_fit(task, attempt.fit, left_out.at_most(count))
        return None

    def _out_of_fold(
        self,
        rows: TrainingRows,
        candidate: Candidate,
        sample: Sample,
        final: Fit,
        progress: Progress,
        seconds: float = math.inf,
    ) -> OutOfFold:
        """From as many folds as the task needs."""
        task = candidate.task
        is_tied = task.is_tied_to_encoder
        tolerance = _WIDE_TOLERANCE if final.solver == "coordinate" else _FOLD_TOLERANCE
        # A fit of fewer rows finds more rows odd. On a small table, five folds would set too lenient a cut.
        whole = sample.splitter.folds(3 * FOLDS if is_tied and len(sample.y) < _FEW_ROWS else FOLDS)
        folds = [
            Fold(train if is_tied else _enough_of(train, sample, candidate), test[:: 1 + len(test) // _MAX_TEST_ROWS])
            for train, test in whole
        ]
        if is_tied and isinstance(final.machine, KernelMachine | Committee):
            candidate = replace(candidate, gamma=final.machine.kernel.gamma)  # another width would shift all scores
        if folds:  # with a larger C, fewer rows give scores on the scale of them all
            candidate = replace(candidate, C=candidate.C * len(whole[0].train) / len(folds[0].train))
        del whole

        def score(train: Sample, test: Sample, progress: Progress) -> list[OutOfFold]:
            tried = candidate
            if is_tied:
                train, test = rows.encoded_anew(train, test, candidate.kernel)
                tried = replace(candidate, task=rows.task_for(train))
            try:
                return [OutOfFold.of_fit(tried.task, self._fitter.fit(tried, train, progress, tolerance), test)]
            except BadData:
                return []  # step-search may find nothing on a fold

        # Review needs every row's fold if the final fit could learn a wrong label so well that it looks right.
        may_memorise = candidate.C > 1 or bool(self.plan.searched)
        wants_all = may_memorise and len(sample.y) <= _MAX_ROWS_IN_ALL_FOLDS and not is_tied
        parts: list[OutOfFold] = []
        finished = 0
        for _, found in run_folds(sample, folds, score, progress, seconds):
            parts += found
            finished += 1
            if parts and not (wants_all or task.needs_more_calibration_rows(np.concatenate([p.y for p in parts]))):
                break
        if parts:
            return OutOfFold.joined(parts)
        if finished < len(folds):
            raise OutOfTimeError
        # With no fold to spare, a task gets no rows and falls back on what it would assume. A cut needs some.
        return OutOfFold.of_fit(task, final, sample).take(slice(None if is_tied else 0))


def _for_kernel(sample: Sample, candidate: Candidate) -> Sample:
    return replace(sample, encoder=sample.encoder.for_kernel(candidate.kernel))


def _enough_of(rows: Ints, sample: Sample, candidate: Candidate) -> Ints:
    """As many as bring a linear machine so near its limit that a copy of more would only cost memory."""
    if not candidate.is_linear or len(rows) <= _ENOUGH_TO_FIT or sample.y.ndim > 1:
        return rows
    splitter = sample.splitter.take(rows)
    rarest = np.unique(splitter.strata, return_counts=True)[1].min()
    return rows[splitter.sample(max(_ENOUGH_TO_FIT, _ROWS_PER_TERM * sample.X.shape[1] * len(rows) // rarest))]
