"""Reports on live traffic: drift, and accuracy from feedback."""

import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import orjson

from app.errors import BadData, Conflict, ServiceError, quoted
from app.model import drift
from app.model.batch import Style, distinct
from app.model.metrics import Tally, subset
from app.model.tasks.task import Task
from app.schemas import Drift, DriftPeriod, FeedbackResult, Notice, Period
from app.services.models import ModelService
from app.services.recorder import PAUSE, Recorder
from app.services.served import Served
from app.storage.traffic import Traffic

_HOUR = 3600
_DAY = 86_400
_MOST_NAMED = 100


class WatchService:
    def __init__(self, models: ModelService, traffic: Traffic, recorder: Recorder) -> None:
        self._models = models
        self._traffic = traffic
        self._recorder = recorder

    def drift(self, served: Served, hours: float) -> Drift:
        self._recorder.flush()
        return self._stored_drift(served, hours, with_periods=True)

    def _stored_drift(self, served: Served, hours: float, with_periods: bool) -> Drift:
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

    def newest(self, name: str) -> Served:
        """The active version, or else the latest, says what sort of label a model takes."""
        try:
            return self._models.served(name)
        except Conflict:
            registry = self._models.registry
            total = registry.list_versions(name, 1, 0).total
            (latest,) = registry.list_versions(name, 1, total - 1).items
            return self._models.served(name, latest.version)

    def feedback(self, served: Served, labels: dict[str, str], notices: list[Notice]) -> FeedbackResult:
        """`notices` are those from reading the labels."""
        task = served.model.task
        strangers: list[str] = []
        y = task.read_targets(distinct(list(labels.values())), Style("."), strangers)
        if np.isnan(y).any():
            key = list(labels)[int(np.isnan(y).argmax())]
            wanted = "a class" if task.labels else "a number"
            detail = f"The feedback for the id {quoted([key])} is {quoted([labels[key]])}, and must be {wanted}."
            raise BadData("invalid_label" if task.labels else "not_a_number", detail)
        if strangers:
            message = f"The model does not know {quoted(strangers)}, so those predictions count as wrong."
            notices = [*notices, Notice(code="unknown_labels", message=message)]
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

    def accuracy(self, served: Served, positive: str | None, since: float, until: float) -> dict[str, Any]:
        task = served.model.task.about(positive)
        tally = Tally(task.totals)
        days: dict[int, Tally] = defaultdict(lambda: Tally(task.totals))
        strangers: list[str] = []
        for records in self._traffic.labelled(served.name, served.version, since, until):
            made_at, texts, labels = zip(*records, strict=True)
            rows = list(map(orjson.loads, texts))
            y = task.read_targets(distinct(labels), Style("."), strangers)
            is_known = ~np.isnan(y)
            answers = {name: np.array([row[name] for row in rows])[is_known] for name in rows[0]}
            evidence = task.judged(answers, y[is_known])
            tally.add(evidence)
            starts = np.array(made_at)[is_known] // _DAY * _DAY
            for start in np.unique(starts).tolist():
                days[int(start)].add(subset(evidence, starts == start))
        if not tally.rows:
            raise Conflict(
                "no_feedback",
                f"No prediction of version {served.version} of {served.name!r} in that period has had feedback. "
                f"Predict with an id, and POST its label to /models/{served.name}/feedback.",
            )
        report = task.report(tally, strangers)
        if report.metric_value is None and not report.warnings:
            message = f"{task.metric} needs feedback of both sorts. Give `positive` if the labels are your own."
            report.warnings.append(Notice(code="unknown_labels", message=message))
        report.periods = [
            Period(start=_moment(start), total=day.rows, metric_value=_metric_of(task, day, strangers))
            for start, day in sorted(days.items())
        ]
        return served.identity | report.model_dump()


def _metric_of(task: Task, day: Tally, strangers: list[str]) -> float | None:
    try:
        return task.report(day, strangers).metric_value
    except BadData:
        return None  # that day had only labels that the model does not know


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
