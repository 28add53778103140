"""What a model file stores of a regression."""

from typing import Literal

from app.tasks.regression.intervals import Intervals
from app.tasks.task import Task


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
