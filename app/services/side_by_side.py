"""Remembered answers beside their feedback, and the report on a shadow that is made of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import orjson

from app.arrays import Flags, rows_with_nan
from app.cells.batch import Style, distinct
from app.errors import counted, figure
from app.model.agreement import Agreement
from app.schemas import Shadowing, Side
from app.services.served import ServedModel
from app.tasks.jackknife import jackknife
from app.tasks.metrics import Results, signed_metric, subset
from app.tasks.registry import reporter_of, target_of
from app.tasks.task import Task


def remembered_results(
    task: Task, answers: Sequence[bytes], labels: Sequence[str], unknown_labels: list[str]
) -> tuple[Flags, Results]:
    """Which of the labels the task can read, and the results of those rows."""
    rows = list(map(orjson.loads, answers))
    y = target_of(task).read(distinct(labels), Style("."), unknown_labels)
    is_known = ~rows_with_nan(y)
    fields = {name: np.array([row[name] for row in rows])[is_known] for name in rows[0]}
    return is_known, reporter_of(task).results(fields, y[is_known])


def side_by_side(active: ServedModel, shadow: ServedModel, counts: Agreement, labelled: Sequence[Any]) -> Shadowing:
    has_values = all(served.model.answerer.prediction_field == "value" for served in (active, shadow))
    report = Shadowing(
        model=active.name,
        active=Side(version=active.version),
        shadow=Side(version=shadow.version),
        rows=counts.rows,
        failed=counts.failed,
        agreement=counts.agreed / counts.rows if counts.rows else None,
        mean_difference=counts.distance / counts.rows if counts.rows and has_values else None,
        labelled=0,
        metric=active.model.task.metric,
        detail=f"The shadow has answered no live row of version {active.version} yet.",
    )
    if active.version == shadow.version:
        report.detail = "The shadow is the active version, so there is nothing to compare."
        return report
    if counts.rows:
        report.detail = (
            f"Version {shadow.version} agrees with version {active.version} on {report.agreement:.1%} "
            f"of {counted(counts.rows, 'live row')}."
        )
    if counts.failed:
        report.detail += f" It could not answer {counted(counts.failed, 'row')}; its drift report names the columns."
    if labelled and active.model.task.name == shadow.model.task.name:
        _add_scores(report, active.model.task, shadow.model.task, labelled)
    return report


def _add_scores(report: Shadowing, active: Task, shadow: Task, labelled: Sequence[Any]) -> None:
    labels, *answers = zip(*labelled, strict=True)
    if active.labels == shadow.labels:
        shadow = shadow.with_positive(active.positive_label)
    tasks = (active, shadow)
    found = [remembered_results(task, own, labels, []) for task, own in zip(tasks, answers, strict=True)]
    is_shared = found[0][0] & found[1][0]
    results = [subset(own, is_shared[is_known]) for is_known, own in found]
    report.labelled = int(is_shared.sum())
    if not report.labelled:
        return
    report.metric = metric = reporter_of(active).shared_metric(active.metric, results)
    scores = [jackknife(task, metric, own, None, None) for task, own in zip(tasks, results, strict=True)]
    lead, error = scores[1].lead_over(scores[0])
    if math.isnan(lead):
        return
    for side, task, own, score in zip((report.active, report.shadow), tasks, results, scores, strict=True):
        side.metric_value = signed_metric(metric, score.value)
        side.accuracy = reporter_of(task).accuracy(own)
    report.beyond_chance = bool(abs(lead) > 2 * error + 1e-12)
    verdict = (
        f"it is {'better' if lead > 0 else 'worse'} beyond chance" if report.beyond_chance else "that may be chance"
    )
    theirs, ours = (figure(signed_metric(metric, score.value)) for score in scores)
    rows = counted(report.labelled, "row")
    report.detail += f" On {rows} with feedback, its {metric} is {ours} against {theirs}; {verdict}."
