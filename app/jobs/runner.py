"""Takes one job from its claim to its end, through crashes and outages."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import structlog

from app.errors import NotFound, Unavailable
from app.jobs.fit_process import FitProcess
from app.jobs.ledger import Ledger
from app.jobs.messages import Fitted, Order
from app.schemas import UNFINISHED, JobProgress
from app.storage.blobs import Blobs, upload_key

_REPORT_SECONDS, _RETRY_SECONDS = 0.2, 2.0
_log = structlog.get_logger()
Result = TypeVar("Result")


class Stopped(Exception):
    """The worker is stopping, and the job is left for the next one."""


class Runner:
    def __init__(self, worker: str, ledger: Ledger, blobs: Blobs, fit: FitProcess, stopping: threading.Event) -> None:
        self._worker, self._ledger, self._blobs, self._fit, self._stopping = worker, ledger, blobs, fit, stopping

    def run(self, job_id: str) -> None:
        while order := self._patiently(lambda: self._claim(job_id)):
            if not self._try(order):
                break
        with suppress(NotFound, Unavailable):
            job = self._ledger.get(job_id)
            if job.status not in UNFINISHED:
                self._blobs.discard(upload_key(job_id))
                _log.info(
                    "job ended", job=job_id, model=job.model, status=job.status, code=job.error and job.error.code
                )

    def _claim(self, job_id: str) -> Order | None:
        if self._stopping.is_set():
            raise Stopped
        return self._ledger.claim(job_id, self._worker)

    def _try(self, order: Order) -> bool:
        """Fit once. Returns whether to try again."""
        job_id, held, reported_at = order.job_id, True, time.monotonic()

        def carry_on(progress: JobProgress) -> bool:
            nonlocal held, reported_at
            if time.monotonic() - reported_at > _REPORT_SECONDS:
                with suppress(Unavailable):
                    held = self._ledger.report(job_id, self._worker, progress)
                reported_at = time.monotonic()
            return held and not self._stopping.is_set()

        _log.info("job started", job=job_id, model=order.options.model)
        outcome = self._fit.run(order, carry_on)
        if isinstance(outcome, Fitted):
            self._patiently(lambda: self._ledger.publish(order, self._worker, outcome))
            return False
        if outcome is not None and outcome.code != "storage_unavailable":
            self._patiently(lambda: self._ledger.fail(job_id, self._worker, outcome))
            return False
        if outcome is not None or self._stopping.is_set():
            self._patiently(lambda: self._ledger.release(job_id, self._worker))
            self._stopping.wait(_RETRY_SECONDS)
        return held

    def _patiently(self, action: Callable[[], Result]) -> Result:
        while True:
            try:
                return action()
            except Unavailable as error:
                _log.warning("waiting for the database", cause=error.detail)
                if self._stopping.wait(_RETRY_SECONDS):
                    raise Stopped from None
