"""The standard error of a score, or of the difference between two on the same rows, by the block jackknife."""

from typing import NamedTuple

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.metrics import Results, signed_metric, subset
from svm_service.tasks.registry import reporter_of
from svm_service.tasks.task import Task

_BLOCKS = 20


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


def jackknife(task: Task, metric: str, results: Results, weights: Floats | None, groups: Ints | None) -> JackknifeScore:
    """Score the results in full, and again without each block of rows. A group's rows are all in one block."""
    count = len(results["truth"])
    units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    blocks = units % _BLOCKS

    def score_on(rows: Ints) -> float:
        return signed_metric(
            metric, reporter_of(task).measure(metric, subset(results, rows), None if weights is None else weights[rows])
        )

    kept_rows = [np.flatnonzero(blocks != block) for block in range(blocks.max() + 1)] if blocks.max() else []
    return JackknifeScore(score_on(np.arange(count)), np.array(list(map(score_on, kept_rows))))
