"""A request, resolved once against its table. Nothing later asks whether it said auto=true."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from svm_service.dataset.dataset import Dataset
from svm_service.dataset.encoding import levels_to_keep
from svm_service.dataset.splits import RowSelection, select_rows
from svm_service.errors import quoted
from svm_service.errors.codes import Errors
from svm_service.features.category import Category
from svm_service.features.text import Text
from svm_service.limits import TableLimits
from svm_service.schemas import Dropped
from svm_service.schemas.options import TrainOptions, split_list
from svm_service.tables.table import listed_columns
from svm_service.tasks.registry import check_task_options
from svm_service.training.memory import term_count
from svm_service.training.passes.large_table import LargeTable

# With auto=true, or where a slow fit gets a sample, the budget is a second for so many rows, between these bounds.
_ROWS_PER_SECOND = 125
_LEAST_BUDGET = 60
_MOST_BUDGET = 600
_SHARE_OF_TIME_LIMIT = 0.8
_MAX_CLASSES_WITH_TEXT = 30  # beyond this, one linear machine is both faster and better than a blend
_TEXT_TOLERANCE = 1e-3  # a smaller gap doubles the time, and changes hardly an answer
# Where a text is one column of many, C=1 learns its words by heart. These were chosen on birds, movies and movielens.
_C_BESIDE_TEXT = {"hinge": 0.3, "squared": 0.1}
_MANY_OTHER_COLUMNS = 5
_LEAST_PASSES = 4  # a survey, two for the solver, and one to score
_MAX_SQUARED_TERMS = 3000  # squared loss adds up a square matrix of them in each pass

# The options that only a single machine has, each with the value that a blend has too, or else None.
_OF_ONE_MACHINE = {
    "C": None, "gamma": None, "epsilon": None, "solver": "auto", "kernel": "auto", "loss": "squared", "tune": True,
}  # fmt: skip
_METRIC_REASONS = {
    "roc_auc": "it measures how well the rows are ranked, however rare a class is",
    "log_loss": "it rewards probabilities that are both sharp and right",
    "pinball": "it is lowest for the quantile",
    "average_precision": "it does not depend on the threshold",
    "balanced_accuracy": "the classes are weighted",
}

MachineKind = Literal["single", "blend", "committee"]


@dataclass(frozen=True)
class Plan:
    options: TrainOptions  # with every default filled in
    given: dict[str, Any]  # what the user asked for
    limits: TableLimits
    data: Dataset  # the columns and the task. Of a large table it holds a sample.
    split: RowSelection
    data_sha256: str
    has_test_file: bool
    machine: MachineKind
    why_single: str | None  # a clause, if the most accurate machine was asked for and this is not a blend
    searched: frozenset[str]  # the options whose values folds will choose
    large: LargeTable | None
    why_sampled: str | None  # what keeps a large table from being fitted in passes

    @property
    def is_streamed(self) -> bool:
        return self.large is not None and not self.why_sampled

    @property
    def will_refit(self) -> bool:
        return self.options.refit and len(self.split.usable) > len(self.split.train)

    @property
    def stage_weights(self) -> dict[str, float]:
        options = self.options
        is_blend = self.machine == "blend"
        fit = 1.0 if options.kernel == "linear" else 5.0
        return {
            "encoding": 0.5,
            "tuning": fit * (3 if is_blend else 20 * bool(self.searched)),
            "fitting": fit,
            "calibrating": fit * options.calibrate * (not is_blend),
            "streaming": 40.0 * self.is_streamed,
            "cross-validating": fit * (options.folds or 0),
            "scoring": 10.0 if self.is_streamed else 0.5,
            "refitting": (30.0 if self.is_streamed else 1.5 * fit) * self.will_refit,
        }

    def reading_choices(self) -> list[str]:
        """Sentences on how the table is read, where that is not obvious."""
        data = self.data
        by_noun: dict[str, list[str]] = {}
        for column, kind in data.features.items():
            if kind.noun:
                by_noun.setdefault(kind.noun, []).append(column.name)
            elif kind is Category and column.is_numbers and column.name not in split_list(self.options.categorical):
                by_noun.setdefault("codes, whose order means nothing", []).append(column.name)
        sentences = [f"It reads {quoted(names)} as {noun}." for noun, names in by_noun.items()] + self.split.found
        task = data.task
        if data.target and data.task_reason and (data.target.is_numbers or not task.has_one_label):
            count = len(task.labels)
            what = f"one of {count:,} classes" if task.has_one_label else f"any of {count:,} labels"
            what = what if count else "a quantity"
            sentences.insert(0, f"It predicts {data.target.name!r} as {what}, because {data.task_reason}.")
        return sentences

    def metric_choices(self) -> list[str]:
        metric = self.options.metric or ""
        is_obvious = "metric" in self.given or metric == self.data.task.metrics[0] or metric not in _METRIC_REASONS
        return [] if is_obvious else [f"It is judged by {metric}, because {_METRIC_REASONS[metric]}."]


def make_plan(
    request: TrainOptions,
    given: dict[str, Any],
    data: Dataset,
    data_sha256: str,
    limits: TableLimits,
    has_test_file: bool,
    large: LargeTable | None,
) -> Plan:
    """`given` differs from the request in that it still names inherited columns which this table lacks."""
    check_task_options(data.task.name, request)
    if request.embed and Text not in data.features.values():
        raise Errors.invalid_option(
            "embed=true needs a text column. Name one in `text`.", options={"text": None, "embed": "true"}
        )
    if request.constraints and not data.task.positive_sign:
        what = f"{len(data.task.labels)} classes" if data.task.name == "classification" else f"task={data.task.name}"
        detail = f"`{request.constraints[0]}` needs two classes or a quantity, and this is {what}."
        raise Errors.invalid_option(detail, options=request.constraints)
    if data.target and data.target.direction:
        detail = f"{data.target.name!r} is the target, so it cannot be in `increasing` or `decreasing`."
        raise Errors.invalid_option(detail, [data.target.name], request.constraints)
    split = select_rows(data, request, has_test_file)
    data = _without_subject(data, split, request).with_codes_as_categories(split.train)
    why_single = _why_single(request, data) if request.auto else None
    machine: MachineKind = "single"
    if request.auto and not why_single:
        machine = "committee" if data.task.detects_novelty else "blend"
    options = _resolved(request, data, split, machine)
    why_sampled = why_not_streamed(options, limits, data, large.seconds_a_pass) if large else None
    if large and not why_sampled:
        split = large.split_of_sample(data, split)
    budget = options.budget
    if not budget and (request.auto or (why_sampled and (options.tune or options.kernel != "linear"))):
        budget = float(np.clip(data.loaded.rows // _ROWS_PER_SECOND, _LEAST_BUDGET, _MOST_BUDGET))
    tunable = {"C", "gamma", "class_weight", *["transform"] * request.auto} if options.tune else set()
    if options.kernel == "additive" and request.given.get("tune", True):
        tunable.add("transform")  # columns that multiply add up only in a logarithm
    return Plan(
        options=_with(options, {"budget": budget and min(budget, _SHARE_OF_TIME_LIMIT * options.time_limit)}),
        given=given,
        limits=limits,
        data=data,
        split=split,
        data_sha256=data_sha256,
        has_test_file=has_test_file,
        machine=machine,
        why_single=why_single,
        searched=frozenset(tunable - set(request.given) | ({"kernel"} if options.kernel == "auto" else set())),
        large=large,
        why_sampled=why_sampled,
    )


def _without_subject(data: Dataset, split: RowSelection, request: TrainOptions) -> Dataset:
    """A group that will not come again teaches nothing about later rows. It stays if it was named as a feature."""
    group = split.found_group
    if not group or group.may_recur or group.column not in data.features or len(data.features) == 1:
        return data
    names = data.loaded.table.names
    options = ("features", "numeric", "categorical")
    if any(group.column.position in listed_columns(names, getattr(request, option), option) for option in options):
        return data
    features = {column: kind for column, kind in data.features.items() if column is not group.column}
    dropped = Dropped(name=group.column.name, reason="it groups the rows", code="auxiliary")
    return replace(data, features=features, dropped=[*data.dropped, dropped])


def _resolved(request: TrainOptions, data: Dataset, split: RowSelection, machine: MachineKind) -> TrainOptions:
    """The task's defaults, then those of auto=true, and over both whatever was given."""
    task = data.task
    defaults = task.default_options(request, data.y[split.train]) | {"tune": request.kernel == "auto"}
    # The held-out rows are too telling to be left out for good: they are the latest, whole groups, or much of a total.
    defaults["refit"] = bool(split.found) or task.depends_on(data.y[split.train], data.y[split.test])
    if request.scale != "standard" or any(kind.is_sparse for kind in data.features.values()):
        defaults.pop("C", None)  # a task's own C is for standardised terms
    texts = sum(kind is Text for kind in data.features.values()) * (request.kernel == "linear")
    if texts and len(data.features) - texts >= _MANY_OTHER_COLUMNS and task.needs_target and not request.auto:
        defaults["C"] = _C_BESIDE_TEXT[request.given.get("loss", defaults.get("loss", "hinge"))]
    if request.auto:
        defaults |= task.accurate_options(request) | {"refit": True}
        if not task.detects_novelty:
            defaults |= {"kernel": _kernel(request), "tune": request.solver != "step-search"}
        if _is_mainly_text(data) and not task.detects_novelty:
            defaults |= {"kernel": "linear", "tolerance": _TEXT_TOLERANCE}
    if request.kernel == "additive":
        defaults |= {"refit": True} | ({"loss": task.smooth_loss} if task.labels else {})
    if machine == "blend" and not request.quantile:
        defaults["loss"] = "squared"
    return _with(request, defaults | request.given)


def _with(options: TrainOptions, values: dict[str, Any]) -> TrainOptions:
    """Unlike `model_copy`, this leaves `given` as it was."""
    return TrainOptions.model_construct(set(options.given), **dict(options) | values)


def _kernel(request: TrainOptions) -> str:
    """The kernel that the request leads to, unless its table turns out to be mainly text."""
    needs_linear = request.solver in ("newton", "step-search") or request.given.get("tune") is False
    return str(request.given.get("kernel", "auto" if request.auto and not needs_linear else "linear"))


def _why_single(request: TrainOptions, data: Dataset) -> str | None:
    task = data.task
    for name, allowed in _OF_ONE_MACHINE.items():
        if request.given.get(name, allowed) != allowed and name in (
            *task.accepted_options,
            "kernel",
            "gamma",
            "solver",
        ):
            return f"`{name}` was given"
    if request.metric == "mae":
        return "metric=mae asks for a median, which squared loss does not give"
    if task.name == "multilabel" and request.changes("class_weight"):
        return "`class_weight` was given"
    return "that suits text best" if _is_mainly_text(data) else None


def _is_mainly_text(data: Dataset) -> bool:
    are_texts = [kind is Text for kind in data.features.values()]
    return all(are_texts) or (any(are_texts) and len(data.task.labels) > _MAX_CLASSES_WITH_TEXT)


def why_not_streamed(
    options: TrainOptions, limits: TableLimits, data: Dataset | None = None, seconds_a_pass: float = 0.0
) -> str | None:
    """What keeps a fit from reading every row in passes, as the subject of a sentence. The table may not be known."""
    if (task := data.task.name if data else options.task) not in (None, "", "classification", "regression"):
        return f"task={task}"
    if options.constraints:
        return f"`{options.constraints[0]}`"
    if (kernel := _kernel(options)) != "linear":
        return f"kernel={kernel}" if "kernel" in options.given else "auto=true"
    if options.solver not in ("auto", "newton"):
        return f"solver={options.solver}"
    if any(kind.is_sparse for kind in data.features.values()) if data else options.text not in (None, "", "auto"):
        return "a column of text"
    if options.budget and options.budget < _LEAST_PASSES * seconds_a_pass:
        return "so short a `budget`"
    terms = term_count(data, levels_to_keep(data, options, limits)) if data else 0
    if options.loss == "squared" and terms > _MAX_SQUARED_TERMS:
        return f"loss=squared with over {_MAX_SQUARED_TERMS:,} terms"
    return None
