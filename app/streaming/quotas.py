"""How the rows that memory allows for bands are shared among problems, tasks and strata."""

import numpy as np

from app.arrays import Floats, Ints
from app.svm.band import STRATA

_LEAST_ROWS_PER_TERM = 25  # in a stratum. With fewer to go round, the problems take turns.
_LEAST_ROWS = 500
_LEAST_OF_A_TASK = 8
_MOST_OF_A_PROBLEM = 600_000  # more would make a step slower, and no better
_SHARE_BY_SIZE = 0.2  # for the rows that a new guess brings near the margin


class Quotas:
    """A task's quota follows its multipliers in the last pass, since in a sorted table few tasks have a pair's rows."""

    def __init__(self, rows: int, terms: int, task_shares: Floats) -> None:
        least = max(_LEAST_ROWS, _LEAST_ROWS_PER_TERM * terms, _LEAST_OF_A_TASK * len(task_shares))
        self.at_once = max(1, rows // (STRATA * least))  # problems in a pass
        self._rows = rows
        self._by_size = np.repeat(task_shares[:, None], STRATA, axis=1)
        self._shares: dict[int, Floats] = {}

    def of(self, problems: list[int]) -> Ints:
        """The rows to keep, by task, problem and stratum."""
        each = min(self._rows / len(problems), _MOST_OF_A_PROBLEM) / STRATA
        shares = np.stack([self._shares.get(problem, self._by_size) for problem in problems], axis=1)
        return np.maximum(each * shares, _LEAST_OF_A_TASK).astype(np.intp)

    def follow(self, problem: int, multipliers: Floats) -> None:
        """`multipliers` has their sums by task and stratum."""
        totals = multipliers.sum(axis=0)
        found = np.divide(multipliers, totals, out=self._by_size.copy(), where=totals > 0)
        self._shares[problem] = _SHARE_BY_SIZE * self._by_size + (1 - _SHARE_BY_SIZE) * found
