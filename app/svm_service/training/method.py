"""The two ways to a model: one machine, tuned or not, and the blend of auto=true. The pipeline takes either."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from svm_service.dataset.dataset import Dataset
from svm_service.limits import TableLimits
from svm_service.schemas import Notice, Trial
from svm_service.schemas.options import TrainOptions
from svm_service.svm.fit import Fit
from svm_service.tasks.registry import trainer_of
from svm_service.tasks.task import Task
from svm_service.training.budget import Budget
from svm_service.training.calibration import Unseen
from svm_service.training.fitting import Candidate
from svm_service.training.sample import Sample
from svm_service.training.source import SourceTable
from svm_service.training.stages import Stages

ENOUGH_ROWS = 20_000  # to calibrate or score with


@dataclass(frozen=True)
class Fitted:
    sample: Sample  # the rows that were fitted
    candidate: Candidate
    fit: Fit
    task: Task  # calibrated, if that was asked for
    unseen: Unseen | None  # and what by
    streamed_rows: int | None = None  # if the machine was solved on a whole large table, of which `sample` is a part

    @property
    def rows(self) -> int:
        return self.streamed_rows or len(self.sample.y)


@dataclass
class Method(ABC):
    data: Dataset
    options: TrainOptions
    limits: TableLimits
    budget: Budget
    stages: Stages
    refit_rows: int  # 0 if no refit will follow
    test_rows: int
    scale: float = 1.0  # how many of a streamed table's rows each of the sample's stands for
    # What it has to say of its choice.
    trials: list[Trial] = field(default_factory=list)
    notices: list[Notice] = field(default_factory=list)

    @abstractmethod
    def fit(self, task: Task, sample: Sample) -> Fitted:
        """Choose the settings, and fit them."""

    @abstractmethod
    def refit(self, first: Fitted, sample: Sample) -> Fitted:
        """Fit the same settings to more rows, which have an encoder of their own. It may run out of time."""

    @abstractmethod
    def choices(self, fitted: Fitted) -> list[str]:
        """Sentences on what auto=true chose."""

    def should_calibrate(self, task: Task) -> bool:
        return self.options.calibrate or trainer_of(task).needs_calibration

    @property
    def source(self) -> SourceTable:
        return SourceTable(self.data, self.options, self.limits)
