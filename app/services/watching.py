"""Reports on live traffic: drift, and accuracy from feedback."""

import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from app.arrays import rows_with_nan
from app.cells.batch import Style, distinct
from app.codes.errors import Errors
from app.codes.warnings import Warnings
from app.errors import BadData, Conflict, ServiceError, quoted
from app.monitoring import drift
from app.schemas import Drift, DriftPeriod, FeedbackResult, Notice, Period
from app.services.models import ModelService
from app.services.recorder import PAUSE, Recorder
from app.services.served import ServedModel
from app.storage.traffic import Traffic
from app.tasks.metrics import Tally, subset
from app.tasks.registry import reporter_of, target_of
from app.tasks.task import Task

_HOUR = 3600
_DAY = 86_400
_MOST_NAMED = 100


class WatchService:
    def __init__(self, models: ModelService, traffic: Traffic, recorder: Recorder) -> None:
        self._models = models
        self._traffic = traffic
        self._recorder = recorder

    def drift(self, served: ServedModel, hours: float) -> Drift:
        self._recorder.flush()
        return self._stored_drift(served, hours, with_periods=True)

    def _stored_drift(self, served: ServedModel, hours: float, with_periods: bool) -> Drift:
        step = _HOUR if hours <= 72 else _DAY
        rows: dict[int, int] = defaultdict(int)
        counts: dict[int, Any] = defaultdict(int)
        for start, own_rows, own in self._traffic.counts(served.name, served.version, time.time() - hours * _HOUR):
            rows[start // step * step] += own_rows
            counts[start // step * step] += own
        fields = drift.compare(served.model, np.asarray(sum(counts.values())), sum(rows.values()))
        periods = []
        for start in sorted(rows) if with_periods else ():
            own_fields = drift.compare(served.model, counts[start], rows[start])
            distance = max(shift.distance for shift in [*own_fields["columns"], own_fields["predictions"]])
            periods.append(DriftPeriod(start=_moment(start), distance=distance, **own_fields))
        return Drift(**served.identity, **fields, periods=periods)

    def drift_of_active_versions(self) -> list[Drift]:
        self._recorder.flush()
        found = []
        for name in self._traffic.busy_models(time.time() - _DAY):
            with suppress(ServiceError):
                found.append(self._stored_drift(self._models.served(name), 24, with_periods=False))
        return found

    def newest(self, name: str) -> ServedModel:
        """The active version, or else the latest, says what sort of label a model takes."""
        try:
            return self._models.served(name)
        except Conflict:
            registry = self._models.registry
            total = registry.list_versions(name, 1, 0).total
            (latest,) = registry.list_versions(name, 1, total - 1).items
            return self._models.served(name, latest.version)

    def feedback(self, served: ServedModel, labels: dict[str, str], notices: list[Notice]) -> FeedbackResult:
        """`notices` are those from reading the labels."""
        target = target_of(served.model.task)
        unknown_labels: list[str] = []
        y = target.read(distinct(list(labels.values())), Style("."), unknown_labels)
        if (is_unreadable := rows_with_nan(y)).any():
            key = list(labels)[int(is_unreadable.argmax())]
            raise target.feedback_error(f"The feedback for the id {quoted([key])} is {quoted([labels[key]])}")
        if unknown_labels:
            message = f"The model does not know {quoted(unknown_labels)}, so those predictions count as wrong."
            notices = [*notices, Warnings.unknown_labels(message)]
        self._recorder.flush()
        unknown = self._traffic.label(served.name, labels)
        if unknown:
            time.sleep(2 * PAUSE)  # another process may not have stored them yet
            unknown = self._traffic.label(served.name, {key: labels[key] for key in unknown})
        return FeedbackResult(
            model=served.name,
            matched=len(labels) - len(unknown),
            unknown=len(unknown),
            unknown_ids=unknown[:_MOST_NAMED],
            warnings=notices,
        )

    def accuracy(self, served: ServedModel, positive: str | None, since: float, until: float) -> dict[str, Any]:
        task = served.model.task.with_positive(positive)
        reporter = reporter_of(task)
        tally = Tally(reporter.totals)
        days: dict[int, Tally] = defaultdict(lambda: Tally(reporter.totals))
        unknown_labels: list[str] = []
        for records in self._traffic.labelled(served.name, served.version, since, until):
            made_at, texts, labels = zip(*records, strict=True)
            rows = list(map(orjson.loads, texts))
            y = target_of(task).read(distinct(labels), Style("."), unknown_labels)
            is_known = ~rows_with_nan(y)
            answers = {name: np.array([row[name] for row in rows])[is_known] for name in rows[0]}
            results = reporter.results(answers, y[is_known])
            tally.add(results)
            starts = np.array(made_at)[is_known] // _DAY * _DAY
            for start in np.unique(starts).tolist():
                days[int(start)].add(subset(results, starts == start))
        if not tally.rows:
            raise Errors.no_feedback(
                f"No prediction of version {served.version} of {served.name!r} in that period has had feedback. "
                f"Predict with an id, and POST its label to /models/{served.name}/feedback."
            )
        report = reporter.report(tally, unknown_labels)
        if report.metric_value is None and not report.warnings:
            message = f"{task.metric} needs feedback of both sorts. Give `positive` if the labels are your own."
            report.warnings.append(Warnings.unknown_labels(message, options=["positive"]))
        report.periods = [
            Period(start=_moment(start), total=day.rows, metric_value=_metric_of(task, day, unknown_labels))
            for start, day in sorted(days.items())
        ]
        return served.identity | report.model_dump()


def _metric_of(task: Task, day: Tally, unknown_labels: list[str]) -> float | None:
    try:
        return reporter_of(task).report(day, unknown_labels).metric_value
    except BadData:
        return None  # that day had only labels that the model does not know


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
