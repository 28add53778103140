"""Drift reports, and the reply to feedback."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.schemas.common import Notice, Versioned


class Shift(BaseModel):
    name: str
    distance: float = Field(description="The population stability index, less what chance adds. From 0.1 it has moved.")
    drifted: bool
    detail: str
    gaps: float = Field(0.0, description="The share of recent rows with no value.")
    unseen: float = Field(0.0, description="The share with a value that training did not see.")
    failed: int = Field(0, description="Rows that could not be scored because of this column.")


class DriftPeriod(BaseModel):
    start: datetime
    rows: int
    failed: int = 0
    distance: float = Field(description="The largest of any column.")
    drifted: bool


class Drift(Versioned):
    status: Literal["steady", "drifted", "too_few_rows", "no_baseline"]
    detail: str
    rows: int
    failed: int = Field(0, description="Further rows that could not be scored.")
    drifted: bool
    columns: list[Shift] = Field(description="Worst first.")
    predictions: Shift | None
    periods: list[DriftPeriod] = Field([], description="By hour, or past three days by day.")
    warnings: list[Notice] = Field([])


class FeedbackResult(BaseModel):
    model: str
    matched: int
    unknown: int
    unknown_ids: list[str] = Field(description="The first 100.")
    warnings: list[Notice] = []
