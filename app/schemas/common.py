"""Records that several kinds of reply share."""

from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

Item = TypeVar("Item")


def omitted_if_none() -> Any:
    return Field(default=None, exclude_if=lambda value: value is None)


class About(BaseModel):
    """What a warning or an error is about, so that no program has to read its sentence."""

    columns: list[str] = Field(default_factory=list, exclude_if=lambda value: not value, description="At most 100.")
    options: dict[str, str | None] = Field(
        default_factory=dict,
        exclude_if=lambda value: not value,
        description="Each with the value to try, if one is advised.",
    )


class Notice(About):
    """Something that was guessed, dropped or filled in, or that weakens a score."""

    code: str
    message: str
    share: float | None = omitted_if_none()  # duplicate_rows: of the held-out rows, beyond what chance explains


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
