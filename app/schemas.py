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


class Job(BaseModel):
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
    waiting_for: str | None = _omitted_if_none()


class ClassScore(BaseModel):
    precision: float
    recall: float
    f1: float
    support: int


class CrossValidation(BaseModel):
    folds: int
    accuracy: float
    std: float
    scores: list[float]


class Scores(BaseModel):
    accuracy: float
    correct: int
    total: int
    interval: tuple[float, float] = Field(description="95% Wilson interval.")
    baseline: float = Field(description="The accuracy of always guessing the commonest training class.")
    balanced_accuracy: float
    classes: list[str]
    confusion: list[list[int]] = Field(description="Rows are true classes, columns are predictions.")
    per_class: dict[str, ClassScore]
    roc_auc: float | None = _omitted_if_none()
    cross_validation: CrossValidation | None = _omitted_if_none()
    warnings: list[Notice]


class Report(Scores, Versioned):
    pass


class FeatureInfo(BaseModel):
    name: str
    type: Literal["number", "category"]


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
    accuracy: float
    folds: int = Field(description="Fewer than the most means that it was dropped early.")
    chosen: bool


class Facts(BaseModel):
    """How a model was made."""

    target: str
    classes: list[str]
    dropped: list[Dropped]
    rows: RowCounts
    options: dict[str, Any]
    data_sha256: str
    warnings: list[Notice]
    solver: Certificate
    tuning: list[Trial] | None = _omitted_if_none()
    cross_validation: CrossValidation | None = _omitted_if_none()


class Description(Facts, Versioned):
    active: bool
    created_at: datetime
    features: list[FeatureInfo]
    pairs: list[tuple[str, str]] = Field(description="The classes that each row of W and b divides.")
    terms: list[str] | None = _omitted_if_none()
    W: list[list[float]] | None = _omitted_if_none()
    b: list[float] | None = _omitted_if_none()
    term_spreads: list[float] | None = _omitted_if_none()


class VersionSummary(Versioned):
    active: bool
    created_at: datetime
    kernel: str
    C: float
    target: str
    train_rows: int
    accuracy: float | None


class ModelSummary(BaseModel):
    model: str
    active_version: int | None
    versions: int


class Explanation(BaseModel):
    base: float = Field(description="The score of the average training row.")
    contributions: dict[str, float]
    against: str = Field(description="The class that a lower score favours.")


class RowPrediction(BaseModel):
    label: str
    score: float
    probabilities: dict[str, float] | None = _omitted_if_none()
    explanation: Explanation | None = _omitted_if_none()


class Prediction(RowPrediction, Versioned):
    warnings: list[Notice]


class Predictions(Versioned):
    predictions: list[RowPrediction]
    warnings: list[Notice]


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
    type: Literal["number", "category"]
    role: Literal["feature", "label", "dropped"]
    reason: str | None
    gaps: int
    distinct: int
    examples: list[str]


class Preview(BaseModel):
    rows: int
    complete: bool = Field(description="False if only the start of a long file was read.")
    options: dict[str, Any]
    target: str | None
    classes: list[str]
    likely_targets: list[str]
    columns: list[ColumnPreview]
    warnings: list[Notice]
