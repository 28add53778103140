"""Rows that are copies of others, as opposed to equal by chance. A copy must not be used to judge its original."""

import math

import numpy as np

from svm_service.svm.arrays import Floats, Hashes, Ints

_MIN_SHARE = 0.05  # of rows, below which copies mislead too little to matter
_NEAR = 0.1  # a near copy's distance, as a share of that to the next nearest row
_MAX_PROBES = 300


def duplicate_probabilities(values: Floats) -> Floats:
    """For each row, the probability that a fresh row equals it, going by the other rows and independent columns."""
    chances = np.ones(len(values))
    for column in values.T:
        _, codes, counts = np.unique(column, return_inverse=True, return_counts=True)
        chances *= (counts[codes] - 1) / max(len(values) - 1, 1)
    return chances


def has_many_repeats(fingerprints: Hashes) -> bool:
    return bool((np.diff(np.sort(fingerprints)) == 0).sum() >= _MIN_SHARE * len(fingerprints))


def copy_groups(fingerprints: Hashes, strata: Ints, some_values: Floats) -> Ints | None:
    """A group for each row that it shares with its copies, or None if the columns have few enough values to repeat."""
    if len(fingerprints) * np.median(duplicate_probabilities(some_values)) > 0.1:
        return None
    # Copies with different classes stay apart, so that the folds can still be stratified.
    return np.unique(fingerprints + strata.astype(np.uint64), return_inverse=True)[1]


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
