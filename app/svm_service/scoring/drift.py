"""Comparing recent counts with a model's baseline, and saying in words what moved.

The distance is the population stability index, less what chance alone adds to it at these numbers of rows.
"""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from svm_service.errors import quoted
from svm_service.features.encoder import Failures, Rows
from svm_service.features.feature import Feature
from svm_service.model.baseline import (
    FIRST_BIN,
    MAX_COLUMNS,
    MISSING_BIN,
    UNSEEN_BIN,
    Baseline,
    drift_inputs,
)
from svm_service.model.model import Model
from svm_service.schemas import Shift
from svm_service.svm.arrays import Floats
from svm_service.tasks.answers import Answers

_MAX_COUNTED = 2000  # rows counted at once; more are sampled
_random = np.random.default_rng(0)
MIN_ROWS = 100
_BROKEN = 0.05  # the share of failed rows from which the feed counts as drifted
_MOVED = 0.1
_SURE = 4.0  # standard deviations, so that many columns seldom raise a false alarm between them
_POOLED_BELOW = 0.01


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
        outputs = model.task.drift_values(answers)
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


class Wording(NamedTuple):
    column: str
    names: list[str]  # of its values, if they are codes
    noun: str = "values"
    unseen: str = "unseen values"


def wordings_of(feature: Feature) -> list[Wording]:
    return [Wording(feature.name, names, feature.drift_noun, feature.unseen_noun) for names in feature.drift_parts]


def compare(model: Model, counts: DriftCounts) -> dict[str, Any]:
    """The fields of a drift report."""
    report: dict[str, Any] = {
        "rows": counts.rows,
        "failed": counts.failed,
        "drifted": False,
        "columns": [],
        "predictions": None,
    }
    if model.baseline is None:
        detail = "This version was trained by a release that kept no drift baseline. Train it again to watch it."
        return report | {"status": "no_baseline", "detail": detail}
    if counts.total:
        *columns, report["predictions"] = _shifts(model, model.baseline, counts)
        columns = [_with_failures(shift, counts) for shift in columns]
        report["columns"] = sorted(
            columns, key=lambda shift: (not shift.drifted, -shift.failed * shift.drifted, -shift.distance)
        )
    is_broken = _is_broken(counts.failed, counts)
    if counts.rows < MIN_ROWS and not is_broken:
        detail = f"Too few rows to judge: {counts.rows:,} of {MIN_ROWS} needed."
        return report | {"status": "too_few_rows", "detail": detail}
    moved = [shift.detail for shift in [*report["columns"], report["predictions"]] if shift.drifted]
    if is_broken:
        moved.insert(0, f"{counts.failed:,} of {counts.total:,} rows could not be scored.")
    detail = " ".join(moved[:5]) or "Nothing has moved from training."
    if len(model.encoder.features) > MAX_COLUMNS:
        detail += f" Only the first {MAX_COLUMNS:,} columns are watched."
    return report | {"status": "drifted" if moved else "steady", "drifted": bool(moved), "detail": detail}


def _is_broken(failed: int, counts: DriftCounts) -> bool:
    return counts.total >= MIN_ROWS and failed >= _BROKEN * counts.total


def _with_failures(shift: Shift, counts: DriftCounts) -> Shift:
    shift.failed = counts.failed_by_column[shift.name]
    if _is_broken(shift.failed, counts):
        shift.drifted = True
        shift.detail = f"{quoted([shift.name])}: missing or unreadable in {shift.failed / counts.total:.0%} of rows."
    return shift


def _shifts(model: Model, baseline: Baseline, counts: DriftCounts) -> list[Shift]:
    """Of each watched column, and last of the predictions."""
    features = model.encoder.features[:MAX_COLUMNS]
    wordings = list(map(wordings_of, features))
    wordings.append([Wording("predictions", names) for names in model.task.drift_parts])
    before = np.split(baseline.counts, baseline.starts[1:])
    now = np.split(counts.bins, baseline.starts[1:])
    histograms = zip(baseline.edges, before, now, strict=True)
    return [_largest([_shift(wording, *next(histograms)) for wording in parts]) for parts in wordings]


def _largest(shifts: list[Shift]) -> Shift:
    """Of the shifts of one feature's parts. Its missing values and unseen values are counted in the first."""
    largest = max(shifts, key=lambda shift: (shift.drifted, shift.distance))
    largest.gaps = shifts[0].gaps
    largest.unseen = shifts[0].unseen
    return largest


def _shift(wording: Wording, edges: Floats, before: Floats, now: Floats) -> Shift:
    name = wording.column
    if not (before.sum() and now.sum()):
        return Shift(name=name, distance=0.0, drifted=False, detail=f"{quoted([name])} has nothing to compare with.")
    rows = now.sum()
    chance = 1 / rows + 1 / before.sum()
    before = before / before.sum()
    now = now / rows
    is_rare = (np.maximum(before, now / 5) < _POOLED_BELOW) & (np.arange(len(now)) >= FIRST_BIN) & bool(wording.names)
    p, q = (np.append(shares[~is_rare], shares[is_rare].sum()) for shares in (now, before))
    floor = chance / 2 + 1e-4
    index = float((p - q) @ np.log((p + floor) / (q + floor)))
    freedom = max(int(np.count_nonzero(p + q)) - 1, 1)
    # The chi-squared quantile, by Wilson and Hilferty.
    by_chance = chance * freedom * (1 - 2 / (9 * freedom) + _SURE * math.sqrt(2 / (9 * freedom))) ** 3
    distance = max(index - chance * freedom, 0.0)
    return Shift(
        name=name,
        distance=distance,
        drifted=bool(round(rows) >= MIN_ROWS and distance > _MOVED and index > by_chance),
        detail=f"{quoted([name])}: {largest_move(wording, edges, before, now)}.",
        gaps=float(now[MISSING_BIN]),
        unseen=float(now[UNSEEN_BIN]),
    )


def largest_move(wording: Wording, edges: Floats, before: Floats, now: Floats) -> str:
    _, names, noun, unseen = wording
    moves = [("missing values", before[MISSING_BIN], now[MISSING_BIN]), (unseen, before[UNSEEN_BIN], now[UNSEEN_BIN])]
    if names:
        # On a tie, the value that rose says more than the one that made room for it.
        # A bin with no name only holds the other rows.
        code = int((np.abs(now - before + 1e-9)[FIRST_BIN:] * list(map(bool, names))).argmax())
        moves.append((quoted([names[code]]), before[FIRST_BIN + code], now[FIRST_BIN + code]))
    else:
        below = [np.cumsum(shares[FIRST_BIN:]) for shares in (before, now)]
        for edge, was, has_become in zip(edges, below[0][:-1], below[1][:-1], strict=False):
            lower, higher = _sides_of(edge)
            moves.append((f"{noun} {lower}", was, has_become))
            moves.append((f"{noun} {higher}", below[0][-1] - was, below[1][-1] - has_become))
    what, was, has_become = max(moves, key=lambda move: abs(move[2] - move[1] + 1e-9))
    return f"{what} went from {was:.0%} to {has_become:.0%} of rows"


def _sides_of(edge: float) -> tuple[str, str]:
    """An edge lies just above or just below a value, which decides the side that has the value itself."""
    value = float(f"{round(edge, 9):.6g}") + 0.0
    shown = f"about {value:,.15g}"
    return (f"of {shown} or less", f"above {shown}") if edge > value else (f"below {shown}", f"of {shown} or more")
