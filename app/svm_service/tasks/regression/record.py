"""What a model file stores of a regression."""

import math
from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from svm_service.svm.arrays import Floats
from svm_service.tasks.regression.intervals import Intervals
from svm_service.tasks.task import Task


class Logarithm(BaseModel):
    """With transform=log, the machine's score is ln(value + shift)."""

    shift: float
    mean: float  # of the training targets' scores
    deviation: float
    top: float = Field(lt=700)  # above this score the value rises in a straight line, or one odd row would get billions

    def scores_of(self, values: Floats) -> Floats:
        return np.log(values + self.shift)

    def values_of(self, scores: Floats) -> Floats:
        return np.asarray(np.exp(scores.clip(max=self.top)) * (1 + (scores - self.top).clip(min=0)) - self.shift)


class Regression(Task):
    name: Literal["regression"] = "regression"
    metric: str = "rmse"
    unit: str = ""  # such as kg, if the target was written with one
    hundred_percent: float | None = None  # the number that 100% stood for, if it was written as a percentage
    before_colon: int | None = None  # only for a duration: the seconds in the unit of the 25 in 25:10
    mean: float = 0.0  # of the training targets
    deviation: float = 1.0
    loss: str = "hinge"
    epsilon: float = 0.1
    intervals: Intervals | None = None
    quantile: float | None = None
    usual_quantile: float = 0.0  # that quantile of the training targets
    log: Logarithm | None = None
    log_shift: float = 0.0  # what a logarithm would add to each target; above 0 only if one is 0
    is_auto: bool = False
    floor: float | None = None  # 0 for a target that is never negative, or the lowest step of a rating
    ceiling: float | None = None  # the highest step of a rating or a percentage
    # A line from the solver's scores to the machine's, which removes their bias on rows that the fit did not see.
    slope: float = 1.0
    offset: float = 0.0

    @property
    def file_format(self) -> int:
        return 3 if self.log or self.quantile or self.is_auto else super().file_format

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.floor is None else self.floor, math.inf if self.ceiling is None else self.ceiling

    @property
    def is_bounded(self) -> bool:
        """Whether its values are held within the bounds. A plain model's are W . x + b, whatever that is."""
        return self.floor is not None and (self.is_auto or self.log is not None)

    def values_of(self, scores: Floats) -> Floats:
        values = self.log.values_of(scores) if self.log else scores
        return values.clip(*self.bounds) if self.is_bounded else values
