"""Held-out rows that repeat training rows, exactly or nearly, as those of a test file or a later table may."""

import math

import numpy as np

from svm_service.errors import counted
from svm_service.errors.warnings import Warnings
from svm_service.features.encoder import Rows, duplicate_probabilities, fingerprints
from svm_service.schemas import Notice
from svm_service.svm.arrays import Floats, Hashes, occurrences

_MAX_CELLS_COMPARED = 200_000

_MIN_SHARE = 0.05  # of rows, below which copies mislead too little to matter
_NEAR = 0.1  # a near copy's distance, as a share of that to the next nearest row
_MAX_PROBES = 300


def repeat_notices(held_out: Rows, trained_on: Hashes) -> list[Notice]:
    """Its `share` is that of the repeats beyond chance. Where columns have few values, fresh rows repeat too."""
    is_repeat = occurrences(fingerprints(held_out), trained_on) > 0
    if not (count := int(is_repeat.sum())):
        return []
    message = (
        f"{count:,} of the {counted(len(is_repeat), 'held-out row')} ({is_repeat.mean():.1%}) repeat a training row, "
        "which can flatter the score."
    )
    some = held_out.values[:: 1 + held_out.values.size // _MAX_CELLS_COMPARED]
    by_chance = 1 - np.exp(-len(trained_on) * duplicate_probabilities(some))
    share = max(0.0, float(is_repeat.mean() - by_chance.mean()))
    return [Warnings.duplicate_rows(message).model_copy(update={"share": share})]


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
