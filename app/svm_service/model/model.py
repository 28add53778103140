"""A trained model. It never changes, so any number of requests may share it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from svm_service.cells.names import IRIS_NAMES, match_names
from svm_service.features.encoder import Encoder, Rows
from svm_service.model.baseline import Baseline
from svm_service.schemas import Facts, Measured, Scores
from svm_service.schemas.models import Importance
from svm_service.schemas.operations import Role
from svm_service.schemas.options import Extras
from svm_service.svm.arrays import Floats, Hashes, Matrix, dense
from svm_service.svm.machine import Machine, rows_per_block
from svm_service.tasks.answers import Answers, Attribution, RowBlock
from svm_service.tasks.metrics import Results, subset
from svm_service.tasks.targets import Targets
from svm_service.tasks.task import Task

_BLOCK_CELLS = 2**20
_SPARSE_BLOCK_ROWS = 1024
_DOCUMENT_BLOCK_ROWS = 64
# A key that may only predict is told of a value if so many rows, and that share of all, have it.
_SHARED_BY = 10
_SHARED_BY_SHARE = 0.02
_OVERFLOWED = 1e150  # in a report, such a row counts as a vast error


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
    sample_targets: Targets
    trained_on: Hashes  # the sorted fingerprints of the training rows
    held_out_scores: Floats | None = None  # with two classes, rows x (score, class, group); -1 means no group
    baseline: Baseline | None = None  # None for a file of format 1
    retraining_options: dict[str, Any] | None = None  # what `like` starts from, if not `facts.given`

    # An export holds made-up rows in `sample`, and so keeps the importance that the real ones gave.
    has_stand_ins: bool = False
    importance: list[Importance] | None = None

    def block_rows(self, extras: Extras) -> int:
        """How many rows to answer at once, in bounded memory."""
        is_sparse = self.encoder.is_sparse and not extras.needs_contributions
        most = _SPARSE_BLOCK_ROWS if is_sparse else _BLOCK_CELLS // self.encoder.width
        if self.encoder.holds_documents:
            most = min(most, _DOCUMENT_BLOCK_ROWS)
        if extras.needs_contributions:
            most = min(most, _BLOCK_CELLS // self.machine.comparisons)
        return max(1, min(rows_per_block(self.machine), most))

    def decide(self, rows: Rows) -> RowBlock:
        X = self.encoder.encode(rows)
        return RowBlock(rows.values, X, self.machine.decide(X))

    def predict(self, rows: Rows, extras: Extras) -> Iterator[tuple[slice, Answers]]:
        """Every route's way from rows to answers: a block at a time, with the span of the rows that it is about.

        A row whose decision values overflow gets NaN in the score field.
        """
        step = self.block_rows(extras)
        for at in range(0, len(rows), step):
            span = slice(at, at + step)
            some = rows if len(rows) <= step else rows.take(span)
            with np.errstate(all="ignore"):
                block = self.decide(some)
                has_overflowed = ~np.isfinite(block.decisions.sum(axis=1))
                if any_overflowed := has_overflowed.any():
                    block.decisions[has_overflowed] = 0.0
                answers = self.task.answer(block, extras)
                if extras.needs_contributions:
                    explanation = self._explanation(some, block)
                    answers |= explanation if extras.explain else {}
                    answers |= self._reasons(explanation["contributions"], extras.reasons) if extras.reasons else {}
            if any_overflowed:
                answers[self.task.score_field][has_overflowed] = np.nan
            yield span, answers

    def _reasons(self, contributions: Floats, count: int) -> Answers:
        """The places of the inputs that pushed most, and their pushes. One that is not above 0 is no reason."""
        pushes = contributions * self.task.reason_sign
        places = np.argsort(-pushes, axis=1, kind="stable")[:, :count]
        return {"reasons": places, "_pushes": np.take_along_axis(pushes, places, axis=1)}

    def _explanation(self, rows: Rows, block: RowBlock) -> Answers:
        X = dense(block.X)
        answers = self._explained(rows, X, self.task.explain(self.machine, X, block.decisions, self.term_means))
        if "explained_label" in answers:
            answers["others"] = np.fromiter(([] for _ in X), object, len(X))
        for some, attribution in self.task.explain_further(self.machine, X, block.decisions, self.term_means):
            further = self._explained(rows.take(some), X[some], attribution)
            for place, row in enumerate(some):
                answers["others"][row].append(subset(further, slice(place, place + 1)))
        return answers

    def _explained(self, rows: Rows, X: Floats, attribution: Attribution) -> Answers:
        base, by_term, against, about = attribution
        answers: Answers = {"base": base, "contributions": np.add.reduceat(by_term, self.encoder.input_starts, axis=1)}
        answers |= {f"explained_{name}": values for name, values in (about or {}).items()}
        if against is not None:
            answers["against"] = against
        if self.encoder.has_vocabulary:
            # Measure each term's contribution from 0, not from its mean, so that absent words add nothing.
            from_zero = by_term * np.divide(X, X - self.term_means, out=np.ones_like(X), where=self.term_means != X)
            answers["words"] = np.array([self._words(rows, row, terms) for row, terms in enumerate(from_zero)])
        return answers

    def _words(self, rows: Rows, row: int, terms: Floats) -> dict[str, dict[str, float]]:
        features = self.encoder.features
        return {
            features[k].name: features[k].details(cells[row], terms[self.encoder.starts[k] :])
            for k, cells in rows.cells_by_feature.items()
        }

    def results(self, rows: Rows, y: Targets, with_confidence: bool = False) -> Iterator[Results]:
        """The answers beside their true targets, a block of rows at a time."""
        extras = self.task.report_extras
        for span, answers in self.predict(rows, replace(extras, confidence=True) if with_confidence else extras):
            np.nan_to_num(answers[self.task.score_field], copy=False, nan=_OVERFLOWED)
            yield self.task.results(answers, y[span])

    def outcome(self) -> dict[str, Any]:
        """The task, the metric's name, and its value on the held-out rows."""
        value = self.held_out and self.held_out.metric_value
        return {"task": self.task.name, "metric": self.task.metric, "metric_value": value}

    def summary(self) -> dict[str, Any]:
        """What the lists of versions show, so that they need no model file."""
        accuracy = self.held_out.accuracy if isinstance(self.held_out, Scores) else None
        threshold = self.task.operating_point["threshold"]
        return self.outcome() | self.facts.summary() | {"accuracy": accuracy, "threshold": threshold}

    def row_schema(self, role: Role) -> dict[str, Any]:
        """The JSON Schema of one row, with a typical row as its example, and as much more as that role may see."""
        schema: dict[str, Any] = {"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "object"}
        if role == "predict":
            least_share = max(_SHARED_BY / self.facts.rows.train, _SHARED_BY_SHARE)
            return schema | self.encoder.row_schema(self.term_means >= least_share * (1 - 1e-9))
        schema |= self.encoder.row_schema(None)
        is_real = role != "read" and not self.has_stand_ins
        return schema | {
            "sample_row": self.encoder.decode(dense(self.sample[:1])[0]) if is_real else schema["examples"][0]
        }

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
        """Whether it was trained on four unnamed number columns, which callers may then send under the iris names."""
        features = self.encoder.features
        is_like_iris = self.encoder.holds_numbers and len(features) == len(IRIS_NAMES)
        return is_like_iris and all(feature.name == f"x{feature.position + 1}" for feature in features)
