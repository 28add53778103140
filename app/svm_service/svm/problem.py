"""The one form in which classification, regression and one-class problems reach the solvers, as in LIBSVM:

    minimise  1/2 |w|^2 + sum_i C_i max(0, margin_i - y_i (w . x_i + b)) + total * b

Its dual has a multiplier for each i, with 0 <= alpha_i <= C_i and sum_i alpha_i y_i = total.

With squared loss, each max(0, ...) is (...)^2 instead, and the multipliers have no bounds.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.one_vs_one import class_pairs


@dataclass(frozen=True)
class Problem:
    y: Floats  # -1 or +1
    C: Floats
    margins: Floats
    rows: Ints | None = None  # each i's row of X; None means every row in order
    total: float = 0.0  # sum_i alpha_i y_i; it is 0 except in a one-class problem
    is_doubled: bool = False  # as in SVR, where the second half has the same rows as the first

    @property
    def separates_classes(self) -> bool:
        """Whether it is a classification problem, in which every margin is 1."""
        return self.total == 0 and not self.is_doubled

    def rows_of(self, count: int) -> Ints | None:
        """Each i's row in an X of `count` rows; None means every row in order."""
        return np.tile(np.arange(count), 2) if self.is_doubled else self.rows


@dataclass(frozen=True)
class Problems:
    """One problem for each output of a machine, made when it is needed."""

    count: int
    make: Callable[[int], Problem]
    classes: Ints | None = None  # each row's class, if the outputs are the class pairs
    n_classes: int = 1
    costs: Floats | None = None  # each row's C, if the outputs are the class pairs
    is_squared: bool = False
    is_hinge: bool = True  # whether only the rows inside the margin have a loss
    share_costs: bool = True  # whether problems of the same rows have the same C

    def with_loss(self, loss: str) -> "Problems":
        """For classes: hinge, squared, or squared_hinge, which only an additive machine has."""
        return replace(self, is_squared=loss != "hinge", is_hinge=loss != "squared")

    def side_by_side(self) -> tuple[Floats, Floats]:
        """The targets and the costs as rows x outputs, for problems that each have all rows."""
        problems = list(map(self.make, range(self.count)))
        return np.column_stack([it.y * it.margins for it in problems]), np.column_stack([it.C for it in problems])


def class_problems(codes: Ints, n_classes: int, C: Floats, against_rest: bool = False) -> Problems:
    """A problem for each pair of classes, or for each class against the rest. `C` has one value for each row."""
    if n_classes == 2 or against_rest:
        first = 1 if n_classes == 2 else 0
        ones = np.ones(len(codes))
        return Problems(n_classes - first, lambda k: Problem(np.where(codes == first + k, 1.0, -1.0), C, ones))
    members = [np.flatnonzero(codes == code) for code in range(n_classes)]
    pairs = class_pairs(n_classes)

    def pair_problem(number: int) -> Problem:
        earlier, later = pairs[number]
        rows = np.concatenate([members[earlier], members[later]])
        return Problem(np.where(codes[rows] == later, 1.0, -1.0), C[rows], np.ones(len(rows)), rows)

    return Problems(len(pairs), pair_problem, codes, n_classes, C)


def balanced_costs(codes: Ints, n_classes: int, weights: Floats | None) -> Floats:
    """Each class's factor on C, inversely proportional to its weight, as scikit-learn's class_weight='balanced'."""
    counts = np.bincount(codes, weights, n_classes)
    return np.asarray(counts.sum() / np.count_nonzero(counts) / np.where(counts > 0, counts, 1))


def svr_problems(targets: Floats, C: Floats, epsilon: float) -> Problems:
    """Epsilon-SVR. Each row has two hinge losses: one for a prediction that is too low, and one for too high."""
    sides = np.repeat([1.0, -1.0], len(targets))
    problem = Problem(sides, np.tile(C, 2), sides * np.tile(targets, 2) - epsilon, is_doubled=True)
    return Problems(1, lambda _: problem)


def quantile_problems(targets: Floats, C: Floats, quantile: float) -> Problems:
    """The pinball loss: SVR with no tube, in which too low a prediction costs `quantile`, and too high the rest."""
    both_sides = svr_problems(targets, C, 0.0).make(0)
    problem = replace(both_sides, C=np.concatenate([quantile * C, (1 - quantile) * C]))
    return Problems(1, lambda _: problem)


def least_squares_problems(targets: Floats, C: Floats) -> Problems:
    return Problems(1, lambda _: Problem(np.ones(len(targets)), C, targets), is_squared=True, is_hinge=False)


def one_class_problems(weights: Floats, nu: float) -> Problems:
    ones = np.ones(len(weights))
    return Problems(1, lambda _: Problem(ones, weights, 0 * ones, total=nu * float(weights.sum())))
