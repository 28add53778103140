"""One version in memory, ready to answer, with estimates of what a request will cost. It needs no database."""

import os
import time
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import IO, Any

import numpy as np
from pydantic import BaseModel

from svm_service.errors.codes import Errors
from svm_service.limits import Cancellation
from svm_service.model.inspection import effects_of, importance, project, top_terms
from svm_service.model.model import Model
from svm_service.schemas import Description, Effects, Facts, FeatureInfo, Importance, Plot, Review, Suspect, Term
from svm_service.schemas.options import Extras
from svm_service.scoring.one_row import OneRow, OneRowEncoder
from svm_service.scoring.row_reader import row_reader_for
from svm_service.svm.blend import Blend
from svm_service.svm.machine import KernelMachine
from svm_service.tables.archives import BYTES_PER_PART, further_parts
from svm_service.tasks.classification.sure import MAX_EXAMPLES

_SECONDS_PER_MULTIPLY = 1e-9
SECONDS_PER_BYTE = 1.5e-8  # to parse a byte of the body
SECONDS_PER_COPIED_BYTE = 2e-9
_SECONDS_PER_NUMBER = 3e-7  # to write a number into a reply
BYTES_PER_CELL = 4
_BLEND_MULTIPLIES = 4  # for each tree or vector
_EXPLAIN_FACTOR = 8  # times the work of answering
_COMPRESSED_MAGIC = (b"\x1f\x8b", b"PK", b"PAR1")
_COMPRESSION_RATIO = 20  # how many times its size a gzip, zip, xlsx or Parquet file is taken to hold
# Estimated memory for names, statistics and look-up tables.
_BYTES_PER_COLUMN = 2000
_BYTES_PER_TERM = 200
_MAX_LISTED = 100_000  # columns of a LIBSVM file


class RowCosts:
    def __init__(self, model: Model) -> None:
        encoder = model.encoder
        comparisons = model.machine.comparisons + len(model.machine.bias)
        terms = len(encoder.features) if encoder.is_sparse else encoder.width
        if isinstance(model.machine, Blend):
            terms = _BLEND_MULTIPLIES + model.machine.projection.shape[1] // 8  # it takes eight at once
        comparisons += MAX_EXAMPLES if "sure" in model.task.fields else 0
        classes = len(model.task.labels)
        self._bytes_per_row = BYTES_PER_CELL * len(encoder.features)
        self._listed_bytes = 20 * encoder.width
        self._answering = _SECONDS_PER_MULTIPLY * comparisons * terms
        self._probabilities = _SECONDS_PER_NUMBER * classes + _SECONDS_PER_MULTIPLY * classes**3
        # An explanation makes a sparse row dense.
        self._explaining = (
            _EXPLAIN_FACTOR * (self._answering + _SECONDS_PER_MULTIPLY * encoder.width)
            + _SECONDS_PER_NUMBER * encoder.most_listed
        )
        self._per_byte = SECONDS_PER_BYTE + _SECONDS_PER_MULTIPLY * sum(
            feature.work_per_byte(comparisons) for feature in encoder.features
        )

    def describing(self, with_importance: bool) -> float:
        """The estimated time to list its terms, and to explain some hundred rows."""
        return SECONDS_PER_BYTE * self._listed_bytes + with_importance * 300 * self._explaining

    def seconds(self, size: float, extras: Extras) -> float:
        """The estimated time to answer a body of `size` bytes."""
        per_row = self._answering + extras.needs_contributions * self._explaining
        per_row += self._probabilities if extras.probabilities or extras.top else 0.0
        return per_row * (1 + size / self._bytes_per_row) + self._per_byte * size


def uncompressed_size(file: IO[bytes]) -> int:
    """The file's size, or for a compressed format a guess at its size once decompressed."""
    file.seek(0)
    is_compressed = file.read(4).startswith(_COMPRESSED_MAGIC)
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return size * (_COMPRESSION_RATIO if is_compressed else 1) + BYTES_PER_PART * further_parts(file)


def copying_seconds(file: IO[bytes]) -> float:
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    return SECONDS_PER_COPIED_BYTE * size


def reading_seconds(file: IO[bytes]) -> float:
    return SECONDS_PER_BYTE * uncompressed_size(file)


class Served:
    def __init__(self, name: str, version: int, facts: Facts) -> None:
        self.name = name
        self.version = version
        self.is_demo = facts.source.is_demo
        self.shadow: int | None = None  # while this version is active: the one that answers its requests again
        self.used_at = time.monotonic()

    @property
    def identity(self) -> dict[str, Any]:
        return {"model": self.name, "version": self.version}


class ServedModel(Served):
    def __init__(self, name: str, version: int, model: Model) -> None:
        super().__init__(name, version, model.facts)
        self.model = model
        self.reader = row_reader_for(model)
        self.one_row = OneRow.of(model)
        self.one_row_encoder = OneRowEncoder.of(model)
        if isinstance(model.machine, Blend):  # loads its compiled loops now, and not while a request waits
            model.machine.explain(model.term_means[None], model.term_means, np.zeros(1, np.intp))
            model.machine.decide(model.term_means[None])
        encoder = model.encoder
        arrays = [model.machine, model.sample, model.trained_on, model.held_out_scores, model.task]
        self.size = sum(map(bytes_in, arrays)) + _BYTES_PER_COLUMN * (len(model.columns) + 10)
        self.size += _BYTES_PER_TERM * encoder.width
        self.costs = RowCosts(model)
        self._effects: dict[str, Effects] = {}

    @cached_property
    def importance(self) -> list[Importance]:
        return self.model.importance or importance(self.model)

    @property
    def describing_seconds(self) -> float:
        return self.costs.describing(with_importance="importance" not in vars(self))

    @cached_property
    def top_terms(self) -> dict[str, list[Term]] | None:
        return top_terms(self.model)

    def description(self, **state: Any) -> Description:
        """Without W. `state` are the fields that only the version's keeper knows, such as `active`."""
        model = self.model
        features = [
            FeatureInfo(name=name, type=feature.input_type)
            for feature in model.encoder.features
            for name in feature.inputs[:_MAX_LISTED]
        ]
        return Description(
            **self.identity,
            **dict(model.facts) | state,
            **model.outcome(),
            features=features,
            pairs=model.task.class_pairs,
            **model.task.operating_point,
            importance=self.importance,
            top_terms=self.top_terms,
        )

    def held_out_report(self) -> dict[str, Any]:
        if self.model.held_out is None:
            raise Errors.no_held_out_rows(
                f"Version {self.version} of {self.name!r} has no held-out rows. Send a labelled table to score it on."
            )
        return self.identity | self.model.held_out.model_dump()

    def review(self, limit: int, offset: int, with_ids: bool = True) -> Review:
        task = self.model.task
        if task.suspects is None:
            if not task.needs_target:
                raise Errors.no_labels(f"This model's task is {task.name}, so it was trained on no labels.")
            raise Errors.no_out_of_fold_scores(
                "This version kept no out-of-fold answers. Train it again, with calibrate=true and 20 rows or more."
            )
        kept = task.suspects
        items = [
            Suspect(
                row=kept.rows[k] + 1,
                place=kept.places[k] if kept.places else None,
                id=kept.ids[k] if kept.ids and with_ids else None,
                label=kept.labels[k],
                suggested=kept.suggested[k],
                confidence=kept.confidences[k],
            )
            for k in range(len(kept.labels))[offset : offset + limit]
        ]
        id_column = kept.id_column if with_ids else None
        return Review(**self.identity, items=items, total=len(kept.labels), checked=kept.checked, id_column=id_column)

    def effects(self, column: str, cancellation: Cancellation) -> Effects:
        if column not in self._effects:
            effects = Effects(**self.identity, **effects_of(self.model, column, cancellation))
            self._effects[effects.column] = effects
            return effects
        return self._effects[column]

    def plot(self, first: str | None, second: str | None) -> Plot:
        return Plot(**self.identity, **project(self.model, first, second))


def bytes_in(part: Any) -> int:
    if isinstance(part, list):
        return sum(map(bytes_in, part))
    if isinstance(part, BaseModel):
        return bytes_in([value for _, value in part if not isinstance(value, list)])
    if is_dataclass(part):
        # A kernel machine caches a copy of its vectors for computing distances.
        cached = [part.vectors] if isinstance(part, KernelMachine) else []
        return bytes_in([*(getattr(part, field.name) for field in fields(part)), *cached])
    return int(1.5 * part.data.nbytes if hasattr(part, "indptr") else getattr(part, "nbytes", 0))
