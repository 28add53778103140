"""The replies of /predict."""

from pydantic import BaseModel, Field

from app.schemas.common import Notice, Versioned, omitted_if_none


class Explanation(BaseModel):
    base: float = Field(description="The score of the average training row.")
    contributions: dict[str, float]
    against: str | None = Field(None, description="The class that a lower score favours.")
    words: dict[str, dict[str, float]] | None = omitted_if_none()
    # With several labels: the likeliest one, which this is about, its score, and the same for the row's other labels.
    label: str | None = omitted_if_none()
    score: float | None = omitted_if_none()
    others: "list[Explanation] | None" = omitted_if_none()


class RankedLabel(BaseModel):
    label: str
    probability: float


class RowPrediction(BaseModel):
    """`label` and `score`, or `labels`, or for regression `value`."""

    label: str | None = omitted_if_none()
    labels: list[str] | None = omitted_if_none()
    sure: bool | None = omitted_if_none()
    top: list[RankedLabel] | None = omitted_if_none()
    score: float | None = omitted_if_none()
    probabilities: dict[str, float] | None = omitted_if_none()
    value: float | None = omitted_if_none()
    interval: tuple[float, float] | None = omitted_if_none()
    percentile: float | None = omitted_if_none()
    explanation: Explanation | None = omitted_if_none()


class Prediction(RowPrediction, Versioned):
    warnings: list[Notice]


class Predictions(Versioned):
    predictions: list[RowPrediction]
    warnings: list[Notice]
