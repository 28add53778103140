"""What auto=true decides before any fit, and its account of that in sentences."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.splits import RowSelection
from svm_service.dataset.whole_numbers import acts_as_codes, ranks
from svm_service.errors import quoted
from svm_service.features.category import Category
from svm_service.features.number import Number
from svm_service.features.text import Text
from svm_service.schemas.options import TrainOptions, split_list
from svm_service.tasks.registry import TASKS
from svm_service.tasks.task import Task

# The default budget is a second for so many rows, between these bounds.
_ROWS_PER_SECOND = 125
_LEAST_BUDGET = 60
_MOST_BUDGET = 600
_MAX_CLASSES_COMPARED = 10
_MAX_CLASSES_WITH_TEXT = 30  # beyond this, one linear machine is both faster and better than a blend
_TEXT_TOLERANCE = 1e-3  # a smaller gap doubles the time, and changes hardly an answer
_OF_ONE_MACHINE = ("C", "gamma", "epsilon", "solver")
_METRIC_REASONS = {
    "roc_auc": "it measures how well the rows are ranked, however rare a class is",
    "log_loss": "it rewards probabilities that are both sharp and right",
    "rmse": "it rewards predicting the mean",
    "micro_f1": "it counts every label that is missed or wrongly given",
    "pinball": "it is lowest for the quantile",
    "average_precision": "it does not depend on the threshold",
    "balanced_accuracy": "the classes are weighted",
}


def why_one_machine(options: TrainOptions, data: Dataset) -> str | None:
    """A clause that says why auto=true fits a single machine. None if it fits a blend, or for anomalies a committee."""
    given = options.given
    fixed = [name for name in _OF_ONE_MACHINE if name in given and options.changes(name)]
    fixed += [
        name
        for name, allowed in (("kernel", "auto"), ("loss", "squared"), ("tune", True))
        if given.get(name, allowed) != allowed
    ]
    if fixed:
        return f"`{fixed[0]}` was given"
    if options.metric == "mae":
        return "metric=mae asks for a median, which squared loss does not give"
    if data.task.name == "multilabel" and options.changes("class_weight"):
        return "`class_weight` was given"
    if _is_mainly_text(data):
        return "that suits text best"
    return None


def wants_blend(options: TrainOptions, data: Dataset) -> bool:
    return options.auto and not TASKS[data.task.name].detects_novelty and not why_one_machine(options, data)


def wants_committee(options: TrainOptions, data: Dataset) -> bool:
    return options.auto and TASKS[data.task.name].detects_novelty and not why_one_machine(options, data)


def _is_mainly_text(data: Dataset) -> bool:
    are_texts = [kind is Text for kind in data.features.values()]
    return all(are_texts) or (any(are_texts) and len(data.task.labels) > _MAX_CLASSES_WITH_TEXT)


def _usual_budget(data: Dataset) -> float:
    return float(np.clip(data.loaded.rows // _ROWS_PER_SECOND, _LEAST_BUDGET, _MOST_BUDGET))


def with_budget(options: TrainOptions, data: Dataset) -> TrainOptions:
    """With the budget of auto=true, unless they have one. `given` stays as it was."""
    fields: dict[str, Any] = dict(options) | {"budget": options.budget or _usual_budget(data)}
    return TrainOptions.model_construct(options.model_fields_set, **fields)


def with_defaults(options: TrainOptions, data: Dataset) -> TrainOptions:
    """The options, with those of auto=true in place of the usual defaults. `given` stays as it was."""
    chosen: dict[str, Any] = {
        "budget": _usual_budget(data),
        "refit": True,
    }
    if not TASKS[data.task.name].detects_novelty:
        is_linear = (
            _is_mainly_text(data) or options.solver in ("newton", "step-search") or options.given.get("tune") is False
        )
        chosen |= {"kernel": "linear" if is_linear else "auto", "tune": options.solver != "step-search"}
    if _is_mainly_text(data):
        chosen["tolerance"] = _TEXT_TOLERANCE
    if (wants_blend(options, data) and not options.quantile) or _wants_mean(options, data):
        chosen["loss"] = "squared"
    return TrainOptions.model_construct(options.model_fields_set, **dict(options) | chosen | options.given)


def _wants_mean(options: TrainOptions, data: Dataset) -> bool:
    """Whether the target is a quantity, and no option asks for the hinge loss."""
    asks_for_hinge = options.quantile or options.metric == "mae" or any(map(options.changes, ("epsilon", "solver")))
    return data.task.name == "regression" and not asks_for_hinge


def with_codes_as_categories(data: Dataset, rows: RowSelection) -> Dataset:
    """Whole numbers that act as codes in the training rows become categories, whatever their names."""
    if TASKS[data.task.name].detects_novelty:
        return data
    y = data.y[rows.train]
    if y.ndim > 1:
        targets = y[:, np.argsort(-y.sum(axis=0), kind="stable")[:_MAX_CLASSES_COMPARED]]
    elif not data.task.labels:
        targets = ranks(y)[:, None]
    else:
        commonest = np.argsort(-np.bincount(y.astype(np.intp)), kind="stable")
        targets = np.equal.outer(y, commonest[: min(len(commonest) - 1, _MAX_CLASSES_COMPARED)]) * 1.0
    codes = {
        column: Category
        for column, kind in data.features.items()
        if kind is Number and acts_as_codes(column, rows.train, targets)
    }
    return replace(data, features=data.features | codes)


def reading_choices(data: Dataset, task: Task, options: TrainOptions) -> list[str]:
    """Sentences on the task, the columns and the metric."""
    sentences = []
    if data.target and data.task_reason:
        what = f"one of {len(task.labels):,} classes" if task.has_one_label else f"any of {len(task.labels):,} labels"
        what = what if task.labels else "a quantity"
        sentences.append(f"It predicts {data.target.name!r} as {what}, because {data.task_reason}.")
    by_use: dict[str, list[str]] = {}
    for column, kind in data.features.items():
        if kind.opt_in_name:
            by_use.setdefault(kind.opt_in_name, []).append(column.name)
        elif kind is Category and column.is_numbers and column.name not in split_list(options.categorical):
            by_use.setdefault("codes, whose order means nothing", []).append(column.name)
    sentences += [f"It reads {quoted(names)} as {'a date' if use == 'date' else use}." for use, names in by_use.items()]
    if not options.metric and task.metric in _METRIC_REASONS and not TASKS[task.name].detects_novelty:
        sentences.append(f"It is judged by {task.metric}, because {_METRIC_REASONS[task.metric]}.")
    return sentences
