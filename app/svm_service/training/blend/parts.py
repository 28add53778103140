"""Fitting the parts of a blend to some rows. Each part is a least-squares SVM in a space of its own:

- `linear`: the terms themselves, which suits text and many-valued categories
- `additive`: a bent line for each coordinate, which suits noisy tables
- `learned`: a kernel in a learned space, which suits smooth interactions
- `laplace`: a kernel on plain distances, which suits like measurements, as of a sensor or an image
- `leaves`: the leaves of many small trees, which suit thresholds and rare flags
- `deep_leaves`: those of large trees, which suit long tables and many classes
- `timeless_leaves`: those of trees that do not see the time itself, and so cannot take a past season for a past era
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from svm_service.svm import kernel_learning
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, dense
from svm_service.svm.blend import AdditiveMachine, Pieces
from svm_service.svm.cell_fit import fit_cells
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.fit import Fit, fit_of
from svm_service.svm.kernel_learning import laplace_space
from svm_service.svm.leaf_fit import Booster, Shape
from svm_service.svm.machine import LinearMachine, Machine
from svm_service.svm.solvers.least_squares import Hessian, Operator, Solved, solve_bounded, solve_linear
from svm_service.svm.threads import one_blas_thread
from svm_service.svm.warp import KernelSpace
from svm_service.tasks.task import Task
from svm_service.training.blend.coordinates import fit_coordinates, holding_dates, runs_with_time, trend_machine
from svm_service.training.blend.shares import Judge
from svm_service.training.blend.sizes import Sizes
from svm_service.training.budget import OutOfTimeError, run_together
from svm_service.training.fitting import shared_words, signs_of
from svm_service.training.sample import Sample

_TREE_COUNTS = (25, 50, 100, 200, 400, 800, 1600)
# What the folds try, in rising order: values of C, or for leaves, numbers of trees. The learned kernel finds its own C.
GRIDS: dict[str, tuple[float, ...]] = {
    "linear": (0.0005, 0.005, 0.015, 0.05, 0.15, 0.5, 1.5, 5.0),
    "additive": (0.0001, 0.0005, 0.002, 0.01, 0.05, 0.5, 5.0),
    "learned": (),
    "laplace": (50.0,),
    "leaves": _TREE_COUNTS,
    "deep_leaves": _TREE_COUNTS,
    "timeless_leaves": _TREE_COUNTS,
}
_SMALL_TREES = Shape(leaves=(3, 64), share_of_terms=(0.2, 0.6), share_of_rows=0.7, noise=3.0)
_LARGE_TREES = Shape(leaves=(64, 256), share_of_terms=(0.7, 1.0), share_of_rows=0.9, noise=0.15)
_WORTH_TWICE_THE_TREES = 0.004  # the share of the loss that the last doubling must have saved
_CHANCE_IN_ROWS = 10  # over the test rows, this is the share by which their loss may differ by chance
_CHANCE_IN_TIME = 0.03  # and this, since later rows err together
_BATCH_ROWS = 256  # of a step of learning the kernel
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
    signs: Floats = field(default_factory=lambda: np.empty(0))  # the direction that each coordinate must keep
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
        return self.task.problems(sample.y, sample.weights, 1.0).side_by_side()[0]

    def costs(self, sample: Sample) -> Floats:
        """Each row's, with a mean of 1."""
        costs = self.task.problems(sample.y, sample.weights, 1.0).make(0).C
        return np.asarray(costs / costs.mean())

    def judge(self, test: Sample) -> Judge:
        return Judge(self.targets(test), self.costs(test), self.task.has_one_label)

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
        self._costs = fitter.costs(sample)

    def fit(self, grids: dict[str, tuple[float, ...]], progress: Progress, in_time: Progress) -> FittedParts:
        sample = self._sample
        tested = None if self._test is None else self._test.X
        lift = shared_words(sample)
        X = sample.X if lift is None else sample.X @ lift
        hessian = Hessian(X, max(grids["linear"]) * self._costs)

        def unlifted(weights: Floats) -> Floats:
            return np.asarray(weights if lift is None else lift @ weights)

        def linear(weights: Floats, bias: Floats) -> LinearMachine:
            return LinearMachine(unlifted(weights).T, bias)

        signs = signs_of(self._fitter.task, sample.encoder)
        lifted_signs = signs if lift is None else signs @ lift
        path = self._path(X, hessian, lifted_signs, grids["linear"], linear, tested, lambda _: progress(0.0))
        fitted = FittedParts(sample.rows, None, {"linear": path})
        if len(grids) == 1 and not self._fitter.keeps_coordinates:
            return fitted
        best = min(path, key=self._loss)
        assert isinstance(best.fit.machine, LinearMachine)
        precondition = hessian.preconditioner(best.C / max(grids["linear"]))

        def weights_without(rows: Ints) -> Floats:
            C = best.C * self._costs
            C[rows] = 1e-300
            rough = solve_linear(X, self._targets, C, _SCORE_TOLERANCE, lambda _: in_time(0.1), None, precondition)
            assert rough.weights is not None
            return unlifted(rough.weights)

        with suppress(OutOfTimeError):
            weights = best.fit.machine.weights.T
            self._coordinates = fit_coordinates(sample, self._targets, weights, weights_without, self._fitter.threads)
            fitted.projection, self._Z, _ = self._coordinates
            self._signs = fitted.signs = np.sign(signs @ fitted.projection)
            if self._Z.shape[1]:
                fitted.coordinates = self._Z if self._fitter.keeps_coordinates else None
                self._tested = None if tested is None else dense(tested @ fitted.projection)
                fitted.trend = trend_machine(self._coordinates, weights)
                fitted.trend_scores = self._scores(fitted.trend, self._tested) if fitted.trend else None
                makers: dict[str, Callable[[tuple[float, ...], Progress], list[PartFit]]] = {
                    "learned": self._learned,
                    "deep_leaves": partial(self._leaves, self._Z, _LARGE_TREES),
                    "leaves": partial(self._leaves, self._Z, _SMALL_TREES),
                    "timeless_leaves": self._timeless_leaves,
                    "laplace": self._laplace,
                    "additive": self._additive,
                }

                def run(name: str, progress: Progress) -> None:
                    with suppress(OutOfTimeError):
                        fitted.paths[name] = makers[name](grids[name], progress)

                jobs = [partial(run, name) for name in makers if name in grids]
                run_together(jobs, self._fitter.threads, lambda fraction: in_time(0.1 + 0.9 * fraction))
        return fitted

    def _scores(self, machine: Machine, tested: Matrix | None) -> Floats:
        return self._targets[:0] if tested is None else machine.decide(tested)

    def _loss(self, part: PartFit) -> float:
        return 0.0 if self._judge is None else self._judge.loss(part.scores[None])

    def _path(
        self,
        X: Matrix,
        hessian: Hessian,
        signs: Floats,
        grid: tuple[float, ...],
        machine_of: Callable[[Floats, Floats], Machine],
        tested: Matrix | None,
        progress: Progress,
        rows: Ints | slice = slice(None),
    ) -> list[PartFit]:
        """Linear fits of X in rising C, each started from the last. `hessian` is for the largest."""
        path = []
        losses = []
        weights = None
        targets, costs = self._targets[rows], self._costs[rows]

        def precondition(multiple: float, is_free: Flags) -> Operator:
            return hessian.preconditioner(np.where(is_free, multiple, 0.0))

        for number, C in enumerate(grid):
            started = time.perf_counter()
            report, preconditioner = part_of(progress, number, len(grid)), partial(precondition, C / max(grid))
            solved = solve_bounded(
                X, targets, C * costs, self._fitter.tolerance, report, weights, preconditioner, signs
            )
            weights = solved.weights
            assert weights is not None
            fit = self._fit_of(machine_of(weights, solved.bias), "conjugate-gradients", [solved], started)
            path.append(PartFit(fit, C, len(targets), self._scores(fit.machine, tested)))
            losses.append(self._loss(path[-1]))
            if losses[-1] > _WORSE * min(losses):
                break
        return path

    def _additive(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        rows = self._sample.splitter.sample(self._fitter.sizes.additive_rows)
        pieces = Pieces.of(self._Z[rows])
        X = pieces.expand(self._Z[rows])

        def additive(weights: Floats, bias: Floats) -> Machine:
            return AdditiveMachine(pieces, weights.T, bias)

        hessian = Hessian(X, max(grid) * self._costs[rows])
        return self._path(X, hessian, self._signs[pieces.terms], grid, additive, self._tested, progress, rows)

    def _leaves(self, Z: Floats, shape: Shape, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        fitter = self._fitter
        counts = sorted({min(int(count), fitter.sizes.trees) for count in grid})
        are_classes = fitter.task.has_one_label
        booster = Booster(Z, self._targets, self._costs, are_classes, shape, counts[-1], fitter.seed, self._signs)
        path = []
        best = math.inf
        for count in counts:
            started = time.perf_counter()
            booster.grow_to(count, progress)
            machine, solved = booster.solve(fitter.tolerance, lambda _: progress(0.0))
            fit = self._fit_of(machine, "conjugate-gradients", [solved], started)
            scores = self._targets[:0] if self._tested is None else booster.decide(machine, self._tested)
            path.append(PartFit(fit, booster.C, booster.solved_rows, scores))
            loss = self._loss(path[-1])
            chance = _CHANCE_IN_ROWS / max(len(scores), 1) + _CHANCE_IN_TIME * (self._sample.splitter.times is not None)
            if loss > best * (1 - _WORTH_TWICE_THE_TREES + chance):
                break
            best = min(best, loss)
        return path

    def _timeless_leaves(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        times = self._sample.splitter.times
        assert times is not None
        return self._leaves(self._Z * ~runs_with_time(self._Z, times), _SMALL_TREES, grid, progress)

    def _learned(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        fitter = self._fitter
        targets = fitter.task.standardised_targets(self._sample.y)
        space = kernel_learning.learn(
            self._Z, targets, fitter.seed, lambda: progress(0.0), fitter.sizes.steps, _BATCH_ROWS
        )
        return [self._kernel_fit(space, 1 / (2 * space.noise), progress)]

    def _laplace(self, grid: tuple[float, ...], progress: Progress) -> list[PartFit]:
        return [self._kernel_fit(laplace_space(self._Z), C, progress) for C in grid]

    def _kernel_fit(self, space: KernelSpace, C: float, progress: Progress) -> PartFit:
        space = holding_dates(space, self._coordinates)
        rows = self._sample.splitter.sample(self._fitter.sizes.kernel_rows)
        started = time.perf_counter()
        costs = C * self._costs[rows] + 1e-12
        machine, solved = fit_cells(self._Z[rows], space, self._targets[rows], costs, self._fitter.tolerance, progress)
        fit = self._fit_of(machine, "cholesky", solved, started)
        return PartFit(fit, C, len(rows), self._scores(machine, self._tested))

    def _fit_of(self, machine: Machine, solver: str, solutions: list[Solved], started: float) -> Fit:
        return fit_of(machine, solver, solutions, self._fitter.tolerance, started)
