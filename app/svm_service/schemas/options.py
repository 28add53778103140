"""What a user may ask of reading and training."""

import csv
import io
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, field_validator, model_validator

from svm_service.errors.codes import Errors

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$"
ALIAS_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"
ACTIVE = "active"  # in place of a version or an alias
SHADOW = "shadow"
DEFAULT_MODEL = "default"
DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_TEXT_ENCODER = "Xenova/all-MiniLM-L6-v2"
DIRECTIONS = {"increasing": 1, "decreasing": -1}
COLUMN_LISTS = ("features", "ignore", "numeric", "categorical", "text", "dates", "tags", "by", *DIRECTIONS)
MAX_HORIZON = 1000
LIST_FIELDS = (*COLUMN_LISTS, "series", "known", "missing", "keep", "unset")
THRESHOLD_GOALS = ("threshold", "min_recall", "min_precision")
_OF_FORECASTS = (
    "model", "path", "target", "time", "horizon", "series", "known", "ignore", "numeric", "categorical", "auto", "seed",
    "time_limit", "activate", "like", "unset", "note", "wait",
)  # fmt: skip
_SEPARATOR_NAMES = {
    "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "pipe": "|", "space": " ", "whitespace": " ",
}  # fmt: skip
VersionRef = int | str | None  # a number, an alias, or None for the active version
Note = Annotated[str, Field(max_length=2000, pattern=r"^[^\x00]*$")]


class ReadOptions(BaseModel):
    """Overrides for what is otherwise inferred from the file."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    delimiter: str | None = Field(
        None, description="One character, or comma, semicolon, tab, pipe or space (runs of spaces)."
    )
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark.")
    header: bool | None = Field(None, description="Whether the first row names the columns.")
    encoding: str | None = Field(None, description="A text encoding, such as utf-8 or cp1252.")
    format: str | None = Field(
        None,
        description="csv, xlsx (any workbook), parquet, arrow, statistics (SPSS, Stata, SAS), json, arff or libsvm.",
    )
    sheet: str | None = Field(None, description="A workbook's sheet, by name or 1-based position.")
    skip_rows: int | None = Field(None, ge=0, le=100_000, description="Lines or sheet rows above the header.")
    missing: str | None = Field(None, description="Further comma-separated spellings of a missing value, such as -999.")
    date_order: Literal["dmy", "mdy"] | None = Field(None, description="Whether 01/02/2024 has its day or month first.")

    @property
    def tag_columns(self) -> list[str]:
        """What the option `tags` lists. Only training has it."""
        return []

    @field_validator("format", "date_order", mode="before")
    @classmethod
    def _in_lower_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, value: str | None) -> str | None:
        if value is not None:
            value = _SEPARATOR_NAMES.get(value.lower(), value)
            if len(value) != 1 or not value.isascii() or value.isalnum() or value in "\"'\r\n\0":
                raise ValueError("give one punctuation character, or comma, semicolon, tab, pipe or space")
        return value

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, value: str | None) -> str | None:
        try:
            "a".encode("utf-8" if value is None else value)
        except (LookupError, ValueError):
            raise ValueError("not a known text encoding; try utf-8, utf-16 or cp1252") from None
        return value


class ScoringOptions(ReadOptions):
    keep: str | None = Field(None, description="Comma-separated columns of a table to return; by default, all.")
    output: Literal["csv", "xlsx", "parquet"] = Field("csv", description="The format in which a table comes back.")
    id_column: str | None = Field(None, description="A table's column of ids, by which feedback can be sent later.")


class LabelOptions(ReadOptions):
    target: str | None = Field(None, description="The column to predict, by name or 1-based position.")
    positive: str | None = Field(
        None, description="The class that thresholds and curves are about; by default the rarer."
    )


class SegmentOptions(LabelOptions):
    by: str | None = Field(None, description="Comma-separated columns, features or not, to break the report down by.")


class FeedbackOptions(ReadOptions):
    id_column: str = Field("id", description="The column of ids.")
    target: str | None = Field(None, description="The column of labels; by default label, value or the model's own.")
    replace: bool = Field(False, description="Whether it is meant to replace many earlier labels.")


class ColumnOptions(LabelOptions):
    features: str | None = Field(None, description="Comma-separated columns to use; no others are.")
    ignore: str | None = Field(None, description="Comma-separated columns to leave out.")
    numeric: str | None = Field(None, description="Comma-separated columns to read as numbers, and to keep whole.")
    categorical: str | None = Field(None, description="Comma-separated columns to read as categories.")
    text: str | None = Field(None, description="Comma-separated columns to read as free text.")
    dates: str | None = Field(None, description="Comma-separated columns to read as dates or durations.")
    tags: str | None = Field(None, description="Comma-separated columns to read as lists of tags.")
    increasing: str | None = Field(None, description="Columns with which `positive`, or the value, may only rise.")
    decreasing: str | None = Field(None, description="Columns with which `positive`, or the value, may only fall.")
    task: str | None = Field(None, description="classification, multilabel, regression, anomaly or forecast.")
    transform: Literal["none", "log"] = Field("none", description="Regression: log fits the target's logarithm.")
    quantile: float | None = Field(None, gt=0, lt=1, description="Regression: predict this quantile, such as 0.8.")
    weight: str | None = Field(None, description="A column of row weights.")
    group: str | None = Field(None, description="A column, such as a patient, none of whose values is split; or none.")
    time: str | None = Field(None, description="A column by which later rows are held out; or none.")

    @property
    def tag_columns(self) -> list[str]:
        return split_list(self.tags)

    def column_in(self, option: str) -> str | None:
        """The column that `weight`, `group` or `time` names. `none` only turns the search for one off."""
        name: str | None = getattr(self, option)
        return None if option != "weight" and (name or "").strip().lower() == "none" else name

    @property
    def constraints(self) -> list[str]:
        """Those of `increasing` and `decreasing` that were given."""
        return [name for name in DIRECTIONS if getattr(self, name)]

    @property
    def stated_task(self) -> str | None:
        """The task that was given, or that another option implies."""
        return self.task or ("regression" if self.quantile or self.transform == "log" else None)

    @field_validator("task", "transform", mode="before")
    @classmethod
    def _choice_in_lower_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value


class PreviewOptions(ColumnOptions):
    auto: bool = Field(False, description="It changes nothing here: /train reads a table alike with and without it.")


class Goal(BaseModel):
    """Where to draw the line between two classes, and that between sure and unsure answers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    threshold: float | None = Field(None, gt=0, lt=1, description="Flag rows with this probability of `positive`.")
    min_recall: float | None = Field(None, gt=0, le=1, description="Choose a threshold that finds this share.")
    min_precision: float | None = Field(None, gt=0, le=1, description="Choose a threshold that is right this often.")
    sure_precision: float | None = Field(None, gt=0, lt=1, description="The share of sure answers that must be right.")

    @property
    def goals(self) -> list[str]:
        """Those of `THRESHOLD_GOALS` that were given."""
        return [name for name in THRESHOLD_GOALS if getattr(self, name) is not None]

    @model_validator(mode="after")
    def _one_goal(self) -> Self:
        if len(self.goals) > 1:
            raise Errors.invalid_option("give only one of threshold, min_recall and min_precision", options=self.goals)
        return self


class TrainOptions(Goal, SegmentOptions, ColumnOptions):
    model_config = ConfigDict(frozen=True)

    model: str = Field(DEFAULT_MODEL, pattern=NAME_PATTERN, description="The name to store it under.")
    path: str | None = Field(
        None, max_length=1024, description="In place of `file`: a file, folder or glob below SVM_SOURCE_URL."
    )
    auto: bool = Field(False, description="Fit the most accurate machine in place of a linear one, and refit it.")
    kernel: Literal["linear", "additive", "rbf", "poly", "laplace", "learned", "auto"] = Field(
        "linear", description="additive has one curve for each column. auto races the others, but for poly."
    )
    loss: Literal["hinge", "squared"] = Field("hinge", description="For regression, hinge is epsilon-insensitive.")
    C: float = Field(1.0, ge=1e-12, le=1e12, description="The cost of a row inside the margin.")
    gamma: Literal["scale", "auto"] | Annotated[float, Field(gt=0, le=1e12)] = Field(
        "scale", description="Kernel width: a number, scale or auto, as in scikit-learn."
    )
    degree: int = Field(3, ge=1, le=10, description="The polynomial kernel's degree.")
    coef0: float = Field(0.0, ge=0, le=1e6, description="The polynomial kernel's constant.")
    solver: Literal["auto", "smo", "newton", "step-search"] = Field(
        "auto", description="newton and step-search are linear only."
    )
    scale: Literal["standard", "minmax", "none"] = Field(
        "standard", description="How number columns are scaled; fitted on the training rows."
    )
    class_weight: str = Field("none", description="none, balanced, or costs such as yes:5,no:1.")
    test_size: float = Field(0.2, ge=0, lt=1, description="The held-out share; 0 trains on every row.")
    refit: bool = Field(False, description="After the held-out rows are scored, fit the served model on all rows.")
    seed: int = Field(0, ge=0, lt=2**32, description="Seeds the split and the folds.")
    folds: int | None = Field(None, ge=2, le=100, description="Also report the metric over this many folds.")
    tune: bool = Field(False, description="Choose C, and gamma, by cross-validation.")
    calibrate: bool = Field(True, description="Fit probabilities, or intervals.")
    tolerance: float | None = Field(
        None, ge=1e-12, lt=1, description="The relative duality gap to reach: 1e-6 linear, else 1e-4."
    )
    time_limit: float = Field(3600, gt=0, le=1e7, description="Seconds after which the job fails.")
    budget: float | None = Field(None, gt=0, le=1e7, description="Seconds to aim for, by cutting what does not fit.")
    activate: Literal["unless_broken", "always", "never", "if_safe", "if_better"] = Field(
        "unless_broken", description="Whether the new version starts to serve."
    )
    embed: bool = Field(False, description="Add a pretrained encoder's vectors to text columns.")
    max_levels: int | None = Field(None, ge=1, le=10**6, description="Values kept for each category.")
    epsilon: float = Field(0.1, ge=0, le=100, description="Regression: the tube's half-width, in standard deviations.")
    nu: float = Field(0.5, gt=0, lt=1, description="Anomaly: the least share of support vectors, as in LIBSVM.")
    contamination: float = Field(0.05, ge=0, lt=1, description="Anomaly: the share of fresh, usual rows to flag.")
    metric: str | None = Field(None, description="What tuning and `activate` judge by, such as f1, roc_auc or mae.")
    like: str | None = Field(
        None,
        pattern=f"{ALIAS_PATTERN}|^[1-9][0-9]{{0,8}}$",
        description="active, or a version or alias, whose options to start from.",
    )
    unset: str | None = Field(None, description="With `like`: comma-separated options that it should leave out.")
    note: Note | None = Field(None, description="Free text, kept with the version and in the history.")
    horizon: int | None = Field(None, ge=1, le=MAX_HORIZON, description="Steps to forecast. It needs `time`.")
    series: str | None = Field(None, description="Forecast: the columns that tell one series from another.")
    known: str | None = Field(None, description="Forecast: columns whose future values you will send, such as a price.")

    @field_validator("class_weight")
    @classmethod
    def _known_weighting(cls, value: str) -> str:
        if value.strip().lower() in ("none", "balanced"):
            return value.strip().lower()
        class_costs(value)
        return value

    @field_validator("kernel", "loss", "solver", "scale", "activate", "gamma", "metric", "like", mode="before")
    @classmethod
    def _any_case(cls, value: Any) -> Any:
        return value.strip().lower() if isinstance(value, str) else value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.solver in ("newton", "step-search") and self.kernel != "linear":
            raise Errors.invalid_option(
                f"solver={self.solver} needs kernel=linear; use solver=auto",
                options={"solver": "auto", "kernel": "linear"},
            )
        if self.constraints and (self.kernel not in ("linear", "additive", "auto") or self.solver == "step-search"):
            machine = f"solver={self.solver}" if self.kernel == "linear" else f"kernel={self.kernel}"
            raise Errors.invalid_option(
                f"{machine} cannot keep `{self.constraints[0]}`. Use kernel=additive, kernel=linear or auto=true",
                options={"kernel": "additive", "auto": "true", self.constraints[0]: None},
            )
        if self.solver == "step-search" and self.tune:
            raise Errors.invalid_option(
                "solver=step-search has no C to tune; use solver=auto", options={"solver": "auto", "tune": None}
            )
        if self.loss == "squared" and self.solver != "auto":
            raise Errors.invalid_option(
                f"solver={self.solver} needs loss=hinge; use solver=auto", options={"solver": "auto", "loss": "hinge"}
            )
        if self.quantile and self.loss == "squared":
            raise Errors.invalid_option(
                "`quantile` needs loss=hinge, because squared loss gives a mean",
                options={"quantile": None, "loss": "hinge"},
            )
        if self.metric and (self.metric == "pinball") != bool(self.quantile):
            raise Errors.invalid_option(
                "metric=pinball and `quantile` go together", options={"metric": "pinball", "quantile": None}
            )
        if self.unset and not self.like:
            raise Errors.invalid_option("unset needs like", options=["unset", "like"])
        if unknown := [name for name in split_list(self.unset) if name not in TrainOptions.model_fields]:
            raise Errors.invalid_option(f"unset names {unknown[0][:60]!r}, which is not an option", options=["unset"])
        if not self.calibrate and (needing := self.goals + ["sure_precision"] * bool(self.sure_precision)):
            raise Errors.invalid_option(
                f"{needing[0]} needs probabilities; use calibrate=true", options={needing[0]: None, "calibrate": "true"}
            )
        return self

    @model_validator(mode="after")
    def _consistent_forecast(self) -> Self:
        if not self.horizon:
            asking = [name for name in ("series", "known") if getattr(self, name)] + ["task"] * (
                self.task == "forecast"
            )
            if asking and not self.like:
                raise Errors.invalid_option("a forecast needs `horizon`, its number of steps", options=["horizon"])
            return self
        if not (self.column_in("time") or self.like):
            raise Errors.invalid_option("`horizon` needs `time`, the column of dates or periods", options=["time"])
        usable = {*ReadOptions.model_fields, *_OF_FORECASTS}
        unusable = [name for name in self.given if name not in usable and self.changes(name)]
        unusable = [name for name in unusable if self.given[name] != {"task": "forecast", "metric": "mase"}.get(name)]
        if unusable:
            advice = {"features": " Name such columns in `known`.", "group": " Name that column in `series`."}
            detail = f"`{unusable[0]}` does not apply to a forecast.{advice.get(unusable[0], '')}"
            raise Errors.invalid_option(detail, options=[unusable[0], "horizon"])
        return self

    @property
    def is_compared(self) -> bool:
        """Whether the new version must beat the active one to take its place."""
        return self.activate in ("if_safe", "if_better")

    @property
    def given(self) -> dict[str, Any]:
        """What the user asked for, without the defaults."""
        return self.model_dump(exclude_unset=True, exclude_none=True)

    def changes(self, name: str) -> bool:
        return bool(getattr(self, name) != TrainOptions.model_fields[name].default)


def version_ref(text: str) -> VersionRef:
    """A version as a caller spells it. Aliases are held in lower case, so that `Shadow` is the shadow too."""
    if not re.fullmatch(ALIAS_PATTERN, text):
        return int(text)
    return None if text.lower() == ACTIVE else text.lower()


def joined_list(names: Iterable[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(names)
    return line.getvalue()


def class_costs(text: str) -> dict[str, float]:
    """`yes:5,no:1` by class."""
    try:
        costs = {name.strip(): float(cost) for name, cost in (item.rsplit(":", 1) for item in split_list(text))}
    except ValueError:
        costs = {}
    if not costs or not all(1e-9 <= cost <= 1e9 for cost in costs.values()):
        raise ValueError("give none, balanced, or positive costs such as yes:5,no:1")
    return costs


def split_list(text: str | None) -> list[str]:
    """A comma-separated option. A name that holds a comma goes in double quotes."""
    rows = csv.reader((text or "").splitlines(), skipinitialspace=True)
    try:
        return [item.strip() for row in rows for item in row if item.strip()]
    except csv.Error as error:
        raise Errors.invalid_option(f"A list of columns cannot be read: {error}.") from None


VERSION_HELP = "A version's number or alias; by default, the active one."
AliasRef = Annotated[str, Field(pattern=ALIAS_PATTERN), AfterValidator(version_ref)]
VersionChoice = Annotated[Annotated[int, Field(ge=1)] | AliasRef, Field(description=VERSION_HELP)]


@dataclass(frozen=True)
class Extras:
    """What a caller wants beside the answer itself."""

    probabilities: bool = False
    explain: bool = False
    interval: float | None = None
    top: int | None = None
    reasons: int | None = None
    confidence: bool = False  # what decides whether an answer is sure; only reports ask for it

    @property
    def needs_contributions(self) -> bool:
        return self.explain or bool(self.reasons)


class ModelChoice(BaseModel):
    # A mistyped ?model= must not be answered by the default model.
    model_config = ConfigDict(extra="forbid")

    model: str = Field(DEFAULT_MODEL, description="The model's name.")
    version: VersionChoice | None = None


class PredictOptions(ModelChoice, ScoringOptions):
    probabilities: bool = Field(False, description="Add each class's probability.")
    explain: bool = Field(False, description="Add each column's contribution.")
    interval: float | None = Field(None, gt=0, lt=1, description="Regression: add an interval that covers this share.")
    top: int | None = Field(None, ge=1, le=100, description="Add this many likeliest labels.")
    reasons: int | None = Field(
        None, ge=1, le=20, description="Add the columns that pushed most towards `positive`, or raised the value most."
    )
    on_error: Literal["request", "row"] = Field(
        "request", description="With `row`, a batch's good rows are answered, and each bad one gets an `error`."
    )
    id: str | None = Field(None, description="One JSON row's id, by which feedback can be sent later.")

    record: bool = Field(True, description="Whether it counts for drift and feedback. Give false for a what-if.")

    @property
    def extras(self) -> Extras:
        return Extras(self.probabilities, self.explain, self.interval, self.top, self.reasons)


class ForecastOptions(ReadOptions):
    version: VersionChoice | None = Field(None, description=VERSION_HELP)
    horizon: int | None = Field(None, ge=1, description="Fewer steps than it was trained for.")
    interval: float | None = Field(None, gt=0, lt=1, description="Add an interval that covers this share.")
    output: Literal["json", "csv", "xlsx", "parquet"] = Field("json", description="The format of the reply.")


class ExportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    version: VersionChoice | None = Field(None, description=VERSION_HELP)
    format: Literal["onnx", "model", "sql", "scorecard"] = Field("onnx", description="`model` is the whole version.")
    probabilities: bool = Field(False, description="ONNX: add the output `probabilities`.")
    dialect: Literal["postgres", "duckdb", "sqlite", "bigquery", "snowflake"] = Field("postgres", description="Of SQL.")
    output: Literal["csv", "xlsx", "parquet"] = Field("csv", description="The format of a scorecard.")

    @property
    def suffix(self) -> str:
        return f"scorecard.{self.output}" if self.format == "scorecard" else self.format
