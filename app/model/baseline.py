"""How the training rows and their predictions were spread, kept as counts in bins.

Every column has a bin for gaps, one for unseen values, and then its own: a category's values, or ranges of a number.
The predictions are one more column, the last. All bins stand in one flat array.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from app.model.encoder import Encoder, Rows
from app.model.matrix import Floats, Ints
from app.model.tasks.task import Answers

MOST_COLUMNS = 2000
GAP = 0
UNSEEN = 1
FIRST = 2
_DECILES = np.linspace(0.1, 0.9, 9)
_NO_EDGE = 1e300


@dataclass(frozen=True)
class Baseline:
    edges: Floats  # columns x edges, rising and padded; a column of named values has none
    sizes: Ints  # each column's number of bins
    counts: Floats

    @classmethod
    def of(cls, encoder: Encoder, rows: Rows, predicted: Answers, labels: list[str]) -> Self:
        inputs = watched_inputs(encoder, rows)
        outputs = watched_outputs(predicted)
        named = [len(feature.watched_names) for feature in encoder.features[:MOST_COLUMNS]] + [len(labels)]
        own = [np.empty(0) if count else _edges(v) for count, v in zip(named, [*inputs.T, outputs], strict=True)]
        edges = np.full((len(own), max(map(len, own))), _NO_EDGE)
        for padded, some in zip(edges, own, strict=True):
            padded[: len(some)] = some
        sizes = np.array([FIRST + (count or len(some) + 1) for count, some in zip(named, own, strict=True)])
        empty = cls(edges, sizes, np.zeros(sizes.sum()))
        return replace(empty, counts=empty.count(inputs, 0) + empty.count(outputs[:, None], len(own) - 1))

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def count(self, values: Floats, first: int) -> Floats:
        """`values` holds the columns from `first` on."""
        columns = slice(first, first + values.shape[1])
        edges = self.edges[columns]
        places = np.zeros(values.shape, dtype=np.int8)
        for edge in edges.T:
            places += values >= edge
        is_named = (edges == _NO_EDGE).all(axis=1)
        codes = np.where(is_named, np.nan_to_num(values).clip(0, self.sizes[columns] - FIRST - 1), places)
        bins = np.where(np.isnan(values), GAP, np.where(values == -np.inf, UNSEEN, FIRST + codes.astype(np.intp)))
        return np.bincount((bins + self.starts[columns]).ravel(), minlength=len(self.counts)).astype(float)

    def with_predictions(self, predicted: Answers) -> Self:
        counts = self.count(watched_outputs(predicted)[:, None], len(self.sizes) - 1)
        counts[: self.starts[-1]] = self.counts[: self.starts[-1]]
        return replace(self, counts=counts)


def watched_inputs(encoder: Encoder, rows: Rows) -> Floats:
    if encoder.all_numbers:
        return rows.values[:, :MOST_COLUMNS]
    features = enumerate(encoder.features[:MOST_COLUMNS])
    return np.column_stack([feature.watched(rows.values[:, k], rows.kept.get(k)) for k, feature in features])


def watched_outputs(answers: Answers) -> Floats:
    return np.asarray(answers["label" if "label" in answers else "value"], dtype=float)


def _edges(values: Floats) -> Floats:
    """Deciles. A value that many rows share gets a bin to itself, so that a move away from it shows."""
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return np.zeros(1)
    deciles = np.unique(known[(np.append(_DECILES, [0, 1]) * (len(known) - 1)).astype(int)])
    shares = (np.searchsorted(known, deciles, "right") - np.searchsorted(known, deciles, "left")) / len(known)
    slack = 1e-9 * np.abs(deciles) + 1e-12  # the last digits depend on how a number was spelled
    is_inner = (deciles > known[0]) & (deciles < known[-1])
    edges = np.concatenate([(deciles - slack)[is_inner | (shares >= 0.05)], (deciles + slack)[shares >= 0.05]])
    # Values far outside the range have empty bins of their own, so that a few of them show.
    reach = known[-1] - known[0] + slack.max()
    return np.unique([known[0] - reach, *edges, known[-1] + reach])
