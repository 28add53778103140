"""Regression by epsilon-SVR, least squares or the pinball loss.

The target, or its logarithm, is standardised for the solvers, and the machine is scaled back.
"""

import math
from typing import Any

import numpy as np

from svm_service.features.encoder import Encoder
from svm_service.features.number import scaling
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import Floats, Matrix
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problems, least_squares_problems, quantile_problems, svr_problems
from svm_service.tasks.answerer import RowBlock
from svm_service.tasks.regression.answerer import RegressionAnswerer
from svm_service.tasks.regression.correction import corrected
from svm_service.tasks.regression.intervals import Intervals, predictors_of
from svm_service.tasks.regression.record import Logarithm, Regression
from svm_service.tasks.target import Targets
from svm_service.tasks.trainer import Trainer

_MIN_SKEWNESS = 0.75  # from which auto=true tries the logarithm
_VERY_SKEWED = 2.5  # from which it prefers it
_MANY_ZEROS = 0.25
_HEADROOM = 2.0  # times the largest target, up to which a value is the exponential of its score
_MAX_JUDGED_ROWS = 12_000
_ROWS_FOR_QUANTILE = 5000
_TOTAL_ERROR = 0.015  # the standard error to aim for in a corrected total
_USUAL_SHARE = 0.9
_OFTEN = 0.05  # of the rows


class RegressionTrainer(Trainer[Regression]):
    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Regression:
        mean, deviation = scaling(y, weights, "standard")
        fields = options.model_dump(include={"epsilon", "loss", "quantile"}) | {
            "mean": mean,
            "deviation": deviation or 1.0,
            "metric": options.metric or ("pinball" if options.quantile else "rmse"),
            "usual_quantile": float(np.quantile(y, options.quantile or 0.5, weights=weights, method="inverted_cdf")),
            "log": self._logarithm(y, weights) if options.transform == "log" else None,
        }
        # The hinge loss would give every row the median, which is 0 or near it.
        has_many_zeros = options.transform == "log" and np.mean(y == 0) > _MANY_ZEROS
        if has_many_zeros and fields["metric"] == "rmse" and not options.given.keys() & {"loss", "epsilon", "solver"}:
            fields["loss"] = "squared"
        return self.task.model_copy(update=fields)

    def _logarithm(self, y: Targets, weights: Floats | None) -> Logarithm:
        shift = self.task.log_shift
        mean, deviation = scaling(np.log(y + shift), weights, "standard")
        return Logarithm(shift=shift, mean=mean, deviation=deviation or 1.0, top=math.log(_HEADROOM * y.max() + shift))

    def variants(self, y: Targets, options: TrainOptions) -> list[Regression]:
        if not options.auto or "transform" in options.given or self.task.floor is None:
            return [self.task]
        skewness = np.mean(((y - y.mean()) / (y.std() or 1.0)) ** 3)
        if skewness <= _MIN_SKEWNESS:
            return [self.task]
        with_log = self.task.model_copy(update={"log": self._logarithm(y, None)})
        return [with_log, self.task] if skewness > _VERY_SKEWED else [self.task, with_log]

    @property
    def resolved_options(self) -> dict[str, Any]:
        return super().resolved_options | {"transform": "log" if self.task.log else "none", "loss": self.task.loss}

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        targets = self.standardised_targets(y)[:, 0]
        if self.task.loss == "squared":
            return least_squares_problems(targets, costs)
        if self.task.quantile:
            return quantile_problems(targets, costs, self.task.quantile)
        return svr_problems(targets, costs, self.task.epsilon)

    def for_blend(self) -> tuple[Regression, Regression]:
        """The parts fit the mean. A quantile is fitted on top of them."""
        for_parts = self.task.model_copy(update={"loss": "squared"})
        return self.task if self.task.quantile else for_parts, for_parts

    def rows_to_judge(self, y: Targets) -> int:
        """Those rows also correct a logarithm's total, or are all that a quantile is fitted to."""
        usual = super().rows_to_judge(y)
        if self.task.quantile:
            return _ROWS_FOR_QUANTILE
        if not self.task.log:
            return usual
        return int(np.clip(y.var() / (_TOTAL_ERROR * y.mean() or 1.0) ** 2, usual, _MAX_JUDGED_ROWS))

    def with_useful_answers(self) -> tuple[Regression, list[str]]:
        task = self.task
        sentences = []
        if task.log:
            sentences.append("It fits the target's logarithm, and answers in the file's units.")
        if task.ceiling is not None:
            sentences.append(
                f"Its values stay from {task.floor:g} to {task.ceiling:g}, which look like a scale's ends."
            )
        elif task.floor is not None:
            sentences.append("Its values are never negative, because no target is.")
        return task, sentences

    def in_target_units(self, machine: Machine) -> Machine:
        task = self.task
        scale = task.log or task
        return machine.rescaled(task.slope * scale.deviation, task.slope * scale.mean + task.offset)

    def standardised_targets(self, y: Targets) -> Floats:
        log = self.task.log
        scale = log or self.task
        return ((log.scores_of(y) if log else y)[:, None] - scale.mean) / scale.deviation

    @property
    def needs_calibration(self) -> bool:
        """A plain fit is served as it was solved. So is a median, which is not meant to match the total."""
        task = self.task
        if task.quantile:
            return task.is_auto
        return task.is_bounded and task.metric != "mae" and bool(task.log or task.loss == "squared")

    def without_extras(self) -> Regression:
        return self.task.model_copy(update={"intervals": None})

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return predictors_of(block.decisions[:, 0], block.values)

    def suspicions(self, inputs: Floats, y: Targets) -> tuple[Floats, Targets] | None:
        """The logarithm of each error, over the one that 90% of such rows stay within."""
        task = self.task
        if task.intervals is None or not task.intervals.can_cover(_USUAL_SHARE):
            return None
        values = task.values_of(task.slope * inputs[:, 0] + task.offset)
        errors = (y - values) / RegressionAnswerer(task).error_units(values)
        reaches = task.intervals.reaches(predictors_of(values, inputs[:, 1:]), _USUAL_SHARE)
        ratios = np.abs(errors) / np.abs(np.where(errors < 0, *reaches.T)).clip(min=1e-9 * (task.log or task).deviation)
        return np.log(ratios.clip(1e-9, 1e100)), values

    def confidences(self, suspicions: Floats) -> Floats:
        assert self.task.intervals is not None
        errors = self.task.intervals.errors
        return np.searchsorted(errors, np.exp(suspicions) * np.quantile(errors, _USUAL_SHARE), "right") / (
            len(errors) + 1
        )

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Regression:
        task = self.task
        scores = inputs[:, 0]
        if self.needs_calibration and len(y):
            task = corrected(task, scores, y, np.ones(len(y)) if weights is None else weights)
        values = task.values_of(task.slope * scores + task.offset)
        errors = (y - values) / RegressionAnswerer(task).error_units(values)
        # Where many targets lie on the floor, an interval should reach it, and not miss 5% below by a hair.
        is_often_floor = np.count_nonzero(y == task.floor) > _OFTEN * len(y)
        is_skewed = bool(task.is_auto or task.log or task.quantile) and not is_often_floor
        intervals = Intervals.fit(predictors_of(values, inputs[:, 1:]), errors, is_skewed)
        return task.model_copy(update={"intervals": intervals})
