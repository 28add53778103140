"""Some of the training rows, encoded."""

from dataclasses import dataclass

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.splits import RowSelection, Splitter
from svm_service.features.encoder import Encoder
from svm_service.svm.arrays import Floats, Ints, Matrix
from svm_service.tasks.targets import Targets


@dataclass(frozen=True)
class Sample:
    """Encoded rows with their targets."""

    X: Matrix
    encoder: Encoder
    y: Targets
    weights: Floats | None
    splitter: Splitter
    rows: Ints  # their row indices in the table

    @classmethod
    def of(cls, X: Matrix, encoder: Encoder, data: Dataset, chosen: RowSelection, rows: Ints) -> "Sample":
        return cls(X, encoder, data.y[rows], chosen.weights_of(rows), chosen.splitter.take(rows), rows)

    def take(self, rows: Ints) -> "Sample":
        if len(rows) == len(self.y) and (np.diff(rows) > 0).all():
            return self
        weights = None if self.weights is None else self.weights[rows]
        return Sample(self.X[rows], self.encoder, self.y[rows], weights, self.splitter.take(rows), self.rows[rows])

    def at_most(self, count: int) -> "Sample":
        """About that many rows, drawn at random from every class."""
        return self.take(self.splitter.sample(count))
