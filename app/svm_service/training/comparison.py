"""A new version against the active one: whether it is better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from svm_service.cells.batch import Batch
from svm_service.cells.names import match_names
from svm_service.dataset.dataset import Dataset
from svm_service.errors import BadData, Conflict, counted, figure, quoted
from svm_service.errors.warnings import Warnings
from svm_service.features.encoder import Rows, duplicate_probabilities, fingerprints
from svm_service.features.exclusions import CONSTANT, EMPTY
from svm_service.model.compatibility import breaking_changes
from svm_service.model.model import Model
from svm_service.schemas import Comparison, Dropped
from svm_service.scoring.accuracy import LabelledRows
from svm_service.scoring.binding import Binding, bind
from svm_service.scoring.guard import held_back
from svm_service.svm.arrays import Flags, Ints, is_sparse, occurrences
from svm_service.tasks.metrics import JackknifeScore, Results, jackknife, joined, signed_metric, subset
from svm_service.training.repeats import has_near_copies

_COMMON = 5  # training rows with the same values
_MIN_COMPARABLE_SHARE = 0.1
_NOT_SENT = "not_sent"
_MIN_ROWS = 20
_ONE_SIDED = 1.645  # standard errors, which chance passes one time in twenty
_MAX_ENCODED_CELLS = 1_000_000


@dataclass(frozen=True)
class ActiveVersion:
    version: int
    model: Model


def without_unsent_columns(data: Dataset, active: ActiveVersion) -> Dataset:
    """Leave out what was constant or empty for the active version. Using it would bar every later promotion."""
    unused = [
        column.name for column in active.model.facts.dropped if column.code in (CONSTANT.code, EMPTY.code, _NOT_SENT)
    ]
    columns = list(data.features)
    places = match_names(unused, [column.name for column in columns])
    left_out = [columns[place] for place in places if place is not None]
    if not left_out or len(left_out) == len(columns):
        return data
    names = [column.name for column in left_out]
    reason = f"version {active.version} does not use it, so callers may not send it"
    message = f"Left out {quoted(names)}: {reason}. To use it, train once with activate=always."
    return replace(
        data,
        features={column: kind for column, kind in data.features.items() if column not in left_out},
        dropped=data.dropped + [Dropped(name=name, reason=reason, code=_NOT_SENT) for name in names],
        notices=[*data.notices, Warnings.column_dropped(message, names, {"activate": "always"})],
    )


def in_order_of(active: ActiveVersion, data: Dataset) -> Dataset:
    """The same columns in the active version's order, which callers who send lists rely on."""
    columns = list(data.features)
    places = match_names(active.model.encoder.names, [column.name for column in columns])
    known = [columns[place] for place in places if place is not None]
    if len(known) < len(columns):
        return data
    return replace(data, features={column: data.features[column] for column in known})


def compare(
    binding: Binding,
    held_out: Batch | None,
    groups: Ints | None,
    active: ActiveVersion,
    metric: str | None,
    rule: str,
    reasons: list[str],
    waits: bool,
) -> Comparison:
    """Score both versions on the held-out rows that neither trained on. `rule` is the option `activate`.

    `reasons` are signs of a broken table. If the version `waits` for them, it is not promoted.
    """
    warning = f"{held_back(reasons)} " * waits
    new = binding.model
    old = active.model
    metric = metric or old.task.metric

    def undecided(why: str, rows: int = 0) -> Comparison:
        detail = f"{warning}Could not compare with version {active.version}, which stays active: {why}"
        return Comparison(
            promoted=False, active_version=active.version, detail=detail, metric=metric, rows=rows, reasons=reasons
        )

    if changes := breaking_changes(new, old):
        remedy = "activate=always would replace it, and `ignore` leaves out a further column."
        return undecided(f"the new one cannot take its place, as {'; '.join(changes)}. {remedy}")
    if held_out is None:
        return undecided("no row was held out.")
    old = replace(old, task=old.task.with_positive(new.task.positive_label))
    try:
        old_binding = replace(bind(old, binding.table), target=binding.target)
        new_rows, is_new_to_new, new_repeats, new_results = _scored(binding, held_out)
        old_rows, is_new_to_old, old_repeats, old_results = _scored(old_binding, held_out)
    except (BadData, Conflict) as refusal:
        return undecided(refusal.detail)
    rows = np.intersect1d(new_rows[is_new_to_new], old_rows[is_new_to_old])
    # A long history with one new month has a small share of new rows. if_safe's test of chance allows for that.
    least_share = 0.0 if rule == "if_safe" else _MIN_COMPARABLE_SHARE
    if len(rows) < max(least_share * len(new_rows), min(_MIN_ROWS, len(new_rows) / 2), 1):
        few = f"only {len(rows):,} of the {counted(len(new_rows), 'held-out row')} are new to both versions."
        return undecided(f"{few} Send fresh rows as `test_file`.", len(rows))
    if _holds_rounded_training_rows(old_binding, held_out, rows):
        rounded = "the held-out rows include rows that it trained on, with their numbers rounded or slightly changed."
        return undecided(f"{rounded} Send fresh rows as `test_file`.")
    if metric == "log_loss" and not ("probability" in new_results and "probability" in old_results):
        return undecided("log_loss needs probabilities from both versions.")
    sides = [
        (new.task, subset(new_results, np.isin(new_rows, rows))),
        (old.task, subset(old_results, np.isin(old_rows, rows))),
    ]

    def scores(metric: str) -> list[JackknifeScore]:
        return [jackknife(task, metric, side, None, None if groups is None else groups[rows]) for task, side in sides]

    ours, theirs = scores(metric)
    lead, error = ours.lead_over(theirs)
    if math.isnan(lead):
        return undecided(f"{metric} needs labels of both sorts. Give `target` and `positive`.")
    comparison = Comparison(
        promoted=lead > 1e-12 * abs(ours.value),
        active_version=active.version,
        rows=len(rows),
        metric=metric,
        new_value=signed_metric(metric, ours.value),
        active_value=signed_metric(metric, theirs.value),
        beyond_chance=bool(abs(lead) > 2 * error + 1e-12),
        detail="",
        reasons=reasons,
    )
    chance = f"the difference is {'beyond' if comparison.beyond_chance else 'within'} chance"
    if rule == "if_safe" and comparison.promoted and not comparison.beyond_chance:
        steadier = new.task.steadier_metric([side for _, side in sides])
        steadier_lead, steadier_error = JackknifeScore.lead_over(*scores(steadier)) if steadier else (0.0, 0.0)
        if lead > _ONE_SIDED * error + 1e-12:
            chance = "the gain is beyond chance"
        elif steadier_lead > _ONE_SIDED * steadier_error + 1e-12:
            chance = f"its gain in {steadier}, which varies less, is beyond chance"
        else:
            comparison.promoted = False
        comparison.beyond_chance = comparison.promoted
    comparison.new_accuracy, comparison.active_accuracy = (task.accuracy(rows) for task, rows in sides)
    verdict = "The new version is better" if comparison.promoted else f"Version {active.version} stays active"
    which = f"{counted(len(rows), 'row')} that neither trained on"
    if common := len(np.intersect1d(rows, np.union1d(new_repeats, old_repeats))):
        which = f"{counted(len(rows), 'held-out row')}, {common:,} of them with common values that training saw too"
    new_value, old_value = (figure(signed_metric(metric, score.value)) for score in (ours, theirs))
    comparison.detail = (
        f"{warning}On {which}, the new version's {metric} is {new_value} and version {active.version}'s is {old_value}."
    ) + f" {verdict}; {chance}." * (not waits)
    comparison.promoted &= not waits
    return comparison


def _scored(binding: Binding, batch: Batch) -> tuple[Ints, Flags, Ints, Results]:
    """The rows that the model can score, which of them count as new to it, those seen in training, and its results."""
    model = binding.model
    rows, y, places, *_ = LabelledRows(binding).read_whole(batch)
    is_new, is_seen = new_to(model, rows)
    return places, is_new, places[is_seen], joined(list(model.results(rows, y)))


def new_to(model: Model, rows: Rows) -> tuple[Flags, Flags]:
    """Which rows count as new to the model, and which it saw in training.

    A row that it saw counts as new only if the columns have so few values that fresh rows repeat others too.
    """
    seen = occurrences(fingerprints(rows), model.trained_on)
    is_common = (seen >= _COMMON) & (len(model.trained_on) * duplicate_probabilities(rows.values) >= 1)
    return (seen == 0) | is_common, seen > 0


def _holds_rounded_training_rows(binding: Binding, batch: Batch, rows: Ints) -> bool:
    """Fingerprints miss such rows, so they are looked for among the training rows that the model keeps for plots."""
    model = binding.model
    if is_sparse(model.sample):
        return False
    some = rows[: _MAX_ENCODED_CELLS // model.encoder.width]
    return has_near_copies(model.sample, model.encoder.encode(binding.read(batch).take(some)))
