"""Regression by epsilon-SVR or least squares. The target is standardised, and the machine is scaled back."""

import numpy as np

from app.arrays import Floats, Matrix
from app.columns.encoder import Encoder
from app.columns.number import scaling
from app.options import TrainOptions
from app.svm.machine import Machine
from app.svm.problem import Problems, least_squares_problems, svr_problems
from app.tasks.answerer import RowBlock
from app.tasks.regression.intervals import Intervals, predictors_of
from app.tasks.regression.record import Regression
from app.tasks.target import Targets
from app.tasks.trainer import Trainer


class RegressionTrainer(Trainer[Regression]):
    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Regression:
        mean, deviation = scaling(y, weights, "standard")
        fields = {"mean": mean, "deviation": deviation or 1.0, "epsilon": options.epsilon, "loss": options.loss}
        return self.task.model_copy(update=fields | {"metric": options.metric or "rmse"})

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        costs = np.full(len(y), C) if weights is None else C * weights
        targets = (y - self.task.mean) / self.task.deviation
        if self.task.loss == "squared":
            return least_squares_problems(targets, costs)
        return svr_problems(targets, costs, self.task.epsilon)

    def in_target_units(self, machine: Machine) -> Machine:
        return machine.rescaled(self.task.deviation, self.task.mean)

    def standardised_targets(self, y: Targets) -> Floats:
        return (y[:, None] - self.task.mean) / self.task.deviation

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return predictors_of(block.decisions[:, 0], block.values)

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Regression:
        return self.task.model_copy(update={"intervals": Intervals.fit(inputs, np.abs(y - inputs[:, 0]))})
