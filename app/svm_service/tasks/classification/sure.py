"""Sure answers: those of familiar rows whose confidence is above a cut, which out-of-fold rows choose.

A row's texts are compared with each class's mean text, and its other terms with some training rows.
"""

from functools import cached_property
from typing import Any, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from svm_service.features.encoder import Encoder
from svm_service.features.text import Text
from svm_service.schemas import Scores, SurePoint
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
from svm_service.tasks.answers import RowBlock
from svm_service.tasks.metrics import Ranking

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
UNFAMILIAR = -1e9  # as a confidence
MAX_KEPT = 20_000
_MARGIN = 3.3  # standard errors; later rows bring chance of their own, so two are not enough
_DOUBTED = 4.0  # rows
_MAX_SURE_TEXTS = 0.97  # of the out-of-fold rows
_CURVE_POINTS = 100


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
            in_block = is_usual[at : at + _BLOCK_ROWS]
            if self.examples.shape[1]:
                in_block &= squared_distances(_in_terms(X, self.other_terms), self.examples).min(axis=1) <= self.reach
            if self.topics is not None:
                in_block &= dense(X @ self._topics_by_term).max(axis=1) >= self.least_closeness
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
    some, tried_codes = X[:tried], codes[:tried]
    products = dense(some @ sums.T)
    squares = squared(some)
    products[np.arange(len(tried_codes)), tried_codes] -= squares.multiply(sums[tried_codes] != 0).sum(axis=1)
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
        level_counts = counts[encoder.starts[k] :][: feature.width]
        found[k] = getattr(feature, "pooled", False) or np.count_nonzero(level_counts == 1) > _OFTEN_NEW * X.shape[0]
    return found


class Sureness(BaseModel):
    """Every calibrated classifier keeps it, so that a cut can be chosen later, with no refit."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    # Rows x (confidence, whether the answer was right, weight). With two classes it depends on the threshold.
    out_of_fold: Floats
    held_out: Floats | None = None  # the first two of those
    familiarity: Familiarity | None = None
    precision: float | None = None  # None if answers do not say whether they are sure
    cut: float = NO_BOUND

    @property
    def has_valid_shapes(self) -> bool:
        known = self.familiarity
        if known and (known.examples.ndim, known.lowest.ndim, known.highest.ndim) != (2, 1, 1):
            return False
        return self.out_of_fold.shape[1:] == (3,) and (self.held_out is None or self.held_out.shape[1:] == (2,))

    def _assured(self) -> tuple[Floats, Floats]:
        """Cuts from the highest down, and the precision that each, or a lower one, has beyond chance."""
        if not len(self.out_of_fold):
            return np.array([NO_BOUND]), np.zeros(1)
        confidences, is_right, weights = self.out_of_fold.T
        ranking = Ranking.of(is_right == 1, confidences, weights * weights.sum() / (weights @ weights))
        count = ranking.true_positives + ranking.false_positives
        # As Wilson's lower bound, which counts a few more rows than there are, half of them wrong.
        spread = np.sqrt(_MARGIN**2 * ranking.true_positives * ranking.false_positives / count + (_DOUBTED / 2) ** 2)
        wilson = (ranking.true_positives + _DOUBTED / 2 - spread) / (count + _DOUBTED)
        if self.familiarity and self.familiarity.topics is not None:
            # If nearly all answers are right, no error shows where those for off-topic texts begin.
            wilson[1:][count[:-1] > _MAX_SURE_TEXTS * count[-1]] = 0.0
        return ranking.scores, np.maximum.accumulate(wilson[::-1])[::-1]

    def at(self, precision: float) -> Self:
        """With the lowest cut that assures the precision. If there is none, no answer is sure."""
        cuts, assured = self._assured()
        cut = cuts[assured >= precision].min(initial=NO_BOUND) - 1e-9  # so that rounding moves no row across
        return self.model_copy(update={"precision": precision, "cut": float(cut)})

    @property
    def shortfall(self) -> str | None:
        """If no cut assures its precision: sentences that say so."""
        if self.precision is None or self.cut < NO_BOUND:
            return None
        return (
            f"No cut assures that {self.precision:.4g} of the sure answers are right. The most that "
            f"{len(self.out_of_fold):,} out-of-fold rows can show is {np.floor(1000 * self._assured()[1][0]) / 1000}. "
            "Lower `sure_precision`, or train on more rows."
        )

    def add_to(self, report: Scores, confidences: Floats, is_right: Floats) -> None:
        """Fill in the report's figures on sure answers, from its rows."""
        is_sure = confidences >= self.cut
        report.sure_precision = self.precision
        report.sure_share = float(is_sure.mean())
        report.sure_accuracy = float(is_right[is_sure].mean()) if is_sure.any() else None
        ranking = Ranking.of(is_right == 1, confidences)
        shares = (ranking.true_positives + ranking.false_positives) / len(confidences)
        shares = shares[ranking.scores > UNFAMILIAR]
        steps = np.linspace(0, shares.max(initial=0), _CURVE_POINTS + 1)[1:]
        cuts, assured = self._assured()
        nearest = np.searchsorted(-cuts, -ranking.scores).clip(max=len(cuts) - 1)
        report.sure_curve = [
            SurePoint(sure_precision=assured[nearest[at]], sure_share=shares[at], sure_accuracy=ranking.precision[at])
            for at in np.unique(np.searchsorted(shares, steps - 1e-12))[: len(shares)]
        ]
