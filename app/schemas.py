"""The records that the service stores and sends, shared with the Python client."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar

from pydantic import BaseModel, Field

Item = TypeVar("Item")
JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running")


def _omitted_if_none() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class Notice(BaseModel):
    """Something that was guessed, dropped or filled in, or that weakens a score."""

    code: str
    message: str


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    limit: int
    offset: int


class Versioned(BaseModel):
    model: str
    version: int


class JobProgress(BaseModel):
    stage: str
    fraction: float


class JobError(BaseModel):
    code: str
    detail: str


class Comparison(BaseModel):
    """What activate=if_better compared, or why it could not."""

    promoted: bool
    detail: str
    active_version: int | None = None
    rows: int = 0
    new_accuracy: float | None = None
    active_accuracy: float | None = None
    metric: str | None = None
    new_value: float | None = None
    active_value: float | None = None
    beyond_chance: bool | None = Field(None, description="Whether the difference is over two standard errors.")


class Outcome(BaseModel):
    """What a version does, and how well it does it on its held-out rows."""

    task: str | None = None
    metric: str | None = None
    metric_value: float | None = None


class Job(Outcome):
    id: str
    model: str
    status: JobStatus
    progress: JobProgress
    version: int | None
    accuracy: float | None
    activated: bool | None
    comparison: Comparison | None
    error: JobError | None
    warnings: list[Notice]
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    file: str | None = Field(None, description="The name of the uploaded file.")
    waiting_for: str | None = _omitted_if_none()


class ClassScore(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int


class CrossValidation(BaseModel):
    folds: int
    accuracy: float | None = Field(description="Classification only.")
    std: float
    scores: list[float] = Field(description="The metric, in each fold.")
    metric: str = "accuracy"
    metric_value: float | None = None


class Confusion(BaseModel):
    truth: str
    predicted: str
    count: int


class CurvePoint(BaseModel):
    threshold: float = Field(description="A probability of `positive`; its score, for a version without them.")
    precision: float
    recall: float
    flagged: int
    false_positive_rate: float


class ReliabilityBin(BaseModel):
    predicted: float = Field(description="The mean probability: of `positive`, or with more classes of the label.")
    observed: float
    rows: int


class Period(BaseModel):
    """One day of feedback, in UTC."""

    start: datetime
    total: int
    metric_value: float | None


class Measured(Outcome):
    total: int
    metric_baseline: float | None = Field(None, description="The metric of a model that has learned nothing.")
    cross_validation: CrossValidation | None = _omitted_if_none()
    periods: list[Period] | None = _omitted_if_none()
    warnings: list[Notice]


class Scores(Measured):
    task: Literal["classification"] = "classification"
    accuracy: float
    correct: int
    interval: tuple[float, float] = Field(description="95% Wilson interval.")
    baseline: float = Field(description="The accuracy of always guessing the commonest training class.")
    balanced_accuracy: float
    classes: list[str]
    confusion: list[list[int]] = Field(description="Rows are true classes, columns are predictions.")
    confusions: list[Confusion] = Field([], description="The most frequent mistakes.")
    per_class: dict[str, ClassScore]
    roc_auc: float | None = _omitted_if_none()
    positive: str | None = _omitted_if_none()
    average_precision: float | None = _omitted_if_none()
    f1: float | None = _omitted_if_none()
    curve: list[CurvePoint] | None = _omitted_if_none()
    log_loss: float | None = _omitted_if_none()
    brier: float | None = _omitted_if_none()
    reliability: list[ReliabilityBin] | None = _omitted_if_none()


class Residual(BaseModel):
    actual: float
    predicted: float


class RegressionScores(Measured):
    task: Literal["regression"] = "regression"
    rmse: float
    mae: float
    r2: float | None
    baseline: float = Field(description="The RMSE of always guessing the training mean.")
    coverage: float | None = Field(description="The share of rows inside their 90% interval.")
    residuals: list[Residual] = Field(description="A sample, to plot.")


class AnomalyScores(Measured):
    task: Literal["anomaly"] = "anomaly"
    flagged: int
    positive: str | None = _omitted_if_none()
    roc_auc: float | None = _omitted_if_none()
    average_precision: float | None = _omitted_if_none()


class Report(Scores, Versioned):
    pass


class RegressionReport(RegressionScores, Versioned):
    pass


class AnomalyReport(AnomalyScores, Versioned):
    pass


AnyReport = Report | RegressionReport | AnomalyReport


class FeatureInfo(BaseModel):
    name: str
    type: str = Field(description="number, category, date or text.")


class Importance(BaseModel):
    name: str
    importance: float = Field(description="Its share of all contributions to the scores of sample training rows.")


class Term(BaseModel):
    term: str
    weight: float


class Split(BaseModel):
    """How the held-out rows and the folds were chosen."""

    kind: Literal["random", "group", "time", "test_file"] = "random"
    group: str | None = None
    time: str | None = None
    held_out_from: str | None = Field(None, description="With `time`, the first held-out value.")


class Dropped(BaseModel):
    name: str
    reason: str


class RowCounts(BaseModel):
    train: int
    test: int
    skipped: int


class Certificate(BaseModel):
    name: str
    objective: float
    gap: float = Field(description="The optimum is at least objective * (1 - gap).")
    converged: bool
    iterations: int
    support_vectors: int
    margin: float | None = Field(description="2 / |W| after scaling; the narrowest of the class pairs.")
    seconds: float


class Trial(BaseModel):
    kernel: str
    C: float
    gamma: float | None
    accuracy: float | None
    metric_value: float | None = None
    class_weight: str | None = None
    folds: int = Field(description="Fewer than the most means that it was dropped early.")
    chosen: bool


class Source(BaseModel):
    """Where a version came from. An export keeps it."""

    file: str | None = None
    job: str | None = None
    note: str | None = None
    exported_from: Versioned | None = _omitted_if_none()


class Facts(BaseModel):
    """How a model was made."""

    target: str = Field(description="Empty for an anomaly model that was given no label.")
    classes: list[str]
    dropped: list[Dropped]
    rows: RowCounts
    options: dict[str, Any]
    given: dict[str, Any] = Field({}, description="The options that were asked for, without those inferred.")
    split: Split = Split()
    source: Source = Source()
    data_sha256: str
    warnings: list[Notice]
    solver: Certificate
    tuning: list[Trial] | None = _omitted_if_none()
    cross_validation: CrossValidation | None = _omitted_if_none()


class Description(Facts, Outcome, Versioned):
    active: bool
    created_at: datetime
    features: list[FeatureInfo]
    pairs: list[tuple[str, str]] = Field(description="The classes that each row of W and b divides.")
    positive: str | None = None
    threshold: float | None = None
    importance: list[Importance] = []
    top_terms: dict[str, list[Term]] | None = _omitted_if_none()
    terms: list[str] | None = _omitted_if_none()
    W: list[list[float]] | None = _omitted_if_none()
    b: list[float] | None = _omitted_if_none()
    term_spreads: list[float] | None = _omitted_if_none()


class VersionSummary(Outcome, Versioned):
    active: bool
    created_at: datetime
    kernel: str
    C: float
    target: str
    train_rows: int
    accuracy: float | None
    threshold: float | None = None
    source: Source = Source()


class ModelSummary(BaseModel):
    model: str
    active_version: int | None
    versions: int


class Explanation(BaseModel):
    base: float = Field(description="The score of the average training row.")
    contributions: dict[str, float]
    against: str | None = Field(None, description="The class that a lower score favours.")
    words: dict[str, dict[str, float]] | None = _omitted_if_none()


class RowPrediction(BaseModel):
    """`label` and `score`, or for regression `value`."""

    label: str | None = _omitted_if_none()
    score: float | None = _omitted_if_none()
    probabilities: dict[str, float] | None = _omitted_if_none()
    value: float | None = _omitted_if_none()
    interval: tuple[float, float] | None = _omitted_if_none()
    percentile: float | None = _omitted_if_none()
    explanation: Explanation | None = _omitted_if_none()


class Prediction(RowPrediction, Versioned):
    warnings: list[Notice]


class Predictions(Versioned):
    predictions: list[RowPrediction]
    warnings: list[Notice]


class Shift(BaseModel):
    name: str
    distance: float = Field(description="The population stability index, less what chance adds. From 0.1 it has moved.")
    drifted: bool
    detail: str
    gaps: float = Field(0.0, description="The share of recent rows with no value.")
    unseen: float = Field(0.0, description="The share with a value that training did not see.")


class DriftPeriod(BaseModel):
    start: datetime
    rows: int
    distance: float = Field(description="The largest of any column.")
    drifted: bool


class Drift(Versioned):
    status: Literal["steady", "drifted", "too_few_rows", "no_baseline"]
    detail: str
    rows: int
    drifted: bool
    columns: list[Shift] = Field(description="Worst first.")
    predictions: Shift | None
    periods: list[DriftPeriod] = Field([], description="By hour, or past three days by day.")
    warnings: list[Notice] = []


class FeedbackResult(BaseModel):
    model: str
    matched: int
    unknown: int
    unknown_ids: list[str] = Field(description="The first 100.")
    warnings: list[Notice] = []


class PlotPoint(BaseModel):
    x: float
    y: float
    label: str
    support: bool


class Plot(Versioned):
    classes: tuple[str, str]
    x_axis: str
    y_axis: str
    points: list[PlotPoint]


class ColumnPreview(BaseModel):
    name: str
    position: int
    type: str
    role: Literal["feature", "label", "dropped"]
    reason: str | None
    gaps: int
    distinct: int
    examples: list[str]


class Preview(BaseModel):
    rows: int
    complete: bool = Field(description="False if only the start of a long file was read.")
    options: dict[str, Any]
    task: str | None = None
    target: str | None
    classes: list[str]
    likely_targets: list[str]
    columns: list[ColumnPreview]
    warnings: list[Notice]
