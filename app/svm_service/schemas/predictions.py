"""What a model says of rows: its predictions, and the labels that it doubts."""

from typing import Any

from pydantic import BaseModel, Field

from svm_service.errors.warnings import About, Notice, omitted_if_none
from svm_service.schemas.common import Versioned

Label = str | float | list[str]


class Explanation(BaseModel):
    base: float = Field(description="The score of the average training row.")
    contributions: dict[str, float]
    against: str | None = Field(None, description="The class that a lower score favours.")
    words: dict[str, dict[str, float]] | None = omitted_if_none()
    # With several labels: the likeliest one, which this is about, its score, and the same for the row's other labels.
    label: str | None = omitted_if_none()
    score: float | None = omitted_if_none()
    others: "list[Explanation] | None" = omitted_if_none()


class Reason(BaseModel):
    column: str
    value: Any = Field(description="The cell, as it was sent.")
    contribution: float = Field(description="How far it pushed the score, from the average row's.")


class RankedLabel(BaseModel):
    label: str
    probability: float


class RowFault(About):
    code: str
    detail: str


class RowPrediction(BaseModel):
    """`label` and `score`, or `labels`, or for regression `value`. With on_error=row, it may be only an `error`."""

    error: RowFault | None = omitted_if_none()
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
    reasons: list[Reason] | None = omitted_if_none()


class Prediction(RowPrediction, Versioned):
    warnings: list[Notice]


class Predictions(Versioned):
    predictions: list[RowPrediction]
    warnings: list[Notice]


class ForecastItem(BaseModel):
    series: dict[str, str] = Field(description="By the columns of `series`.")
    time: str | int | float
    value: float
    interval: tuple[float, float] | None = omitted_if_none()


class Forecasts(Versioned):
    items: list[ForecastItem]
    warnings: list[Notice]


class SeriesView(Versioned):
    """One series, to draw."""

    names: list[str] = Field(description="The first of those that match the search. This is about the first.")
    total: int = Field(description="How many match.")
    past: list[ForecastItem]
    future: list[ForecastItem] = Field(description="Empty while it needs the future of its `known` columns.")


class Suspect(BaseModel):
    row: int = Field(description="From 1, among the training file's rows of data.")
    place: str | None = omitted_if_none()  # as an editor or a spreadsheet counts it, such as "Line 12"
    id: str | None = omitted_if_none()  # its cell in `id_column`
    label: Label
    suggested: Label
    confidence: float = Field(
        description="The chance of `suggested` against `label`. For a quantity, the share of errors that are smaller."
    )


class Review(Versioned):
    items: list[Suspect]
    total: int
    checked: int = Field(description="How many training rows were looked at.")
    id_column: str | None = omitted_if_none()  # only for a key that may see training rows


class Pick(BaseModel):
    row: int = Field(description="From 1, among the file's rows of data.")


class Picks(Versioned):
    items: list[Pick]
    checked: int = Field(description="How many of the file's rows could be scored.")
    warnings: list[Notice]
