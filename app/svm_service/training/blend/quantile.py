"""A quantile, on top of a blend that predicts the mean.

The mean takes fewer rows to learn, and says most about any quantile. Three machines with the pinball loss add the
rest, each on what the earlier ones leave: a line through the blend's scores, a bent line for each coordinate, and the
leaves of small trees. They see only scores from folds, whose errors are as large as those on new rows.
A blend that must rise or fall with some columns has only the first two, with their bounds.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints, Matrix
from svm_service.svm.blend import Part, Pieces
from svm_service.svm.certificate import Progress
from svm_service.svm.fit import SolverConfig, fit_machine
from svm_service.svm.kernels import Kernel
from svm_service.svm.leaf_fit import Booster, Shape
from svm_service.svm.machine import LinearMachine
from svm_service.svm.problem import quantile_problems
from svm_service.tasks.regression.report import pinball_losses
from svm_service.training.blend.parts import PartFit, PartFitter
from svm_service.training.sample import Sample

MIN_ROWS = 100
_FOLDS = 4
_FOLD_TOLERANCE = 1e-2
_LEAF_C_GRID = (0.01, 0.05, 0.15, 0.5, 1.5)
_TREES = 60
_SHAPE = Shape((4, 24), (0.3, 0.6), 0.6, 1.0, 0.08)
_BAND = 0.25  # the trees follow the errors from this far below the quantile to this far above


class QuantileFit(NamedTuple):
    line: LinearMachine  # on the blend's score
    machines: list[Part]  # on the coordinates
    parts: dict[str, PartFit]

    def decide(self, scores: Floats, Z: Floats) -> Floats:
        return sum((machine.decide(Z) for machine in self.machines), self.line.decide(scores))


def fit_quantile(
    fitter: PartFitter, quantile: float, sample: Sample, scores: Floats, Z: Floats, signs: Floats, progress: Progress
) -> tuple[QuantileFit, Floats]:
    """The fit, and each row's score by a fit without its fold. `scores` are the blend's, and `Z` the coordinates."""
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights / sample.weights.mean()
    rows = _Rows(scores, Z, signs, fitter.targets(sample), weights, quantile, fitter, progress)
    tried = np.tile(scores, (len(_LEAF_C_GRID), 1, 1))
    for train, test in replace(sample.splitter, times=None).folds(_FOLDS):
        path = rows.take(train).fit(_LEAF_C_GRID, _FOLD_TOLERANCE)
        tried[:, test] = [fit.decide(scores[test], Z[test]) for fit in path]
    best = int((pinball_losses(tried - rows.targets, quantile)[..., 0] @ weights).argmin())
    (fit,) = rows.fit([_LEAF_C_GRID[best]], fitter.tolerance)
    return fit, tried[best]


@dataclass(frozen=True)
class _Rows:
    scores: Floats
    Z: Floats
    signs: Floats  # of the coordinates
    targets: Floats
    weights: Floats
    quantile: float
    fitter: PartFitter
    progress: Progress

    def take(self, rows: Ints) -> "_Rows":
        return replace(self, **{name: getattr(self, name)[rows] for name in ("scores", "Z", "targets", "weights")})

    def fit(self, leaf_costs: Sequence[float], tolerance: float) -> list[QuantileFit]:
        """One fit for each C of the leaves."""
        line, line_part = self._solve(self.scores, self.targets, 1.0, 1.0, tolerance, np.ones(1))
        parts = {"quantile_line": line_part}
        errors = self.targets - line.decide(self.scores)
        spread = float(np.abs(errors - np.median(errors)).mean())
        if not self.Z.std(axis=0).any() or not spread:
            return [QuantileFit(line, [], parts)] * len(leaf_costs)

        pieces = Pieces.of(self.Z)
        pieces = replace(pieces, scales=pieces.scales / np.sqrt(pieces.expand(self.Z).var(axis=0).sum()))
        linear, parts["quantile_additive"] = self._solve(
            pieces.expand(self.Z), errors, spread, 1.0, tolerance, self.signs[pieces.terms]
        )
        additive = pieces.machine(linear)
        if self.signs.any():
            return [QuantileFit(line, [additive], parts)] * len(leaf_costs)
        errors -= additive.decide(self.Z)

        near = errors.clip(*np.quantile(errors, np.clip([self.quantile - _BAND, self.quantile + _BAND], 0.02, 0.98)))
        trees = Booster(self.Z, near / spread, self.weights, False, _SHAPE, _TREES, self.fitter.seed)
        trees.grow_to(_TREES, self.progress)
        X = trees.sparse_rows()
        return [
            QuantileFit(line, [additive, trees.machine(linear.weights, linear.bias)], parts | {"quantile_leaves": part})
            for linear, part in (self._solve(X, errors, spread, C, tolerance) for C in leaf_costs)
        ]

    def _solve(
        self, X: Matrix, targets: Floats, unit: float, C: float, tolerance: float, signs: Floats | None = None
    ) -> tuple[LinearMachine, PartFit]:
        problems = quantile_problems(targets[:, 0] / unit, C * self.weights, self.quantile)
        fit = fit_machine(
            X, problems, SolverConfig(Kernel(), tolerance, threads=self.fitter.threads, signs=signs), self.progress
        )
        assert isinstance(fit.machine, LinearMachine)
        return fit.machine.rescaled(unit, 0.0), PartFit(replace(fit, solutions=[]), C, len(targets), targets[:0])
