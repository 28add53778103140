"""The replies of /models/{name}/review."""

from pydantic import BaseModel, Field

from app.schemas.common import Notice, Versioned

Label = str | float | list[str]


class Suspect(BaseModel):
    row: int = Field(description="From 1, among the training file's rows of data.")
    label: Label
    suggested: Label
    confidence: float = Field(
        description="The chance of `suggested` against `label`. For a quantity, the share of errors that are smaller."
    )


class Review(Versioned):
    items: list[Suspect]
    total: int
    checked: int = Field(description="How many training rows were looked at.")


class Pick(BaseModel):
    row: int = Field(description="From 1, among the file's rows of data.")


class Picks(Versioned):
    items: list[Pick]
    checked: int = Field(description="How many of the file's rows could be scored.")
    warnings: list[Notice]
