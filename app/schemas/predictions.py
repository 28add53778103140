"""The replies of /predict."""

from pydantic import BaseModel, Field

from app.schemas.common import Notice, Versioned, omitted_if_none


class Explanation(BaseModel):
    base: float = Field(description="The score of the average training row.")
    contributions: dict[str, float]
    against: str | None = Field(None, description="The class that a lower score favours.")
    words: dict[str, dict[str, float]] | None = omitted_if_none()


class RowPrediction(BaseModel):
    """`label` and `score`, or for regression `value`."""

    label: str | None = omitted_if_none()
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
