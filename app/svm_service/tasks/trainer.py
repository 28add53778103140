"""The part of a task that sets up its problems for the solvers, and calibrates their solution."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from svm_service.errors.codes import Errors
from svm_service.features.encoder import Encoder
from svm_service.schemas.options import Goal, TrainOptions
from svm_service.svm.arrays import Floats, Matrix, logistic
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problems
from svm_service.tasks.answerer import RowBlock
from svm_service.tasks.target import Targets
from svm_service.tasks.task import TaskPart, TaskT


class Trainer(TaskPart[TaskT], ABC):
    # Whether its answers depend on what the encoder has seen. If so, each fold needs its own, and a new `prepare`.
    is_tied_to_encoder: ClassVar[bool] = False

    @abstractmethod
    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> TaskT:
        """The task, with the options and the statistics of the training rows that its problems need."""

    def variants(self, y: Targets, options: TrainOptions) -> list[TaskT]:
        """The forms of the task that tuning should compare, the likeliest first."""
        return [self.task]

    @property
    def resolved_options(self) -> dict[str, Any]:
        """The options whose values the task decides, for the model's description."""
        return {"task": self.task.name, "metric": self.task.metric}

    def rows_to_fit(self, X: Matrix) -> Matrix:
        """The training rows as the solvers should see them."""
        return X

    @abstractmethod
    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems: ...

    def for_blend(self) -> tuple[TaskT, TaskT]:
        """The task as a blend serves it, and as its parts are fitted."""
        task = self.task.model_copy(update={"loss": "squared"})
        return task, task

    def rows_to_judge(self, y: Targets) -> int:
        """How many rows a blend's folds should score."""
        return 2000

    def even_score(self) -> float:
        """Once calibrated: the score at which two classes are equally likely. A blend is shifted to put it at 0."""
        return 0.0

    def with_useful_answers(self) -> tuple[TaskT, list[str]]:
        """Once calibrated: the task with any threshold that auto=true adds, and sentences on how it answers."""
        return self.task, []

    def in_target_units(self, machine: Machine) -> Machine:
        """The solvers' machine, with any scaling that `problems` did undone."""
        return machine

    def standardised_targets(self, y: Targets) -> Floats:
        """The targets as standardised columns of numbers, which a learned kernel is fitted to predict."""
        raise NotImplementedError

    @property
    def needs_calibration(self) -> bool:
        """Whether even its plain answers need what `calibrate` learns."""
        return self.is_tied_to_encoder

    @property
    def is_scored_calibrated(self) -> bool:
        """Whether its metric depends on what `calibrate` learns."""
        return self.needs_calibration or self.task.metric == "log_loss"

    def must_calibrate_to_score(self, calibrate: bool) -> bool:
        """Whether a fold has to be calibrated for its score to be that of the served model."""
        return self.needs_calibration or (calibrate and self.is_scored_calibrated)

    def without_extras(self) -> TaskT:
        """Once calibrated: the task for calibrate=false, with only what its plain answers need."""
        return self.task

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        return len(y) < 4000

    @abstractmethod
    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        """The few numbers of each row that `calibrate` needs, so that whole rows need not be kept."""

    @abstractmethod
    def calibrate(self, inputs: Floats, y: Targets, weights: Floats | None, machine: Machine) -> TaskT: ...

    def suspicions(self, inputs: Floats, y: Targets) -> tuple[Floats, Targets] | None:
        """Once calibrated: how wrong each target looks, and the likelier one. None if the task cannot tell.

        Above 0, a target is worth a look.
        """
        return None

    def confidences(self, suspicions: Floats) -> Floats:
        """From 0 to 1. Unless a task says otherwise, suspicions are log odds."""
        return logistic(suspicions)

    def with_sure_cut(self, precision: float | None) -> TaskT:
        """Once calibrated: the task with the cut above which so many answers are right."""
        if precision:
            detail = f"`sure_precision` is for classification, and this model's task is {self.task.name}."
            raise Errors.invalid_option(detail, options=["sure_precision"])
        return self.task

    def knowing(self, encoder: Encoder, X: Matrix, y: Targets) -> TaskT:
        """Once calibrated: the task with what it needs to tell rows that are unlike these training rows."""
        return self.task

    def with_goal(self, goal: Goal) -> TaskT:
        """The task with the threshold that meets a goal."""
        if goal.goals:
            detail = f"A threshold is for classification, and this model's task is {self.task.name}."
            raise Errors.invalid_option(detail, options=goal.goals)
        return self.task
