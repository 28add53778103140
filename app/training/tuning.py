"""Choosing the kernel, C, gamma and class weights by a race over cross-validation folds.

Each path climbs its values of C, each fit starting from the last. After every fold, the settings that are
clearly behind the leader on the same rows drop out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from app.model.matrix import is_sparse
from app.model.metrics import Evidence, joined, merit
from app.model.tasks.task import Task
from app.options import TrainOptions
from app.schemas import Trial
from app.svm.certificate import Progress
from app.svm.fit import BLAS, Fit, scale_gamma
from app.training.budget import Budget, OutOfTimeError, stopping_after
from app.training.calibration import FOLDS, calibrated_on
from app.training.fitting import Fitter, Sample, Setting, decide_in_blocks
from app.training.lead import Standing, standing
from app.training.splits import Fold
from app.training.stages import part_of, run_together

_COSTS = {
    "linear": (0.01, 0.1, 1.0, 10.0, 100.0),
    "rbf": (0.1, 1.0, 10.0, 100.0, 1000.0),
    "poly": (0.1, 1.0, 10.0, 100.0, 1000.0),
    "laplace": (1.0, 4.0, 16.0, 64.0),
    "learned": (0.25, 1.0, 4.0, 16.0, 64.0),
}
_GAMMA_FACTORS = (1.0, 0.1, 10.0, 0.01)  # times gamma=scale
_TOLERANCE = 1e-2  # enough to rank settings; the winner is then solved exactly
_LINEAR_TOLERANCE = 1e-3
_MOST_ROWS = {"linear": 200_000, "kernel": 20_000}
_COSTLY_ROWS = 5000
_SHARE_OF_BUDGET = 0.35
_USUAL_SECONDS = 120  # of a race on the most rows, with time to spare
_AS_GOOD = 0.002  # a kernel must beat the linear model by more than this, and by more than one row


@dataclass(eq=False)
class _Runner:
    setting: Setting
    folds: list[Evidence] = field(default_factory=list)
    standing: Standing = Standing(-math.inf, np.empty(0))  # noqa: RUF009 - it is immutable

    @property
    def path(self) -> tuple[int, str, float | str]:
        return id(self.setting.task), self.setting.kernel, self.setting.gamma


class Race:
    def __init__(self, fitter: Fitter, task: Task, sample: Sample, options: TrainOptions, budget: Budget) -> None:
        most = _MOST_ROWS["linear" if options.kernel == "linear" else "kernel"]
        self._budget = budget
        self._seconds = max(_SHARE_OF_BUDGET * budget.left, 0.0)
        affordable = max(500, most * math.sqrt(self._seconds / _USUAL_SECONDS))
        if affordable < min(most, len(sample.y)):
            most = int(affordable)
            budget.cuts.append(f"the settings were raced on {most:,} rows")
        self._fitter = fitter
        self._sample = sample.take(sample.splitter.sample(most))
        self._runners = [_Runner(setting) for setting in _grid(task, self._sample, options)]
        self._scored = np.empty(0, dtype=np.intp)  # the rows of the folds so far

    def run(self, progress: Progress) -> tuple[Setting | None, list[Trial]]:
        """The winner and every setting that was tried; nothing if the table is too small for folds."""
        folds = self._sample.splitter.folds(FOLDS)
        if len(self._sample.y) >= 2 * _COSTLY_ROWS and self._runners[-1].setting.kernel != "linear":
            folds = folds[:3]  # that many rows already tell settings apart
        progress = stopping_after(self._seconds, progress)
        racing = self._runners
        for number in range(len(folds)):
            standings = [runner.standing for runner in racing]
            try:
                self._run_fold(racing, folds, number, part_of(progress, number, len(folds)))
            except OutOfTimeError:
                self._budget.cuts.append(f"the race stopped in fold {number + 1} of {len(folds)}")
                if number:  # only scores on the same rows can be compared
                    for runner, earlier in zip(racing, standings, strict=True):
                        runner.standing = earlier
                        del runner.folds[number:]
                racing = [runner for runner in racing if runner.folds]
                break
            racing = self._survivors([runner for runner in racing if len(runner.folds) > number], number)
        if not folds or not racing:
            return None, []
        winner = self._winner(racing)
        return winner.setting, [self._trial(runner, runner is winner) for runner in self._runners if runner.folds]

    def _run_fold(self, racing: list[_Runner], folds: list[Fold], number: int, progress: Progress) -> None:
        fold = folds[number]
        self._scored = np.append(self._scored, fold.test)
        train = self._sample.take(fold.train)
        test = self._sample.take(fold.test)
        paths = [list(path) for _, path in groupby(racing, lambda runner: runner.path)]
        parts: list[Callable[[Progress], object]] = [partial(self._climb, path, train, test) for path in paths]
        # A fit of few rows keeps only one core busy, and so does learning a kernel.
        threads = self._fitter.threads if len(train.y) < _COSTLY_ROWS else 1
        learned = [runner.setting for runner in racing if runner.setting.kernel == "learned"]
        if threads > 1 and learned and number % 2 and number + 1 < len(folds):
            # Few paths are left by now, so the next fold's kernel is learned meanwhile. The fitter keeps it.
            parts.insert(0, partial(self._fitter.setup, learned[0], self._sample.take(folds[number + 1].train)))
        with BLAS.limit(limits=1):
            run_together(parts, threads, progress)

    def _climb(self, path: list[_Runner], train: Sample, test: Sample, progress: Progress) -> None:
        fit: Fit | None = None
        is_costly = len(train.y) >= _COSTLY_ROWS and path[0].setting.kernel != "linear"
        for place, runner in enumerate(path):
            tolerance = (
                _LINEAR_TOLERANCE if runner.setting.kernel == "linear" and not is_sparse(train.X) else _TOLERANCE
            )
            fit = self._fitter.fit(runner.setting, train, part_of(progress, place, len(path)), tolerance, fit)
            self._score(runner, fit, test)
            # A larger C costs more, and does not undo overfitting or a fit that ran out of steps.
            is_past_its_best = any(self._trails(runner, earlier) for earlier in path[:place])
            has_levelled = place > 0 and is_costly and runner.standing.merit <= path[place - 1].standing.merit
            if len(runner.folds) == 1 and (is_past_its_best or has_levelled or not fit.converged):
                break

    def _score(self, runner: _Runner, fit: Fit, test: Sample) -> None:
        task = runner.setting.task
        if task.metric == "log_loss":
            task = calibrated_on(task, fit, test)
        runner.folds.append(joined([task.evidence(*block) for block in decide_in_blocks(task, fit, test)]))
        sample = self._sample
        weights = None if sample.weights is None else sample.weights[self._scored]
        groups = None if sample.splitter.groups is None else sample.splitter.groups[self._scored]
        runner.standing = standing(task, task.metric, joined(runner.folds), weights, groups)

    def _as_good(self, runner: _Runner) -> float:
        """A difference too small to matter. Errors have the target's unit."""
        return _AS_GOOD * (abs(runner.standing.merit) if runner.standing.merit < 0 else 1)

    def _trails(self, runner: _Runner, leader: _Runner) -> bool:
        lead, error = leader.standing.lead_over(runner.standing)
        return lead > self._as_good(leader) / 2 + 2 * error

    def _survivors(self, racing: list[_Runner], fold: int) -> list[_Runner]:
        ranked = sorted(racing, key=_preference)
        # A small table's first folds say little, and its fits cost nothing.
        room = len(ranked) if len(self._sample.y) < 1000 else max(3, 8 >> fold)
        kept = ranked[:room] + [runner for runner in ranked[room:] if runner.setting.kernel == "linear"][:1]
        return [runner for runner in racing if runner in kept and not self._trails(runner, ranked[0])]

    def _winner(self, racing: list[_Runner]) -> _Runner:
        ranked = sorted(racing, key=_preference)
        best = ranked[0]
        enough = best.standing.merit - self._as_good(best) * max(1, 1 / _AS_GOOD / len(self._scored)) - 1e-12
        return next((r for r in ranked if r.setting.kernel == "linear" and r.standing.merit >= enough), best)

    def _trial(self, runner: _Runner, is_chosen: bool) -> Trial:
        setting = runner.setting
        task = setting.task
        return Trial(
            kernel=setting.kernel,
            C=setting.C,
            gamma=None if isinstance(setting.gamma, str) else setting.gamma,
            accuracy=task.measure("accuracy", joined(runner.folds)) if "accuracy" in task.metrics else None,
            metric_value=merit(task.metric, runner.standing.merit),
            class_weight=task.settled.get("class_weight"),
            folds=len(runner.folds),
            chosen=is_chosen,
        )


def _grid(task: Task, sample: Sample, options: TrainOptions) -> list[Setting]:
    kernels = [options.kernel] if options.kernel != "auto" else ["linear", "learned", "laplace", "rbf"]
    if options.kernel == "auto" and is_sparse(sample.X) and sample.X.shape[1] > 3000:
        kernels = ["linear", "rbf"]  # single words have no shape to learn
    grid = []
    for variant in task.variants(sample.y, options):
        for kernel in kernels:
            gammas: list[float | str] = ["scale"]
            if not isinstance(options.gamma, str) and kernel != "linear":
                gammas = [options.gamma]
            elif kernel in ("rbf", "poly"):
                usual = scale_gamma(sample.X, sample.weights)
                gammas = [factor * usual for factor in _GAMMA_FACTORS]
            grid += [Setting(variant, kernel, gamma, C) for gamma in gammas for C in _COSTS[kernel]]
    return grid


def _preference(runner: _Runner) -> tuple[float, float]:
    """Best first; among equals, the C nearest the default."""
    return -float(f"{runner.standing.merit:.12g}"), abs(math.log(runner.setting.C))
