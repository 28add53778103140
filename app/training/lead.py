"""How far one model leads another on the same rows, and how much of that may be chance."""

from typing import NamedTuple

import numpy as np

from app.model.matrix import Floats, Ints
from app.model.metrics import Evidence, merit, subset
from app.model.tasks.task import Task

_PARTS = 20


class Standing(NamedTuple):
    """A metric, signed so that higher is better: on all the rows, and with each of some parts left out."""

    merit: float
    without_parts: Floats

    def lead_over(self, other: "Standing") -> tuple[float, float]:
        """The lead, and its standard error by the jackknife."""
        leads = self.without_parts - other.without_parts
        return self.merit - other.merit, float(np.sqrt((len(leads) - 1) * leads.var())) if len(leads) > 1 else np.inf


def standing(task: Task, metric: str, evidence: Evidence, weights: Floats | None, groups: Ints | None) -> Standing:
    """A group's rows are left out together."""
    count = len(evidence["truth"])
    units = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    parts = units % _PARTS

    def merit_on(rows: Ints) -> float:
        return merit(metric, task.measure(metric, subset(evidence, rows), None if weights is None else weights[rows]))

    rests = [np.flatnonzero(parts != part) for part in range(parts.max() + 1)] if parts.max() else []
    return Standing(merit_on(np.arange(count)), np.array(list(map(merit_on, rests))))
