"""The reply of /preview."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from app.schemas.common import Notice, omitted_if_none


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
    complete: bool = Field(description="False if only the start of a long file was read.")
    options: dict[str, Any]
    task: str | None = None
    target: str | None
    classes: list[str]
    likely_targets: list[str]
    columns: list[ColumnPreview]
    warnings: list[Notice]
    error: Notice | None = omitted_if_none()  # the one of `warnings` for which /train would refuse the table
