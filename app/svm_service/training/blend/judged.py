"""A blend's scores on training rows that were set aside in turn. They calibrate it, and compare forms of its task."""

from dataclasses import dataclass

import numpy as np

from svm_service.svm.arrays import Floats
from svm_service.svm.machine import LinearMachine
from svm_service.tasks.answerer import RowBlock
from svm_service.tasks.jackknife import JackknifeScore, jackknife
from svm_service.tasks.registry import results_of, trainer_of
from svm_service.tasks.task import Task
from svm_service.training.calibration import Unseen
from svm_service.training.sample import Sample


@dataclass(frozen=True)
class Judged:
    task: Task  # as it is served, before calibration
    sample: Sample
    scores: Floats  # rows x outputs, in the solvers' units

    def calibrated(self, values: Floats) -> tuple[Task, Unseen]:
        """`values` are the rows as they were read, by which an interval's width may go."""
        trainer = trainer_of(self.task)
        y = self.sample.y
        inputs = trainer.calibration_inputs(self._block(self.task, values), y)
        return trainer.calibrate(inputs, y, self.sample.weights, self._identity), Unseen(self.sample.rows, inputs)

    def score(self) -> JackknifeScore:
        no_values = self.scores[:, :0]
        task, _ = self.calibrated(no_values)
        results = results_of(task, self._block(task, no_values), self.sample.y)
        return jackknife(task, task.metric, results, self.sample.weights, self.sample.splitter.groups)

    @property
    def _identity(self) -> LinearMachine:
        outputs = self.scores.shape[1]
        return LinearMachine(np.eye(outputs), np.zeros(outputs))

    def _block(self, task: Task, values: Floats) -> RowBlock:
        return RowBlock(values, None, trainer_of(task).in_target_units(self._identity).decide(self.scores))
