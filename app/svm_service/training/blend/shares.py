"""How much each part of a blend should count, by its scores on rows that it did not see."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from svm_service.svm.arrays import Floats, logistic

_RESAMPLES = 100
_RIDGE = 0.01  # keeps the log loss of separable rows bounded
_MAX_STEPS = 30
_USUAL_SLOPE = 3.0  # logits for each unit of a score


class _Point(NamedTuple):
    weights: Floats
    loss: float
    slopes: Floats  # of each row's loss: weights x rows
    curvature: Floats


@dataclass(frozen=True)
class Judge:
    """Its methods take scores as parts x rows x outputs."""

    targets: Floats  # rows x outputs
    costs: Floats
    are_classes: bool  # of which each row has one

    @property
    def has_two_classes(self) -> bool:
        return self.are_classes and self.targets.shape[1] == 1

    def loss(self, scores: Floats) -> float:
        """That of the best blend."""
        return self._best(scores).loss

    def shares(self, scores: Floats) -> Floats:
        """The best shares for these very rows are partly luck. Their mean over resamples of the rows is steadier.

        Each resample takes one Newton step from the best.
        """
        best = self._best(scores)
        resampled = np.random.default_rng(0).exponential(size=(_RESAMPLES, len(self.costs))) @ best.slopes.T
        found = np.array([self._step(best, slope)[: len(scores)] + 1e-9 for slope in resampled])
        return np.asarray((found / found.sum(axis=1, keepdims=True)).mean(axis=0))

    def _best(self, scores: Floats) -> _Point:
        """No weight is negative."""
        count = len(scores)
        if not self.are_classes:
            start = self._by_squared_errors(scores, np.full(count, 1 / count))
            return self._by_squared_errors(scores, self._step(start, start.slopes.sum(axis=1)))
        weights = np.full(count, _USUAL_SLOPE / count)
        if self.has_two_classes:  # an offset of either sign
            scores = np.concatenate([scores, np.ones_like(scores[:1]), -np.ones_like(scores[:1])])
            weights = np.append(weights, [0.0, 0.0])
        point = self._by_log_loss(scores, weights)
        for _ in range(_MAX_STEPS):
            slope = point.slopes.sum(axis=1)
            step = self._step(point, slope) - point.weights
            if -step @ slope < 1e-4 * point.loss:
                break
            while (tried := self._by_log_loss(scores, point.weights + step)).loss > point.loss + 1e-9:
                step /= 4
            point = tried
        return point

    def _step(self, point: _Point, slope: Floats) -> Floats:
        """The minimum of the loss's quadratic model. With squared errors the weights add up to 1."""
        count = len(slope)
        unit = point.curvature.diagonal().min() + 1e-6 * point.curvature.max() + 1e-300
        root = np.linalg.cholesky(point.curvature / unit + 1e-6 * np.eye(count))
        right = root.T @ point.weights - np.linalg.solve(root, slope / unit)
        total = 0.0 if self.are_classes else 1e4
        weights = nnls(np.vstack([root.T, np.full(count, total)]), np.append(right, total))[0]
        return np.asarray(weights if self.are_classes else weights / weights.sum())

    def _by_squared_errors(self, scores: Floats, weights: Floats) -> _Point:
        errors = (scores - self.targets) * np.sqrt(self.costs)[:, None]
        blended = np.tensordot(weights, errors, 1)
        curvature = 2 * np.tensordot(errors, errors, ((1, 2), (1, 2)))
        return _Point(weights, float((blended**2).sum()), 2 * np.einsum("pik,ik->pi", errors, blended), curvature)

    def _by_log_loss(self, scores: Floats, weights: Floats) -> _Point:
        """It ignores the scores' scale, as calibration will. Squared errors would favour timid parts."""
        logits = np.tensordot(weights, scores, 1)
        is_own = self.targets > 0
        if self.has_two_classes:
            probabilities = logistic(logits)
            losses = np.logaddexp(0, -logits * self.targets)[:, 0]
        else:
            logits -= logits.max(axis=1, keepdims=True)
            probabilities = np.exp(logits)
            totals = probabilities.sum(axis=1)
            probabilities /= totals[:, None]
            losses = np.log(totals) - np.einsum("ik,ik->i", logits, is_own)
        means = np.einsum("pik,ik->pi", scores, probabilities)
        slopes = (means - np.einsum("pik,ik->pi", scores, is_own)) * self.costs + _RIDGE * weights[:, None] / len(
            logits
        )
        curvature = np.tensordot(scores * (probabilities * self.costs[:, None]), scores, ((1, 2), (1, 2)))
        curvature += _RIDGE * np.eye(len(weights)) - (means * self.costs) @ means.T
        return _Point(weights, float(self.costs @ losses + _RIDGE * weights @ weights / 2), slopes, curvature)
