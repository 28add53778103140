"""A regression's value and its interval."""

import numpy as np

from app.codes.errors import Errors
from app.tasks.answerer import Answerer, Answers, Extras, RowAnswerer, RowBlock
from app.tasks.regression.intervals import predictors_of
from app.tasks.regression.record import Regression

_REPORTED_INTERVAL = 0.9


class RegressionAnswerer(Answerer[Regression]):
    prediction_field = "value"
    score_field = "value"

    @property
    def report_extras(self) -> Extras:
        can_cover = self.task.intervals and self.task.intervals.can_cover(_REPORTED_INTERVAL)
        return Extras(interval=_REPORTED_INTERVAL if can_cover else None)

    def check_supports(self, extras: Extras) -> None:
        super().check_supports(Extras(probabilities=extras.probabilities))
        if extras.interval is not None:
            if self.task.intervals is None:
                raise Errors.not_calibrated(
                    "This version has no intervals. Train it with calibrate=true.", options={"calibrate": "true"}
                )
            self.task.intervals.check_can_cover(extras.interval)

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        values = block.decisions[:, 0]
        if extras.interval is None or self.task.intervals is None:
            return {"value": values}
        half = self.task.intervals.half_widths(predictors_of(values, block.values), extras.interval)
        return {"value": values, "interval": np.column_stack([values - half, values + half])}

    def row_answerer(self) -> RowAnswerer:
        return lambda decisions: {"value": decisions[0]}
