"""One version in memory, ready to answer. It needs no database."""

import time
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from app.codes.errors import Errors
from app.model import plot, weights
from app.model.effects import effects_of
from app.model.model import Model
from app.schemas import Effects, Importance, Plot, Review, Suspect, Term
from app.scoring.numbered_columns import row_reader_for
from app.scoring.one_row import OneRow
from app.services.costs import RowCosts
from app.svm.machine import KernelMachine
from app.tasks.registry import target_of

# Estimated memory for names, statistics and look-up tables.
_BYTES_PER_COLUMN = 2000
_BYTES_PER_TERM = 200


class ServedModel:
    def __init__(self, name: str, version: int, model: Model) -> None:
        self.name = name
        self.version = version
        self.model = model
        self.reader = row_reader_for(model)
        self.one_row = OneRow.of(model)
        self.shadow: int | None = None  # while this version is active: the one that answers its requests again
        self.used_at = time.monotonic()
        encoder = model.encoder
        arrays = [model.machine, model.sample, model.trained_on, model.held_out_scores, model.task]
        self.size = sum(map(_bytes_in, arrays)) + _BYTES_PER_COLUMN * (len(model.columns) + 10)
        self.size += _BYTES_PER_TERM * encoder.width
        self.costs = RowCosts(model)

    @property
    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "version": self.version}

    @cached_property
    def importance(self) -> list[Importance]:
        return weights.importance(self.model)

    @cached_property
    def top_terms(self) -> dict[str, list[Term]] | None:
        return weights.top_terms(self.model)

    def held_out_report(self) -> dict[str, Any]:
        if self.model.held_out is None:
            raise Errors.no_held_out_rows(
                f"Version {self.version} of {self.name!r} has no held-out rows. POST a labelled table to /accuracy."
            )
        return self.identity | self.model.held_out.model_dump()

    def review(self, limit: int, offset: int) -> Review:
        task = self.model.task
        if task.suspects is None:
            if not target_of(task).is_required:
                raise Errors.no_labels(f"This model's task is {task.name}, so it was trained on no labels.")
            raise Errors.no_out_of_fold_scores(
                "This version kept no out-of-fold answers. Train it again, with calibrate=true and 20 rows or more."
            )
        kept = task.suspects
        rows = zip(kept.rows.tolist(), kept.labels, kept.suggested, kept.confidences.tolist(), strict=True)
        items = [
            Suspect(row=row + 1, label=label, suggested=suggested, confidence=confidence)
            for row, label, suggested, confidence in list(rows)[offset : offset + limit]
        ]
        return Review(**self.identity, items=items, total=len(kept.labels), checked=kept.checked)

    def effects(self, column: str) -> Effects:
        return Effects(**self.identity, **effects_of(self.model, column))

    def plot(self, first: str | None, second: str | None) -> Plot:
        return Plot(**self.identity, **plot.project(self.model, first, second))


def _bytes_in(part: Any) -> int:
    if isinstance(part, list):
        return sum(map(_bytes_in, part))
    if isinstance(part, BaseModel):
        return _bytes_in([value for _, value in part if not isinstance(value, list)])
    if is_dataclass(part):
        # A kernel machine caches a copy of its vectors for computing distances.
        cached = [part.vectors] if isinstance(part, KernelMachine) else []
        return _bytes_in([*(getattr(part, field.name) for field in fields(part)), *cached])
    return int(1.5 * part.data.nbytes if hasattr(part, "indptr") else getattr(part, "nbytes", 0))
