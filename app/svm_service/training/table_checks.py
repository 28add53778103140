"""Signs that a new table is broken, beside the one that the active version was trained on.

A new version can beat the active one for a bad reason: it learned the fault, and is scored on rows that have it too.
Each limit here lies beyond what gradual drift does between two retrainings.
"""

import math
from dataclasses import replace

import numpy as np

from svm_service.cells.names import suggests_date, suggests_period
from svm_service.dataset.dataset import Dataset
from svm_service.errors import BadData, Conflict, figure, quoted
from svm_service.errors.warnings import Warnings
from svm_service.features.column import Column
from svm_service.features.encoder import Rows
from svm_service.features.exclusions import is_time_like
from svm_service.model.model import Model
from svm_service.schemas import Measured
from svm_service.scoring.accuracy import LabelledRows
from svm_service.scoring.binding import bind
from svm_service.svm.arrays import Flags, Ints
from svm_service.tasks.metrics import Tally
from svm_service.tasks.registry import reporter_of
from svm_service.tasks.target import Targets
from svm_service.training.changed_history import changed_history
from svm_service.training.comparison import ActiveVersion, new_to
from svm_service.training.far_columns import far_columns

_LEAST_SHARE_OF_ROWS = 0.5
_MAX_UNREADABLE = 0.05
_ROWS_READ = 50_000
_CELLS_READ = 2_000_000
_ROWS_SCORED = 3000
_MIN_NEW_ROWS = 30
_MIN_LATEST_ROWS = 100
_MAX_NAMED_COLUMNS = 3


def signs_of_a_broken_table(
    new: Model, active: ActiveVersion, data: Dataset, usable: Ints, table_rows: int
) -> list[str]:
    """Each in a sentence. `usable` are the rows that have a target. `data` may be a sample of the `table_rows`."""
    old = active.model
    name = f"version {active.version}"
    reasons = _new_leaks(new, old, name)
    before = old.facts.rows
    had = before.train + before.test * (old.facts.scored_fit is None and old.facts.split.kind != "test_file")
    if (has := len(usable) * table_rows // data.loaded.rows) < _LEAST_SHARE_OF_ROWS * had:
        reasons.append(f"The table has {has:,} usable rows, and that of {name} had {had:,}.")
    if new.task.name != old.task.name:
        return reasons
    count = min(len(usable), _ROWS_READ, max(1000, _CELLS_READ // len(old.encoder.features)))
    batch = data.loaded.batch_of(np.sort(np.random.default_rng(0).choice(usable, count, replace=False)))
    try:
        binding = replace(bind(old, data.loaded.table), target=data.target.position if data.target else None)
    except (BadData, Conflict):
        return reasons  # the table lacks one of its columns, which the comparison says
    labelled = LabelledRows(binding)
    rows, y, *_ = labelled.read(batch)
    recent = _recent_rows(*new_to(old, rows))
    if labelled.failed > _MAX_UNREADABLE * (len(recent) + labelled.failed) and labelled.failed > 2:
        reasons.append(f"Of the new rows, {name} cannot read {labelled.failed:,}. {labelled.first_failure}")
    if len(recent) < _MIN_NEW_ROWS:
        recent = np.arange(len(y))
    if len(recent) < _MIN_NEW_ROWS:
        return reasons
    free = _free_to_move(new, old, [data.loaded.columns[place] for place in binding.features])
    # A fault is likeliest in the rows that were added last, and could hide among many sound new ones.
    stretches = {f"In the rows that are new to {name}": recent}
    if (latest := len(recent) // 10) >= _MIN_LATEST_ROWS:
        stretches["In the last tenth of the new rows"] = recent[-latest:]
    for where, some in stretches.items():
        clauses = far_columns(old, rows, rows.take(some), free)[:_MAX_NAMED_COLUMNS]
        some = some[:: 1 + len(some) // _ROWS_SCORED]
        clauses += _label_signs(old, rows.take(some), y[some], y, labelled.unknown_labels, name)
        if clauses:
            return reasons + [f"{where}, {clause}." for clause in clauses]
    changes = changed_history(old, rows, y)[:_MAX_NAMED_COLUMNS]
    return reasons + [f"Beside the table of {name}, {clause}." for clause in changes]


def _recent_rows(is_new: Flags, is_seen: Flags) -> Ints:
    """Those that are new to the active version, because a fault in them would be lost among a long history.

    Its own held-out rows are new to it too. Where rows were added at one end of the file, only those are taken.
    """
    for rows in (np.arange(len(is_seen))[::-1], np.arange(len(is_seen))) if is_seen.mean() > 0.05 else ():
        # The stretch from this end in which few rows were seen; a new row may equal an old one by chance.
        count = 1 + int(np.cumsum(0.2 * is_seen.mean() - is_seen[rows]).argmax())
        if count >= _MIN_NEW_ROWS:
            return np.sort(rows[:count])
    return np.flatnonzero(is_new)


def _new_leaks(new: Model, old: Model, name: str) -> list[str]:
    def leaks(model: Model) -> set[str]:
        notices = (notice for notice in model.facts.warnings if notice.code == Warnings.possible_leak.name)
        return {column for notice in notices for column in notice.columns}

    found = sorted(leaks(new) - leaks(old))
    return [f"{quoted(found)} now nearly gives the target away, as it did not for {name}."] if found else []


def _free_to_move(new: Model, old: Model, columns: list[Column]) -> set[str]:
    """The features that tell the time, and those that the user has since left out."""
    left_out = {column.name for column in new.facts.dropped if column.code in ("ignored", "not_in_features")}
    left_out.add(new.facts.split.time or "")

    def tells_the_time(column: Column) -> bool:
        if suggests_period(column.name) or not column.is_numbers:
            return suggests_period(column.name)
        is_counter = column.sample_distinct > 2 and (np.diff(column.numbers) >= 0).all()
        return bool(is_counter or is_time_like(column) or suggests_date(column.name))

    pairs = zip(old.encoder.names, columns, strict=False)
    return {name for name, column in pairs if column.name in left_out or tells_the_time(column)}


def _label_signs(old: Model, rows: Rows, y: Targets, all_y: Targets, unknown_labels: list[str], name: str) -> list[str]:
    reporter = reporter_of(old.task)
    tally = Tally(reporter.totals)
    for results in old.results(rows, y):
        tally.add(results)
    try:
        report = reporter.report(tally, unknown_labels)
    except BadData:
        return [f"the labels are {quoted(unknown_labels)}, which {name} does not know"]
    clauses = reporter.label_changes(old.held_out, report, y, all_y)
    if _has_lost_its_skill(old, report):
        scores = f"its {report.metric} is {figure(report.metric_value or 0.0)}"
        if old.held_out and old.held_out.metric_value is not None:
            scores += f", and was {figure(old.held_out.metric_value)}"
        clauses.append(
            f"{name} does little or no better than guessing, as if the labels meant something else: {scores}"
        )
    return clauses


def _has_lost_its_skill(old: Model, report: Measured) -> bool:
    reporter = reporter_of(old.task)
    now = reporter.skill(report)
    before = (old.held_out and reporter.skill(old.held_out)) or (math.inf, math.inf)
    if now is None or before[0] <= 0 or report.metric_value is None:
        return False
    # With no held-out rows, or few, only doing worse than guessing counts.
    surely_had = max(before[0] - before[1], 0.0) if math.isfinite(before[0]) else 0.0
    return now[0] < 0.2 * surely_had and now[0] + 2 * now[1] < 0.5 * surely_had
