"""A model's report on labelled rows."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from svm_service.errors.warnings import Notice, omitted_if_none
from svm_service.schemas.common import Outcome, Versioned

FIGURES = (
    "rmse", "mae", "r2", "bias", "pinball", "share_at_or_below", "coverage", "flagged", "roc_auc", "average_precision",
    "f1", "log_loss", "brier", "sure_share", "sure_accuracy", "micro_f1", "macro_f1", "exact_match", "mase",
)  # fmt: skip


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


class SurePoint(BaseModel):
    """What one cut would answer, and get right."""

    sure_precision: float = Field(description="The value that chooses about this cut.")
    sure_share: float
    sure_accuracy: float


class ReliabilityBin(BaseModel):
    predicted: float = Field(description="The mean probability: of `positive`, or with more classes of the label.")
    observed: float
    rows: int


class Period(BaseModel):
    """One day of feedback, in UTC."""

    start: datetime
    total: int
    metric_value: float | None


class ScoredFit(BaseModel):
    """With `refit`: the earlier fit that the held-out rows scored."""

    train_rows: int
    detail: str


class Segment(BaseModel):
    """The rows that have one value, or one range of values, in a column."""

    column: str
    value: str
    total: int
    metric_value: float | None = Field(description="None where the rows cannot give it, as one class has no AUC.")
    interval: tuple[float, float] | None = Field(description="95%; None for too few rows.")
    worse: bool = Field(False, description="Whether it is worse than the column's other segments, beyond chance.")
    accuracy: float | None = omitted_if_none()
    positive_share: float | None = omitted_if_none()  # with two classes: of the rows that are `positive`
    flagged_share: float | None = omitted_if_none()  # and of those that are predicted so
    # Of the other rows, the share that is flagged; and of the positive ones, the share that is not. With 95% intervals.
    false_positive_rate: float | None = omitted_if_none()
    false_positive_interval: tuple[float, float] | None = omitted_if_none()
    false_negative_rate: float | None = omitted_if_none()
    false_negative_interval: tuple[float, float] | None = omitted_if_none()


class Measured(Outcome):
    total: int
    metric_baseline: float | None = Field(None, description="The metric of a model that has learned nothing.")
    metric_interval: tuple[float, float] | None = omitted_if_none()  # 95%
    known_groups_value: float | None = omitted_if_none()  # the metric on new rows of groups that training saw
    training_rows: int | None = omitted_if_none()  # of a file: those that the model was trained on
    is_training_score: bool | None = omitted_if_none()  # whether the file had no others
    cross_validation: CrossValidation | None = omitted_if_none()
    scored_fit: ScoredFit | None = omitted_if_none()
    periods: list[Period] | None = omitted_if_none()
    segments: list[Segment] | None = omitted_if_none()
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
    roc_auc: float | None = omitted_if_none()
    positive: str | None = omitted_if_none()
    average_precision: float | None = omitted_if_none()
    f1: float | None = omitted_if_none()
    curve: list[CurvePoint] | None = omitted_if_none()
    log_loss: float | None = omitted_if_none()
    brier: float | None = omitted_if_none()
    reliability: list[ReliabilityBin] | None = omitted_if_none()
    sure_precision: float | None = omitted_if_none()
    sure_share: float | None = omitted_if_none()
    sure_accuracy: float | None = omitted_if_none()
    sure_curve: list[SurePoint] | None = omitted_if_none()


class MultilabelScores(Measured):
    task: Literal["multilabel"] = "multilabel"
    micro_f1: float
    macro_f1: float = Field(description="Over the labels that these rows have or are given.")
    exact_match: float = Field(description="The share of rows that get just their own labels.")
    classes: list[str]
    per_class: dict[str, ClassScore]


class Residual(BaseModel):
    actual: float
    predicted: float


class RegressionScores(Measured):
    task: Literal["regression"] = "regression"
    rmse: float
    mae: float
    r2: float | None
    bias: float | None = Field(None, description="The predicted total over the true one, less 1.")
    quantile: float | None = omitted_if_none()
    pinball: float | None = omitted_if_none()
    share_at_or_below: float | None = omitted_if_none()
    baseline: float = Field(description="The RMSE of always guessing the training mean.")
    coverage: float | None = Field(description="The share of rows inside their 90% interval.")
    residuals: list[Residual] = Field(description="A sample, to plot.")


class AnomalyScores(Measured):
    task: Literal["anomaly"] = "anomaly"
    flagged: int
    positive: str | None = omitted_if_none()
    roc_auc: float | None = omitted_if_none()
    average_precision: float | None = omitted_if_none()


class StepScore(BaseModel):
    step: int
    mase: float
    mae: float
    baseline: float
    baseline_mae: float
    coverage: float


class ForecastScores(Measured):
    task: Literal["forecast"] = "forecast"
    mase: float = Field(description="The absolute error, over each series' mean change across a season.")
    mae: float
    bias: float | None = Field(description="The forecast total over the true one, less 1.")
    baseline: float = Field(description="The MASE of the seasonal naive forecast.")
    baseline_mae: float
    coverage: float = Field(description="The share of values inside their 90% interval.")
    origins: int
    by_step: list[StepScore]


class ForecastReport(ForecastScores, Versioned):
    pass


class Report(Scores, Versioned):
    pass


class MultilabelReport(MultilabelScores, Versioned):
    pass


class RegressionReport(RegressionScores, Versioned):
    pass


class AnomalyReport(AnomalyScores, Versioned):
    pass


AnyReport = Report | MultilabelReport | RegressionReport | AnomalyReport | ForecastReport
