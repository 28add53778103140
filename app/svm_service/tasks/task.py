"""A task as a model file stores it: what is predicted, and what training learned about that.

The record holds values and looks them up. Four parts do the work, each given the record: a `Target`, a `Trainer`,
an `Answerer` and a `Reporter`. `registry.py` lists them for each task.
"""

from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, model_validator

from svm_service.errors.warnings import unused_notice
from svm_service.schemas import Label, Notice
from svm_service.svm.arrays import Floats, Ints

MAX_REVIEWED = 2000


class Suspects(BaseModel):
    """The training rows whose targets look most wrong, worst first, without their cells."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    rows: Ints  # in the table, from 0
    labels: list[Label]
    suggested: list[Label]
    confidences: Floats
    checked: int

    @model_validator(mode="after")
    def _equally_long(self) -> Self:
        if not self.rows.shape == self.confidences.shape == (len(self.labels),) == (len(self.suggested),):
            raise ValueError("the suspect rows are cut")
        return self


class Task(BaseModel):
    """It is never changed: a step that learns something returns a copy."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str
    metric: str
    suspects: Suspects | None = None

    @property
    def file_format(self) -> int:
        """The oldest format of model file whose readers would answer rightly with it."""
        return 2

    @property
    def labels(self) -> list[str]:
        """The labels that its answers can have."""
        return []

    @property
    def has_one_label(self) -> bool:
        """Whether each answer is one of its labels."""
        return bool(self.labels)

    def joined_labels(self, labels: list[str]) -> str:
        """Several labels as one cell of a table."""
        return ";".join(labels)

    @property
    def positive_label(self) -> str | None:
        """The label that curves and thresholds are about."""
        return None

    def with_positive(self, label: str | None) -> Self:
        return self

    def why_not_positive(self, label: str) -> str | None:
        """The reason why `with_positive` ignores this label, if it does."""
        return f"the model's task is {self.name}"

    @property
    def operating_point(self) -> dict[str, Any]:
        """The fields of a model's description on where it draws its lines."""
        return {"positive": None, "threshold": None}

    def has_valid_shapes(self, outputs: int, width: int) -> bool:
        """Whether its arrays have the right shapes for so many outputs and terms. Uploaded files are checked by it."""
        return True


TaskT = TypeVar("TaskT", bound=Task)


class TaskPart(Generic[TaskT]):
    def __init__(self, task: TaskT) -> None:
        self.task = task


def unused_positive_notices(task: Task, label: str | None) -> list[Notice]:
    reason = None if label is None else task.why_not_positive(label)
    return [unused_notice(["positive"], reason)] if reason else []
