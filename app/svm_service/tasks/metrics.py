"""Metrics that several tasks report, the per-row results from which they come, and their standard errors."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from svm_service.errors import quoted
from svm_service.schemas import MultilabelScores, Scores
from svm_service.svm.arrays import Flags, Floats, Ints

if TYPE_CHECKING:
    from svm_service.tasks.task import Task

# What metrics need of some scored rows: arrays by name, such as `truth` and `score`, whose first axis is the rows.
Results = dict[str, NDArray[Any]]
_Z95 = 1.959963984540054
_LOWER_IS_BETTER = {"log_loss", "brier", "rmse", "mae", "pinball"}
_MAX_ROWS = 1_000_000
_BLOCKS = 20
_FAR_FACTOR = 3
_FAR_SHARE = 0.3
_SURE = 4.0  # standard errors, so that many classes seldom raise a false alarm between them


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


class JackknifeScore(NamedTuple):
    """A metric, signed so that higher is better: on all the rows, and with each block of rows left out in turn."""

    value: float
    leave_out_values: Floats

    @property
    def error(self) -> float:
        values = self.leave_out_values
        return float(np.sqrt((len(values) - 1) * values.var())) if len(values) > 1 else np.inf

    def lead_over(self, other: "JackknifeScore") -> tuple[float, float]:
        """This score minus the other, and the standard error of that difference. Both must be of the same rows."""
        difference = JackknifeScore(self.value - other.value, self.leave_out_values - other.leave_out_values)
        return difference.value, difference.error


def jackknife(
    task: "Task", metric: str, results: Results, weights: Floats | None, groups: Ints | None
) -> JackknifeScore:
    """Score the results in full, and again without each block of rows. A group's rows are all in one block."""
    count = len(results["truth"])
    units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    blocks = units % _BLOCKS

    def score_on(rows: Ints) -> float:
        return signed_metric(
            metric, task.measure(metric, subset(results, rows), None if weights is None else weights[rows])
        )

    kept_rows = [np.flatnonzero(blocks != block) for block in range(blocks.max() + 1)] if blocks.max() else []
    return JackknifeScore(score_on(np.arange(count)), np.array(list(map(score_on, kept_rows))))


def share_changes(before: Scores | MultilabelScores, now: Scores | MultilabelScores) -> list[str]:
    """A clause on the label that moved most, if any moved far."""
    moves = []
    for label in before.per_class.keys() & now.per_class.keys():
        counts = before.per_class[label].support, now.per_class[label].support
        was, has_become = counts[0] / before.total, counts[1] / now.total
        pooled = sum(counts) / (before.total + now.total)
        error = math.sqrt(pooled * (1 - pooled) * (1 / before.total + 1 / now.total))
        low, high = sorted((was, has_become))
        if high - low > _SURE * error and (high > _FAR_FACTOR * low or high - low > _FAR_SHARE):
            clause = f"the label {quoted([label])} went from {was:.1%} to {has_become:.1%} of rows"
            moves.append((round(high - low, 9), has_become > was, clause))
    return [max(moves)[-1]] if moves else []
