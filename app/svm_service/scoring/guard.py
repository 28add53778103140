"""Whether a new version would give the callers of an old one wrong answers, without any error.

Each model keeps some of its training rows with their targets. Those of each are put to the other, so the check needs
no table, and serves an import as well as a job. It lets every doubtful case pass: that is what `if_safe` is for.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from svm_service.cells.batch import Cells, ListBatch, Style, text_of
from svm_service.cells.levels import level_key
from svm_service.cells.names import match_names, suggests_period
from svm_service.errors import quoted
from svm_service.features.category import MISSING_LEVEL, Category
from svm_service.features.exclusions import CONSTANT, EMPTY
from svm_service.features.feature import Feature
from svm_service.features.number import Number
from svm_service.features.vector import VectorEncoder
from svm_service.model.compatibility import breaking_changes
from svm_service.model.model import Model
from svm_service.schemas import Label, RegressionScores, Scores
from svm_service.schemas.options import Extras
from svm_service.scoring.row_reader import read_by_names
from svm_service.svm.arrays import Floats, rows_with_nan
from svm_service.tasks.answers import Answers
from svm_service.tasks.metrics import Ranking, joined, subset
from svm_service.tasks.targets import Targets

_MAX_ROWS = 300
_MIN_ROWS = 30
_MAX_CELLS = 40_000
_MAX_NAMED = 3
_MIN_RECODED = 10
_OTHER_UNIT = 1.5  # the least factor; from miles to kilometres it is 1.6
_SURELY_OTHER_UNIT = 8.0
_NEARLY_ALL = 0.8
_MIN_SKILL = 0.25  # that a version must have had, for its loss to show
_LOST = 0.3  # of that skill


class _Kept(NamedTuple):
    """Some training rows of a model, as callers would send them."""

    model: Model
    rows: list[dict[str, Any]]
    targets: list[Label]

    @classmethod
    def of(cls, model: Model) -> "_Kept":
        total = len(model.sample_targets)
        count = min(total, _MAX_ROWS, max(3 * _MIN_ROWS, _MAX_CELLS // len(model.encoder.inputs)))
        places = np.sort(np.random.default_rng(0).choice(total, count, replace=False))
        rows = model.encoder.restore(model.sample[places])
        targets = model.task.shown_targets(model.sample_targets[places]) if model.task.needs_target else []
        return cls(model, rows, targets)

    def column(self, name: str) -> list[Any]:
        return [row.get(name) for row in self.rows]


def signs_of_breakage(new: Model, old: Model, old_name: str) -> list[str]:
    """A sentence for each. There are none if callers would get an error, or if this is another table altogether."""
    if breaking_changes(new, old, only_errors=True) or min(len(m.sample_targets) for m in (new, old)) < _MIN_ROWS:
        return []
    ours, theirs = _Kept.of(new), _Kept.of(old)
    positions = zip(match_names(old.encoder.names, new.columns), old.encoder.features, strict=True)
    by_position = {position: feature for position, feature in positions if position is not None}
    used = {feature.position: feature for feature in new.encoder.features}
    dropped = {column.name: column.code for column in new.facts.dropped}
    clauses = []
    moved = []
    for position, was in by_position.items():
        if position not in used:
            code = dropped.get(new.columns[position])
            # Some rows may well share one category, but hardly one measurement.
            before = theirs.column(was.name)
            was_filled = np.mean([cell not in (None, MISSING_LEVEL, "") for cell in before]) > 0.5
            if (code == EMPTY.code and was_filled) or (code == CONSTANT.code and _is_measurement(before)):
                clauses.append(f"{was.name!r} is empty or constant, so what callers send there would be ignored")
            continue
        before, now = theirs.column(was.name), ours.column(used[position].name)
        if clause := _change(was, before, used[position], now):
            clauses.append(f"{was.name!r} {clause}")
        elif not _tells_the_time(was.name, now) and _are_apart(_numbers(before), _numbers(now)):
            moved.append(was.name)
    if len(moved) >= max(2, len(used) / 2) or sum("recoded" in clause for clause in clauses) > max(2, len(used) / 2):
        return []
    if not clauses and new.task.needs_target:
        clauses = _changes_of_meaning(ours, theirs, moved)
    return [f"Beside {old_name}, {clause}." for clause in clauses[:_MAX_NAMED]]


def _change(was: Feature, before: list[Any], feature: Feature, now: list[Any]) -> str | None:
    if isinstance(was, Number) and isinstance(feature, Number):
        shares = [np.mean([cell is None for cell in cells]) for cells in (before, now)]
        if shares[1] > _NEARLY_ALL and shares[0] < 1 - _NEARLY_ALL:
            return f"is missing in {shares[1]:.0%} of the rows, and was in {shares[0]:.0%}"
        if not _tells_the_time(was.name, now) and (factor := _factor(_numbers(before), _numbers(now))):
            return f"is about {factor:g} times what it was, as if in another unit"
        old_values, values = (_numbers(cells).round(6) + 0.0 for cells in (before, now))
        old_codes, codes = np.unique(old_values), np.unique(values)
        is_pair = len(old_codes) == len(codes) == 2 and not _tells_the_time(was.name, now)
        # A count that is nearly always 0 may well show only a 1 in some rows, and only a 2 in others.
        strangers = max(np.isin(values, old_codes, invert=True).sum(), np.isin(old_values, codes, invert=True).sum())
        if is_pair and strangers >= _MIN_RECODED and max(abs(codes).max(), abs(old_codes).max()) <= 2:
            return "is recoded: it holds {:g} and {:g}, and callers send {:g} and {:g}".format(*codes, *old_codes)
    if isinstance(feature, Category) and isinstance(was, Category | Number) and len(set(before)) <= len(before) / 5:
        keys = [[_key(cell) for cell in cells if cell] for cells in (before, now)]
        # The old version may have read these very spellings as numbers, such as 1h 10m or $5.
        as_read = was.read(list(feature.levels), Style()) if isinstance(was, Number) else []
        known = set(map(_key, [*feature.levels, *(float(it) for it in as_read if isinstance(it, int | float))]))
        if keys[0] and np.mean([key not in known for key in keys[0]]) > _NEARLY_ALL and not feature.pooled:
            if not keys[1] or np.mean([key == MISSING_LEVEL for key in keys[1]]) > _NEARLY_ALL:
                return "is nearly empty"
            return f"is recoded: it holds {quoted(feature.levels, 3)}, and callers send {quoted(sorted({*keys[0]}), 3)}"
    return None


def _key(cell: Any) -> str:
    return level_key(f"{cell:.9g}" if type(cell) is float else text_of(cell)).removesuffix(".0")


def _tells_the_time(name: str, cells: list[Any]) -> bool:
    """By its name, or as a counter that rises through the file. Such a column moves on by itself."""
    values = [cell for cell in cells if type(cell) is float]
    return suggests_period(name) or (len(set(values)) > 10 and values == sorted(values))


def _is_measurement(cells: list[Any]) -> bool:
    counts = np.unique(_numbers(cells), return_counts=True)[1]
    return len(counts) > 20 and counts.max() < len(cells) / 5


def _numbers(cells: Sequence[Any]) -> Floats:
    return np.sort([cell for cell in cells if type(cell) is float])


def _distance(first: Floats, second: Floats) -> float:
    """Kolmogorov's, of two sorted samples, allowing for rounding in another unit."""
    both = np.append(first, second)
    slack = 0.02 * np.abs(both)
    shares = [
        (np.searchsorted(some, both - slack) / len(some), np.searchsorted(some, both + slack, "right") / len(some))
        for some in (first, second)
    ]
    return float(max((shares[0][0] - shares[1][1]).max(), (shares[1][0] - shares[0][1]).max(), 0.0))


def _factor(before: Floats, now: Floats) -> float | None:
    """The one that brings the old values onto the new ones, if it is far from 1. Zeros are alike in any unit."""
    before, now = before[before != 0], now[now != 0]
    if min(len(before), len(now)) < _MIN_ROWS / 2:
        return None
    factor = float(np.exp(np.log(np.abs(now)).mean() - np.log(np.abs(before)).mean()))
    size = max(factor, 1 / factor)
    chance = math.sqrt(1 / len(before) + 1 / len(now))
    is_vast = size > _SURELY_OTHER_UNIT
    apart, together = _distance(before, now), _distance(factor * before, now)
    if size < _OTHER_UNIT or together > (2 if is_vast else 1) * chance or apart < together + 2 * chance:
        return None
    # A few values, such as 1 and 2, match a few others by luck.
    return float(f"{factor:.2g}") if is_vast or len(np.unique(before)) > 10 else None


def _are_apart(before: Floats, now: Floats) -> bool:
    return min(len(before), len(now)) >= _MIN_ROWS / 2 and _distance(before, now) > 0.6


def _changes_of_meaning(ours: _Kept, theirs: _Kept, moved: list[str]) -> list[str]:
    target = ours.model.facts.target
    if not ours.model.task.labels and (factor := _factor(_numbers(theirs.targets), _numbers(ours.targets))):
        now, before = (np.median(np.abs(_errors(theirs.model, kept))) for kept in (ours, theirs))
        if now > 1.5 * before and now > 0.25 * np.median(np.abs(_numbers(ours.targets))):
            return [f"{target!r} is about {factor:g} times what it was for like rows, as if in another unit"]
    if not ours.model.task.labels and not moved:
        now, before = (np.median(np.abs(_numbers(kept.targets))) for kept in (ours, theirs))
        if 0 < _SURELY_OTHER_UNIT * min(now, before) < max(now, before) and _does_far_worse(theirs, ours):
            return [f"{target!r} is on another scale for like rows, as if it were transformed"]
    # Another season moves a column too, but then each version still answers the other's rows well.
    if moved and _does_far_worse(ours, theirs) and _does_far_worse(theirs, ours):
        return [f"{quoted(moved)} has other values for like rows, as if in another unit"]
    had = _held_out_skill(theirs.model)
    has, error = _skill(theirs.model, ours)
    if had > _MIN_SKILL and has < _LOST * had and has + 2.5 * error < had and _is_lost_both_ways(ours, theirs, has):
        return [f"like rows have another {target!r}, as if the labels meant something else or a column was recoded"]
    swapped = _swapped_classes(theirs.model, ours)
    if swapped := swapped and swapped & _swapped_classes(ours.model, theirs):
        return [f"rows labelled {quoted(sorted(swapped))} look like those that had other labels"]
    return []


def _answers(model: Model, kept: _Kept) -> tuple[Answers, Targets]:
    """The model's answers for those rows that it can read, and their targets in its own terms."""
    names = list(dict.fromkeys([*kept.model.encoder.inputs, *model.encoder.names]))
    if isinstance(model.encoder, VectorEncoder):
        names = list(dict.fromkeys(name for row in kept.rows for name in row))
    absent = 0.0 if isinstance(model.encoder, VectorEncoder) else None
    batch = ListBatch([row.get(name, absent) for row in kept.rows for name in names], len(names), str)
    batch.style = Style(fills_any_missing=True)
    rows = read_by_names(model, names, batch)
    texts = [model.task.joined_labels(label) if isinstance(label, list) else label for label in kept.targets]
    y = model.task.read_targets(Cells(list(texts), np.arange(len(texts))), Style(), [])
    is_usable = ~rows_with_nan(y) & ((y < len(model.task.labels)) if model.task.has_one_label else True)
    is_usable[list(rows.errors)] = False
    answers = joined([some for _, some in model.predict(rows, Extras())])
    return subset(answers, is_usable), y[is_usable]


def _errors(model: Model, kept: _Kept) -> Floats:
    answers, y = _answers(model, kept)
    return np.asarray(answers["value"] - y)


def _does_far_worse(kept: _Kept, others: _Kept) -> bool:
    """Whether the first's model makes twice the errors on the other rows that their own model does."""

    def loss(model: Model) -> float:
        answers, y = _answers(model, others)
        if not len(y) or y.ndim > 1:
            return math.nan
        return float(np.mean(answers["label"] != y) if model.task.labels else np.median(np.abs(answers["value"] - y)))

    return loss(kept.model) > 2 * loss(others.model) + 0.05 * bool(kept.model.task.labels)


def _skill(model: Model, kept: _Kept) -> tuple[float, float]:
    """From 0 for guessing to 1, with its standard error. It goes by order, so that no threshold or drift counts."""
    answers, y = _answers(model, kept)
    task = model.task
    if len(y) < _MIN_ROWS or not np.ptp(y, axis=0).any():
        return math.nan, math.inf
    if y.ndim > 1:
        said, y = answers["labels"] - answers["labels"].mean(axis=0), y[:, :-1] - y[:, :-1].mean(axis=0)
        return float((said * y).sum() / (np.sqrt((said**2).sum() * (y**2).sum()) or 1.0)), len(y) ** -0.5
    if not task.labels:
        ranks = [np.searchsorted(np.sort(values), values) for values in (answers["value"], y)]
        return float(np.corrcoef(ranks[0], ranks[1])[0, 1]) if ranks[0].any() else 0.0, len(y) ** -0.5
    sizes = np.unique(y, return_counts=True)[1]
    if len(task.labels) == 2:
        return 2 * Ranking.of(y == 1, answers["score"]).roc_auc() - 1, math.sqrt((1 / sizes).sum() / 3)
    chance = 1 / len(sizes)
    recall = np.mean([np.mean(answers["label"][y == code] == code) for code in np.unique(y)])
    return float((recall - chance) / (1 - chance)), chance * math.sqrt((1 / sizes).sum() * chance / (1 - chance))


def _is_lost_both_ways(ours: _Kept, theirs: _Kept, has: float) -> bool:
    """On rows that only cover a narrow range, the old model has little skill too, but the new one has some on its."""
    had = _skill(theirs.model, theirs)[0]
    return had > _MIN_SKILL and max(has, _skill(ours.model, theirs)[0]) < _LOST * had


def _held_out_skill(model: Model) -> float:
    """On its own rows, a model with many terms has skill that it has only learned by heart."""
    report = model.held_out
    if report is None:
        return 1.0 if model.facts.rows.train > 10 * model.encoder.width else 0.0
    if isinstance(report, RegressionScores):
        return math.sqrt(max(report.r2 or 0.0, 0.0))
    return (model.task.skill(report) or (0.0,))[0]


def _swapped_classes(model: Model, kept: _Kept) -> set[str]:
    """The classes that the model found on held-out rows, and nearly never gives to these rows of theirs."""
    if not isinstance(model.held_out, Scores) or len(model.task.labels) < 3:
        return set()
    answers, y = _answers(model, kept)
    own, own_y = _answers(kept.model, kept)
    # Made-up rows may be hard for any model.
    missed = {
        name
        for k, name in enumerate(kept.model.task.labels)
        if (own["label"][own_y == k] == k).sum() < (own_y == k).sum() / 3
    }
    return {
        name
        for code, name in enumerate(model.task.labels)
        if model.held_out.per_class[name].recall > 0.6
        and (y == code).sum() >= 8
        and not (kept.model.has_stand_ins and name in missed)
        and np.mean(answers["label"][y == code] == code) < 0.1
    }


def held_back(reasons: list[str]) -> str:
    return (
        f"The table may be broken, so the new version does not serve yet. {' '.join(reasons)} If that is meant, "
        "promote it: PUT its `version` to /models/NAME/active, or send it again with activate=always."
    )
