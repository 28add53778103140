"""A training job."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.schemas.common import About, Notice, Outcome, omitted_if_none

JobStatus = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobStatus, ...] = ("queued", "running")


class JobProgress(BaseModel):
    stage: str
    fraction: float


class JobError(About):
    code: str
    detail: str


class Comparison(BaseModel):
    """What activate=if_safe or if_better compared, or why it could not."""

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
    reasons: list[str] = Field([], description="Signs that the table is broken. With if_safe, each prevents promotion.")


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
