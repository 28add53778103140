"""A task as a model file stores it: what is predicted, and what training learned about that.

The record holds values and looks them up. Four parts do the work, each given the record: a `Target`, a `Trainer`,
an `Answerer` and a `Reporter`. `registry.py` lists them for each task.
"""

from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from app.codes.unused_options import unused_notice
from app.schemas import Notice


class Task(BaseModel):
    """It is never changed: a step that learns something returns a copy."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    name: str
    metric: str

    @property
    def file_format(self) -> int:
        """The oldest format of model file whose readers would answer rightly with it."""
        return 2

    @property
    def labels(self) -> list[str]:
        """The labels that its answers can have."""
        return []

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
        """The fields `positive` and `threshold` of a model's description."""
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
