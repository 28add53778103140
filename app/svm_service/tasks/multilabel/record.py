"""What a model file stores of a model with several labels a row."""

from typing import Any, Literal

import numpy as np
import orjson

from svm_service.svm.arrays import Floats
from svm_service.tasks.task import Task


class Multilabel(Task):
    name: Literal["multilabel"] = "multilabel"
    metric: str = "micro_f1"
    classes: list[str]
    separator: str  # between the labels of a cell in training
    writes_lists: bool = False  # whether those cells were JSON lists instead
    has_empty_cells: bool = False  # whether some were empty, for no labels
    loss: str = "hinge"
    balance: float = 0.0  # the power of a label's rarity, by which its rows weigh more: 1 for class_weight=balanced
    shares: Floats | None = None  # of the training rows that have each label
    sigmoids: Floats | None = None  # Platt's slope and offset for each label
    thresholds: Floats | None = None  # the probability from which each is given

    @property
    def file_format(self) -> int:
        return 3

    @property
    def labels(self) -> list[str]:
        return self.classes

    @property
    def has_one_label(self) -> bool:
        return False

    def joined_labels(self, labels: list[str]) -> str:
        return orjson.dumps(labels).decode() if self.writes_lists else self.separator.join(labels)

    @property
    def cuts(self) -> Floats:
        """The thresholds as scores."""
        if self.sigmoids is None or self.thresholds is None:
            return np.zeros(len(self.classes))
        return np.asarray((np.log(self.thresholds / (1 - self.thresholds)) - self.sigmoids[:, 1]) / self.sigmoids[:, 0])

    @property
    def operating_point(self) -> dict[str, Any]:
        thresholds = None if self.thresholds is None else dict(zip(self.classes, self.thresholds.tolist(), strict=True))
        return super().operating_point | {"thresholds": thresholds}

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        if self.shares is None or self.shares.shape != (outputs,) or len(self.separator) != 1:
            return False
        if self.sigmoids is None or self.thresholds is None:
            return self.sigmoids is None and self.thresholds is None
        are_probabilities = bool(((self.thresholds > 0) & (self.thresholds < 1)).all())
        return self.sigmoids.shape == (outputs, 2) and self.thresholds.shape == (outputs,) and are_probabilities
