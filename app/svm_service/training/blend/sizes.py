"""How large a blend a budget allows. It goes by counted work, not by the clock, so that a seed gives one model.

The constants are rough estimates, in seconds of one core. If they prove too low, the deadline cuts the job short.
"""

import math
from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import is_sparse
from svm_service.svm.leaf_fit import MAX_GROWN_ON, MAX_SOLVED_ROWS, window_of
from svm_service.training.blend.coordinates import MAX_COORDINATES
from svm_service.training.budget import largest
from svm_service.training.sample import Sample

FOLDS = 4
_MOST_TREES = 1600  # of a part
_MIN_TREES = 50
_MAX_LEAF_VALUES = 20_000  # trees times outputs, which bounds a model's size
_MAX_OUTPUTS_FOR_LEAVES = 64
_ROWS_FOR_DEEP_LEAVES = 10_000  # times outputs
_STEPS = (60, 300)  # of learning the kernel
_ROWS_PER_STEP = 150
_MIN_ROWS = 500
MAX_SAMPLED_ROWS = 50_000  # for the additive and kernel parts
_MAX_KERNEL_CELLS = 8_000_000  # rows times coordinates
_RARE_ROWS_TO_JUDGE = 200  # of the rarer of two classes, that the folds should score
_LONG_FOLD = 0.08  # of a long table's rows are tested, up to this many:
_ENOUGH_TO_JUDGE = 20_000
_DATED_ROWS_TO_JUDGE = 20_000
_SHARE_OF_BUDGET = 0.9  # in seconds of one core, which leaves two cores half of the time to spare
_LEARNING_STEP = 0.003


@dataclass(frozen=True)
class Sizes:
    parts: tuple[str, ...]  # those that are tried
    rows: int  # the most for any part
    additive_rows: int
    kernel_rows: int
    trees: int  # the most for a part
    steps: int  # of learning the kernel, in a fold
    folds: int  # how many are fitted
    tested_share: float  # of the rows, in each
    is_whole: bool  # whether no budget would give a part more rows


def affordable_sizes(
    sample: Sample, outputs: int, rows_to_judge: int, seconds: float, memory: int, final_rows: list[int]
) -> Sizes:
    """`final_rows` has the rows of each fit that follows the folds, and `memory` is in bytes."""
    count = len(sample.y)
    most = max([count, *final_rows])
    rarest = np.bincount(sample.splitter.strata).min() if outputs == 1 else count
    wanted = max(rows_to_judge / count, _RARE_ROWS_TO_JUDGE / max(rarest, 1))
    if sample.splitter.times is not None:  # the rows of one period err together, so more periods are needed
        wanted = max(wanted, _DATED_ROWS_TO_JUDGE / count)
    folds = 1 if FOLDS * wanted <= 1 else min(FOLDS, 2 * math.ceil(FOLDS * wanted / 2))
    tested_share = min(1 / FOLDS, max(wanted, min(_LONG_FOLD, _ENOUGH_TO_JUDGE / count)))
    cells: float = sample.X.nnz / count if is_sparse(sample.X) else sample.X.shape[1] / 4
    coordinates = min(MAX_COORDINATES, sum(min(feature.width, 16) for feature in sample.encoder.features))
    kernels = ["learned"] + ["laplace"] * sample.encoder.takes_matrix
    kernels *= not sample.encoder.directions.any()  # no kernel can promise a direction
    forests = ["leaves"] + ["deep_leaves"] * (count * outputs >= _ROWS_FOR_DEEP_LEAVES and count >= 2000)
    forests += ["timeless_leaves"] * (sample.splitter.times is not None)
    forests *= outputs <= _MAX_OUTPUTS_FOR_LEAVES
    trees = max(_MIN_TREES, min(_MOST_TREES // (1 + (count < _ROWS_FOR_DEEP_LEAVES)), _MAX_LEAF_VALUES // outputs))
    steps = int(np.clip(count // _ROWS_PER_STEP, *_STEPS))
    allowed = _SHARE_OF_BUDGET * seconds

    def fits(rows: int) -> list[int]:
        return [min(rows, each) for each in [round(count * (1 - tested_share))] * folds + final_rows]

    def row_seconds(rows: int) -> float:
        """Of the linear part and the trees, for no more rows than that."""
        per_split_row = 6e-10 * min(coordinates, 100)
        per_row = 6e-8 * cells * (1 + outputs) + 2e-7 * coordinates + len(forests) * trees * 2e-9 * (1 + outputs)
        per_tree = (
            4e-9 * (1 + outputs) * window_of(each) + per_split_row * min(each, MAX_GROWN_ON) for each in fits(rows)
        )
        return per_row * sum(fits(rows)) + len(forests) * trees * sum(per_tree)

    def learning_seconds(steps: int) -> float:
        return _LEARNING_STEP * steps * (folds + 3 * len(final_rows))

    def sampled_seconds(rows: int) -> float:
        return sum(fits(rows)) * (len(kernels) * (3e-5 + 1e-7 * (coordinates + 4 * outputs)) + 2e-5)

    # On a small budget, fewer folds and trees cost less accuracy than fewer rows do.
    while folds > 1 and row_seconds(most) + learning_seconds(steps) > 0.7 * allowed:
        folds = max(1, folds - 2)
    while forests and trees >= 2 * _MIN_TREES and row_seconds(most) > 0.7 * allowed:
        trees //= 2
    steps = int(min(steps, 0.2 * allowed / learning_seconds(1)))
    allowed -= learning_seconds(steps)

    def row_bytes(rows: int) -> int:
        return rows * (10 * coordinates + 80 * outputs) + len(forests) * trees * min(rows, MAX_SOLVED_ROWS)

    rows = largest(lambda rows: row_seconds(rows) <= 0.8 * allowed and row_bytes(rows) <= memory, _MIN_ROWS, most)
    allowed -= row_seconds(rows)
    whole = min(most, MAX_SAMPLED_ROWS)
    sampled = largest(lambda rows: sampled_seconds(rows) <= allowed and 12_000 * rows <= memory, _MIN_ROWS, whole)
    return Sizes(
        parts=("linear", "additive", *kernels, *forests),
        rows=rows,
        additive_rows=sampled,
        kernel_rows=min(sampled, _MAX_KERNEL_CELLS // coordinates),
        trees=trees,
        steps=steps,
        folds=folds,
        tested_share=tested_share,
        is_whole=sampled >= whole,
    )
