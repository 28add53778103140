"""Rows that nearly repeat training rows, as those of a later table do after rounding."""

import math

import numpy as np

from svm_service.svm.arrays import Floats

_MIN_SHARE = 0.05  # of rows, below which copies mislead too little to matter
_NEAR = 0.1  # a near copy's distance, as a share of that to the next nearest row
_MAX_PROBES = 300


def has_near_copies(originals: Floats, rows: Floats) -> bool:
    """Whether more `originals` nearly equal one of the `rows` than chance explains, as after rounding."""
    rows = np.unique(rows, axis=0)
    if len(rows) < 10:
        return False
    originals = originals[:: 1 + len(originals) // _MAX_PROBES]
    found = _share_near(originals, rows, 0)
    by_chance = _share_near(rows[:: 1 + len(rows) // _MAX_PROBES], rows, 1)
    return found > by_chance + _MIN_SHARE + 4 * math.sqrt(2 * by_chance / min(len(originals), len(rows)))


def _share_near(probes: Floats, rows: Floats, skipped: int) -> float:
    """`skipped` is 1 if the probes are among the rows. An exact copy does not count: its fingerprint finds it."""
    near = 0
    for probe in probes:
        first, second = np.partition(((rows - probe) ** 2).sum(axis=1), [skipped, skipped + 1])[skipped : skipped + 2]
        near += bool(0 < first < _NEAR**2 * second)
    return near / len(probes)
