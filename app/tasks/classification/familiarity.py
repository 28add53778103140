"""Telling rows that are unlike any in training. A machine is often very confident of just those."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from app.arrays import Flags, Floats, Matrix, dense, is_sparse, squared_distances, squared_lengths
from app.columns.encoder import Encoder
from app.tasks.answerer import RowBlock

NO_BOUND = 1e300  # a model file holds only finite numbers
MAX_EXAMPLES = 500
_MAX_CELLS = 100_000
_MAX_TRIED = 1000
_FAMILIAR_SHARE = 0.995  # of training rows
_DENSE_SLACK = 1.5  # on the squared distance; those of sparse rows lie too close together for any
_OFTEN_NEW = 0.02  # of the rows; with as many values that come once, a new one is nothing unusual
_BLOCK_ROWS = 2048


class Familiarity(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    lowest: Floats  # of each feature's values, as they are read
    highest: Floats
    examples: Any  # some encoded training rows
    least_length: float  # squared. What a text lacks of it, such as unknown words, is far from every example
    reach: float  # the greatest squared distance to an example at which a row is familiar

    @classmethod
    def of(cls, encoder: Encoder, X: Matrix) -> Self:
        rows = X.shape[0]
        order = np.random.default_rng(0).choice(rows, min(rows, MAX_EXAMPLES + _MAX_TRIED), replace=False)
        some = X[order]
        width = 1 + some.nnz // len(order) if is_sparse(X) else X.shape[1]
        examples = some[: max(10, min(MAX_EXAMPLES, _MAX_CELLS // width))]
        least_length = float(np.quantile(squared_lengths(some), 0.05)) if encoder.has_vocabulary else 0.0
        distances = squared_distances(some, examples)
        np.fill_diagonal(distances, np.inf)
        nearest = distances.min(axis=1) + (least_length - squared_lengths(some)).clip(min=0)
        reach = float(np.quantile(nearest, _FAMILIAR_SHARE, method="higher"))
        # Among few different rows, a combination that no example has may still be usual.
        reach = reach if encoder.has_vocabulary else max(_DENSE_SLACK * reach, 2.0)
        lowest = np.where(_are_often_new(encoder, X), -NO_BOUND, encoder.lowest.clip(min=-NO_BOUND))
        return cls(
            lowest=lowest,
            highest=encoder.highest.clip(max=NO_BOUND),
            examples=examples,
            least_length=least_length,
            reach=min(reach, NO_BOUND) * (1 + 1e-9) + 1e-9,
        )

    @cached_property
    def _by_term(self) -> Matrix:
        return self.examples.T.tocsr() if is_sparse(self.examples) else self.examples.T

    @cached_property
    def _lengths(self) -> Floats:
        return squared_lengths(self.examples)

    def is_familiar(self, block: RowBlock) -> Flags:
        X = block.X
        blocks = (X[at : at + _BLOCK_ROWS] for at in range(0, X.shape[0], _BLOCK_ROWS))
        nearest = np.concatenate([(self._lengths - 2 * dense(rows @ self._by_term)).min(axis=1) for rows in blocks])
        is_near = nearest + squared_lengths(X).clip(min=self.least_length) <= self.reach
        return np.asarray(is_near & ~((block.values < self.lowest) | (block.values > self.highest)).any(axis=1))


def _are_often_new(encoder: Encoder, X: Matrix) -> Flags:
    """For each feature: whether it has levels, and so many rare ones that later rows will often bring others."""
    found = np.zeros(len(encoder.features), dtype=bool)
    levelled = [k for k, feature in enumerate(encoder.features) if "max_levels" in feature.fitting_options]
    counts = np.ravel(X.sum(axis=0)) if levelled else np.empty(0)
    for k in levelled:
        feature = encoder.features[k]
        own = counts[encoder.starts[k] :][: feature.width]
        found[k] = getattr(feature, "pooled", False) or np.count_nonzero(own == 1) > _OFTEN_NEW * X.shape[0]
    return found
