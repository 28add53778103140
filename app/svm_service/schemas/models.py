"""A model's description, its plot, and the lists of models and versions."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from svm_service.errors.warnings import Notice, omitted_if_none
from svm_service.schemas.common import Outcome, Versioned
from svm_service.schemas.reports import CrossValidation, ScoredFit


class FeatureInfo(BaseModel):
    name: str
    type: str = Field(description="number, category, date, duration, text or tags.")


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
    copies: int | None = omitted_if_none()  # rows that repeat another, and were kept on its side


class Dropped(BaseModel):
    name: str
    reason: str
    code: str | None = Field(None, description="The reason, for programs. Versions of release 1.1 or older have none.")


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
    passes: int | None = omitted_if_none()  # over a table that is too large for memory, with its survey and its score
    rounded_to: float | None = omitted_if_none()  # the step of a very large model's weights; the gap is of exact ones


class BlendPart(BaseModel):
    """One of the machines that auto=true added together."""

    name: str = Field(
        description="linear, additive, learned, laplace, or a kind of leaves; or quantile_ and one of three."
    )
    share: float | None = Field(description="The factor on its scores; they add up to 1. A quantile's part has none.")
    C: float
    rows: int = Field(description="The training rows that it was fitted to, and its certificate covers.")
    solver: Certificate


class Trial(BaseModel):
    kernel: str
    C: float
    gamma: float | None
    accuracy: float | None
    metric_value: float | None = None
    class_weight: str | None = None
    transform: str | None = omitted_if_none()
    folds: int = Field(description="Fewer than the most means that it was dropped early.")
    chosen: bool


DEMO_FILE = "the iris demo"


class Source(BaseModel):
    """Where a version came from. An export keeps it."""

    file: str | None = None
    job: str | None = None
    note: str | None = None
    exported_from: Versioned | None = omitted_if_none()

    @property
    def is_demo(self) -> bool:
        return self.file == DEMO_FILE


class ForecastFacts(BaseModel):
    horizon: int
    step: str
    seasons: list[int] = Field(description="In steps.")
    series: int = Field(description="How many are forecast.")
    last: str | int | float = Field(description="The latest period of the history.")
    shares: dict[str, float] = Field(description="Of the simple forecasts and the machines.")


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
    choices: list[str] | None = omitted_if_none()
    parts: list[BlendPart] | None = omitted_if_none()
    scored_fit: ScoredFit | None = omitted_if_none()
    tuning: list[Trial] | None = omitted_if_none()
    cross_validation: CrossValidation | None = omitted_if_none()
    forecast: ForecastFacts | None = omitted_if_none()

    @property
    def usual_encoding(self) -> str | None:
        """The code page of the training file, if it had one. A later file may have too few words to tell it by."""
        encoding = self.options.get("encoding") or "utf-8"
        return self.given.get("encoding") or (None if encoding.lower().startswith("utf") else encoding)

    def summary(self) -> dict[str, Any]:
        return {
            "kernel": self.options["kernel"],
            "C": self.options["C"],
            "target": self.target,
            "train_rows": self.rows.train,
            "source": self.source.model_dump(),
        }


class Description(Facts, Outcome, Versioned):
    active: bool
    aliases: list[str] = Field([])
    created_at: datetime
    features: list[FeatureInfo]
    pairs: list[tuple[str, str]] = Field(description="The classes that each row of W and b divides.")
    positive: str | None = None
    threshold: float | None = None
    cut: float | None = omitted_if_none()  # with a threshold: the score from which the second class is the answer
    thresholds: dict[str, float] | None = omitted_if_none()  # with several labels: each one's, as a probability
    sure_precision: float | None = omitted_if_none()
    importance: list[Importance] = []
    top_terms: dict[str, list[Term]] | None = omitted_if_none()
    terms: list[str] | None = omitted_if_none()
    W: list[list[float]] | None = omitted_if_none()
    b: list[float] | None = omitted_if_none()
    term_spreads: list[float] | None = omitted_if_none()


class VersionSummary(Outcome, Versioned):
    active: bool
    aliases: list[str] = Field([])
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


class Effects(Versioned):
    """The mean answer of sample rows, if one column had each of some values and the others stayed as they are."""

    column: str
    measure: Literal["probability", "value", "score", "share"] = Field(description="share: of rows given `label`.")
    label: str | None = Field(description="The class that `effects` is about: `positive`, or the one that moves most.")
    values: list[float] | list[str]
    effects: list[float] = Field(description="One for each of `values`.")
    by_label: dict[str, list[float]] | None = omitted_if_none()
