"""What a model file stores of a classifier."""

import re
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from svm_service.cells.batch import NUMBER_TYPES, Cell, text_of
from svm_service.cells.levels import level_key, truth_of
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.svm.arrays import Floats, Ints
from svm_service.svm.warp import Warp
from svm_service.tasks.classification.sure import Sureness
from svm_service.tasks.task import Task

_DECIMAL = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)")


class Classification(Task):
    name: Literal["classification"] = "classification"
    metric: str = "accuracy"
    classes: list[str]
    commonest: int = 0  # an index into `classes`, as is `positive`
    positive: int = 1
    class_weight: str = "none"
    against_rest: bool = False  # one machine output for each class, and not for each pair
    loss: str = "hinge"
    sigmoids: Floats | None = None  # Platt's slope and offset for each output
    link: Floats | None = None  # the knots and the heights of a rising curve, which comes before the sigmoids
    out_of_fold: Floats | None = None  # with two classes, rows x (score, class, weight)
    threshold: float | None = None  # the probability from which `positive` is predicted
    cut: float = 0.0  # the threshold as a score: at or above it, the second class is predicted
    wants_sure: bool = False  # whether it was trained for `sure_precision`, which needs more out-of-fold rows
    sureness: Sureness | None = None
    held_out_segments: Ints | None = None  # with two classes and `by`: rows x columns, of places in `segments`

    @property
    def file_format(self) -> int:
        return 3 if self.link is not None or self.sure_precision else super().file_format

    @property
    def sure_precision(self) -> float | None:
        return self.sureness.precision if self.sureness else None

    @property
    def is_one_vs_one(self) -> bool:
        return len(self.classes) > 2 and not self.against_rest

    @property
    def link_warp(self) -> Warp | None:
        """The link as a curve for each output."""
        if self.link is None or self.sigmoids is None:
            return None
        outputs = len(self.sigmoids)
        knots, heights = np.repeat(self.link[:, None], outputs, axis=1)
        return Warp(np.ones(outputs), np.arange(outputs), knots, heights)

    @property
    def labels(self) -> list[str]:
        return self.classes

    @property
    def positive_label(self) -> str:
        return self.classes[self.positive]

    def with_positive(self, label: str | None) -> Self:
        if label is None or self.threshold is not None:
            return self
        return self.model_copy(update={"positive": self.code_in_option(label, "positive")})

    def why_not_positive(self, label: str) -> str | None:
        if len(self.classes) > 2:
            return "the model has more than two classes"
        if self.threshold is not None and self.code_of(label) != self.positive:
            return f"this version's threshold is about {quoted([self.positive_label])}"
        return None

    @property
    def operating_point(self) -> dict[str, Any]:
        positive = self.positive_label if len(self.classes) == 2 else None
        cut = self.cut if self.threshold else None
        return {"positive": positive, "threshold": self.threshold, "cut": cut, "sure_precision": self.sure_precision}

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        if self.link is not None and not (self.link.shape[:-1] == (2,) and (np.diff(self.link) > 0).all()):
            return False
        if self.sureness and not self.sureness.has_valid_shapes:
            return False
        return (self.sigmoids is None or self.sigmoids.shape == (outputs, 2)) and are_two_class_scores(self.out_of_fold)

    @cached_property
    def _codes(self) -> dict[Any, int]:
        """Each class's index, keyed by its spelling, by its value if numeric, and by its truth if a yes or a no."""
        codes: dict[Any, int] = {}
        if {truth_of(name) for name in self.classes} == {True, False} and len(self.classes) == 2:
            codes = {("truth", truth_of(name)): code for code, name in enumerate(self.classes)}
        for code, name in enumerate(self.classes):
            codes[level_key(name)] = code
            if _DECIMAL.fullmatch(name):
                codes[float(name)] = code
        return codes

    def code_of(self, cell: Cell) -> int | None:
        text = text_of(cell)
        is_number = type(cell) in NUMBER_TYPES or bool(_DECIMAL.fullmatch(text))
        keys = (level_key(text), float(text) if is_number and text else None, ("truth", truth_of(text)))
        return next((self._codes[key] for key in keys if key in self._codes), None)

    def code_in_option(self, name: str, option: str) -> int:
        """The index of a class that an option names. An unknown class is an error about that option."""
        code = self.code_of(name)
        if code is None:
            raise Errors.unknown_class(
                f"`{option}` names {quoted([name])}; the classes are {quoted(self.classes)}.", options=[option]
            )
        return code


def are_two_class_scores(rows: Floats | None) -> bool:
    """Whether each row holds a score, a class of 0 or 1, and one more number."""
    return rows is None or (rows.shape[1] == 3 and bool(np.isin(rows[:, 1], (0, 1)).all()))
