"""Records that several kinds of reply share."""

from typing import Generic, TypeVar

from pydantic import BaseModel

Item = TypeVar("Item")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    limit: int
    offset: int


class Versioned(BaseModel):
    model: str
    version: int


class Outcome(BaseModel):
    """What a version does, and how well it does it on its held-out rows."""

    task: str | None = None
    metric: str | None = None
    metric_value: float | None = None
