"""Prometheus metrics. Processes share them through PROMETHEUS_MULTIPROC_DIR; job figures come from the database."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.errors import Unavailable
from app.jobs.ledger import Ledger
from app.services.watching import WatchService
from app.storage.database import Database

_GAUGED_COLUMNS = 10
_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)


class _JobFigures(Collector):
    def __init__(self, ledger: Ledger, database: Database) -> None:
        self._ledger = ledger
        self._database = database

    def collect(self) -> Iterator[Metric]:
        reachable = 0
        with suppress(Unavailable):
            waiting = self._ledger.unfinished()
            counters = self._database.counters()
            yield GaugeMetricFamily("svm_queue_depth", "Jobs waiting for a worker.", waiting["queued"])
            yield GaugeMetricFamily("svm_jobs_running", "Jobs being fitted.", waiting["running"])
            ended = CounterMetricFamily("svm_jobs", "Jobs ended, by outcome.", labels=["status"])
            for status in ("succeeded", "failed", "cancelled"):
                ended.add_metric([status], counters[status])
            yield ended
            reachable = 1
        yield GaugeMetricFamily("svm_database_up", "Whether the database answered this scrape.", reachable)


class _DriftFigures(Collector):
    """For each active version that answered in the last 24 hours."""

    def __init__(self, watch: WatchService) -> None:
        self._watch = watch

    def collect(self) -> Iterator[Metric]:
        drifted = GaugeMetricFamily("svm_drifted", "Whether any column has moved from training.", labels=["model"])
        rows = GaugeMetricFamily("svm_drift_rows", "Rows that were compared.", labels=["model"])
        distance = GaugeMetricFamily("svm_drift_distance", "Of the worst columns.", labels=["model", "column"])
        of_outputs = GaugeMetricFamily("svm_drift_predictions_distance", "Of the predictions.", labels=["model"])
        with suppress(Unavailable):
            for report in self._watch.drift_of_active_versions():
                drifted.add_metric([report.model], report.drifted)
                rows.add_metric([report.model], report.rows)
                for shift in report.columns[:_GAUGED_COLUMNS]:
                    distance.add_metric([report.model, shift.name], shift.distance)
                if report.predictions:
                    of_outputs.add_metric([report.model], report.predictions.distance)
        yield from (drifted, rows, distance, of_outputs)


class Metrics:
    def __init__(self, ledger: Ledger, database: Database, watch: WatchService) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_DriftFigures(watch))
        self._registry.register(_JobFigures(ledger, database))
        own: CollectorRegistry | None = self._registry
        if os.environ.get("PROMETHEUS_MULTIPROC_DIR"):
            multiprocess.MultiProcessCollector(self._registry)
            own = None
        requests = Counter("svm_requests", "Requests answered.", ["method", "route", "status"], registry=own)
        latency = Histogram("svm_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own)
        predictions = Counter("svm_predictions", "Rows predicted.", ["model"], registry=own)
        # Finding a labelled series costs more than adding to it.
        self._requests = cache(requests.labels)
        self._latency = cache(latency.labels)
        self._predictions = cache(predictions.labels)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method, route, status).inc()
        self._latency(route).observe(seconds)

    def count_predictions(self, model: str, rows: int) -> None:
        self._predictions(model).inc(rows)

    def render(self) -> bytes:
        return generate_latest(self._registry)
