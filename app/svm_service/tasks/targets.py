"""What the tasks share in reading targets: rows that have none, a totals row, and targets that look wrong."""

import math
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from svm_service.errors import counted, in_sentence
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.schemas import Label, Notice
from svm_service.svm.arrays import Flags, Floats, Ints

MAX_REVIEWED = 2000
# The first axis is the rows. A task may give each row one number or several. NaN means that a row has no target.
Targets = Floats


class Suspects(BaseModel):
    """The training rows whose targets look most wrong, worst first. Of their other cells, only an id is kept."""

    model_config = ConfigDict(arbitrary_types_allowed=True)

    rows: Ints  # in the table, from 0
    labels: list[Label]
    suggested: list[Label]
    confidences: Floats
    checked: int
    places: list[str] = []  # as messages name them, such as "Line 12"
    id_column: str | None = None
    ids: list[str] = []

    @model_validator(mode="after")
    def _equally_long(self) -> Self:
        if not self.rows.shape == self.confidences.shape == (len(self.labels),) == (len(self.suggested),):
            raise ValueError("the suspect rows are cut")
        if not {len(self.places), len(self.ids)} <= {0, len(self.labels)}:
            raise ValueError("the suspect rows' places or ids are cut")
        return self


def no_targets(rows: int) -> Targets:
    """Placeholder targets, all -1 for unknown, for a table that has no target column and needs none."""
    return np.full(rows, -1.0)


def training_skip_notices(target: Column, is_skipped: Flags) -> list[Notice]:
    return skip_notices(int(is_skipped.sum()), target.batch.location(int(is_skipped.argmax())), target.name)


def skip_notices(count: int, first_location: str, target: str) -> list[Notice]:
    message = f"Skipped {counted(count, 'row')} with no label in {target!r}, from {in_sentence(first_location)}."
    return [Warnings.rows_skipped(message, columns=[target])] if count else []


def totals_row(values: Floats) -> int | None:
    """The index of the first or the last value if it is the sum of all the others, and else None."""
    known = np.flatnonzero(~np.isnan(values))
    total = np.nansum(values)
    if not total or np.count_nonzero(values[known]) < 10 or abs(total) < 6 * np.median(np.abs(values[known])):
        return None
    return next((int(row) for row in known[[-1, 0]] if math.isclose(2 * values[row], total, rel_tol=1e-5)), None)


def totals_notice(location: str, name: str, value: float) -> Notice:
    message = f"{location}: {name!r} is {value:,.10g}, the sum of all other rows, so that row was skipped."
    return Warnings.totals_skipped(message, columns=[name])
