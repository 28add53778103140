"""How far one model leads another on the same rows, and how much of that may be chance."""

from typing import NamedTuple

import numpy as np

from app.arrays import Floats, Ints
from app.tasks.metrics import Results, signed_metric, subset
from app.tasks.registry import reporter_of
from app.tasks.task import Task

_PARTS = 20


class JackknifeScore(NamedTuple):
    """A metric, signed so that higher is better: on all the rows, and with each of some parts left out."""

    value: float
    without_parts: Floats

    def lead_over(self, other: "JackknifeScore") -> tuple[float, float]:
        """The lead, and its standard error by the jackknife."""
        leads = self.without_parts - other.without_parts
        return self.value - other.value, float(np.sqrt((len(leads) - 1) * leads.var())) if len(leads) > 1 else np.inf


def jackknife(task: Task, metric: str, results: Results, weights: Floats | None, groups: Ints | None) -> JackknifeScore:
    """A group's rows are left out together."""
    count = len(results["truth"])
    units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    parts = units % _PARTS

    def score_on(rows: Ints) -> float:
        return signed_metric(
            metric, reporter_of(task).measure(metric, subset(results, rows), None if weights is None else weights[rows])
        )

    rests = [np.flatnonzero(parts != part) for part in range(parts.max() + 1)] if parts.max() else []
    return JackknifeScore(score_on(np.arange(count)), np.array(list(map(score_on, rests))))
