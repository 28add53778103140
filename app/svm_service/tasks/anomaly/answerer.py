"""An anomaly detector's score.

The one-class SVM's kernel sum acts as a density. It underflows far from the training rows, and can even rise for an
unseen category. So the score is its logarithm, less penalties for values out of range and for unseen ones.
"""

import math

import numpy as np

from svm_service.svm.arrays import Floats, Matrix, entries_of, is_sparse
from svm_service.svm.machine import Machine
from svm_service.tasks.anomaly.record import Anomaly
from svm_service.tasks.answerer import Answerer, Answers, Attribution, Extras, RowBlock

MIN_DENSITY = 1e-300
QUANTILES = 1001


class AnomalyAnswerer(Answerer[Anomaly]):
    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        assert self.task.quantiles is not None
        scores = self._scores(block)
        more_usual = QUANTILES - np.searchsorted(self.task.quantiles, scores + 1e-9, side="right")
        return {"label": (scores >= 0).view(np.int8), "score": scores, "percentile": 100 * more_usual / QUANTILES}

    def uncertainties(self, block: RowBlock) -> Floats:
        return -np.abs(self._scores(block))

    def score_parts(self, block: RowBlock) -> Floats:
        """Two columns: the log density less the penalty for values out of range, and the amount that is unseen."""
        far, unseen = self._novelty(block.X)
        density = np.log(block.decisions[:, 0].clip(min=MIN_DENSITY))
        return np.column_stack([density - far.sum(axis=1), unseen.sum(axis=1)])

    def _scores(self, block: RowBlock) -> Floats:
        return np.asarray(self.score_parts(block) @ [1, -self.task.penalty] - self.task.cut)

    def _novelty(self, X: Matrix) -> tuple[Floats, Floats]:
        """Two arrays of rows x features: how far a value is out of range, and how much of it is unseen.

        The first sums log(1 + distance outside the training range) over the feature's terms. The second is how far
        their squared norm falls short of a known value's: an unseen category sets no term, and so gives 1.
        """
        assert self.task.lowest is not None and self.task.highest is not None
        assert self.task.starts is not None and self.task.lengths is not None
        if not is_sparse(X):
            outside = np.log1p(np.maximum(np.maximum(self.task.lowest - X, X - self.task.highest), 0))
            far, lengths = (np.add.reduceat(by_term, self.task.starts, axis=1) for by_term in (outside, X * X))
            return far, np.maximum(self.task.lengths - lengths, 0)
        rows, terms, values = entries_of(X)
        shape = (X.shape[0], len(self.task.starts))
        cells = rows * shape[1] + np.searchsorted(self.task.starts, terms, side="right") - 1
        # A term that is not stored is 0, which may itself be outside.
        at_zero = np.log1p(np.maximum(self.task.lowest, -self.task.highest).clip(min=0))
        outside = np.log1p(np.maximum(self.task.lowest[terms] - values, values - self.task.highest[terms]).clip(min=0))
        far = np.bincount(cells, outside - at_zero[terms], math.prod(shape)).reshape(shape)
        lengths = np.bincount(cells, values**2, math.prod(shape)).reshape(shape)
        return far + np.add.reduceat(at_zero, self.task.starts), (self.task.lengths - lengths).clip(min=0)

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        before, contributions, *_ = super().explain(machine, X, decisions, average)
        before = before.clip(min=MIN_DENSITY)
        change = np.log(decisions[:, 0].clip(min=MIN_DENSITY)) - np.log(before)
        total = contributions.sum(axis=1)
        contributions *= np.divide(change, total, out=1 / before, where=np.abs(change) > 1e-9)[:, None]
        far, unseen = self._novelty(X)
        contributions[:, self.task.starts] -= far + self.task.penalty * unseen
        return Attribution(np.log(before) - self.task.cut, contributions, np.zeros(len(X), dtype=np.intp))
