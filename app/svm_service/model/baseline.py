"""The drift baseline: histograms of the training rows' columns and predictions.

Every column has a bin for missing values, one for unseen values, and then a category's values or a number's ranges.
The predictions come last, as one more column or several. All bins stand in one flat array.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from svm_service.features.encoder import Encoder, Rows
from svm_service.svm.arrays import Floats, Ints

MAX_COLUMNS = 2000
MISSING_BIN = 0
UNSEEN_BIN = 1
FIRST_BIN = 2  # of a column's own bins
_DECILES = np.linspace(0.1, 0.9, 9)
_NO_EDGE = 1e300


@dataclass(frozen=True)
class Baseline:
    edges: Floats  # columns x edges, rising and padded; a categorical column has only padding
    sizes: Ints  # each column's number of bins
    counts: Floats

    @classmethod
    def of(cls, encoder: Encoder, rows: Rows, outputs: Floats, output_parts: list[list[str]]) -> Self:
        """Choose the bins, and count some rows and their predictions. `outputs` are the latter's `drift_values`."""
        inputs = drift_inputs(encoder, rows)
        outputs = outputs.reshape(len(outputs), -1)
        category_counts = list(map(len, bin_names(encoder, output_parts)))
        column_edges = [
            np.empty(0) if count else _edges(v)
            for count, v in zip(category_counts, [*inputs.T, *outputs.T], strict=True)
        ]
        edges = np.full((len(column_edges), max(map(len, column_edges))), _NO_EDGE)
        for padded, unpadded in zip(edges, column_edges, strict=True):
            padded[: len(unpadded)] = unpadded
        sizes = np.array(
            [
                FIRST_BIN + (count or len(unpadded) + 1)
                for count, unpadded in zip(category_counts, column_edges, strict=True)
            ]
        )
        empty = cls(edges, sizes, np.zeros(sizes.sum()))
        return replace(empty, counts=empty.count(inputs, 0) + empty.count(outputs, inputs.shape[1]))

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.sizes) - self.sizes

    def count(self, values: Floats, first: int) -> Floats:
        """The flat array of bin counts for some rows. `values` holds the columns from `first` on."""
        columns = slice(first, first + values.shape[1])
        edges = self.edges[columns]
        intervals = np.zeros(values.shape, dtype=np.int8)
        for edge in edges.T:
            intervals += values >= edge
        is_categorical = (edges == _NO_EDGE).all(axis=1)
        codes = np.where(is_categorical, np.nan_to_num(values).clip(0, self.sizes[columns] - FIRST_BIN - 1), intervals)
        bins = np.where(
            np.isnan(values), MISSING_BIN, np.where(values == -np.inf, UNSEEN_BIN, FIRST_BIN + codes.astype(np.intp))
        )
        return np.bincount((bins + self.starts[columns]).ravel(), minlength=len(self.counts)).astype(float)

    def with_predictions(self, outputs: Floats) -> Self:
        """A copy whose histogram of predictions counts these instead."""
        counts = self.count(outputs[:, None], len(self.sizes) - 1)
        counts[: self.starts[-1]] = self.counts[: self.starts[-1]]
        return replace(self, counts=counts)


def bin_names(encoder: Encoder, output_parts: list[list[str]]) -> list[list[str]]:
    """For each of the baseline's columns, what its own bins stand for, or nothing if they are ranges."""
    return [*(names for feature in encoder.features[:MAX_COLUMNS] for names in feature.drift_parts), *output_parts]


def drift_inputs(encoder: Encoder, rows: Rows) -> Floats:
    """The values that are watched for drift, with a column for each of the features' `drift_parts`."""
    if encoder.holds_numbers:
        return rows.values[:, :MAX_COLUMNS]
    features = enumerate(encoder.features[:MAX_COLUMNS])
    return np.column_stack(
        [feature.drift_values(rows.values[:, k], rows.cells_by_feature.get(k)) for k, feature in features]
    )


def _edges(values: Floats) -> Floats:
    """Bin edges at the deciles. A value that many rows share gets a bin to itself, so that a move from it shows."""
    known = np.sort(values[np.isfinite(values)])
    if not len(known):
        return np.zeros(1)
    deciles = np.unique(known[(np.append(_DECILES, [0, 1]) * (len(known) - 1)).astype(int)])
    shares = (np.searchsorted(known, deciles, "right") - np.searchsorted(known, deciles, "left")) / len(known)
    tolerance = 1e-9 * np.abs(deciles) + 1e-12  # the last digits depend on how a number was spelled
    is_inner = (deciles > known[0]) & (deciles < known[-1])
    edges = np.concatenate([(deciles - tolerance)[is_inner | (shares >= 0.05)], (deciles + tolerance)[shares >= 0.05]])
    # Values far outside the range have empty bins of their own, so that a few of them show.
    span = known[-1] - known[0] + tolerance.max()
    return np.unique([known[0] - span, *edges, known[-1] + span])
