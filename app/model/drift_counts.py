"""What is counted of the rows that a model is sent, to compare with its baseline."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from app.arrays import Floats
from app.columns.encoder import Failures, Rows
from app.model.baseline import MAX_COLUMNS, drift_inputs
from app.model.model import Model
from app.tasks.answerer import Answers

_MAX_COUNTED = 2000  # rows counted at once; more are sampled
_random = np.random.default_rng(0)


@dataclass(frozen=True)
class DriftCounts:
    bins: Floats  # the answered rows in each bin of the baseline
    rows: int = 0  # that were answered
    failed: int = 0  # rows that were not
    failed_by_column: Counter[str] = field(default_factory=Counter)  # a row may fail in several columns, or in none

    @classmethod
    def empty(cls, model: Model) -> Self:
        return cls(np.zeros(len(model.baseline.counts) if model.baseline else 0))

    @classmethod
    def of_answered(cls, model: Model, rows: Rows, answers: Answers) -> Self:
        assert model.baseline is not None
        outputs = model.answerer.drift_values(answers)
        total = len(rows)
        if total > _MAX_COUNTED:
            some = _random.choice(total, _MAX_COUNTED, replace=False)
            rows = rows.take(some)
            outputs = outputs[some]
        values = np.column_stack([drift_inputs(model.encoder, rows), outputs])
        return cls(model.baseline.count(values, 0) * (total / len(rows)), total)

    @classmethod
    def of_failed(cls, model: Model, failures: Failures) -> Self:
        named = Counter(name for columns in failures for name in columns)
        # Only the model's own columns, so that callers cannot make the record grow without end.
        by_column = Counter({name: named[name] for name in model.encoder.names[:MAX_COLUMNS] if name in named})
        return replace(cls.empty(model), failed=len(failures), failed_by_column=by_column)

    def __add__(self, other: Self) -> Self:
        by_column = self.failed_by_column + other.failed_by_column
        return type(self)(self.bins + other.bins, self.rows + other.rows, self.failed + other.failed, by_column)

    @property
    def total(self) -> int:
        return self.rows + self.failed
