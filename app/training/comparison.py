"""A new version against the active one: whether it is better."""

import math
from dataclasses import dataclass, replace

import numpy as np

from app.errors import BadData, Conflict, counted
from app.model.batch import Batch
from app.model.encoder import fingerprints
from app.model.matrix import Flags, Ints
from app.model.metrics import Evidence, joined, merit, subset
from app.model.model import Model
from app.model.replacing import breaking_changes
from app.schemas import Comparison
from app.tables.accuracy import LabelledRows
from app.tables.binding import Binding, bind
from app.training.lead import standing
from app.training.leaks import times_among

_COMMON = 5  # values that so many training rows share are a usual case, not one remembered row
_FAIR_SHARE = 0.1
_FEWEST_ROWS = 20


@dataclass(frozen=True)
class Active:
    version: int
    model: Model


def compare(
    binding: Binding, held_out: Batch | None, groups: Ints | None, active: Active, metric: str | None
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
    if new.task.labels and (positive := getattr(new.task, "positive", None)) is not None:
        name = positive if isinstance(positive, str) else new.task.labels[positive]
        old = replace(old, task=old.task.about(name))
    try:
        old_binding = replace(bind(old, binding.table), target=binding.target)
        new_rows, is_new_to_new, new_evidence = _scored(binding, held_out)
        old_rows, is_new_to_old, old_evidence = _scored(old_binding, held_out)
    except (BadData, Conflict) as refusal:
        return undecided(refusal.detail)
    rows = np.intersect1d(new_rows[is_new_to_new], old_rows[is_new_to_old])
    if len(rows) < max(_FAIR_SHARE * len(new_rows), min(_FEWEST_ROWS, len(new_rows) / 2), 1):
        few = f"only {len(rows):,} of the {counted(len(new_rows), 'held-out row')} are new to both versions."
        return undecided(f"{few} Send fresh rows as `test_file`.", len(rows))
    if metric == "log_loss" and not ("chance" in new_evidence and "chance" in old_evidence):
        return undecided("log_loss needs probabilities from both versions.")
    sides = [
        (new.task, subset(new_evidence, np.isin(new_rows, rows))),
        (old.task, subset(old_evidence, np.isin(old_rows, rows))),
    ]
    ours, theirs = (
        standing(task, metric, evidence, None, None if groups is None else groups[rows]) for task, evidence in sides
    )
    lead, error = ours.lead_over(theirs)
    if math.isnan(lead):
        return undecided(f"{metric} needs labels of both sorts. Give `target` and `positive`.")
    comparison = Comparison(
        promoted=lead > 1e-12 * abs(ours.merit),
        active_version=active.version,
        rows=len(rows),
        metric=metric,
        new_value=merit(metric, ours.merit),
        active_value=merit(metric, theirs.merit),
        beyond_chance=bool(abs(lead) > 2 * error + 1e-12),
        detail="",
    )
    if "accuracy" in new.task.metrics:
        comparison.new_accuracy, comparison.active_accuracy = (task.measure("accuracy", rows) for task, rows in sides)
    verdict = "The new version is better" if comparison.promoted else f"Version {active.version} stays active"
    comparison.detail = (
        f"On {counted(len(rows), 'row')} that neither trained on, the new version's {metric} is "
        f"{comparison.new_value:.4g} and version {active.version}'s is {comparison.active_value:.4g}. {verdict}; "
        f"the difference is {'beyond' if comparison.beyond_chance else 'within'} chance."
    )
    return comparison


def _scored(binding: Binding, batch: Batch) -> tuple[Ints, Flags, Evidence]:
    """The rows that the model can score, which of them it did not train on, and its evidence."""
    model = binding.model
    rows, y, places = LabelledRows(binding).read_whole(batch)
    seen = times_among(fingerprints(rows), model.trained_on)
    return places, (seen == 0) | (seen >= _COMMON), joined(list(model.evidence(rows, y)))
