"""A new version against the active one: whether it is better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from app.arrays import Flags, Ints, is_sparse
from app.cells.batch import Batch
from app.columns.encoder import fingerprints
from app.errors import BadData, Conflict, counted
from app.model.compatibility import breaking_changes
from app.model.model import Model
from app.schemas import Comparison
from app.scoring.accuracy import LabelledRows
from app.scoring.binding import Binding
from app.scoring.opening import bind
from app.tasks.metrics import Results, joined, signed_metric, subset
from app.tasks.registry import reporter_of
from app.training.copies import duplicate_probabilities, has_near_copies
from app.training.jackknife import jackknife
from app.training.leaks import occurrences

_COMMON = 5  # training rows with the same values
_MIN_COMPARABLE_SHARE = 0.1
_MIN_ROWS = 20
_MAX_ENCODED_CELLS = 1_000_000


@dataclass(frozen=True)
class ActiveVersion:
    version: int
    model: Model


def compare(
    binding: Binding, held_out: Batch | None, groups: Ints | None, active: ActiveVersion, metric: str | None
) -> Comparison:
    """Score both versions on the held-out rows that neither trained on."""
    new = binding.model
    old = active.model
    metric = metric or old.task.metric

    def undecided(why: str, rows: int = 0) -> Comparison:
        detail = f"Could not compare with version {active.version}, which stays active: {why}"
        return Comparison(promoted=False, active_version=active.version, detail=detail, metric=metric, rows=rows)

    if changes := breaking_changes(new, old):
        return undecided(
            f"the new one cannot take its place, as {'; '.join(changes)}. activate=always would replace it."
        )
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
    if len(rows) < max(_MIN_COMPARABLE_SHARE * len(new_rows), min(_MIN_ROWS, len(new_rows) / 2), 1):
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
    ours, theirs = (
        jackknife(task, metric, results, None, None if groups is None else groups[rows]) for task, results in sides
    )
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
    )
    comparison.new_accuracy, comparison.active_accuracy = (reporter_of(task).accuracy(rows) for task, rows in sides)
    verdict = "The new version is better" if comparison.promoted else f"Version {active.version} stays active"
    which = f"{counted(len(rows), 'row')} that neither trained on"
    if common := len(np.intersect1d(rows, np.union1d(new_repeats, old_repeats))):
        which = f"{counted(len(rows), 'held-out row')}, {common:,} of them with common values that training saw too"
    comparison.detail = (
        f"On {which}, the new version's {metric} is "
        f"{comparison.new_value:.4g} and version {active.version}'s is {comparison.active_value:.4g}. {verdict}; "
        f"the difference is {'beyond' if comparison.beyond_chance else 'within'} chance."
    )
    return comparison


def _scored(binding: Binding, batch: Batch) -> tuple[Ints, Flags, Ints, Results]:
    """The rows that the model can score, which of them count as new to it, those seen in training, and its results.

    A row seen in training counts as new only if the columns have so few values that fresh rows repeat others too.
    """
    model = binding.model
    rows, y, places, _ = LabelledRows(binding).read_whole(batch)
    seen = occurrences(fingerprints(rows), model.trained_on)
    is_common = (seen >= _COMMON) & (len(model.trained_on) * duplicate_probabilities(rows.values) >= 1)
    return places, (seen == 0) | is_common, places[seen > 0], joined(list(model.results(rows, y)))


def _holds_rounded_training_rows(binding: Binding, batch: Batch, rows: Ints) -> bool:
    """Fingerprints miss such rows, so they are looked for among the training rows that the model keeps for plots."""
    model = binding.model
    if is_sparse(model.sample):
        return False
    some = rows[: _MAX_ENCODED_CELLS // model.encoder.width]
    return has_near_copies(model.sample, model.encoder.encode(binding.read(batch).take(some)))
