"""Reading a column of quantities: its bounds, its mistyped rows, and the columns that give it away."""

import math
from typing import Any

import numpy as np

from svm_service.errors import counted, quoted
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.features.far_values import SLIP_LEAP, far_rows, listed_cells
from svm_service.features.number import Number
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.targets import Targets, totals_notice, totals_row

_SCALE_ENDS = (1, 5, 7, 10, 100)  # of shares, ratings and percentages
_MIN_ROWS_AT_END = 10
_SHARE_AT_END = 0.01
_NEAR_END = 0.98
_SHARE_NEAR_END = 0.04  # twice what evenly spread values have
_MAX_WRONG_SIGNS = 3
_ROWS_PER_WRONG_SIGN = 200


def bounds_of(values: Floats) -> dict[str, Any]:
    """The task's fields about the values that a target can take."""
    lowest, highest = values.min(), values.max()
    if lowest < 0:
        return {}
    # Few zeros go just below the other values, and many further up, where they pull a logarithm's fit less.
    shift = 0.0 if lowest else np.quantile(values[values > 0], min(np.mean(values == 0), 0.5), method="lower")
    fields = {"floor": 0.0, "log_shift": float(shift)}
    for end in _SCALE_ENDS:
        is_near = values >= _NEAR_END * end
        is_piled = np.mean(values == end) >= _SHARE_AT_END or (end in (1, 100) and is_near.mean() >= _SHARE_NEAR_END)
        if highest <= end and is_piled and is_near.sum() >= _MIN_ROWS_AT_END:
            return fields | {"floor": float(lowest == 1), "ceiling": float(end)}
    return fields


def without_totals(target: Column) -> Floats:
    """Its numbers, with NaN for a row that holds the sum of the others."""
    values = target.values.copy()
    if (row := totals_row(values)) is not None:
        values[row] = np.nan
    return values


def mistyped_rows(target: Column, values: Floats) -> Ints:
    """Those of its `values` that are placeholders or slips, or have the wrong sign. `numeric` says that none is."""
    if target.is_numeric:
        return np.empty(0, dtype=np.intp)
    others = values.copy()
    others[target.placeholders] = np.nan
    others[far_rows(others, SLIP_LEAP)] = np.nan
    others[_with_wrong_sign(others)] = np.nan
    return np.flatnonzero(np.isnan(others) & ~np.isnan(values))


def _with_wrong_sign(values: Floats) -> Ints:
    """A few negative values, if the others do not thin out towards them."""
    negative = np.flatnonzero(values < 0)
    others = values[values >= 0]
    if not 0 < len(negative) <= min(_MAX_WRONG_SIGNS, len(others) // _ROWS_PER_WRONG_SIGN) or not others.any():
        return negative[:0]
    return negative if -values[negative].max() > np.quantile(others, 0.05) - others.min() else negative[:0]


def left_out_notices(target: Column, mistyped: Ints) -> list[Notice]:
    notices = []
    if (total := totals_row(target.values)) is not None:
        notices.append(totals_notice(target.batch.location(total), target.name, target.values[total]))
    if len(mistyped):
        cells = listed_cells(target.name, target.values, mistyped, target.batch.location)
        message = (
            f"{cells}, which is too far from all other values to be one. So {counted(len(mistyped), 'row')} went "
            "unused. If there is no mistake, name the column in `numeric` to keep all."
        )
        notices.append(Warnings.far_target(message, columns=[target.name], options=["numeric"]))
    return notices


def tail_notices(target: Column, values: Floats, tail: Ints) -> list[Notice]:
    if not len(tail):
        return []
    message = (
        f"{listed_cells(target.name, values, tail, target.batch.location)}, far from all other values. That counts in "
        "the score, and every value is raised so that totals include it. If it is a mistake, mend it."
    )
    return [Warnings.far_target(message, columns=[target.name])]


def quantity_leak_notices(values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
    """Name the few number columns from which the target can be computed."""
    places = [k for k, feature in enumerate(encoder.features) if isinstance(feature, Number)]
    # Greedy least squares: take the column that explains most of what is left, and project it out.
    residuals = y - y.mean()
    columns = np.where(np.isnan(values[:, places]), encoder.fill, values[:, places])
    columns -= columns.mean(axis=0)
    total = residuals @ residuals
    chosen: list[str] = []
    while len(chosen) < min(4, len(places), len(y) // 10):
        lengths = (columns**2).sum(axis=0).clip(min=1e-9)
        best = int(((residuals @ columns) ** 2 / lengths).argmax())
        chosen.append(encoder.names[places[best]])
        direction = columns[:, best] / math.sqrt(lengths[best])
        residuals = residuals - direction * (direction @ residuals)
        columns -= np.outer(direction, direction @ columns)
        if residuals @ residuals < (1e-2 if len(chosen) == 1 else 1e-4) * total:
            subject = "A sum of columns" if len(chosen) > 1 else "One column alone"
            message = (
                f"{subject} nearly gives the target away: {quoted(chosen)}. "
                "Leave out with `ignore` what is not known before the target is."
            )
            return [Warnings.possible_leak(message, columns=chosen, options=["ignore"])]
    return []
