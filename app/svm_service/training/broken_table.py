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
from svm_service.features.date import Date
from svm_service.features.encoder import Rows, fingerprints
from svm_service.features.exclusions import is_time_like
from svm_service.features.number import Number
from svm_service.model.baseline import FIRST_BIN, MAX_COLUMNS, MISSING_BIN, UNSEEN_BIN, drift_inputs
from svm_service.model.model import Model
from svm_service.schemas import Measured
from svm_service.scoring.accuracy import LabelledRows
from svm_service.scoring.binding import bind
from svm_service.scoring.drift import Wording, largest_move, wordings_of
from svm_service.svm.arrays import Flags, Floats, Hashes, Ints, Matrix, entries_of
from svm_service.tasks.metrics import Tally
from svm_service.tasks.targets import Targets
from svm_service.training.comparison import ActiveVersion, new_to

_LEAST_SHARE_OF_ROWS = 0.5
_MAX_UNREADABLE = 0.05
_ROWS_READ = 50_000
_CELLS_READ = 2_000_000
_ROWS_SCORED = 3000
_MIN_NEW_ROWS = 30
_MIN_LATEST_ROWS = 100
_MAX_NAMED_COLUMNS = 3

_MOVED = 0.6  # the share of rows that moved across one value; a shift of 1.7 standard deviations moves so many
_MORE_MISSING = 0.3  # the rise in the share of missing values or of unseen values
_MANY_LEVELS = 50  # past which new ones keep coming, as with customers
_OUTSIDE = 0.05  # the share of rows beyond the old range by its whole width
_FACTORS = 1.03 ** np.arange(-470, 471)  # from a millionth to a million
_OTHER_UNIT = 1.9  # the least factor; from pounds to kilograms it is 2.2

_MAX_COLUMNS = 200
_BLOCK_CELLS = 2**20
_MIN_CHANGED = 10
_CHANGED_SHARE = 0.2  # of the rows that are found again; corrections touch fewer
_DISTINCT_SHARE = 0.97  # with fewer rows that differ, a fresh one could match an old one by chance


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
        clauses = _moved_columns(old, rows, rows.take(some), free)[:_MAX_NAMED_COLUMNS]
        some = some[:: 1 + len(some) // _ROWS_SCORED]
        clauses += _label_signs(old, rows.take(some), y[some], y, labelled.unknown_labels, name)
        if clauses:
            return reasons + [f"{where}, {clause}." for clause in clauses]
    changes = _changed_history(old, rows, y)[:_MAX_NAMED_COLUMNS]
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
    tally = Tally(old.task.totals)
    for results in old.results(rows, y):
        tally.add(results)
    try:
        report = old.task.report(tally, unknown_labels)
    except BadData:
        return [f"the labels are {quoted(unknown_labels)}, which {name} does not know"]
    clauses = old.task.label_changes(old.held_out, report, y, all_y)
    if _has_lost_its_skill(old, report):
        scores = f"its {report.metric} is {figure(report.metric_value or 0.0)}"
        if old.held_out and old.held_out.metric_value is not None:
            scores += f", and was {figure(old.held_out.metric_value)}"
        clauses.append(
            f"{name} does little or no better than guessing, as if the labels meant something else: {scores}"
        )
    return clauses


def _has_lost_its_skill(old: Model, report: Measured) -> bool:
    now = old.task.skill(report)
    before = (old.held_out and old.task.skill(old.held_out)) or (math.inf, math.inf)
    if now is None or before[0] <= 0 or report.metric_value is None:
        return False
    # With no held-out rows, or few, only doing worse than guessing counts.
    surely_had = max(before[0] - before[1], 0.0) if math.isfinite(before[0]) else 0.0
    return now[0] < 0.2 * surely_had and now[0] + 2 * now[1] < 0.5 * surely_had


def _moved_columns(model: Model, whole: Rows, recent: Rows, exempt: set[str]) -> list[str]:
    """A clause for each column that has moved further than drift would take it: to another unit, empty, or recoded.

    `recent` are those of the `whole` table's rows that are new to the model.
    Recent rows may be of one season, and so keep to a part of the old range. Only in the whole table does that count.
    """
    baseline = model.baseline
    if baseline is None:
        return []
    recent_values = drift_inputs(model.encoder, recent)
    counts = [baseline.counts, baseline.count(drift_inputs(model.encoder, whole), 0), baseline.count(recent_values, 0)]
    histograms = zip(
        baseline.edges, recent_values.T, *(np.split(bins, baseline.starts[1:]) for bins in counts), strict=False
    )
    clauses: dict[str, str] = {}
    for feature in model.encoder.features[:MAX_COLUMNS]:
        for wording, (edges, values, before, overall, now) in zip(wordings_of(feature), histograms, strict=False):
            if feature.name in exempt or not before.sum():
                continue
            noise = float(np.sqrt(1 / before.sum() + 1 / now.sum()))
            before, overall, now = (bins / bins.sum() for bins in (before, overall, now))
            edges = edges[: len(before) - FIRST_BIN - 1]
            if isinstance(feature, Date):  # later dates are no fault
                clause = _more_missing(wording, before, now, noise, MISSING_BIN)
            else:
                clause = _fault(wording, edges, values, before, now, noise)
                if not clause and isinstance(feature, Number):
                    clause = _unit_of_rare_amounts(feature, values)
                if not clause and _moved_share(wording, before, overall) > _MOVED + noise:
                    clause = largest_move(wording, edges, before, overall)
            if clause:
                clauses.setdefault(feature.name, f"in {quoted([feature.name])} {clause}")
    return list(clauses.values())


def _fault(wording: Wording, edges: Floats, values: Floats, before: Floats, now: Floats, noise: float) -> str | None:
    clause = _more_missing(wording, before, now, noise, MISSING_BIN) or _more_missing(
        wording, before, now, noise, UNSEEN_BIN
    )
    known = np.sort(values[np.isfinite(values)])
    if clause or wording.names or not len(known) or not before[FIRST_BIN:].sum():
        return clause
    below = np.cumsum(before[FIRST_BIN:-1]) / before[FIRST_BIN:].sum()
    if factor := _change_of_unit(edges, below, known, noise):
        return f"the {wording.noun} are about {factor:g} times what they were, as if in another unit"
    # The outermost edges lie beyond the range by its width. A positive column can also be far too near 0.
    lowest = (2 * edges[0] + edges[-1]) / 3
    outside = now[FIRST_BIN] + now[-1] + (lowest > 0) * np.mean((known > 0) & (known < lowest / 4))
    if outside > _OUTSIDE and outside * len(values) >= 5 and len(edges) > 4:
        return f"{outside:.0%} of the values lie far outside the old range"
    if (known == 0).mean() > 0.99 and len(edges) > 10:
        return "nearly all values are 0"
    return None


def _unit_of_rare_amounts(feature: Number, values: Floats) -> str | None:
    """For a column such as arrears, which is nearly always 0, so that its deciles say nothing of its amounts."""
    amounts = np.abs(values[np.isfinite(values) & (values != 0)])
    largest = max(abs(feature.low), abs(feature.high))
    if feature.fill != 0 or len(amounts) < 5 or not largest:
        return None
    if (outside := np.mean(amounts > 2 * largest)) > 0.3:
        return f"{outside:.0%} of the values other than 0 are over twice the old maximum"
    # The root mean square of the old amounts, were they as frequent as these. It is known if they were standardised.
    was = np.hypot(feature.centre, feature.spread) / np.sqrt(len(amounts) / len(values))
    if feature.centre and len(amounts) >= 20 and amounts.max() < min(was, largest) / 10:
        return f"the largest value went from {figure(largest)} to {figure(amounts.max())}, as if in another unit"
    return None


def _more_missing(wording: Wording, before: Floats, now: Floats, noise: float, kind: int) -> str | None:
    allowed = 0.8 if kind == UNSEEN_BIN and len(wording.names) > _MANY_LEVELS else _MORE_MISSING
    if now[kind] - before[kind] <= allowed + noise:
        return None
    subject = "missing values" if kind == MISSING_BIN else wording.unseen
    return f"{subject} went from {before[kind]:.0%} to {now[kind]:.0%} of rows"


def _moved_share(wording: Wording, before: Floats, now: Floats) -> float:
    """The largest move across one edge or, for categories, into or out of one of them."""
    change = (now - before)[FIRST_BIN:]
    return float(np.abs(change if wording.names else np.cumsum(change)).max())


def _change_of_unit(edges: Floats, below: Floats, known: Floats, noise: float) -> float | None:
    """The factor that brings the old distribution onto the new one, if there is one and it is far from 1."""
    # An edge lies a hair beside its value, and rounding in another unit could put that value on either side.
    scaled = np.outer(_FACTORS, edges)
    least, most = (np.searchsorted(known, scaled + sign * 0.03 * np.abs(scaled)) / len(known) for sign in (-1, 1))
    distances = np.maximum(least - below, below - most).clip(min=0).max(axis=1)
    is_near = (_FACTORS < _OTHER_UNIT) & (_FACTORS > 1 / _OTHER_UNIT)
    best = distances.min()
    if (
        best > 0.03 + noise
        or distances[is_near].min() < best + 0.01 + noise / 2
        or distances[len(_FACTORS) // 2] < 0.1 + 2 * noise
    ):
        return None
    return float(f"{np.median(_FACTORS[distances <= best]):.2g}")


def _changed_history(old: Model, rows: Rows, y: Targets) -> list[str]:
    """A clause for the target, and for each column, in which the training rows that the model keeps have changed."""
    encoder = old.encoder
    if len(encoder.features) > _MAX_COLUMNS or encoder.has_vocabulary:
        return []
    step = max(1, _BLOCK_CELLS // encoder.width)
    before = _hashes(old, old.sample)
    now = np.concatenate(
        [_hashes(old, encoder.encode(rows.take(slice(at, at + step)))) for at in range(0, len(y), step)]
    )
    changes: dict[str, Flags] = {}
    found, places = _matches(before.sum(axis=1), now.sum(axis=1))
    if old.task.needs_target and len(found):
        is_same = np.isclose(old.sample_targets[found], y[places], rtol=1e-3)
        changes[old.facts.target] = np.asarray(~is_same.reshape(len(found), -1).all(axis=1))
    for k, name in enumerate(encoder.names):
        found, places = _matches(before.sum(axis=1) - before[:, k], now.sum(axis=1) - now[:, k])
        changes[name] = before[found, k] != now[places, k]
    return [
        f"{is_changed.mean():.0%} of the rows that it trained on have come back with another {quoted([name])}"
        for name, is_changed in changes.items()
        if is_changed.sum() >= _MIN_CHANGED and is_changed.mean() >= _CHANGED_SHARE
    ]


def _hashes(model: Model, X: Matrix) -> Hashes:
    """Rows x features."""
    rows, terms, values = entries_of(X)
    hashes = np.zeros((X.shape[0], len(model.encoder.features)), dtype=np.uint64)
    features = np.searchsorted(model.encoder.starts, terms, side="right") - 1
    np.add.at(hashes, (rows, features), fingerprints(Rows(np.column_stack([terms, values]), is_in_range=True)))
    return hashes


def _matches(before: Hashes, now: Hashes) -> tuple[Ints, Ints]:
    """The places of the hashes that are in both, and only once."""
    distinct, places, counts = np.unique(now, return_index=True, return_counts=True)
    at = np.searchsorted(distinct, before).clip(max=len(distinct) - 1)
    found = np.flatnonzero((distinct[at] == before) & (counts[at] == 1) & (len(distinct) >= _DISTINCT_SHARE * len(now)))
    return found, places[at[found]]
