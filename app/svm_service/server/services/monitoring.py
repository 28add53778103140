"""Reports on live traffic: drift, accuracy from feedback, and the shadow beside the active version."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import numpy as np
import orjson

from svm_service.cells.batch import Style, distinct
from svm_service.errors import BadData, Conflict, ServiceError, counted, figure
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.model.compatibility import Agreement
from svm_service.schemas import (
    Drift,
    DriftPeriod,
    FeedbackCounts,
    Labelled,
    Notice,
    Period,
    Shadowing,
    Side,
)
from svm_service.scoring import drift
from svm_service.scoring.drift import DriftCounts
from svm_service.scoring.served import ServedModel
from svm_service.server.services.labelling import Labelling
from svm_service.server.services.models import ModelService
from svm_service.server.services.recorder import Recorder
from svm_service.server.storage.traffic import Traffic
from svm_service.svm.arrays import Flags, rows_with_nan
from svm_service.tasks.metrics import Results, Tally, jackknife, signed_metric, subset
from svm_service.tasks.segments import report_of
from svm_service.tasks.task import Task, unused_positive_notices

_HOUR = 3600
_DAY = 86_400
_MAX_PAIRS = 100_000


def remembered_results(
    task: Task, answers: Sequence[bytes], labels: Sequence[str], unknown_labels: list[str]
) -> tuple[Flags, Results]:
    """Which of the labels the task can read, and the results of those rows."""
    rows = list(map(orjson.loads, answers))
    y = task.read_targets(distinct(labels), Style("."), unknown_labels)
    is_known = ~rows_with_nan(y)
    fields = {name: np.array([row[name] for row in rows])[is_known] for name in rows[0]}
    return is_known, task.results(fields, y[is_known])


def side_by_side(active: ServedModel, shadow: ServedModel, counts: Agreement, labelled: Sequence[Any]) -> Shadowing:
    has_values = all(served.model.task.prediction_field == "value" for served in (active, shadow))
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
    found = [remembered_results(task, of_version, labels, []) for task, of_version in zip(tasks, answers, strict=True)]
    is_shared = found[0][0] & found[1][0]
    results = [subset(of_version, is_shared[is_known]) for is_known, of_version in found]
    report.labelled = int(is_shared.sum())
    if not report.labelled:
        return
    report.metric = metric = active.shared_metric(active.metric, results)
    scores = [jackknife(task, metric, of_version, None, None) for task, of_version in zip(tasks, results, strict=True)]
    lead, error = scores[1].lead_over(scores[0])
    if math.isnan(lead):
        return
    for side, task, of_version, score in zip((report.active, report.shadow), tasks, results, scores, strict=True):
        side.metric_value = signed_metric(metric, score.value)
        side.accuracy = task.accuracy(of_version)
    report.beyond_chance = bool(abs(lead) > 2 * error + 1e-12)
    verdict = (
        f"it is {'better' if lead > 0 else 'worse'} beyond chance" if report.beyond_chance else "that may be chance"
    )
    theirs, ours = (figure(signed_metric(metric, score.value)) for score in scores)
    rows = counted(report.labelled, "row")
    report.detail += f" On {rows} with feedback, its {metric} is {ours} against {theirs}; {verdict}."


class MonitoringService:
    def __init__(self, models: ModelService, traffic: Traffic, recorder: Recorder) -> None:
        self._models = models
        self._traffic = traffic
        self._recorder = recorder
        self._latest: dict[tuple[str, int], tuple[tuple[int, int], Drift]] = {}  # with its (stored, own) row totals

    def drift(self, served: ServedModel, hours: float, with_periods: bool = True) -> Drift:
        """The drift report of the last `hours`. It includes this process's unstored counts, so it needs no flush."""
        model = served.model
        since = time.time() - hours * _HOUR
        local = self._recorder.local_counts(served.name, served.version, since)
        others = (
            (start, counts)
            for start, writer, counts in self._traffic.counts(served.name, served.version, since)
            if writer != self._recorder.writer or start not in local
        )
        step = _HOUR if hours <= 72 else _DAY
        by_period: dict[int, DriftCounts] = defaultdict(partial(DriftCounts.empty, model))
        for start, counts in itertools.chain(local.items(), others):
            by_period[start // step * step] += counts
        periods = []
        for start in sorted(by_period) if with_periods else ():
            fields = drift.compare(model, by_period[start])
            distance = max(shift.distance for shift in [*fields["columns"], fields["predictions"]])
            periods.append(DriftPeriod(start=_utc_datetime(start), distance=distance, **fields))
        total = sum(by_period.values(), DriftCounts.empty(model))
        return Drift(**served.identity, **drift.compare(model, total), periods=periods)

    def drift_of_active_versions(self) -> list[Drift]:
        """The last day's drift for each active version that had traffic. A report is reused until its totals change."""
        since = time.time() - _DAY
        latest = {}
        for key, stored in self._traffic.active_totals(since).items():
            totals = (stored, sum(counts.total for counts in self._recorder.local_counts(*key, since).values()))
            if not any(totals):
                continue
            if key in self._latest:
                latest[key] = self._latest[key]  # kept if the model cannot be loaded, so that no alert clears
            if key not in latest or latest[key][0] != totals:
                with suppress(ServiceError):
                    latest[key] = totals, self.drift(self._models.served(*key), 24, with_periods=False)
        self._latest = latest
        return [report for _, report in latest.values()]

    def active_or_latest(self, name: str) -> ServedModel:
        """The version against which feedback labels are validated: the active one, or else the latest."""
        try:
            return self._models.served(name)
        except Conflict:
            registry = self._models.registry
            total = registry.list_versions(name, 1, 0).total
            (latest,) = registry.list_versions(name, 1, total - 1).items
            return self._models.served(name, latest.version)

    def feedback(self, served: ServedModel, labels: dict[str, str], notices: list[Notice]) -> Labelling:
        """`notices` are warnings from reading the labels."""
        labelling = Labelling(served, labels, notices, self._traffic)
        self._recorder.store_answers(served.name)
        labelling.match()
        return labelling

    def feedback_counts(self, name: str) -> FeedbackCounts:
        self._models.registry.list_versions(name, 1, 0)  # refuses an unknown model
        counts = sorted(self._traffic.labelled_counts(name).items())
        return FeedbackCounts(
            model=name, versions=[Labelled(version=version, total=total) for version, total in counts]
        )

    def accuracy(self, served: ServedModel, positive: str | None, since: float, until: float) -> dict[str, Any]:
        task = served.model.task.with_positive(positive)
        tally = Tally(task.totals)
        days: dict[int, Tally] = defaultdict(lambda: Tally(task.totals))
        unknown_labels: list[str] = []
        for records in self._traffic.labelled(served.name, served.version, since, until):
            made_at, texts, labels = zip(*records, strict=True)
            is_known, results = remembered_results(task, texts, labels, unknown_labels)
            tally.add(results)
            starts = np.array(made_at)[is_known] // _DAY * _DAY
            for start in np.unique(starts).tolist():
                days[int(start)].add(subset(results, starts == start))
        if not tally.rows:
            raise Errors.no_feedback(
                f"No prediction of version {served.version} of {served.name!r} in that period has had feedback. "
                f"Predict with an id, and POST its label to /models/{served.name}/feedback."
            )
        report = report_of(task, tally, unknown_labels)
        if report.metric_value is None and not report.warnings:
            message = f"{task.metric} needs feedback of both sorts. Give `positive` if the labels are your own."
            report.warnings.append(Warnings.unknown_labels(message, options=["positive"]))
        report.warnings += unused_positive_notices(served.model.task, positive)
        report.periods = [
            Period(start=_utc_datetime(start), total=day.rows, metric_value=_metric_of(task, day, unknown_labels))
            for start, day in sorted(days.items())
        ]
        return served.identity | report.model_dump()

    def shadowing(self, active: ServedModel, shadow: ServedModel, hours: float) -> Shadowing:
        since = time.time() - hours * _HOUR
        counts = self._traffic.agreement(active.name, shadow.version, active.version, since)
        labelled = self._traffic.labelled_pairs(active.name, active.version, shadow.version, since, _MAX_PAIRS)
        return side_by_side(active, shadow, counts, labelled)


def _metric_of(task: Task, day: Tally, unknown_labels: list[str]) -> float | None:
    try:
        return task.report(day, unknown_labels).metric_value
    except BadData:
        return None  # that day had only labels that the model does not know


def _utc_datetime(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
