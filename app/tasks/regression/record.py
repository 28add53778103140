"""What a model file stores of a regression."""

from typing import Literal

from app.tasks.regression.intervals import Intervals
from app.tasks.task import Task


class Regression(Task):
    name: Literal["regression"] = "regression"
    metric: str = "rmse"
    unit: str = ""  # such as kg, if the target was written with one
    mean: float = 0.0  # of the training targets
    deviation: float = 1.0
    epsilon: float = 0.1
    intervals: Intervals | None = None
