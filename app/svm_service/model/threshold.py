"""Moving a classifier's threshold, or its cut between sure and unsure answers, with no refit."""

from dataclasses import replace
from typing import Any

import numpy as np

from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.model.model import Model
from svm_service.schemas import Notice, Scores
from svm_service.schemas.options import THRESHOLD_GOALS, Extras, Goal
from svm_service.svm.arrays import Floats, Ints
from svm_service.tasks.answers import RowBlock
from svm_service.tasks.classification.sure import UNFAMILIAR
from svm_service.tasks.classification.task import GOAL_METRIC, Classification
from svm_service.tasks.classification.threshold import check_not_flat
from svm_service.tasks.metrics import Results, Tally
from svm_service.tasks.segments import add_segments, report_of
from svm_service.tasks.task import Task

_MAX_KEPT = 200_000
# Warnings that depend on the threshold. They are dropped, and the new report repeats any that still hold.
_OUTDATED = {
    code.name
    for code in (
        Warnings.below_baseline,
        Warnings.class_never_predicted,
        Warnings.rare_class_missed,
        Warnings.worse_segment,
    )
}


def with_threshold(model: Model, goal: Goal) -> Model:
    """What the goal does not name stays: a sure cut keeps its precision under a new threshold."""
    if goal.goals:
        model = _with_goal(model, goal)
    precision = goal.sure_precision or model.task.operating_point.get("sure_precision")
    return _with_sure_cut(model, precision, is_asked=bool(goal.sure_precision)) if precision else model


def _with_goal(model: Model, goal: Goal) -> Model:
    task = model.task.with_goal(goal)
    assert isinstance(task, Classification)
    goal_options = {name: getattr(goal, name) for name in THRESHOLD_GOALS}
    facts = model.facts.model_copy(deep=True)
    if "metric" not in facts.given:
        task = task.model_copy(update={"metric": GOAL_METRIC})  # as if it had been trained for the goal
    facts.options |= goal_options | {"metric": task.metric}
    facts.warnings = [notice for notice in facts.warnings if notice.code not in _OUTDATED]
    facts.cross_validation = None
    facts.choices = facts.choices and [choice for choice in facts.choices if choice not in task.choices]
    task = task.model_copy(update={"choices": []})
    stored_scores = model.held_out_scores if model.held_out_scores is not None else task.out_of_fold
    check_not_flat(model.machine.decide(model.sample)[:, 0])
    baseline = model.baseline
    if baseline and stored_scores is not None:
        baseline = baseline.with_predictions(task.drift_values(task.answer(_block_of(stored_scores[:, 0]), Extras())))
    moved = _also_given(replace(model, task=task, facts=facts, held_out=None, baseline=baseline), goal_options)
    if model.held_out is None or model.held_out_scores is None:
        return moved
    scores, y, groups = model.held_out_scores.T
    tally = Tally(task.totals)
    results = task.results(task.answer(_block_of(scores), replace(task.report_extras, confidence=True)), y)
    if task.sureness and task.sureness.held_out is not None:
        results["confidence"][task.sureness.held_out[:, 0] == UNFAMILIAR] = UNFAMILIAR
    tally.add(results)
    group_codes = None if groups.max() < 0 else groups.astype(np.intp)
    report = report_of(task, tally, [], group_codes)
    if model.held_out.segments and task.held_out_segments is not None:
        names = [(segment.column, segment.value) for segment in model.held_out.segments]
        add_segments(report, task, results | {"segments": task.held_out_segments}, names, group_codes)
    report.scored_fit = model.held_out.scored_fit
    facts.warnings += report.warnings
    report.warnings += [notice for notice in model.held_out.warnings if notice.code not in _OUTDATED]
    return replace(moved, task=with_held_out_confidences(task, results), held_out=report)


def _with_sure_cut(model: Model, precision: float, is_asked: bool) -> Model:
    task = model.task.with_sure_cut(precision)
    assert isinstance(task, Classification) and task.sureness is not None
    if task.sureness.shortfall and is_asked:
        raise Errors.goal_unreachable(task.sureness.shortfall, options=["sure_precision"])
    facts = model.facts.model_copy(deep=True)
    facts.options["sure_precision"] = precision
    facts.warnings = [notice for notice in facts.warnings if notice.code != Warnings.never_sure.name]
    facts.warnings += never_sure_notices(task)
    report = model.held_out and model.held_out.model_copy()
    if isinstance(report, Scores) and task.sureness.held_out is not None:
        task.sureness.add_to(report, *task.sureness.held_out.T)
    return _also_given(replace(model, task=task, facts=facts, held_out=report), {"sure_precision": precision})


def _also_given(model: Model, options: dict[str, float | None]) -> Model:
    """As if it had been trained with these, so that `like` keeps them. None takes an option away."""

    def changed(earlier: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in (earlier | options).items() if value is not None}

    facts = model.facts.model_copy(update={"given": changed(model.facts.given)})
    earlier = model.retraining_options
    return replace(model, facts=facts, retraining_options=earlier and changed(earlier))


def never_sure_notices(task: Task) -> list[Notice]:
    shortfall = task.sureness.shortfall if isinstance(task, Classification) and task.sureness else None
    return [Warnings.never_sure(f"No answer will be sure. {shortfall}")] if shortfall else []


def scores_to_keep(task: Task, results: Results, groups: Ints | None) -> Floats | None:
    """What `with_threshold` needs of the held-out rows to report on them again: see `Model.held_out_scores`."""
    if not isinstance(task, Classification) or len(task.classes) != 2:
        return None
    count = len(results["truth"])
    group_codes = np.full(count, -1) if groups is None else groups
    return _thinned(np.column_stack([results["score"], results["truth"], group_codes]))


def with_held_out_confidences(task: Task, results: Results) -> Task:
    """The task with what a report on another sure cut needs of those same rows."""
    if not isinstance(task, Classification) or task.sureness is None:
        return task
    rows = _thinned(np.column_stack([results["confidence"], results["truth"] == results["label"]]))
    return task.model_copy(update={"sureness": task.sureness.model_copy(update={"held_out": rows})})


def with_held_out_segments(task: Task, results: Results) -> Task:
    """The task with what a report on another threshold needs to be broken down as before."""
    if not isinstance(task, Classification) or len(task.classes) != 2 or not results["segments"].size:
        return task
    return task.model_copy(update={"held_out_segments": _thinned(results["segments"]).astype(np.int16)})


def _thinned(rows: Floats) -> Floats:
    return rows[:: 1 + (len(rows) - 1) // _MAX_KEPT].astype(float)


def _block_of(scores: Floats) -> RowBlock:
    return RowBlock(np.empty(0), None, scores[:, None])
