"""Metrics that several tasks report, and the per-row results from which they are computed."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.svm.arrays import Flags, Floats, Ints

# What metrics need of some scored rows: arrays by name, such as `truth` and `score`, whose first axis is the rows.
Results = dict[str, NDArray[Any]]
_Z95 = 1.959963984540054
_LOWER_IS_BETTER = {"log_loss", "brier", "rmse", "mae", "pinball"}
_MAX_ROWS = 1_000_000


def signed_metric(metric: str, value: float) -> float:
    """The value, signed so that higher is better."""
    return -value if metric in _LOWER_IS_BETTER else value


def joined(parts: list[Results]) -> Results:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def subset(results: Results, rows: Flags | Ints | slice) -> Results:
    return {name: values[rows] for name, values in results.items()}


class Tally:
    """Accumulates results: exact totals over all rows, and the rows themselves, sampled if over a million."""

    def __init__(self, totals_of: Callable[[Results], Floats], max_rows: int = _MAX_ROWS) -> None:
        self._max_rows = min(max_rows, _MAX_ROWS)
        self._totals_of = totals_of
        self._parts: list[Results] = []
        self._kept = 0
        self._share = 1.0
        self._random = np.random.default_rng(0)
        self.totals: Any = 0
        self.rows = 0

    def add(self, results: Results) -> None:
        self.totals = self.totals + self._totals_of(results)
        self.rows += len(results["truth"])
        self._parts.append(self._thinned(results, self._share))
        self._kept += len(self._parts[-1]["truth"])
        if self._kept > self._max_rows:
            self._share /= 2
            self._parts = [self._thinned(part, 0.5) for part in self._parts]
            self._kept = sum(len(part["truth"]) for part in self._parts)

    def _thinned(self, results: Results, share: float) -> Results:
        return results if share == 1 else subset(results, self._random.random(len(results["truth"])) < share)

    @property
    def sample(self) -> Results:
        self._parts = [joined(self._parts)]
        return self._parts[0]


class Ranking(NamedTuple):
    """For each distinct score from the highest down, the true and false positives with it as the threshold."""

    scores: Floats
    true_positives: Floats
    false_positives: Floats

    @classmethod
    def of(cls, is_positive: Flags, scores: Floats, weights: Floats | None = None) -> "Ranking":
        order = np.argsort(-scores)
        ordered = scores[order]
        row_weights = np.ones(len(scores)) if weights is None else weights[order]
        last = np.append(ordered[1:] != ordered[:-1], True)
        true_positives = np.cumsum(row_weights * is_positive[order])[last]
        return cls(ordered[last], true_positives, np.cumsum(row_weights * ~is_positive[order])[last])

    @property
    def has_both(self) -> bool:
        """Whether there are both positive and negative rows."""
        return bool(self.true_positives[-1] > 0 and self.false_positives[-1] > 0)

    @property
    def recall(self) -> Floats:
        return np.asarray(self.true_positives / self.true_positives[-1])

    @property
    def precision(self) -> Floats:
        return self.true_positives / (self.true_positives + self.false_positives)

    def roc_auc(self) -> float:
        """The chance that a positive row outscores a negative one; a tie counts half."""
        if not self.has_both:
            return 0.5
        return float(
            np.trapezoid(np.append(0, self.recall), np.append(0, self.false_positives / self.false_positives[-1]))
        )

    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision) if self.true_positives[-1] > 0 else 0.0


def wilson_interval(correct: float, total: float) -> tuple[float, float]:
    middle = (correct + _Z95**2 / 2) / (total + _Z95**2)
    half = _Z95 * math.sqrt(max(correct * (total - correct) / total, 0) + _Z95**2 / 4) / (total + _Z95**2)
    return (middle - half if correct else 0.0), (middle + half if correct < total else 1.0)


def design_effect(is_right: Flags, groups: Ints) -> float:
    """The factor by which correlated errors within groups inflate the variance of the accuracy."""
    _, members = np.unique(groups, return_inverse=True)
    count = members.max() + 1
    errors = is_right - is_right.mean()
    if count < 2 or not errors.any():
        return float(len(groups) / count)
    return max(1.0, float((np.bincount(members, errors) ** 2).sum() * count / (count - 1) / (errors**2).sum()))
