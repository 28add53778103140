"""Anomaly detection by the one-class SVM."""

import numpy as np

from app.arrays import Floats, Matrix, dense
from app.columns.encoder import Encoder
from app.options import TrainOptions
from app.svm.machine import KernelMachine, Machine
from app.svm.problem import Problems, one_class_problems
from app.tasks.anomaly.answerer import QUANTILES, AnomalyAnswerer
from app.tasks.anomaly.record import UNSEEN_PENALTY, Anomaly
from app.tasks.answerer import RowBlock
from app.tasks.target import Targets
from app.tasks.trainer import Trainer

_NO_BOUND = 1e300  # a model file holds only finite numbers


class AnomalyTrainer(Trainer[Anomaly]):
    calibrates_on_training_rows = True

    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Anomaly:
        features = encoder.features
        has_range = np.repeat([feature.has_range for feature in features], [feature.width for feature in features])
        fields = options.model_dump(include={"nu", "contamination"}) | {
            "metric": options.metric or "roc_auc",
            "lowest": np.where(has_range, dense(X.min(axis=0)).ravel(), -_NO_BOUND),
            "highest": np.where(has_range, dense(X.max(axis=0)).ravel(), _NO_BOUND),
            "starts": encoder.starts,
            "lengths": np.array([feature.squared_length for feature in features]),
        }
        return self.task.model_copy(update=fields)

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        return one_class_problems(np.ones(len(y)) if weights is None else weights, self.task.nu)

    def in_target_units(self, machine: Machine) -> Machine:
        """The machine with its bias removed, because `calibrate` sets the cut from `contamination` instead."""
        return machine.rescaled(1.0, -float(machine.bias[0]))

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return AnomalyAnswerer(self.task).score_parts(block)

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Anomaly:
        assert isinstance(machine, KernelMachine)
        penalty = UNSEEN_PENALTY + 2 * machine.kernel.gamma  # more than an unseen value can add to the log density
        scores = inputs[:, 0] - penalty * inputs[:, 1]
        levels = np.append(np.linspace(0, 1, QUANTILES), self.task.contamination + 1e-12)
        *quantiles, cut = np.quantile(scores, levels, weights=weights, method="inverted_cdf")
        cut -= 1e-9  # so that rounding does not flag a row that scores exactly the cut
        return self.task.model_copy(update={"penalty": penalty, "cut": cut, "quantiles": np.array(quantiles) - cut})
