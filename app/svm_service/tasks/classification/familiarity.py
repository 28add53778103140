"""Telling rows that are unlike any in training. A machine is often very confident of just those.

A row's texts are compared with each class's mean text, and its other terms with some training rows.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from svm_service.features.encoder import Encoder
from svm_service.features.text import Text
from svm_service.svm.arrays import (
    NO_BOUND,
    Entries,
    Flags,
    Floats,
    Ints,
    Matrix,
    compressed,
    dense,
    is_sparse,
    squared,
    squared_distances,
    squared_lengths,
)
from svm_service.tasks.answerer import RowBlock

MAX_EXAMPLES = 500
_MAX_CELLS = 100_000
_MAX_TRIED = 1500
_MAX_ENTRIES = 3_000_000  # of those texts, which may be long
_MAX_TEXTS = 20_000
_TOPIC_TERMS = 1000
_FAR_SHARE = 0.005  # of training rows, whose distance counts as far
_SLACK = 1.5  # on that squared distance
_LEAST_REACH = 2.0  # that of one other category; among few different rows, a new combination may still be usual
_OFF_TOPIC_SHARE = 0.01
_OFTEN_NEW = 0.02  # of the rows; with as many values that come once, a new one is nothing unusual
_BLOCK_ROWS = 256


class Familiarity(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    lowest: Floats  # of each feature's values, as they are read
    highest: Floats
    other_terms: Ints | None  # those that are not of a text; None means all
    examples: Any  # some training rows, in those terms
    reach: float  # the greatest squared distance to an example at which a row is familiar
    topics: Any = None  # classes x terms, sparse: the main terms of each mean text, with a length of 1
    least_closeness: float = 0.0  # of a familiar row's product with some topic

    @classmethod
    def of(cls, encoder: Encoder, X: Matrix, codes: Ints) -> Self:
        features = encoder.features
        is_text = np.repeat(
            [isinstance(feature, Text) for feature in features], [feature.width for feature in features]
        )
        most = min(_MAX_TEXTS, _MAX_ENTRIES * len(codes) // max(X.nnz, 1)) if is_text.any() else _MAX_TEXTS
        order = np.random.default_rng(0).choice(len(codes), min(len(codes), most), replace=False)
        other_terms = np.flatnonzero(~is_text) if is_text.any() else None
        some = _in_terms(X[order[:_MAX_TRIED]], other_terms)
        width = some.nnz // some.shape[0] if is_sparse(some) else some.shape[1]
        examples = some[: max(10, min(MAX_EXAMPLES, _MAX_CELLS // (width + 1)))]
        distances = squared_distances(some, examples)
        np.fill_diagonal(distances, np.inf)
        far = np.quantile(distances.min(axis=1), 1 - _FAR_SHARE, method="higher")
        return cls(
            lowest=np.where(_are_often_new(encoder, X), -NO_BOUND, encoder.lowest.clip(min=-NO_BOUND)),
            highest=encoder.highest.clip(max=NO_BOUND),
            other_terms=other_terms,
            examples=examples,
            reach=float(np.clip(_SLACK * far, _LEAST_REACH * (1 + 1e-9), NO_BOUND)),
            **_topic_fields(X[order], codes[order], is_text) if is_text.any() else {},
        )

    @cached_property
    def _topics_by_term(self) -> Matrix:
        return self.topics.T.tocsr()

    def is_familiar(self, block: RowBlock) -> Flags:
        is_usual = np.asarray(~((block.values < self.lowest) | (block.values > self.highest)).any(axis=1))
        for at in range(0, len(is_usual), _BLOCK_ROWS):
            X = block.X[at : at + _BLOCK_ROWS]
            own = is_usual[at : at + _BLOCK_ROWS]
            if self.examples.shape[1]:
                own &= squared_distances(_in_terms(X, self.other_terms), self.examples).min(axis=1) <= self.reach
            if self.topics is not None:
                own &= dense(X @ self._topics_by_term).max(axis=1) >= self.least_closeness
        return is_usual


def _in_terms(X: Matrix, terms: Ints | None) -> Matrix:
    return X if terms is None else X[:, terms]


def _topic_fields(X: Matrix, codes: Ints, is_text: Flags) -> dict[str, Any]:
    """Each row's closeness is taken as if it were new: without its part in its topic, or the terms that only it has."""
    X.data *= is_text[X.indices]
    count = len(codes)
    sums = compressed(Entries(codes, np.arange(count), np.ones(count)), (int(codes.max()) + 1, count)) @ X
    for values in np.split(sums.data, sums.indptr[1:-1]):
        values[np.argsort(-np.abs(values), kind="stable")[_TOPIC_TERMS:]] = 0.0
    sums.eliminate_zeros()
    sums.sort_indices()
    lengths = np.sqrt(squared_lengths(sums)).clip(min=1e-300)
    tried = min(_MAX_TRIED, int(np.searchsorted(X.indptr, _MAX_ENTRIES // 4)))
    some, own = X[:tried], codes[:tried]
    products = dense(some @ sums.T)
    squares = squared(some)
    products[np.arange(len(own)), own] -= squares.multiply(sums[own] != 0).sum(axis=1)
    is_shared = np.bincount(X.indices, minlength=X.shape[1]) > 1
    stretches = np.sqrt(squares.sum(axis=1) / (squares @ is_shared).clip(min=1e-9))
    closeness = (products / lengths).max(axis=1) * stretches
    least = float(np.quantile(closeness, _OFF_TOPIC_SHARE, method="lower"))
    return {"topics": sums.multiply(1 / lengths[:, None]).tocsr(), "least_closeness": least - 1e-9}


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
