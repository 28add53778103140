"""Keys, aliases and the history of changes."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.schemas.common import Notice, Versioned, omitted_if_none

Role = Literal["predict", "read", "write", "admin"]
Action = Literal[
    "train", "import", "threshold", "promote", "delete", "alias", "unalias", "cancel", "create_key", "revoke_key"
]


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
