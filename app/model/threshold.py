"""Moving a two-class model's threshold, with no refit."""

from dataclasses import replace

import numpy as np

from app.arrays import Floats, Ints
from app.codes.warnings import Warnings
from app.model.model import Model
from app.options import Goal
from app.tasks.answerer import Extras, RowBlock
from app.tasks.classification.record import Classification
from app.tasks.classification.threshold import check_not_flat
from app.tasks.classification.trainer import GOAL_METRIC
from app.tasks.metrics import Results, Tally
from app.tasks.registry import answerer_of, reporter_of, results_of, trainer_of
from app.tasks.task import Task

_MAX_KEPT = 200_000
# Warnings that depend on the threshold. They are dropped, and the new report repeats any that still hold.
_OUTDATED = {
    code.name for code in (Warnings.below_baseline, Warnings.class_never_predicted, Warnings.rare_class_missed)
}
_OUTDATED_CHOICES = ("It says ", "It is judged by ")  # the sentences of auto=true on its threshold and its metric


def with_threshold(model: Model, goal: Goal) -> Model:
    task = trainer_of(model.task).with_goal(goal)
    assert isinstance(task, Classification)
    goal_options = dict.fromkeys(Goal.model_fields) | {name: getattr(goal, name) for name in goal.goals}
    facts = model.facts.model_copy(deep=True)
    if "metric" not in facts.given:
        task = task.model_copy(update={"metric": GOAL_METRIC})  # as if it had been trained for the goal
    facts.options |= goal_options | {"metric": task.metric}
    facts.given = {name: value for name, value in (facts.given | goal_options).items() if value is not None}
    facts.warnings = [notice for notice in facts.warnings if notice.code not in _OUTDATED]
    facts.cross_validation = None
    facts.choices = facts.choices and [choice for choice in facts.choices if not choice.startswith(_OUTDATED_CHOICES)]
    stored_scores = model.held_out_scores if model.held_out_scores is not None else task.out_of_fold
    check_not_flat(model.machine.decide(model.sample)[:, 0])
    baseline = model.baseline
    if baseline and stored_scores is not None:
        answerer = answerer_of(task)
        baseline = baseline.with_predictions(
            answerer.drift_values(answerer.answer(_block_of(stored_scores[:, 0]), Extras()))
        )
    moved = replace(model, task=task, facts=facts, held_out=None, baseline=baseline)
    if model.held_out is None or model.held_out_scores is None:
        return moved
    scores, y, groups = model.held_out_scores.T
    reporter = reporter_of(task)
    tally = Tally(reporter.totals)
    tally.add(results_of(task, _block_of(scores), y))
    report = reporter.report(tally, [], None if groups.max() < 0 else groups.astype(np.intp))
    report.scored_fit = model.held_out.scored_fit
    facts.warnings += report.warnings
    report.warnings += [notice for notice in model.held_out.warnings if notice.code not in _OUTDATED]
    return replace(moved, held_out=report)


def scores_to_keep(task: Task, results: Results, groups: Ints | None) -> Floats | None:
    """What `with_threshold` needs of the held-out rows to report on them again: see `Model.held_out_scores`."""
    if not isinstance(task, Classification) or len(task.classes) != 2:
        return None
    count = len(results["truth"])
    group_codes = np.full(count, -1) if groups is None else groups
    return np.column_stack([results["score"], results["truth"], group_codes])[:: 1 + count // _MAX_KEPT].astype(float)


def _block_of(scores: Floats) -> RowBlock:
    return RowBlock(np.empty(0), None, scores[:, None])
