"""The tasks: each one's parts and the options that it takes."""

from dataclasses import dataclass, replace
from typing import Any

from svm_service.errors.codes import Errors
from svm_service.schemas.options import TrainOptions
from svm_service.svm.kernels import KERNELS
from svm_service.tasks.anomaly.answerer import AnomalyAnswerer
from svm_service.tasks.anomaly.record import Anomaly
from svm_service.tasks.anomaly.reporter import AnomalyReporter
from svm_service.tasks.anomaly.target import AnomalyTarget
from svm_service.tasks.anomaly.trainer import AnomalyTrainer
from svm_service.tasks.answerer import Answerer, RowBlock
from svm_service.tasks.classification.answerer import ClassAnswerer
from svm_service.tasks.classification.record import Classification
from svm_service.tasks.classification.reporter import ClassReporter
from svm_service.tasks.classification.target import ClassTarget
from svm_service.tasks.classification.trainer import ClassTrainer
from svm_service.tasks.metrics import Results
from svm_service.tasks.multilabel.answerer import MultilabelAnswerer
from svm_service.tasks.multilabel.record import Multilabel
from svm_service.tasks.multilabel.reporter import MultilabelReporter
from svm_service.tasks.multilabel.target import MultilabelTarget
from svm_service.tasks.multilabel.trainer import MultilabelTrainer
from svm_service.tasks.regression.answerer import RegressionAnswerer
from svm_service.tasks.regression.record import Regression
from svm_service.tasks.regression.reporter import RegressionReporter
from svm_service.tasks.regression.target import QuantityTarget
from svm_service.tasks.regression.trainer import RegressionTrainer
from svm_service.tasks.reporter import Reporter
from svm_service.tasks.target import Target, Targets
from svm_service.tasks.task import Task
from svm_service.tasks.trainer import Trainer


@dataclass(frozen=True)
class TaskType:
    record: type[Task]
    target: type[Target[Any]]
    trainer: type[Trainer[Any]]
    answerer: type[Answerer[Any]]
    reporter: type[Reporter[Any]]
    options: tuple[str, ...]  # the options that it takes and some other task refuses
    metrics: tuple[str, ...]
    kernels: tuple[str, ...] = (*KERNELS, "auto")  # the default first
    # Whether it looks for unfamiliar values. If so, rare levels and constant columns are kept, and time trends dropped.
    detects_novelty: bool = False


TASKS = {
    "classification": TaskType(
        Classification, ClassTarget, ClassTrainer, ClassAnswerer, ClassReporter,
        options=(
            "class_weight", "positive", "threshold", "min_recall", "min_precision", "loss", "tune", "C", "calibrate",
            "sure_precision",
        ),
        metrics=("accuracy", "balanced_accuracy", "f1", "roc_auc", "average_precision", "log_loss"),
    ),
    "regression": TaskType(
        Regression, QuantityTarget, RegressionTrainer, RegressionAnswerer, RegressionReporter,
        options=("epsilon", "transform", "quantile", "loss", "tune", "C", "calibrate"),
        metrics=("rmse", "mae", "pinball"),
    ),
    "anomaly": TaskType(
        Anomaly, AnomalyTarget, AnomalyTrainer, AnomalyAnswerer, AnomalyReporter,
        options=("nu", "contamination", "positive"),
        metrics=("roc_auc", "average_precision"),
        kernels=("rbf", "laplace"),  # with other kernels, a distant row can score as more normal
        detects_novelty=True,
    ),
    "multilabel": TaskType(
        Multilabel, MultilabelTarget, MultilabelTrainer, MultilabelAnswerer, MultilabelReporter,
        options=("class_weight", "loss", "tune", "C", "calibrate"),
        metrics=("micro_f1", "macro_f1"),
    ),
}  # fmt: skip


def target_of(task: Task) -> Target[Task]:
    return TASKS[task.name].target(task)


def trainer_of(task: Task) -> Trainer[Task]:
    return TASKS[task.name].trainer(task)


def answerer_of(task: Task) -> Answerer[Task]:
    return TASKS[task.name].answerer(task)


def reporter_of(task: Task) -> Reporter[Task]:
    return TASKS[task.name].reporter(task)


def results_of(task: Task, block: RowBlock, y: Targets, with_confidence: bool = False) -> Results:
    """Answer some rows, and compare the answers with their targets."""
    answerer = answerer_of(task)
    extras = replace(answerer.report_extras, confidence=True) if with_confidence else answerer.report_extras
    return reporter_of(task).results(answerer.answer(block, extras), y)


def task_named(name: str) -> TaskType:
    if name not in TASKS:
        raise Errors.invalid_option(f"`task`: give one of {', '.join(TASKS)}.", options=["task"])
    return TASKS[name]


def check_task_options(name: str | None, options: TrainOptions) -> None:
    """Refuse what makes no sense for a task, or for any task if it is not known yet."""
    tasks = [task_named(name)] if name else list(TASKS.values())
    for_task = f" for task={name}" if name else ""
    allowed = {option for task in tasks for option in task.options}
    for option in (option for task in TASKS.values() for option in task.options):
        if options.changes(option) and option not in allowed:
            owners = " or ".join(other for other, task in TASKS.items() if option in task.options)
            detail = f"`{option}` makes no sense{for_task}. It is for task={owners}."
            raise Errors.invalid_option(detail, options=[option, "task"])
    choices_by_option = {
        "metric": list(dict.fromkeys(metric for task in tasks for metric in task.metrics)),
        "kernel": list(dict.fromkeys(kernel for task in tasks for kernel in task.kernels)),
    }
    for option, choices in choices_by_option.items():
        if options.given.get(option, choices[0]) not in choices:
            detail = f"`{option}`{for_task}: give one of {', '.join(choices)}."
            raise Errors.invalid_option(detail, options=[option, "task"])
    if options.solver == "step-search" and name not in (None, "", "classification"):
        raise Errors.invalid_option(
            f"solver=step-search makes no sense{for_task}. Use solver=auto.", options={"solver": "auto"}
        )
