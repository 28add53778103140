"""Fitting the machines. Each is a least-squares SVM, whose rows are reweighted towards the absolute error.

A window with many zeros keeps the squared error, or its forecast would be 0 for ever. The constants were chosen
on M3 and Tourism.
"""

import time
from dataclasses import dataclass

import numpy as np

from svm_service.forecast.columns import Columns
from svm_service.forecast.effects import Adjusted, known_terms, terms_of
from svm_service.forecast.history import History, Origins
from svm_service.forecast.machines import Machines, step_rows
from svm_service.forecast.windows import Layout, Windows
from svm_service.schemas import BlendPart, Certificate
from svm_service.svm.arrays import Flags, Floats, Ints
from svm_service.svm.certificate import Progress, part_of
from svm_service.svm.forest import LeafMachine
from svm_service.svm.leaf_fit import Booster, Shape
from svm_service.svm.machine import LinearMachine
from svm_service.svm.solvers.least_squares import Hessian, Solved, solve_linear

TOLERANCE = 1e-4
C = 0.01
_ROUGH_TOLERANCE = 1e-2
_ROUNDS = 4
_SMALL_ERROR = 0.1  # below this, in a window's scale, the loss stays squared
_SMALL_ERROR_OF_TREES = 0.5
_LARGEST_ERROR = 20.0
_MAX_ORIGINS = 50_000
_MAX_WINDOW_VALUES = 6_000_000
_MAX_TARGETS = 1_500_000
_MAX_STEP_ROWS = 200_000
_MAX_STEP_VALUES = 25_000_000
_TREES = 200
_SHAPE = Shape(leaves=(16, 64), share_of_terms=(0.3, 0.6), share_of_rows=0.5, noise=3.0, rate=0.03)


@dataclass(frozen=True)
class Recipe:
    columns: Columns
    layout: Layout
    has_trees: bool
    are_factors: bool
    seed: int

    def fit(self, history: History, limits: Ints, progress: Progress) -> tuple[Machines, list[BlendPart]]:
        """To the first `limits` periods of each series."""
        return _Fit(self, history, limits, progress).machines()


class _Fit:
    def __init__(self, recipe: Recipe, history: History, limits: Ints, progress: Progress) -> None:
        self._recipe = recipe
        self._history = history
        self._limits = limits
        self._progress = progress
        self._random = np.random.default_rng(recipe.seed)
        self._parts: list[BlendPart] = []

    def machines(self) -> tuple[Machines, list[BlendPart]]:
        recipe, history = self._recipe, self._history
        adjusted = self._adjusted()
        most = min(_MAX_ORIGINS, _MAX_WINDOW_VALUES // recipe.layout.width, _MAX_TARGETS // history.horizon)
        origins = self._origins(min(2, int(self._limits.max()) - 1), most)
        constants = terms_of(recipe.columns.constants, history.constants)
        windows = Windows(recipe.layout, adjusted.history, origins, constants)
        targets = windows.scaled(adjusted.history.truth(origins, self._limits)) - windows.theta
        targets = np.where(windows.is_flat[:, None], 0 * targets, targets.clip(-_LARGEST_ERROR, _LARGEST_ERROR))
        window = self._linear("window", windows.terms, targets, windows.is_intermittent, C, 1)

        rows, steps = np.nonzero(np.isfinite(targets))
        if not len(rows):
            rows = steps = np.zeros(1, np.intp)

        def terms(some: Ints) -> tuple[Floats, Floats]:
            places = history.starts[origins.series[rows[some]]] + origins.lengths[rows[some]] + steps[some]
            return step_rows(windows, rows[some], steps[some], terms_of(recipe.columns.known, history.known[places]))

        most = min(_MAX_STEP_ROWS, _MAX_STEP_VALUES // sum(X.shape[1] for X in terms(np.arange(1))))
        some = np.sort(self._random.permutation(len(rows))[:most])
        linear, for_trees = terms(some)
        own, is_squared = np.nan_to_num(targets[rows[some], steps[some], None]), windows.is_intermittent[rows[some]]
        # An origin's steps err together, so all of them count as one row.
        step = self._linear("step", linear, own, is_squared, C * len(targets) / len(own), 2)
        leaves = self._leaves(for_trees, own - step.decide(linear), is_squared) if recipe.has_trees else None
        return Machines(adjusted.weights, recipe.are_factors, window, step, leaves), self._parts

    def _origins(self, least: int, most: int) -> Origins:
        """Each that has `least` periods before it and one after, or a sample of them that favours the recent."""
        counts = (self._limits - least).clip(min=0)
        ends = np.cumsum(counts)
        numbers = np.sort(self._random.choice(ends[-1], min(ends[-1], 3 * most), replace=False))
        series = np.searchsorted(ends, numbers, side="right")
        ages = (ends[series] - numbers) / counts[series]
        kept = np.sort(np.argsort(self._random.random(len(ages)) + 0.5 * ages)[:most])
        return Origins(series, self._limits[series] - (ends[series] - numbers)).take(kept)

    def _adjusted(self) -> Adjusted:
        recipe, history = self._recipe, self._history
        known = recipe.columns.known
        width = known_terms(known, history.known[:1]).shape[1]
        unadjusted = Adjusted(history, known, np.zeros(width), recipe.are_factors)
        # Over a season, since a known column may itself follow the season.
        lag = recipe.layout.season if self._limits.max() >= 2 * recipe.layout.season else 1
        series, lengths = self._origins(lag, min(_MAX_STEP_ROWS, _MAX_WINDOW_VALUES // max(width, 1)) * bool(known))
        places = history.starts[series] + lengths
        is_usable = history.is_observed & history.has_row
        if not len(rows := np.flatnonzero(is_usable[places] & is_usable[places - lag])):
            return unadjusted
        X, moves = unadjusted.changes(series[rows], places[rows], lag)
        machine = self._linear("known", X, moves, np.zeros(len(X), bool), 0.1, 0)
        return Adjusted(history, known, machine.weights[0], recipe.are_factors)

    def _linear(self, name: str, X: Floats, targets: Floats, is_squared: Flags, C: float, stage: int) -> LinearMachine:
        """A target may be NaN."""
        started = time.perf_counter()
        is_known = np.isfinite(targets)
        targets = np.nan_to_num(targets)
        errors = np.abs(targets).clip(min=0.5)
        weights = None
        for number in range(_ROUNDS):
            costs = np.where(is_squared[:, None], 1.0, 0.5 / np.abs(errors).clip(min=_SMALL_ERROR))
            costs = C * costs * is_known + 1e-12
            tolerance = TOLERANCE if number == _ROUNDS - 1 else _ROUGH_TOLERANCE
            progress = part_of(self._progress, stage * _ROUNDS + number, 4 * _ROUNDS)
            precondition = Hessian(X, costs.mean(axis=1)).preconditioner()
            solved = solve_linear(X, targets, costs, tolerance, progress, weights, precondition)
            weights = solved.weights
            assert weights is not None
            errors = targets - X @ weights - solved.bias
        assert weights is not None
        self._certify(name, C, len(X), solved, started)
        return LinearMachine(weights.T.copy(), solved.bias)

    def _leaves(self, X: Floats, targets: Floats, is_squared: Flags) -> LeafMachine:
        started = time.perf_counter()
        small = _SMALL_ERROR_OF_TREES
        costs = np.where(is_squared, 1.0, small / np.abs(targets[:, 0]).clip(min=small))
        booster = Booster(X, targets, costs, False, _SHAPE, _TREES, self._recipe.seed)
        progress = part_of(self._progress, 3, 4)
        booster.grow_to(_TREES, progress)
        machine, solved = booster.solve(TOLERANCE, lambda _: progress(1.0))
        self._certify("leaves", booster.C, booster.solved_rows, solved, started)
        return machine

    def _certify(self, name: str, C: float, rows: int, solved: Solved, started: float) -> None:
        gap = float(solved.gaps.max())
        certificate = Certificate(
            name="conjugate-gradients",
            objective=float(solved.objectives.sum()),
            gap=gap,
            converged=gap <= TOLERANCE,
            iterations=solved.steps,
            support_vectors=rows,
            margin=None,
            seconds=time.perf_counter() - started,
        )
        self._parts.append(BlendPart(name=name, share=None, C=C, rows=rows, solver=certificate))
