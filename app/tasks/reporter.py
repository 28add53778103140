"""The part of a task that compares answers with true targets."""

from abc import ABC, abstractmethod
from typing import ClassVar

from app.arrays import Floats, Ints
from app.schemas import Measured, Notice
from app.tasks.answerer import Answers
from app.tasks.metrics import Results, Tally
from app.tasks.target import Targets
from app.tasks.task import TaskPart, TaskT


class Reporter(TaskPart[TaskT], ABC):
    report_type: ClassVar[type[Measured]]

    @abstractmethod
    def results(self, answers: Answers, y: Targets) -> Results:
        """What the metrics need of each row."""

    @abstractmethod
    def totals(self, results: Results) -> Floats:
        """Sums over the rows, from which the report's main figures are exact however many there are."""

    @abstractmethod
    def measure(self, metric: str, results: Results, weights: Floats | None = None) -> float: ...

    @abstractmethod
    def report(self, tally: Tally, unknown_labels: list[str], groups: Ints | None = None) -> Measured: ...

    def accuracy(self, results: Results) -> float | None:
        """Several replies have this field beside the metric. It is None where the task has no accuracy."""
        return None

    def fold_scores(self, folds: list[Results]) -> tuple[str, list[float]]:
        """What cross-validation reports: the name of a measure, and its value in each fold."""
        return self.task.metric, [self.measure(self.task.metric, results) for results in folds]

    def unscored_notices(self, y: Targets) -> list[Notice]:
        """Warnings about what cannot be scored, such as a class that is absent from these held-out targets."""
        return []
