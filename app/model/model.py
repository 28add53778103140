"""A trained model. It never changes, so any number of requests may share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from app.model.baseline import Baseline
from app.model.encoder import Encoder, Rows
from app.model.machine import Machine, rows_per_block
from app.model.matrix import Floats, Hashes, Matrix, dense
from app.model.metrics import Evidence, Tally
from app.model.names import IRIS_NAMES, match_names
from app.model.tasks.task import Answers, Asked, Decided, Task
from app.schemas import Facts, Measured

_BLOCK_CELLS = 2**20
_SPARSE_BLOCK_ROWS = 1024


@dataclass(frozen=True)
class Model:
    facts: Facts
    held_out: Measured | None
    encoder: Encoder
    machine: Machine
    task: Task
    columns: list[str]  # every column of the training file
    term_means: Floats  # of the encoded training rows
    term_deviations: Floats
    sample: Matrix  # some encoded training rows, for plots and importance
    sample_targets: Floats
    trained_on: Hashes  # the sorted fingerprints of the training rows
    held_out_scores: Floats | None = None  # with two classes, rows of a score, a class and a group
    baseline: Baseline | None = None  # None for a file of format 1

    def block_rows(self, asked: Asked) -> int:
        """How many rows to answer at once, in bounded memory."""
        is_sparse = self.encoder.is_sparse and not asked.explain
        most = _SPARSE_BLOCK_ROWS if is_sparse else _BLOCK_CELLS // self.encoder.width
        if asked.explain:
            most = min(most, _BLOCK_CELLS // self.support_vectors)
        return max(1, min(rows_per_block(self.machine), most))

    @cached_property
    def support_vectors(self) -> int:
        """How many a row is compared with; 1 for a linear model."""
        return max(1, len(getattr(self.machine, "coefficients", ())))

    def decide(self, rows: Rows) -> Decided:
        X = self.encoder.encode(rows)
        return Decided(rows.values, X, self.machine.decide(X))

    def answer(self, rows: Rows, asked: Asked) -> Answers:
        """One block of rows. A row that is too large to score gets NaN in place of its figures."""
        with np.errstate(all="ignore"):
            decided = self.decide(rows)
            is_lost = ~np.isfinite(decided.decisions.sum(axis=1))
            if has_lost := is_lost.any():
                decided.decisions[is_lost] = 0.0
            answers = self.task.answer(decided, asked)
            if asked.explain:
                answers |= self._explanation(rows, decided)
        if has_lost:
            answers[self.task.outputs[-1]] = np.where(is_lost, np.nan, answers[self.task.outputs[-1]])
        return answers

    def answer_in_blocks(self, rows: Rows, asked: Asked) -> Iterator[tuple[slice, Answers]]:
        step = self.block_rows(asked)
        for at in range(0, len(rows), step):
            some = slice(at, at + step)
            yield some, self.answer(rows if len(rows) <= step else rows.take(some), asked)

    def _explanation(self, rows: Rows, decided: Decided) -> Answers:
        X = dense(decided.X)
        base, by_term, against = self.task.explain(self.machine, X, decided.decisions, self.term_means)
        answers: Answers = {"base": base, "contributions": np.add.reduceat(by_term, self.encoder.input_starts, axis=1)}
        if against is not None:
            answers["against"] = against
        if self.encoder.has_text:
            # What a term adds by being there, not by differing from the average row.
            with_value = by_term * np.divide(X, X - self.term_means, out=np.ones_like(X), where=self.term_means != X)
            answers["words"] = np.array([self._words(rows, row, terms) for row, terms in enumerate(with_value)])
        return answers

    def _words(self, rows: Rows, row: int, terms: Floats) -> dict[str, dict[str, float]]:
        features = self.encoder.features
        return {
            features[k].name: features[k].details(cells[row], terms[self.encoder.starts[k] :])
            for k, cells in rows.kept.items()
        }

    def evidence(self, rows: Rows, y: Floats) -> Iterator[Evidence]:
        step = self.block_rows(Asked())
        for at in range(0, len(rows), step):
            some = slice(at, at + step)
            with np.errstate(all="ignore"):
                decided = self.decide(rows.take(some))
                np.nan_to_num(decided.decisions, copy=False, posinf=1e150, neginf=-1e150)
                yield self.task.evidence(decided, y[some])

    def outcome(self) -> dict[str, Any]:
        value = self.held_out and self.held_out.metric_value
        return {"task": self.task.name, "metric": self.task.metric, "metric_value": value}

    def summary(self) -> dict[str, Any]:
        """What the lists of versions show, so that they need no model file."""
        facts = self.facts
        return self.outcome() | {
            "kernel": facts.options["kernel"],
            "C": facts.options["C"],
            "target": facts.target,
            "train_rows": facts.rows.train,
            "accuracy": getattr(self.held_out, "accuracy", None),
            "threshold": getattr(self.task, "threshold", None),
            "source": facts.source.model_dump(),
        }

    def new_tally(self) -> Tally:
        return Tally(self.task.totals)

    def locate(self, names: Sequence[str]) -> list[int | None]:
        """For each training column, its place among the names that a caller sent."""
        places = match_names(self.columns, names)
        positions = [feature.position for feature in self.encoder.features]
        if self._takes_iris_names and all(places[position] is None for position in positions):
            for position, place in zip(positions, match_names(IRIS_NAMES, names), strict=True):
                places[position] = place
        return places

    @property
    def _takes_iris_names(self) -> bool:
        features = self.encoder.features
        is_like_iris = self.encoder.all_numbers and len(features) == len(IRIS_NAMES)
        return is_like_iris and all(feature.name == f"x{feature.position + 1}" for feature in features)

    def row_schema(self) -> dict[str, Any]:
        """The JSON Schema of one row, with a typical row as its example, and a training row as `sample_row`."""
        schema: dict[str, Any] = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
        schema["sample_row"] = self._sample_row()
        if self.encoder.takes_vectors:
            details, typical = self.encoder.features[0].json_schema()
            return schema | {"patternProperties": {r"^x\d+$": details}, "examples": [{self.encoder.inputs[0]: typical}]}
        properties = {}
        example = {}
        for feature in self.encoder.features:
            details, example[feature.name] = feature.json_schema()
            properties[feature.name] = details | ({"type": [details["type"], "null"]} if feature.has_gaps else {})
        return schema | {"properties": properties, "required": self.encoder.names, "examples": [example]}

    def _sample_row(self) -> dict[str, Any]:
        encoder = self.encoder
        terms = dense(self.sample[:1])[0]
        if encoder.takes_vectors:
            values = terms * encoder.units[1]
            return {encoder.inputs[k]: float(f"{values[k]:.9g}") for k in np.flatnonzero(terms)[:200].tolist() or [0]}
        parts = np.split(terms, encoder.starts[1:])
        return {feature.name: feature.decode(own) for feature, own in zip(encoder.features, parts, strict=True)}
