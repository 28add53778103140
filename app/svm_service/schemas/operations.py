"""A service in use: drift, feedback and the shadow; keys, aliases and the history of changes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from svm_service.errors.warnings import Notice, omitted_if_none
from svm_service.schemas.common import Versioned

Role = Literal["predict", "read", "write", "admin"]
Action = Literal[
    "train", "import", "threshold", "promote", "delete", "alias", "unalias", "cancel", "create_key", "revoke_key"
]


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


class Labelled(BaseModel):
    version: int
    total: int = Field(description="Its predictions that have had feedback.")


class FeedbackCounts(BaseModel):
    model: str
    versions: list[Labelled] = Field(description="Those with any feedback, oldest first.")


class Side(BaseModel):
    """One of two versions, on the same labelled predictions."""

    version: int
    metric_value: float | None = None
    accuracy: float | None = None


class Shadowing(BaseModel):
    """The version with the alias `shadow`, beside the active one."""

    model: str
    active: Side
    shadow: Side
    rows: int = Field(description="Live rows that both answered.")
    failed: int = Field(description="Further rows that the shadow could not answer.")
    agreement: float | None = Field(description="The share of `rows` with the same label, or a value near enough.")
    mean_difference: float | None = Field(description="Regression: the mean distance between the two values.")
    labelled: int = Field(description="Predictions of both versions that have had feedback.")
    metric: str
    beyond_chance: bool | None = Field(None, description="Whether the two differ by over two standard errors.")
    detail: str


class Key(BaseModel):
    name: str
    role: Role
    models: list[str]
    paths: list[str]
    created_at: datetime


class NewKey(Key):
    key: str = Field(description="The secret. No later reply holds it.")


class Alias(Versioned):
    alias: str
    warnings: list[Notice] = Field([])


class Change(BaseModel):
    at: datetime
    actor: str = Field(description="The name of the key.")
    action: Action
    model: str | None
    version: int | None
    note: str | None
    detail: str = Field(description="The change, in a sentence.")
    alias: str | None = omitted_if_none()
