"""The part of a task that compares answers with true targets."""

from abc import ABC, abstractmethod
from typing import ClassVar

from svm_service.schemas import Measured, Notice
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.answerer import Answers
from svm_service.tasks.metrics import Results, Tally, signed_metric
from svm_service.tasks.target import Targets
from svm_service.tasks.task import TaskPart, TaskT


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

    def deciding_rows(self, metric: str, results: Results) -> int:
        """How many rows the metric rests on. For one that ranks, they are those of the rarer sort; it may be 0."""
        return len(results["truth"])

    def shared_metric(self, metric: str, sides: list[Results]) -> str:
        """That metric, or a plainer one if some of these results cannot give it."""
        return metric

    def steadier_metric(self, sides: list[Results]) -> str | None:
        """One that varies less by chance than the usual ones, and so shows a small gain on fewer rows."""
        return None

    def skill(self, report: Measured) -> tuple[float, float] | None:
        """From 0 for guessing to 1 for no mistakes, with the standard error that guessing has on so many rows."""
        if report.metric_value is None or report.metric_baseline is None:
            return None
        best = 1.0 if signed_metric(self.task.metric, 1.0) > 0 else 0.0
        if report.metric_baseline == best:
            return None
        return (report.metric_value - report.metric_baseline) / (best - report.metric_baseline), report.total**-0.5

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        """Clauses on how some rows' targets lie far from those of training.

        `before` is the held-out report, and `all_y` are the targets of the whole table that these rows are from.
        """
        return []

    def fold_scores(self, folds: list[Results]) -> tuple[str, list[float]]:
        """What cross-validation reports: the name of a measure, and its value in each fold."""
        return self.task.metric, [self.measure(self.task.metric, results) for results in folds]

    def unscored_notices(self, y: Targets) -> list[Notice]:
        """Warnings about what cannot be scored, such as a class that is absent from these held-out targets."""
        return []
