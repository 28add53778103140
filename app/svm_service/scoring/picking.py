"""Picking the rows of a file that are most worth labelling: those that the model is least sure of, less near-copies."""

from typing import NamedTuple

import numpy as np

from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.features.encoder import Rows, fingerprints
from svm_service.model.model import Model
from svm_service.schemas import Notice
from svm_service.schemas.options import Extras
from svm_service.scoring.binding import Binding
from svm_service.svm.arrays import (
    Floats,
    Hashes,
    Ints,
    Matrix,
    dense,
    is_sparse,
    occurrences,
    squared_distances,
    squared_lengths,
    stacked,
)

_POOL_ROWS = 5000
_POOL_CELLS = 2**24
_MAX_EXAMPLES = 500
# Two rows are near-copies within this share of a squared distance between training rows:
_OF_NEAREST = 0.5  # the usual one to the nearest
_OF_USUAL = {True: 0.15, False: 0.01}  # or the usual one to any, by whether the rows hold text


class _Pool(NamedTuple):
    """The best rows so far."""

    rows: Ints  # among the file's rows of data, from 0
    worth: Floats
    hashes: Hashes
    X: Matrix


class Picked(NamedTuple):
    rows: list[int]
    checked: int
    notices: list[Notice]


def pick_rows(binding: Binding, limit: int) -> Picked:
    model = binding.model
    width = 1 if model.encoder.is_sparse else model.encoder.width
    size = max(2 * limit, min(_POOL_ROWS, _POOL_CELLS // width))
    examples = model.sample[:: 1 + model.sample.shape[0] // _MAX_EXAMPLES]
    pools: list[_Pool] = []
    count = checked = 0
    first_failure = ""
    for batch in binding.table.batches():
        # A row that cannot be read keeps its number. A title or a total has none.
        is_data = ~np.isin(
            batch.lines, [line for line, issue in batch.issues.items() if issue.code and not issue.is_data]
        )
        rows = binding.read(batch)
        faults = {row: batch.about_row(row, errors[0].message) for row, errors in rows.errors.items() if is_data[row]}
        for line, issue in batch.issues.items():
            if issue.code is None:
                faults[int(np.searchsorted(batch.lines, line))] = f"{batch.line_name(line)} {issue.text}."
        first_failure = first_failure or (faults[min(faults)] if faults else "")
        numbers = count + np.cumsum(is_data) - 1
        count += int(is_data.sum())
        is_data[list(faults)] = False
        usable = np.flatnonzero(is_data)
        checked += len(usable)
        step = model.block_rows(Extras())
        for some in (usable[at : at + step] for at in range(0, len(usable), step)):
            pools.append(_candidates(model, rows.take(some), numbers[some], examples))
            if sum(len(pool.rows) for pool in pools) > 2 * size:
                pools = [_best(pools, size)]
    if not checked:
        raise Errors.no_rows(f"The file has no row that can be scored. {first_failure}".strip())
    message = f"Left out {counted(count - checked, 'row')} that cannot be scored. {first_failure}"
    notices = binding.table.notices + [Warnings.rows_failed(message)] * (checked < count)
    pool = _best(pools, size)
    places = _without_near_copies(pool.X, limit, _near_copy_distances(model, examples))
    return Picked(pool.rows[places].tolist(), checked, notices)


def _candidates(model: Model, rows: Rows, numbers: Ints, examples: Matrix) -> _Pool:
    """Empty rows and training rows come last. For a quantity, the least familiar are worth most."""
    with np.errstate(all="ignore"):
        block = model.decide(rows)
        worth = model.task.uncertainties(block)
        worth = squared_distances(block.X, examples).min(axis=1) if worth is None else worth
    hashes = fingerprints(rows)
    is_trained = occurrences(hashes, model.trained_on) > 0
    is_empty = np.isnan(rows.values).all(axis=1)
    kept = np.flatnonzero(np.isfinite(worth))
    return _Pool(numbers[kept], np.where(is_trained | is_empty, -np.inf, worth)[kept], hashes[kept], block.X[kept])


def _best(pools: list[_Pool], size: int) -> _Pool:
    """Best first, and each distinct row once."""
    rows, worth, hashes, X = (stacked(list(parts)) for parts in zip(*pools, strict=True))
    distinct = np.sort(np.unique(hashes, return_index=True)[1])
    best = distinct[np.argsort(-worth[distinct], kind="stable")][:size]
    return _Pool(rows[best], worth[best], hashes[best], X[best])


def _near_copy_distances(model: Model, examples: Matrix) -> list[float]:
    """A few columns of numbers have little room, so there a much smaller one follows."""
    squares = squared_distances(examples, examples)
    squares[squares <= 1e-9 * squares.max()] = np.inf
    if np.isinf(squares).all():
        return [0.0]
    usual = np.median(squares[np.isfinite(squares)])
    distance = float(max(_OF_NEAREST * np.median(squares.min(axis=1)), _OF_USUAL[model.encoder.has_vocabulary] * usual))
    return [distance] if model.encoder.has_vocabulary else [distance, distance / 100]


def _without_near_copies(X: Matrix, limit: int, distances: list[float]) -> list[int]:
    """The places of the first rows that are apart. If too few are, the next distance is tried."""
    lengths = squared_lengths(X)
    by_term = X.T.tocsr() if is_sparse(X) else X.T
    nearest = np.full(X.shape[0], np.inf)
    places: list[int] = []
    for least in distances:
        while len(places) < limit and (is_apart := nearest > least).any():
            place = int(is_apart.argmax())
            places.append(place)
            nearest = np.minimum(nearest, lengths + lengths[place] - 2 * dense(X[[place]] @ by_term)[0])
            nearest[place] = -1.0
    return places
