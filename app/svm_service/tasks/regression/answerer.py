"""A regression's value and its interval."""

import numpy as np

from svm_service.errors import counted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.svm.arrays import Flags, Floats
from svm_service.svm.machine import Machine
from svm_service.tasks.answerer import Answerer, Answers, Attribution, Extras, RowAnswerer, RowBlock
from svm_service.tasks.regression.intervals import predictors_of
from svm_service.tasks.regression.record import Regression

_REPORTED_INTERVAL = 0.9


class RegressionAnswerer(Answerer[Regression]):
    prediction_field = "value"
    score_field = "value"
    doubt_phrase = "The value is negative, though no training target was."

    @property
    def report_extras(self) -> Extras:
        can_cover = self.task.intervals and self.task.intervals.can_cover(_REPORTED_INTERVAL)
        return Extras(interval=_REPORTED_INTERVAL if can_cover else None)

    def check_supports(self, extras: Extras) -> None:
        super().check_supports(Extras(probabilities=extras.probabilities, top=extras.top))
        if extras.interval is not None:
            if self.task.intervals is None:
                raise Errors.not_calibrated(
                    "This version has no intervals. Train it with calibrate=true.", options={"calibrate": "true"}
                )
            self.task.intervals.check_can_cover(extras.interval)

    def answer(self, block: RowBlock, extras: Extras) -> Answers:
        values = self.task.values_of(block.decisions[:, 0])
        if extras.interval is None or self.task.intervals is None:
            return {"value": values}
        reaches = self.task.intervals.reaches(predictors_of(values, block.values), extras.interval)
        floor, ceiling = self.task.bounds
        centres = values[:, None]
        ends = centres + reaches * self.error_units(values)[:, None]
        return {"value": values, "interval": ends.clip(centres.clip(max=floor), centres.clip(min=ceiling))}

    def error_units(self, values: Floats) -> Floats:
        """The errors of a logarithm's fit are in proportion to the value."""
        return (values + self.task.log.shift).clip(min=1e-300) if self.task.log else np.ones(len(values))

    def row_answerer(self) -> RowAnswerer | None:
        if self.task.log:
            return None
        floor, ceiling = self.task.bounds
        return lambda decisions: {"value": decisions[0]} if floor <= decisions[0] <= ceiling else None

    def doubts(self, answers: Answers) -> Flags | None:
        return None if self.task.floor is None or self.task.is_bounded else answers["value"] < 0

    def doubt_notice(self, count: int, first_location: str) -> Notice:
        which = (
            f"{counted(count, 'value')} below 0, the first for {first_location}"
            if first_location
            else "a value below 0"
        )
        message = f"The model gave {which}, though no training target was negative. With auto=true it never does."
        return Warnings.negative_value(message, options={"auto": "true"})

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        """The contributions to the score, stretched so that they add up to the value."""
        before, contributions, *_ = super().explain(machine, X, decisions, average)
        if not self.task.is_bounded:
            return Attribution(before, contributions)
        after = decisions[:, 0]
        after = np.where(np.isclose(after, before, rtol=1e-10, atol=0), before + 1e-10 * np.abs(before) + 1e-300, after)
        base = self.task.values_of(before)
        return Attribution(base, contributions * ((self.task.values_of(after) - base) / (after - before))[:, None])
