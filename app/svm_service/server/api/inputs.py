"""What requests carry."""

import re
import time
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from svm_service.schemas import Role
from svm_service.schemas.options import (
    NAME_PATTERN,
    VERSION_HELP,
    AliasRef,
    Goal,
    ModelChoice,
    Note,
    ReadOptions,
    SegmentOptions,
    TrainOptions,
    VersionChoice,
)
from svm_service.server.callers import ALL_MODELS, ANONYMOUS, SERVICE, SETTINGS_ADMIN, SETTINGS_READER
from svm_service.tasks.targets import MAX_REVIEWED

MAX_PICKED = 2000
NoteField = Annotated[Note | None, Field(description="Free text, kept in the history.")]
Seconds = Annotated[
    float, Field(ge=0, le=86_400, allow_inf_nan=False, description="Seconds to wait for the job's end.")
]
Scalar = float | str | bool | None
Cell = Scalar | list[str | float]  # a list is for a column of tags


class AccuracyOptions(ModelChoice, SegmentOptions):
    pass


class AccuracyChoice(ModelChoice):
    on: Literal["held_out", "feedback"] = Field("held_out", description="Which rows to score.")
    hours: float | None = Field(None, gt=0, le=100_000, description="Feedback: only predictions this recent.")
    since: datetime | None = Field(None, description="Feedback: only predictions from this time on; UTC if no zone.")
    until: datetime | None = Field(None, description="Feedback: only predictions before this time.")
    positive: str | None = Field(None, description="Feedback: the label that the report is about.")

    @model_validator(mode="after")
    def _period_needs_feedback(self) -> Self:
        if self.on != "feedback" and (self.hours or self.since or self.until or self.positive):
            raise ValueError("hours, since, until and positive need on=feedback")
        return self

    @property
    def period(self) -> tuple[float, float]:
        """In seconds since 1970."""
        now = time.time()
        since = max(_seconds(self.since, 0), now - 3600 * self.hours if self.hours else 0)
        return since, _seconds(self.until, 2 * now)


def _seconds(moment: datetime | None, otherwise: float) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else otherwise


class DriftOptions(ReadOptions):
    version: VersionChoice | None = Field(None, description=VERSION_HELP)


class PickOptions(DriftOptions):
    limit: int = Field(100, ge=1, le=MAX_PICKED, description="How many rows to pick.")


class ReviewChoice(BaseModel):
    version: VersionChoice | None = None
    limit: int = Field(MAX_REVIEWED, ge=1, lt=2**31)
    offset: int = Field(0, ge=0, lt=2**31)


class ImportOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    activate: Literal["unless_broken", "always", "never"] | bool = Field(
        "unless_broken", description="Whether it starts to serve."
    )
    weights: bool = Field(True, description="Whether the reply includes W and its companions.")
    note: NoteField = None


class FeedbackItem(BaseModel):
    id: str | int
    label: Scalar = None
    labels: list[str | float] | str | None = Field(None, description="In place of `label`, for task=multilabel.")
    value: float | None = Field(None, description="In place of `label`, for regression.")


class Feedback(BaseModel):
    items: list[FeedbackItem] = Field(min_length=1)


class TrainRequest(TrainOptions):
    wait: Seconds = 0


class Paging(BaseModel):
    limit: int = Field(100, ge=1, le=1000)
    offset: int = Field(0, ge=0, lt=2**31)


class Promotion(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    version: Annotated[int, Field(ge=1)] | AliasRef = Field(examples=[1])
    note: NoteField = None


class KeyRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(pattern=NAME_PATTERN, description="What the history calls its holder.")
    role: Role
    models: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9_.*-]{1,64}$")]] = Field(
        [ALL_MODELS], min_length=1, max_length=99, description="Names, in which * stands for any text."
    )
    paths: list[Annotated[str, Field(max_length=1024, pattern=r"^(\*|[^*?\[\x00]+(/\*)?)$")]] = Field(
        [], max_length=99, description="Folders below SVM_SOURCE_URL that it may train on, or * for all."
    )
    note: NoteField = None

    @field_validator("name")
    @classmethod
    def _not_reserved(cls, name: str) -> str:
        actors = [caller.name for caller in (ANONYMOUS, SERVICE, SETTINGS_ADMIN, SETTINGS_READER)]
        if name.lower() in (*map(str.lower, actors), "unknown"):
            raise ValueError("the history keeps this name for another actor")
        return name

    @field_validator("models", "paths", mode="before")
    @classmethod
    def _as_list(cls, models: Any) -> Any:
        return re.split(r"\s*,\s*", models.strip()) if isinstance(models, str) else models

    @model_validator(mode="after")
    def _admin_has_all(self) -> Self:
        if self.role == "admin" and ALL_MODELS not in self.models:
            raise ValueError("an admin key is for all models; for some of them, give the role write")
        return self


class HistoryFilter(Paging):
    model_config = ConfigDict(extra="forbid")

    model: Annotated[str, Field(pattern=NAME_PATTERN)] | None = None
    version: int | None = Field(None, ge=1, lt=2**31)


class ThresholdChange(Goal):
    version: VersionChoice | None = None
    activate: Literal["always", "never"] | bool = Field(
        "always", description="Whether the new version starts to serve."
    )
    note: NoteField = None

    @model_validator(mode="after")
    def _has_a_goal(self) -> Self:
        if not (self.goals or self.sure_precision):
            raise ValueError("give one of threshold, min_recall and min_precision, or sure_precision")
        return self


class IrisFeatures(BaseModel):
    """One flower, in centimetres. Another model takes its own columns: see /models/{name}/schema."""

    sepal_length: float = Field(examples=[5.1])
    sepal_width: float = Field(examples=[3.5])
    petal_length: float = Field(examples=[1.4])
    petal_width: float = Field(examples=[0.2])


class Vector(BaseModel):
    """One row, in the order of the model's features."""

    features: list[Cell]


class Batch(BaseModel):
    instances: list[dict[str, Cell] | list[Cell]] = Field(min_length=1)
    ids: list[str | int | None] | None = Field(None, description="One for each row, for feedback.")


class Tensor(BaseModel):
    name: str
    shape: list[Annotated[int, Field(ge=0, lt=2**31)]] = Field(min_length=1, max_length=2)
    datatype: str
    parameters: dict[str, Any] | None = None
    data: Any = None


class WantedOutput(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None


class InferenceRequest(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[Tensor] = Field(min_length=1)
    outputs: list[WantedOutput] | None = None
