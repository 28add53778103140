"""Fitting the parts of a blend to some rows. Each part is a least-squares SVM in a space of its own:

- `linear`: the terms themselves, which suits text and many-valued categories
- `additive`: a bent line for each coordinate, which suits noisy tables
- `learned`: a kernel in a learned space, which suits smooth interactions
- `laplace`: a kernel on plain distances, which suits like measurements, as of a sensor or an image
- `leaves`: the leaves of many trees, which suit thresholds and rare flags
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from svm_service.svm import kernel_learning
from svm_service.svm.arrays import Floats, Ints, Matrix, dense
from svm_service.svm.blend import AdditiveMachine, Pieces
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.fit import Fit, SolverConfig, fit_machine
from svm_service.svm.kernel_learning import laplace_space
from svm_service.svm.kernels import Kernel
from svm_service.svm.machine import LinearMachine, Machine
from svm_service.svm.solvers import trees
from svm_service.svm.threads import one_blas_thread
from svm_service.svm.warp import KernelSpace
from svm_service.tasks.task import Task
from svm_service.training.blend.coordinates import fit_coordinates, holding_dates, trend_machine
from svm_service.training.blend.shares import Judge
from svm_service.training.blend.sizes import Sizes
from svm_service.training.budget import OutOfTimeError, run_together
from svm_service.training.fitting import shared_words
from svm_service.training.sample import Sample

# The values of C that the folds try, in rising order. The learned kernel finds its own.
C_GRIDS: dict[str, tuple[float, ...]] = {
    "linear": (0.0005, 0.005, 0.015, 0.05, 0.15, 0.5, 1.5, 5.0),
    "additive": (0.0001, 0.0005, 0.002, 0.01, 0.05, 0.5, 5.0),
    "learned": (),
    "laplace": (50.0,),
    "leaves": (0.015, 0.05, 0.15, 0.5, 1.5, 5.0, 15.0),
}
_SCORE_TOLERANCE = 5e-2  # of the fits that only give coordinates
_WORSE = 1.005  # a path of C ends once its loss is this many times the best so far


class PartFit(NamedTuple):
    fit: Fit
    C: float
    rows: int
    scores: Floats  # of the test rows, which may be none: rows x outputs


@dataclass
class FittedParts:
    rows: Ints  # those of the table that were fitted
    projection: Matrix
    paths: dict[str, list[PartFit]] = field(default_factory=dict)  # a part that ran out of time has none
    coordinates: Floats | None = None  # theirs, if `PartFitter.keeps_coordinates`
    trend: AdditiveMachine | None = None
    trend_scores: Floats | None = None


@dataclass(frozen=True)
class PartFitter:
    task: Task
    sizes: Sizes
    tolerance: float
    seed: int
    threads: int
    keeps_coordinates: bool = False

    def targets(self, sample: Sample) -> Floats:
        """What the parts are fitted to, as rows x outputs."""
        problems = self.task.problems(sample.y, sample.weights, 1.0)
        return np.column_stack([problem.y * problem.margins for problem in map(problems.make, range(problems.count))])

    def judge(self, test: Sample) -> Judge:
        has_two_classes = self.task.has_one_label and len(self.task.labels) == 2
        costs = self.task.problems(test.y, test.weights, 1.0).make(0).C
        return Judge(self.targets(test), costs / costs.mean(), has_two_classes)

    def fit(
        self,
        sample: Sample,
        grids: dict[str, tuple[float, ...]],
        test: Sample | None,
        progress: Progress,
        in_time: Progress,
    ) -> FittedParts:
        """The parts that `grids` names. `in_time` raises when time is up, which only the linear part outlasts."""
        sample = sample.at_most(self.sizes.rows)
        with one_blas_thread():
            return _Run(self, sample, test).fit(grids, progress, in_time)


class _Run:
    def __init__(self, fitter: PartFitter, sample: Sample, test: Sample | None) -> None:
        self._fitter = fitter
        self._sample = sample
        self._test = test
        self._targets = fitter.targets(sample)
        self._judge = None if test is None else fitter.judge(test)
        self._linear = SolverConfig(Kernel(), fitter.tolerance, threads=fitter.threads)

    def fit(self, grids: dict[str, tuple[float, ...]], progress: Progress, in_time: Progress) -> FittedParts:
        sample = self._sample
        config = replace(self._linear, lift=shared_words(sample))
        tested = None if self._test is None else self._test.X
        path = self._path(sample.X, tested, grids["linear"], lambda machine: machine, config, lambda _: progress(0.0))
        fitted = FittedParts(sample.rows, None, {"linear": path})
        if len(grids) == 1 and not self._fitter.keeps_coordinates:
            return fitted
        best = min(path, key=self._loss)
        assert isinstance(best.fit.machine, LinearMachine)

        def weights_of(rows: Sample) -> Floats:
            rough = replace(config, tolerance=_SCORE_TOLERANCE)
            machine = self._solve(rows.X, rows, best.C, rough, lambda _: in_time(0.1)).machine
            assert isinstance(machine, LinearMachine)
            return machine.weights.T

        with suppress(OutOfTimeError):
            weights = best.fit.machine.weights.T
            self._coordinates = fit_coordinates(sample, self._targets, weights, weights_of, self._fitter.threads)
            fitted.projection, self._Z, _ = self._coordinates
            if self._Z.shape[1]:
                fitted.coordinates = self._Z if self._fitter.keeps_coordinates else None
                self._tested = None if tested is None else dense(tested @ fitted.projection)
                fitted.trend = trend_machine(self._coordinates, weights)
                fitted.trend_scores = self._scores(fitted.trend, self._tested) if fitted.trend else None
                makers = {
                    "learned": self._learned,
                    "laplace": self._laplace,
                    "leaves": self._leaves,
                    "additive": self._additive,
                }

                def run(name: str, progress: Progress) -> None:
                    with suppress(OutOfTimeError):
                        fitted.paths[name] = makers[name](grids[name], progress)

                jobs = [partial(run, name) for name in makers if name in grids]
                run_together(jobs, self._fitter.threads, lambda fraction: in_time(0.1 + 0.9 * fraction))
        return fitted

    def _solve(
        self, X: Matrix, rows: Sample, C: float, config: SolverConfig, progress: Progress, start: Fit | None = None
    ) -> Fit:
        task = self._fitter.task
        usual_cost = task.problems(rows.y, rows.weights, 1.0).make(0).C.mean()
        return fit_machine(X, task.problems(rows.y, rows.weights, C / usual_cost), config, progress, start)

    def _scores(self, machine: Machine, tested: Matrix | None) -> Floats:
        return self._targets[:0] if tested is None else machine.decide(tested)

    def _loss(self, part: PartFit) -> float:
        return 0.0 if self._judge is None else self._judge.loss(part.scores[None])

    def _path(
        self,
        X: Matrix,
        tested: Matrix | None,
        grid: tuple[float, ...],
        finish: Callable[[LinearMachine], Machine],
        config: SolverConfig,
        progress: Progress,
    ) -> list[PartFit]:
        """Linear fits of X in rising C, each started from the last. `finish` makes a part's machine of one."""
        path = []
        losses = []
        fit = None
        for number, C in enumerate(grid):
            fit = self._solve(X, self._sample, C, config, part_of(progress, number, len(grid)), fit)
            assert isinstance(fit.machine, LinearMachine)
            kept = replace(fit, machine=finish(fit.machine), solutions=[], lifted=None)
            path.append(PartFit(kept, C, X.shape[0], self._scores(fit.machine, tested)))
            losses.append(self._loss(path[-1]))
            if losses[-1] > _WORSE * min(losses):
                break
        return path

    def _additive(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        pieces = Pieces.of(self._Z)
        tested = None if self._tested is None else pieces.expand(self._tested)
        return self._path(pieces.expand(self._Z), tested, grid, pieces.machine, self._linear, progress)

    def _leaves(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        fitter = self._fitter
        weights = np.ones(len(self._Z)) if self._sample.weights is None else self._sample.weights
        forest, leaves = trees.grow(
            self._Z,
            self._targets,
            weights,
            fitter.task.has_one_label,
            trees.Shape(fitter.sizes.trees),
            fitter.seed,
            part_of(progress, 0, 2),
        )
        tested = None if self._tested is None else forest.expand(self._tested)
        return self._path(forest.expanded(leaves), tested, grid, forest.machine, self._linear, part_of(progress, 1, 2))

    def _learned(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        fitter = self._fitter
        targets = fitter.task.standardised_targets(self._sample.y)
        space = kernel_learning.learn(
            self._Z, targets, fitter.seed, lambda: progress(0.0), fitter.sizes.steps, fitter.sizes.batch_rows
        )
        return [self._kernel_fit(space, 1 / (2 * space.noise), progress)]

    def _laplace(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        return [self._kernel_fit(laplace_space(self._Z), C, progress) for C in grid]

    def _kernel_fit(self, space: KernelSpace, C: float, progress: Progress) -> PartFit:
        space = holding_dates(space, self._coordinates)
        rows = self._sample.splitter.sample(self._fitter.sizes.kernel_rows)
        config = replace(
            self._linear, kernel=Kernel(space.kernel_name, space.gamma, coef0=space.coef0), warp=space.warp
        )
        fit = self._solve(self._Z[rows], self._sample.take(rows), C, config, progress)
        return PartFit(replace(fit, solutions=[]), C, len(rows), self._scores(fit.machine, self._tested))
