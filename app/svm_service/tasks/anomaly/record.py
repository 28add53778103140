"""What a model file stores of an anomaly detector."""

from typing import Literal, Self

from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.task import Task

UNSEEN_PENALTY = 3.0


class Anomaly(Task):
    name: Literal["anomaly"] = "anomaly"
    metric: str = "roc_auc"
    positive: str | None = None  # the value that marks an anomaly in a label column, which is used only to score
    nu: float = 0.5
    contamination: float = 0.05
    lowest: Floats | None = None  # the range of each term's bulk in training
    highest: Floats | None = None
    starts: Ints | None = None  # each feature's first term
    lengths: Floats | None = None  # each feature's `squared_length`, of which an unseen value falls short
    penalty: float = UNSEEN_PENALTY  # on the score, for a wholly unseen value
    cut: float = 0.0  # taken from every score, so that one below 0 means an anomaly
    quantiles: Floats | None = None  # of the scores of training rows, each by a fit that did not see it

    @property
    def labels(self) -> list[str]:
        return ["anomaly", "normal"]

    @property
    def positive_label(self) -> str | None:
        return self.positive

    def with_positive(self, label: str | None) -> Self:
        return self if label is None else self.model_copy(update={"positive": label})

    def why_not_positive(self, label: str) -> str | None:
        return None

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        return all(bound is None or bound.shape == (width,) for bound in (self.lowest, self.highest))
