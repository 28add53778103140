"""How large a blend a budget allows. It goes by counted work, not by the clock, so that a seed gives one model.

The constants are rough estimates, in seconds of one core. If they prove too low, the deadline cuts the job short.
"""

import math
from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import is_sparse
from svm_service.svm.solvers.kernel_matrix import factor_bytes
from svm_service.training.blend.coordinates import MAX_COORDINATES
from svm_service.training.budget import Cost, largest
from svm_service.training.sample import Sample

FOLDS = 6
SHARE_OF_STEPS_IN_FOLDS = 0.4
_STEPS = 250
_TREES = 500
_MIN_TREES = 50
_MIN_ROWS = 500
MAX_KERNEL_ROWS = 16_000
_MAX_OUTPUTS_FOR_LEAVES = 64
_RARE_ROWS_TO_JUDGE = 200  # of the rarer of two classes, that the folds should score
_SHARE_OF_BUDGET = 0.9  # in seconds of one core, which leaves two cores half of the time to spare
_LEARNING_STEP = 0.006
_LEAF_BYTES = 28  # for one row in one tree


@dataclass(frozen=True)
class Sizes:
    rows: int  # the most for any part
    kernel_rows: int
    trees: int
    steps: int  # of learning the kernel
    batch_rows: int  # in each of them
    tries_laplace: bool
    folds: int  # how many of the `FOLDS` are fitted

    @property
    def has_largest_kernel(self) -> bool:
        """Whether no budget would give a kernel part more rows."""
        return self.kernel_rows == MAX_KERNEL_ROWS


def affordable_sizes(
    sample: Sample, outputs: int, rows_to_judge: int, seconds: float, memory: int, final_rows: list[int]
) -> Sizes:
    """`final_rows` has the rows of each fit that follows the folds, and `memory` is in bytes."""
    count = len(sample.y)
    rarest = np.bincount(sample.splitter.strata).min() if outputs == 1 else count
    wanted = FOLDS * max(rows_to_judge / count, _RARE_ROWS_TO_JUDGE / max(rarest, 1))
    folds = 1 if wanted <= 1 else min(FOLDS, 2 * math.ceil(wanted / 2))
    trees = 0 if outputs > _MAX_OUTPUTS_FOR_LEAVES else round(_TREES / max(1, outputs / 4) ** 0.5)
    cells: float = sample.X.nnz / count if is_sparse(sample.X) else sample.X.shape[1] / 4
    coordinates = min(MAX_COORDINATES, sum(min(feature.width, 16) for feature in sample.encoder.features))
    batch_rows = int(np.clip(count // 20, 256, 400))  # small batches are faster, and overfit a small table less
    kernels = 1 + sample.encoder.takes_matrix  # only a table of numbers tries the Laplace kernel
    allowed = _SHARE_OF_BUDGET * seconds

    def fits() -> list[int]:
        return [count - count // FOLDS] * folds + final_rows

    def linear_cost() -> Cost:
        per_tree = 2e-8 * (1 + outputs) + 2e-9 * min(coordinates, 160)
        return Cost.of(1.2e-7 * cells * (1 + outputs) + 1e-6 * min(coordinates, 50) + trees * per_tree).repeated(fits())

    def learning_seconds(steps: int) -> float:
        return _LEARNING_STEP * steps * (SHARE_OF_STEPS_IN_FOLDS * folds + len(final_rows))

    # On a small budget, fewer folds and trees cost less accuracy than fewer rows do.
    most = max([count, *final_rows])
    while folds > 1 and linear_cost().seconds(most) + learning_seconds(_STEPS) > 0.7 * allowed:
        folds = max(1, folds - 2)
    if trees and linear_cost().seconds(most) > 0.5 * allowed:
        trees = max(_MIN_TREES, trees // 2)
    steps = int(min(_STEPS, 0.25 * allowed / learning_seconds(1)))
    allowed -= learning_seconds(steps)
    in_memory = memory // (_LEAF_BYTES * trees + 8 * (3 * coordinates + 1200))
    rows = linear_cost().affordable_rows(0.6 * allowed, _MIN_ROWS, min(most, in_memory))
    allowed -= linear_cost().seconds(rows)
    kernel_cost = (Cost.of(6e-12, power=3) + Cost.of(6e-9 + 5e-11 * coordinates, power=2)).repeated(fits() * kernels)
    in_memory = largest(lambda n: 2 * factor_bytes(n) <= memory, _MIN_ROWS, min(rows, MAX_KERNEL_ROWS))
    kernel_rows = kernel_cost.affordable_rows(allowed, _MIN_ROWS, in_memory)
    return Sizes(rows, kernel_rows, trees, steps, batch_rows, kernels > 1, folds)
