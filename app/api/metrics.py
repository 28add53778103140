"""Prometheus metrics. Processes share them through PROMETHEUS_MULTIPROC_DIR; job counts come from the database."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest, multiprocess
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from app.api.drift_gauges import DriftGauges
from app.callers import Caller
from app.errors import Unavailable
from app.jobs.ledger import Ledger
from app.storage.database import Database

_DRIFT_WAIT_SECONDS = 0.08  # how long a scrape waits for fresh drift gauges
_BUCKETS = (0.0001, 0.00025, 0.001, 0.0025, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0)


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
