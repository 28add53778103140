"""The one form in which every task gives its work to the solvers, as in LIBSVM:

    minimise  1/2 |w|^2 + sum_i C_i max(0, margin_i - y_i (w . x_i + b)) + total * b

Its dual has a multiplier for each i, with 0 <= alpha_i <= C_i and sum_i alpha_i y_i = total.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.model.matrix import Floats, Ints


@dataclass(frozen=True)
class Problem:
    y: Floats  # -1 or +1
    C: Floats
    margins: Floats
    rows: Ints | None = None  # each i's row of X; None means every row in order
    total: float = 0.0
    is_doubled: bool = False  # the second half has the same rows as the first

    @property
    def separates_classes(self) -> bool:
        """Whether every margin is 1."""
        return self.total == 0 and not self.is_doubled

    def rows_of(self, count: int) -> Ints | None:
        """Each i's row among `count`; None means every row in order."""
        return np.tile(np.arange(count), 2) if self.is_doubled else self.rows


@dataclass(frozen=True)
class Problems:
    """One problem for each output of a machine, made when it is needed."""

    count: int
    make: Callable[[int], Problem]
    classes: Ints | None = None  # each row's class, if the outputs are the class pairs
    n_classes: int = 1
    costs: Floats | None = None  # each row's C, likewise
