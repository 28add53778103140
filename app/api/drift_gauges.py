"""The drift figures of /metrics. A thread prepares their text, so that a scrape is quick with any number of models."""

import math
import threading
import time
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from app.background import repeat
from app.schemas import Drift
from app.services.watching import WatchService

_GAUGED_COLUMNS = 10
_REFRESH_SECONDS = 30


class DriftGauges(Collector):
    def __init__(self, watch: WatchService) -> None:
        self._watch = watch
        self._reports: list[Drift] = []
        self._text = b""
        self._as_of = -math.inf  # when the latest refresh began
        self._is_wanted = threading.Event()
        self._refreshed = threading.Condition()

    def start(self, stopping: threading.Event) -> None:
        self._is_wanted.set()
        repeat(self._refresh, 0, stopping)

    def text(self, deadline: float) -> bytes:
        """As of now if that is ready by the deadline, and else as of the last refresh."""
        asked_at = time.monotonic()
        self._is_wanted.set()
        with self._refreshed:
            self._refreshed.wait_for(lambda: self._as_of >= asked_at, deadline - asked_at)
        return self._text

    def _refresh(self) -> None:
        """In an outage it raises, and the last figures stand, so that no alert clears for want of them."""
        self._is_wanted.wait(_REFRESH_SECONDS)
        self._is_wanted.clear()
        began = time.monotonic()
        reports = self._watch.drift_of_active_versions()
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
            for shift in report.columns[:_GAUGED_COLUMNS]:
                distance.add_metric([report.model, shift.name], shift.distance)
            for shift in [shift for shift in report.columns if shift.failed][:_GAUGED_COLUMNS]:
                failed_in.add_metric([report.model, shift.name], shift.failed)
            if report.predictions:
                of_outputs.add_metric([report.model], report.predictions.distance)
        yield from (drifted, rows, failed, failed_in, distance, of_outputs)
