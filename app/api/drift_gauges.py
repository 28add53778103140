"""The drift gauges of /metrics. A thread prepares their text, so that a scrape is quick with any number of models."""

import math
import threading
import time
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.background import repeat
from app.schemas import Drift
from app.services.monitoring import MonitoringService

_MAX_COLUMNS = 10
_REFRESH_SECONDS = 30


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
                distance.add_metric([report.model, shift.name], shift.distance)
            for shift in [shift for shift in report.columns if shift.failed][:_MAX_COLUMNS]:
                failed_in.add_metric([report.model, shift.name], shift.failed)
            if report.predictions:
                of_outputs.add_metric([report.model], report.predictions.distance)
        yield from (drifted, rows, failed, failed_in, distance, of_outputs)
