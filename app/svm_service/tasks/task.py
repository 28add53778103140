"""What every task does: read a target, set up problems, calibrate, answer and report."""

from abc import ABC, abstractmethod
from collections.abc import Container, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict

from svm_service.cells.batch import Cell, Cells, Style, text_of
from svm_service.errors import ServiceError
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import unused_notice
from svm_service.features.column import Column
from svm_service.features.encoder import Encoder
from svm_service.limits import TableLimits
from svm_service.schemas import Label, Measured, Notice
from svm_service.schemas.options import ColumnOptions, Extras, Goal, TrainOptions
from svm_service.svm.arrays import Flags, Floats, Ints, Matrix, logistic, rows_with_nan
from svm_service.svm.kernels import KERNELS
from svm_service.svm.machine import Machine
from svm_service.svm.problem import Problems
from svm_service.tasks.answers import Answers, Attribution, RowAnswerer, RowBlock
from svm_service.tasks.metrics import Results, Tally, signed_metric
from svm_service.tasks.targets import Suspects, Targets, training_skip_notices


class CalibrationRows(NamedTuple):
    """Rows as a fit that did not see them scored them."""

    inputs: Floats  # see `Task.calibration_inputs`
    y: Targets
    weights: Floats | None = None
    values: Floats | None = None  # as they were read, for a task that `calibrates_on_values`
    machine: Machine | None = None  # the one that will be served

    @property
    def row_weights(self) -> Floats:
        """With a mean of at least 1, because a prior counts in rows."""
        weights = self.weights
        return np.ones(len(self.y)) if weights is None else weights * max(1, len(weights) / (weights.sum() or 1))


class Task(BaseModel, ABC):
    """Its fields are what a model file stores. It is never changed: a step that learns something returns a copy."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str
    metric: str
    choices: list[str] = []  # sentences on what it chose by itself, such as a threshold
    suspects: Suspects | None = None

    accepted_options: ClassVar[tuple[str, ...]]  # those that it takes and some other task refuses
    metrics: ClassVar[tuple[str, ...]]
    kernels: ClassVar[tuple[str, ...]] = (*KERNELS, "auto")  # the default first
    # Whether it looks for unfamiliar values. If so, rare levels and constant columns are kept, and time trends dropped.
    detects_novelty: ClassVar[bool] = False
    needs_target: ClassVar[bool] = True  # whether training needs a target column
    takes_lists: ClassVar[bool] = False  # whether feedback may be a JSON list
    may_have_totals_row: ClassVar[bool] = False  # whether to look for a row whose target is the sum of the others
    # Whether its answers depend on what the encoder has seen. If so, each fold needs its own, and a new `prepare`.
    is_tied_to_encoder: ClassVar[bool] = False
    calibrates_on_values: ClassVar[bool] = False  # as well as on scores
    prediction_field: ClassVar[str] = "label"
    score_field: ClassVar[str] = "score"  # the number that explanations add up to; NaN for a row too large to score
    doubt_phrase: ClassVar[str] = ""  # for a row of a scored table that `doubts` marks
    report_type: ClassVar[type[Measured]]

    @property
    def labels(self) -> list[str]:
        """The labels that its answers can have."""
        return []

    @property
    def has_one_label(self) -> bool:
        """Whether each answer is one of its labels."""
        return bool(self.labels)

    def joined_labels(self, labels: list[str]) -> str:
        """Several labels as one cell of a table."""
        return ";".join(labels)

    @property
    def positive_label(self) -> str | None:
        """The label that curves and thresholds are about."""
        return None

    def with_positive(self, label: str | None) -> Self:
        return self

    def why_not_positive(self, label: str) -> str | None:
        """The reason why `with_positive` ignores this label, if it does."""
        return f"the model's task is {self.name}"

    @property
    def operating_point(self) -> dict[str, Any]:
        """The fields of a model's description on where it draws its lines."""
        return {"positive": None, "threshold": None}

    @property
    def smooth_loss(self) -> str:
        """That of an additive machine, unless the request needs another."""
        return "squared_hinge" if self.labels else "squared"

    @property
    def positive_sign(self) -> int:
        """1 if a higher score means more of `positive` or of the value, -1 if less, and 0 if there is no such thing."""
        return 0

    @property
    def reason_sign(self) -> int:
        """-1 if a row's reasons are what lowered its score."""
        return -1 if self.detects_novelty else self.positive_sign or 1

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        """Whether its arrays have the right shapes for so many outputs and terms. Uploaded files are checked by it."""
        return True

    # Reading the target

    @classmethod
    def guess_column(cls, columns: list[Column], limits: TableLimits) -> tuple[Column | None, list[Notice]]:
        return None, []

    @classmethod
    @abstractmethod
    def from_target(
        cls, target: Column | None, columns: list[Column], options: ColumnOptions, limits: TableLimits
    ) -> tuple[Self, list[Notice]]:
        """The task for this target column, or an error that says why it cannot be one."""

    @property
    def column_type(self) -> str:
        """As a preview shows it."""
        return "category"

    @property
    def class_names(self) -> list[str]:
        """The values that the model learns to tell apart."""
        return []

    @abstractmethod
    def read_targets(self, cells: Cells, style: Style, unknown_labels: list[str]) -> Targets:
        """Each row's target. Cells that the task does not know are added to `unknown_labels`."""

    def plausible_targets(self, y: Targets) -> Targets:
        """With NaN for what training took for a placeholder or a slip of the keyboard."""
        return y

    def read_training(self, target: Column) -> tuple[Targets, list[Notice]]:
        y = self.read_targets(target.cells, target.style, [])
        return y, training_skip_notices(target, rows_with_nan(y))

    def left_out(self, target: Column, y: Targets) -> tuple[Ints, Targets]:
        """The rows whose targets `read_training` took for mistakes, and those targets."""
        return np.empty(0, dtype=np.intp), y[:0]

    def shown_targets(self, y: Targets) -> list[Label]:
        """The targets as a reply gives them."""
        return [self.class_names[int(code)] for code in y] if self.class_names else y.tolist()

    def feedback_texts(self, cells: list[Cell], decimal: str) -> list[str]:
        """A file's cells as texts that `read` will understand later, without that file's style."""
        return list(map(text_of, cells))

    def feedback_error(self, sentence: str) -> ServiceError:
        """The error for a feedback value that is not a valid target. It completes `sentence`, which names the value."""
        return Errors.invalid_label(f"{sentence}, and must be a class.")

    def strata(self, y: Targets) -> Ints:
        """Each row's stratum, for stratified splits."""
        return np.zeros(len(y), dtype=np.intp)

    def target_distance(self, first: Targets, second: Targets) -> float:
        """How much two lists of targets differ, on average."""
        return float(np.mean(first != second))

    def leak_notices(self, values: Floats, encoder: Encoder, y: Targets) -> list[Notice]:
        """Warnings for columns that give the target away. `values` has a column for each feature."""
        return []

    # Training

    def default_options(self, request: TrainOptions, y: Targets) -> dict[str, Any]:
        """Its values for options that the request may leave out. `y` are the training rows' targets."""
        return {"metric": self.metrics[0], "kernel": self.kernels[0]}

    def depends_on(self, train: Targets, held_out: Targets) -> bool:
        """Whether a model that never learns these held-out targets would be wrong about the table as a whole."""
        return False

    def accurate_options(self, request: TrainOptions) -> dict[str, Any]:
        """Those that take their place when the most accurate machine is asked for."""
        return {}

    @abstractmethod
    def prepare(self, y: Targets, weights: Floats | None, encoder: Encoder, X: Matrix, options: TrainOptions) -> Self:
        """The task, with the resolved options and the statistics of the training rows that its problems need."""

    def variants(self, y: Targets, searched: Container[str]) -> list[Self]:
        """The forms of it that a search should compare, the likeliest first. `searched` are the options left open."""
        return [self]

    @property
    def resolved_options(self) -> dict[str, Any]:
        """The options whose values the task decides, for the model's description."""
        return {"task": self.name, "metric": self.metric}

    def for_flat_fit(self) -> Self | None:
        """A form of it to try if its machine gives nearly all rows one score."""
        return None

    def with_totals(self, y: Targets, weights: Floats | None) -> Self:
        """Before calibration: the task with what it needs of all the rows that were fitted."""
        return self

    def rows_to_fit(self, X: Matrix) -> Matrix:
        """The training rows as the solvers should see them."""
        return X

    @abstractmethod
    def problems(self, y: Targets, weights: Floats | None, C: float) -> Problems: ...

    def for_blend(self, searched: Container[str]) -> tuple[Self, Self]:
        """The task as a blend serves it, and as its parts are fitted."""
        task = self.model_copy(update={"loss": "squared"})
        return task, task

    def rows_to_judge(self, y: Targets) -> int:
        """How many rows a blend's folds should score."""
        return 2000

    def even_score(self) -> float:
        """Once calibrated: the score at which two classes are equally likely. A blend is shifted to put it at 0."""
        return 0.0

    def with_choices(self) -> Self:
        """Once calibrated: the task with any threshold that its metric calls for, and `choices` on how it answers."""
        return self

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
        return self.needs_calibration or self.metric == "log_loss"

    def must_calibrate_to_score(self, calibrate: bool) -> bool:
        """Whether a fold has to be calibrated for its score to be that of the served model."""
        return self.needs_calibration or (calibrate and self.is_scored_calibrated)

    def without_extras(self) -> Self:
        """Once calibrated: the task for calibrate=false, with only what its plain answers need."""
        return self

    def needs_more_calibration_rows(self, y: Targets) -> bool:
        return len(y) < 4000

    @abstractmethod
    def calibration_inputs(self, block: RowBlock, y: Targets) -> Floats:
        """The few numbers of each row that `calibrate` needs, so that whole rows need not be kept."""

    @abstractmethod
    def calibrate(self, rows: CalibrationRows) -> Self:
        """The task with its probabilities, intervals or cuts."""

    def suspicions(self, rows: CalibrationRows) -> tuple[Floats, Targets] | None:
        """Once calibrated: how wrong each target looks, and the likelier one. None if the task cannot tell.

        Above 0, a target is worth a look.
        """
        return None

    def confidences(self, suspicions: Floats) -> Floats:
        """From 0 to 1. Unless a task says otherwise, suspicions are log odds."""
        return logistic(suspicions)

    def with_sure_cut(self, precision: float | None) -> Self:
        """Once calibrated: the task with the cut above which so many answers are right."""
        if precision:
            detail = f"`sure_precision` is for classification, and this model's task is {self.name}."
            raise Errors.invalid_option(detail, options=["sure_precision"])
        return self

    def without_examples(self) -> Self:
        """Without the training rows that only a later choice would need."""
        return self

    def with_familiarity(self, encoder: Encoder, X: Matrix, y: Targets) -> Self:
        """Once calibrated: the task with what it needs to tell rows that are unlike these training rows."""
        return self

    def with_goal(self, goal: Goal) -> Self:
        """The task with the threshold that meets a goal."""
        if goal.goals:
            detail = f"A threshold is for classification, and this model's task is {self.name}."
            raise Errors.invalid_option(detail, options=goal.goals)
        return self

    # Answering

    @property
    def fields(self) -> tuple[str, ...]:
        """The names of the answer's fields that tensor replies and ONNX give as outputs."""
        return tuple(dict.fromkeys([self.prediction_field, self.score_field]))

    @property
    def output_count(self) -> int:
        """How many decision values a row has."""
        return 1

    @property
    def class_pairs(self) -> list[tuple[str, str]]:
        """For each output that divides classes: the one that a low value favours, and the one that a high does."""
        return []

    def directions(self) -> dict[str, Floats]:
        """For each class, or for a lower and a higher value: +1 if an output favours it, -1 if it opposes, or 0."""
        return {"lower": np.array([-1.0]), "higher": np.array([1.0])}

    @property
    def report_extras(self) -> Extras:
        """The extras that a report needs, as far as this model supports them."""
        return Extras()

    def check_supports(self, extras: Extras) -> None:
        """Raise an error if the caller asks for an extra that this model cannot give."""
        name = self.name
        if extras.probabilities or extras.top:
            option = "probabilities" if extras.probabilities else "top"
            raise Errors.invalid_option(
                f"`{option}` is for classification, and this model's task is {name}.", options=[option]
            )
        if extras.interval is not None:
            raise Errors.invalid_option(
                f"`interval` is for regression, and this model's task is {name}.", options=["interval"]
            )

    @abstractmethod
    def answer(self, block: RowBlock, extras: Extras) -> Answers: ...

    def corrected(self, rows: "CalibrationRows") -> Self:
        """With its bias removed for good by these rows, so that later rows calibrate only its uncertainty."""
        return self

    def row_answerer(self) -> RowAnswerer | None:
        """A faster `answer` for one row, in plain Python. None if the task has none."""
        return None

    def doubts(self, answers: Answers) -> Flags | None:
        """Marks the answers that need a warning. None if no answer can."""
        return None

    def doubt_notice(self, count: int, first_location: str) -> Notice:
        raise NotImplementedError

    def explain(self, machine: Machine, X: Floats, decisions: Floats, average: Floats) -> Attribution:
        return Attribution(*machine.explain(X, average, np.zeros(len(X), dtype=np.intp)))

    def explain_further(
        self, machine: Machine, X: Floats, decisions: Floats, average: Floats
    ) -> Iterator[tuple[Ints, Attribution]]:
        """For answers that have several labels: some rows, and the attribution of one more label of each."""
        return iter(())

    def uncertainties(self, block: RowBlock) -> Floats | None:
        """Highest for the rows that are nearest to getting another answer. None for a quantity."""
        return None

    @property
    def drift_parts(self) -> list[list[str]]:
        """For each column of `drift_values`: what its codes stand for, or nothing if it holds measurements."""
        return [self.labels]

    def drift_values(self, answers: Answers) -> Floats:
        """The number of each answer whose distribution is watched for drift, or a column for each of `drift_parts`."""
        return np.asarray(answers[self.prediction_field], dtype=float)

    # Reporting

    @abstractmethod
    def results(self, answers: Answers, y: Targets) -> Results:
        """What the metrics need of each row."""

    def results_of(self, block: RowBlock, y: Targets) -> Results:
        """Answer some rows, and compare the answers with their targets."""
        return self.results(self.answer(block, self.report_extras), y)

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
        best = 1.0 if signed_metric(self.metric, 1.0) > 0 else 0.0
        if report.metric_baseline == best:
            return None
        return (report.metric_value - report.metric_baseline) / (best - report.metric_baseline), report.total**-0.5

    def is_beyond_chance(self, report: Measured) -> bool:
        """Whether the report shows that the model has learned something. With too few rows to tell, it may have."""
        skill = self.skill(report)
        return skill is None or report.total < 20 or skill[0] > 2 * skill[1]

    def label_changes(self, before: Measured | None, now: Measured, y: Targets, all_y: Targets) -> list[str]:
        """Clauses on how some rows' targets lie far from those of training.

        `before` is the held-out report, and `all_y` are the targets of the whole table that these rows are from.
        """
        return []

    def fold_scores(self, folds: list[Results]) -> tuple[str, list[float]]:
        """What cross-validation reports: the name of a measure, and its value in each fold."""
        return self.metric, [self.measure(self.metric, results) for results in folds]

    def unscored_notices(self, y: Targets) -> list[Notice]:
        """Warnings about what cannot be scored, such as a class that is absent from these held-out targets."""
        return []


def unused_positive_notices(task: Task, label: str | None) -> list[Notice]:
    reason = None if label is None else task.why_not_positive(label)
    return [unused_notice(["positive"], reason)] if reason else []
