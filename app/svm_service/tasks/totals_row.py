"""Finding an unmarked totals row, whose target is the sum of all the others."""

import math

import numpy as np

from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats


def totals_row(values: Floats) -> int | None:
    """The index of the first or the last value if it is the sum of all the others, and else None."""
    known = np.flatnonzero(~np.isnan(values))
    total = np.nansum(values)
    if not total or np.count_nonzero(values[known]) < 10 or abs(total) < 6 * np.median(np.abs(values[known])):
        return None
    return next((int(row) for row in known[[-1, 0]] if math.isclose(2 * values[row], total, rel_tol=1e-5)), None)


def totals_notice(location: str, name: str, value: float) -> Notice:
    message = f"{location}: {name!r} is {value:,.10g}, the sum of all other rows, so that row was skipped."
    return Warnings.totals_skipped(message, columns=[name])
