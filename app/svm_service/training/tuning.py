"""Choosing the kernel, C, gamma and class weights by a race over cross-validation folds.

Candidates that differ only in C form a path, which is fitted in rising C, each warm-started from the last. After
every fold, the candidates that are clearly behind the leader on the same rows drop out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby

import numpy as np

from svm_service.schemas import Trial
from svm_service.svm.arrays import Ints, is_sparse
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.fit import Fit
from svm_service.svm.kernels import KERNELS
from svm_service.svm.threads import one_blas_thread
from svm_service.tasks.metrics import JackknifeScore, Results, jackknife, joined, signed_metric
from svm_service.tasks.task import Task
from svm_service.training.budget import Budget, Cost, run_together
from svm_service.training.fitting import Candidate, Fitter, results_on
from svm_service.training.folds import FOLDS, cross_calibrated_results, run_folds
from svm_service.training.plan import Plan
from svm_service.training.sample import Sample

_TOLERANCE = 1e-2  # enough to rank settings; the winner is then solved exactly
_LINEAR_TOLERANCE = 1e-3
_MAX_ROWS = {"linear": 200_000, "kernel": 20_000}
_MAX_SPARSE_SCORES = 200_000
_COSTLY_ROWS = 5000
_SHARE_OF_BUDGET = 0.35
_USUAL_SECONDS = 120  # of a race on the most rows, with time to spare
_NEGLIGIBLE = 0.002  # a kernel must beat the linear model by more than this, and by more than one row


@dataclass(eq=False)
class _Entrant:
    candidate: Candidate
    folds: list[Results] = field(default_factory=list)
    jackknife: JackknifeScore = JackknifeScore(-math.inf, np.empty(0))  # noqa: RUF009 - it is immutable

    @property
    def path(self) -> tuple[int, str, float | str]:
        return id(self.candidate.task), self.candidate.kernel, self.candidate.gamma


class Race:
    def __init__(self, fitter: Fitter, task: Task, sample: Sample, plan: Plan, budget: Budget) -> None:
        options = plan.options
        most = _MAX_ROWS["linear" if options.kernel == "linear" else "kernel"]
        is_on_words = options.kernel == "linear" and sample.encoder.has_vocabulary
        if is_on_words:  # each output is a pass over all words
            most = min(most, max(_COSTLY_ROWS, _MAX_SPARSE_SCORES // max(len(task.labels), 1)))
        self._budget = budget
        self._calibrates = options.calibrate
        self._seconds = max(_SHARE_OF_BUDGET * budget.left, 0.0)
        affordable = Cost.of(_USUAL_SECONDS, most, power=2).affordable_rows(self._seconds, 500, most)
        if options.budget and options.kernel not in ("linear", "additive"):
            affordable = fitter.most_kernel_rows(task, sample, affordable)
        if affordable < min(most, len(sample.y)):
            budget.cuts.append(f"the settings were raced on {affordable:,} rows")
        self._fitter = fitter
        self._sample = sample.at_most(affordable)
        self._entrants = [_Entrant(candidate) for candidate in _grid(task, self._sample, plan)]
        if is_on_words and len(self._sample.y) < len(sample.y) and "C" in plan.searched:
            # Fewer rows favour a larger C than all of them do.
            self._entrants = [entrant for entrant in self._entrants if entrant.candidate.C <= 1]
        self._racing = self._entrants
        self._folds = self._sample.splitter.folds(FOLDS)
        if len(self._sample.y) >= 2 * _COSTLY_ROWS and not self._entrants[-1].candidate.is_linear:
            del self._folds[3:]  # that many rows already tell settings apart
        self._finished = 0  # folds

    def run(self, progress: Progress) -> tuple[Candidate | None, list[Trial]]:
        """The winner and every setting that was tried; nothing if the table is too small for folds."""
        if len(self._entrants) == 1:
            return self._entrants[0].candidate, []
        for _ in run_folds(self._sample, self._folds, self._run_fold, progress, self._seconds):
            self._racing = self._survivors([entrant for entrant in self._racing if len(entrant.folds) > self._finished])
            self._finished += 1
            if len(self._racing) == 1:
                break
        if len(self._racing) > 1 and self._finished < len(self._folds):
            self._budget.cuts.append(f"the race stopped in fold {self._finished + 1} of {len(self._folds)}")
            for entrant in self._racing if self._finished else ():  # only scores on the same rows can be compared
                del entrant.folds[self._finished :]
                self._rescore(entrant)
        if not (racing := [entrant for entrant in self._racing if entrant.folds]):
            return None, []
        winner = self._winner(racing)
        tried = [entrant for entrant in self._entrants if entrant.folds]
        return winner.candidate, [self._trial(entrant, entrant is winner) for entrant in tried]

    def _run_fold(self, train: Sample, test: Sample, progress: Progress) -> None:
        paths = [list(path) for _, path in groupby(self._racing, lambda entrant: entrant.path)]
        parts: list[Callable[[Progress], object]] = [partial(self._run_path, path, train, test) for path in paths]
        # A fit of few rows keeps only one core busy, and so does learning a kernel.
        threads = self._fitter.threads if len(train.y) < _COSTLY_ROWS else 1
        learned = [entrant.candidate for entrant in self._racing if entrant.candidate.kernel == "learned"]
        following = self._folds[self._finished + 1 :]
        if threads > 1 and learned and self._finished % 2 and following:
            # Few paths are left by now, so the next fold's kernel is learned meanwhile. The fitter keeps it.
            parts.insert(0, partial(self._fitter.config, learned[0], self._sample.take(following[0].train)))
        with one_blas_thread():
            run_together(parts, threads, progress)

    def _run_path(self, path: list[_Entrant], train: Sample, test: Sample, progress: Progress) -> None:
        fit: Fit | None = None
        is_costly = len(train.y) >= _COSTLY_ROWS and not path[0].candidate.is_linear
        for place, entrant in enumerate(path):
            tolerance = _LINEAR_TOLERANCE if entrant.candidate.is_linear and not is_sparse(train.X) else _TOLERANCE
            fit = self._fitter.fit(entrant.candidate, train, part_of(progress, place, len(path)), tolerance, fit)
            self._score(entrant, fit, test)
            # A larger C costs more, and does not undo overfitting or a fit that ran out of steps.
            is_past_its_best = any(self._trails(entrant, earlier) for earlier in path[:place])
            has_levelled = place > 0 and is_costly and entrant.jackknife.value <= path[place - 1].jackknife.value
            if len(entrant.folds) == 1 and (is_past_its_best or has_levelled or not fit.converged):
                break

    def _score(self, entrant: _Entrant, fit: Fit, test: Sample) -> None:
        task = entrant.candidate.task
        score = cross_calibrated_results if task.must_calibrate_to_score(self._calibrates) else results_on
        entrant.folds.append(score(task, fit, test))
        self._rescore(entrant)

    def _scored_rows(self, entrant: _Entrant) -> Ints:
        return np.concatenate([fold.test for fold in self._folds[: len(entrant.folds)]])

    def _rescore(self, entrant: _Entrant) -> None:
        task = entrant.candidate.task
        sample = self._sample
        rows = self._scored_rows(entrant)
        weights = None if sample.weights is None else sample.weights[rows]
        groups = None if sample.splitter.groups is None else sample.splitter.groups[rows]
        entrant.jackknife = jackknife(task, task.metric, joined(entrant.folds), weights, groups)

    def _negligible_difference(self, entrant: _Entrant) -> float:
        """The largest difference in score that does not matter. It is relative for errors, whose scale varies."""
        return _NEGLIGIBLE * (abs(entrant.jackknife.value) if entrant.jackknife.value < 0 else 1)

    def _trails(self, entrant: _Entrant, leader: _Entrant) -> bool:
        lead, error = leader.jackknife.lead_over(entrant.jackknife)
        return lead > self._negligible_difference(leader) / 2 + 2 * error

    def _survivors(self, racing: list[_Entrant]) -> list[_Entrant]:
        ranked = sorted(racing, key=_preference)
        # A small table's first folds say little, and its fits cost nothing.
        room = len(ranked) if len(self._sample.y) < 1000 else max(3, 8 >> self._finished)
        kept = ranked[:room] + [entrant for entrant in ranked[room:] if entrant.candidate.kernel == "linear"][:1]
        return [entrant for entrant in racing if entrant in kept and not self._trails(entrant, ranked[0])]

    def _winner(self, racing: list[_Entrant]) -> _Entrant:
        ranked = sorted(racing, key=_preference)
        best = ranked[0]
        enough = (
            best.jackknife.value
            - self._negligible_difference(best) * max(1, 1 / _NEGLIGIBLE / len(self._scored_rows(best)))
            - 1e-12
        )
        return next((r for r in ranked if r.candidate.kernel == "linear" and r.jackknife.value >= enough), best)

    def _trial(self, entrant: _Entrant, is_chosen: bool) -> Trial:
        candidate = entrant.candidate
        task = candidate.task
        return Trial(
            kernel=candidate.kernel,
            C=candidate.C,
            gamma=None if isinstance(candidate.gamma, str) else candidate.gamma,
            accuracy=task.accuracy(joined(entrant.folds)),
            metric_value=signed_metric(task.metric, entrant.jackknife.value),
            class_weight=task.resolved_options.get("class_weight"),
            transform=task.resolved_options.get("transform"),
            folds=len(entrant.folds),
            chosen=is_chosen,
        )


def _grid(task: Task, sample: Sample, plan: Plan) -> list[Candidate]:
    options = plan.options
    kernels = [options.kernel] if options.kernel != "auto" else ["linear", "learned", "laplace", "rbf"]
    if options.kernel == "auto" and is_sparse(sample.X) and sample.X.shape[1] > 3000:
        kernels = ["linear", "rbf"]  # the learned kernel bends each term, which does not help with words
    if options.kernel == "auto" and options.constraints:
        kernels = ["linear", "additive"]
    if options.kernel == "auto" and sample.encoder.holds_documents:
        kernels = ["linear"]  # a kernel between long documents takes minutes, and seldom gains on so many words
    grid = []
    for variant in task.variants(sample.y, plan.searched):
        for kernel in kernels:
            kernel_type = KERNELS[kernel]
            gammas: list[float | str] = ["scale"]
            if "gamma" not in plan.searched and "gamma" in kernel_type.parameters:
                gammas = [options.gamma]
            elif kernel_type.gamma_grid:
                usual = kernel_type.gamma_for("scale", sample.X, sample.weights)
                gammas = [factor * usual for factor in kernel_type.gamma_grid]
            costs = kernel_type.C_grid if "C" in plan.searched else [options.C]
            grid += [Candidate(variant, kernel, gamma, C) for gamma in gammas for C in costs]
    return grid


def _preference(entrant: _Entrant) -> tuple[float, float]:
    """Best first; among equals, the C nearest the default."""
    return -float(f"{entrant.jackknife.value:.12g}"), abs(math.log(entrant.candidate.C))
