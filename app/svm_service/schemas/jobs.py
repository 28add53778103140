"""A training job, and the preview of one."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from svm_service.errors.warnings import About, Notice, omitted_if_none
from svm_service.schemas.common import Outcome

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running")


class ColumnPreview(BaseModel):
    name: str
    position: int
    type: str
    role: Literal["feature", "label", "dropped"]
    reason: str | None
    reason_code: str | None = None
    gaps: int
    distinct: int
    examples: list[str]


class Preview(BaseModel):
    rows: int
    complete: bool = Field(description="False if a long table was judged by an even sample of its rows.")
    options: dict[str, Any]
    task: str | None = None
    target: str | None
    classes: list[str]
    positive: str | None = Field(None, description="Of two classes: the one that thresholds and directions are about.")
    likely_targets: list[str]
    columns: list[ColumnPreview]
    warnings: list[Notice]
    error: Notice | None = omitted_if_none()  # the one of `warnings` for which /train would refuse the table


class JobProgress(BaseModel):
    stage: str
    fraction: float


class JobError(About):
    code: str
    detail: str


class Comparison(BaseModel):
    """What `activate` compared, or why it could not."""

    promoted: bool
    detail: str
    active_version: int | None = None
    rows: int = 0
    new_accuracy: float | None = None
    active_accuracy: float | None = None
    metric: str | None = None
    new_value: float | None = None
    active_value: float | None = None
    beyond_chance: bool | None = Field(None, description="Whether chance is unlikely to explain the difference.")
    reasons: list[str] = Field([], description="Signs that the table is broken.")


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
    choices: list[str] | None = omitted_if_none()
    waiting_for: str | None = omitted_if_none()
