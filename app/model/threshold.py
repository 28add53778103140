"""Moving a two-class model's threshold, with no refit."""

from dataclasses import replace

import numpy as np

from app.model.model import Model
from app.model.tasks.classification import GOAL_METRIC, check_ranks_rows
from app.model.tasks.task import Asked, Decided
from app.options import Goal

# These speak of the old operating point, and the new report says them again if they still hold.
_OUTDATED = {"below_baseline", "class_never_predicted", "rare_class_missed"}


def with_threshold(model: Model, goal: Goal) -> Model:
    task = model.task.aimed(goal)
    asked = dict.fromkeys(Goal.model_fields) | {name: getattr(goal, name) for name in goal.goals}
    facts = model.facts.model_copy(deep=True)
    if "metric" not in facts.given:
        task = task.model_copy(update={"metric": GOAL_METRIC})  # as if it had been trained for the goal
    facts.options |= asked | {"metric": task.metric}
    facts.given = {name: value for name, value in (facts.given | asked).items() if value is not None}
    facts.warnings = [notice for notice in facts.warnings if notice.code not in _OUTDATED]
    facts.cross_validation = None
    known = model.held_out_scores if model.held_out_scores is not None else getattr(task, "out_of_fold", None)
    check_ranks_rows(model.machine.decide(model.sample)[:, 0])
    baseline = model.baseline
    if baseline and known is not None:
        baseline = baseline.with_predictions(task.answer(Decided(np.empty(0), None, known[:, :1]), Asked()))
    moved = replace(model, task=task, facts=facts, held_out=None, baseline=baseline)
    if model.held_out is None or model.held_out_scores is None:
        return moved
    scores, y, groups = model.held_out_scores.T
    tally = moved.new_tally()
    tally.add(task.evidence(Decided(np.empty(0), None, scores[:, None]), y))
    report = task.report(tally, [], None if groups.max() < 0 else groups.astype(np.intp))
    facts.warnings += report.warnings
    report.warnings += [notice for notice in model.held_out.warnings if notice.code not in _OUTDATED]
    return replace(moved, held_out=report)
