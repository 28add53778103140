"""Whether rows that the active version trained on have come back changed: in one column, or in their target.

A model keeps some of its training rows. In a table that holds the history, each should be there as it was.
"""

import numpy as np

from svm_service.errors import quoted
from svm_service.features.encoder import Rows, fingerprints
from svm_service.model.model import Model
from svm_service.svm.arrays import Flags, Hashes, Ints, Matrix, entries_of
from svm_service.tasks.registry import target_of
from svm_service.tasks.target import Targets

_MAX_COLUMNS = 200
_BLOCK_CELLS = 2**20
_MIN_CHANGED = 10
_CHANGED_SHARE = 0.2  # of the rows that are found again; corrections touch fewer
_DISTINCT_SHARE = 0.97  # with fewer rows that differ, a fresh one could match an old one by chance


def changed_history(old: Model, rows: Rows, y: Targets) -> list[str]:
    """A clause for the target, and for each column, in which the old rows have changed."""
    encoder = old.encoder
    if len(encoder.features) > _MAX_COLUMNS or encoder.has_vocabulary:
        return []
    step = max(1, _BLOCK_CELLS // encoder.width)
    before = _hashes(old, old.sample)
    now = np.concatenate(
        [_hashes(old, encoder.encode(rows.take(slice(at, at + step)))) for at in range(0, len(y), step)]
    )
    changes: dict[str, Flags] = {}
    found, places = _matches(before.sum(axis=1), now.sum(axis=1))
    if target_of(old.task).is_required and len(found):
        is_same = np.isclose(old.sample_targets[found], y[places], rtol=1e-3)
        changes[old.facts.target] = np.asarray(~is_same.reshape(len(found), -1).all(axis=1))
    for k, name in enumerate(encoder.names):
        found, places = _matches(before.sum(axis=1) - before[:, k], now.sum(axis=1) - now[:, k])
        changes[name] = before[found, k] != now[places, k]
    return [
        f"{is_changed.mean():.0%} of the rows that it trained on have come back with another {quoted([name])}"
        for name, is_changed in changes.items()
        if is_changed.sum() >= _MIN_CHANGED and is_changed.mean() >= _CHANGED_SHARE
    ]


def _hashes(model: Model, X: Matrix) -> Hashes:
    """Rows x features."""
    rows, terms, values = entries_of(X)
    hashes = np.zeros((X.shape[0], len(model.encoder.features)), dtype=np.uint64)
    features = np.searchsorted(model.encoder.starts, terms, side="right") - 1
    np.add.at(hashes, (rows, features), fingerprints(Rows(np.column_stack([terms, values]), is_in_range=True)))
    return hashes


def _matches(before: Hashes, now: Hashes) -> tuple[Ints, Ints]:
    """The places of the hashes that are in both, and only once."""
    distinct, places, counts = np.unique(now, return_index=True, return_counts=True)
    at = np.searchsorted(distinct, before).clip(max=len(distinct) - 1)
    found = np.flatnonzero((distinct[at] == before) & (counts[at] == 1) & (len(distinct) >= _DISTINCT_SHARE * len(now)))
    return found, places[at[found]]
