"""Prometheus metrics. Processes share them through PROMETHEUS_MULTIPROC_DIR; job counts come from the database."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from svm_service.errors import Unavailable, printable
from svm_service.schemas import Drift
from svm_service.server.callers import Caller
from svm_service.server.jobs.ledger import Ledger
from svm_service.server.logs import repeat
from svm_service.server.services.monitoring import MonitoringService
from svm_service.server.storage.database import Database

_MAX_COLUMNS = 10
_REFRESH_SECONDS = 30
_DRIFT_WAIT_SECONDS = 0.08  # how long a scrape waits for fresh drift gauges
_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)


class DriftGauges(Collector):
    def __init__(self, monitoring: MonitoringService) -> None:
        self._monitoring = monitoring
        self._reports: list[Drift] = []
        self._text = b""
        self._as_of = -math.inf  # when the latest refresh began
        self._refresh_requested = threading.Event()
        self._refreshed = threading.Condition()

    def start(self, stopping: threading.Event) -> None:
        self._refresh_requested.set()
        repeat(self._refresh, 0, stopping)

    def text(self, deadline: float) -> bytes:
        """Ask for a refresh, and return the gauges as text: fresh if ready by the deadline, else the last ones."""
        asked_at = time.monotonic()
        self._refresh_requested.set()
        with self._refreshed:
            self._refreshed.wait_for(lambda: self._as_of >= asked_at, deadline - asked_at)
        return self._text

    def _refresh(self) -> None:
        """Rebuild the text. In an outage this raises and the old values stay, so that no alert clears by mistake."""
        self._refresh_requested.wait(_REFRESH_SECONDS)
        self._refresh_requested.clear()
        began = time.monotonic()
        reports = self._monitoring.drift_of_active_versions()
        if not self._text or list(map(id, reports)) != list(map(id, self._reports)):
            self._reports = reports
            self._text = generate_latest(self)
        with self._refreshed:
            self._as_of = began
            self._refreshed.notify_all()

    def collect(self) -> Iterator[Metric]:
        drifted = GaugeMetricFamily("svm_drifted", "Whether a column has moved, or many rows fail.", labels=["model"])
        rows = GaugeMetricFamily("svm_drift_rows", "Rows that were compared.", labels=["model"])
        failed = GaugeMetricFamily("svm_drift_failed_rows", "Rows that could not be scored.", labels=["model"])
        failed_in = GaugeMetricFamily("svm_drift_column_failed_rows", "By their cause.", labels=["model", "column"])
        distance = GaugeMetricFamily("svm_drift_distance", "Of the worst columns.", labels=["model", "column"])
        of_outputs = GaugeMetricFamily("svm_drift_predictions_distance", "Of the predictions.", labels=["model"])
        for report in self._reports:
            drifted.add_metric([report.model], report.drifted)
            rows.add_metric([report.model], report.rows)
            failed.add_metric([report.model], report.failed)
            for shift in report.columns[:_MAX_COLUMNS]:
                distance.add_metric([report.model, printable(shift.name)], shift.distance)
            for shift in [shift for shift in report.columns if shift.failed][:_MAX_COLUMNS]:
                failed_in.add_metric([report.model, printable(shift.name)], shift.failed)
            if report.predictions:
                of_outputs.add_metric([report.model], report.predictions.distance)
        yield from (drifted, rows, failed, failed_in, distance, of_outputs)


class _JobCollector(Collector):
    def __init__(self, ledger: Ledger, database: Database) -> None:
        self._ledger = ledger
        self._database = database

    def collect(self) -> Iterator[Metric]:
        reachable = 0
        with suppress(Unavailable):
            waiting = self._ledger.unfinished_counts()
            counters = self._database.counters()
            yield GaugeMetricFamily("svm_queue_depth", "Jobs waiting for a worker.", waiting["queued"])
            yield GaugeMetricFamily("svm_jobs_running", "Jobs being fitted.", waiting["running"])
            ended = CounterMetricFamily("svm_jobs", "Jobs ended, by outcome.", labels=["status"])
            for status in ("succeeded", "failed", "cancelled"):
                ended.add_metric([status], counters[status])
            yield ended
            reachable = 1
        yield GaugeMetricFamily("svm_database_up", "Whether the database answered this scrape.", reachable)


class _OwnModels(Collector):
    """For a key that is for some models only. Totals such as the queue's depth would tell of the others."""

    def __init__(self, text: bytes, caller: Caller) -> None:
        self._text = text
        self._caller = caller

    def collect(self) -> Iterator[Metric]:
        for family in text_string_to_metric_families(self._text.decode()):
            of_models = (sample for sample in family.samples if "model" in sample.labels)
            family.samples = [sample for sample in of_models if self._caller.sees(sample.labels["model"])]
            if family.samples:
                yield family


class Metrics:
    def __init__(self, ledger: Ledger, database: Database, drift_gauges: DriftGauges) -> None:
        self._registry = CollectorRegistry()
        self._drift_gauges = drift_gauges
        self._registry.register(_JobCollector(ledger, database))
        local_registry: CollectorRegistry | None = self._registry
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            multiprocess.MultiProcessCollector(self._registry)
            local_registry = None
        requests = Counter("svm_requests", "Requests answered.", ["method", "route", "status"], registry=local_registry)
        latency = Histogram(
            "svm_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=local_registry
        )
        predictions = Counter("svm_predictions", "Rows predicted.", ["model"], registry=local_registry)
        # Finding a labelled series costs more than adding to it.
        self._requests = cache(requests.labels)
        self._latency = cache(latency.labels)
        self._predictions = cache(predictions.labels)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._latency(route).observe(seconds)

    def count_predictions(self, model: str, rows: int) -> None:
        self._predictions(model).inc(rows)

    def render(self, caller: Caller) -> bytes:
        deadline = time.monotonic() + _DRIFT_WAIT_SECONDS
        text = generate_latest(self._registry) + self._drift_gauges.text(deadline)
        return generate_latest(_OwnModels(text, caller)) if caller.model_regex else text
