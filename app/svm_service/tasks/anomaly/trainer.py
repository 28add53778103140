"""Anomaly detection by the one-class SVM."""

import numpy as np

from svm_service.features.encoder import Encoder
from svm_service.features.far_values import bulk_ranges, clipped
from svm_service.schemas.options import TrainOptions
from svm_service.svm.arrays import NO_BOUND, Floats, Matrix
from svm_service.svm.machine import KernelMachine, Machine
from svm_service.svm.problem import Problems, one_class_problems
from svm_service.tasks.anomaly.answerer import QUANTILES, AnomalyAnswerer
from svm_service.tasks.anomaly.record import UNSEEN_PENALTY, Anomaly
from svm_service.tasks.answerer import RowBlock
from svm_service.tasks.target import Targets
from svm_service.tasks.trainer import Trainer

_ROWS_BELOW_CUT = 100  # enough to place it
_MAX_LEAD = 2.0  # of the lowest score below the next, over that one's distance below the median


class AnomalyTrainer(Trainer[Anomaly]):
    is_tied_to_encoder = True

    def prepare(
        self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions
    ) -> Anomaly:
        lowest, highest = bulk_ranges(X, encoder.has_range)
        fields = options.model_dump(include={"nu", "contamination"}) | {
            "metric": options.metric or "roc_auc",
            "lowest": np.where(encoder.has_range, lowest, -NO_BOUND),
            "highest": np.where(encoder.has_range, highest, NO_BOUND),
            "starts": encoder.starts,
            "lengths": np.array([feature.squared_length for feature in encoder.features]),
        }
        return self.task.model_copy(update=fields)

    def rows_to_fit(self, X: Matrix) -> Matrix:
        """A far value would set the kernel's width, and so hide all others."""
        assert self.task.lowest is not None and self.task.highest is not None
        return clipped(X, self.task.lowest, self.task.highest)

    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems:
        return one_class_problems(np.ones(len(y)) if weights is None else weights, self.task.nu)

    def in_target_units(self, machine: Machine) -> Machine:
        """A density that does not grow with the number of rows. It needs no bias, as `calibrate` sets the cut."""
        if not isinstance(machine, KernelMachine):
            return machine
        factor = 1 / machine.coefficients.sum()
        return machine.rescaled(factor, -factor * float(machine.bias[0]))

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        return super().needs_more_calibration_rows(y) or len(y) * self.task.contamination < _ROWS_BELOW_CUT

    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        return AnomalyAnswerer(self.task).score_parts(block)

    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> Anomaly:
        # More than an unseen value can add to the log density.
        penalty = UNSEEN_PENALTY + (2 * machine.kernel.gamma if isinstance(machine, KernelMachine) else 0.0)
        scores = _with_lowest_drawn_in(inputs[:, 0] - penalty * inputs[:, 1])
        levels = np.append(np.linspace(0, 1, QUANTILES), self.task.contamination + 1e-12)
        *quantiles, cut = np.quantile(scores, levels, weights=weights, method="inverted_cdf")
        cut -= 1e-9  # so that rounding does not flag a row that scores exactly the cut
        return self.task.model_copy(update={"penalty": penalty, "cut": cut, "quantiles": np.array(quantiles) - cut})


def _with_lowest_drawn_in(scores: Floats) -> Floats:
    """With few rows or a small `contamination`, one absurd row would otherwise set the cut."""
    second = np.sort(scores)[:2][-1]
    return np.asarray(scores.clip(min=second - _MAX_LEAD * (np.median(scores) - second)))
