"""Takes one job from its claim to its end, through crashes and outages."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TypeVar

import structlog

from svm_service.errors import NotFound, Unavailable
from svm_service.errors.codes import Errors
from svm_service.schemas import UNFINISHED, JobProgress
from svm_service.server.jobs.fit_process import FitProcess, Outcome
from svm_service.server.jobs.ledger import SOURCE_STAGE, STORE_STAGE, Ledger
from svm_service.server.jobs.messages import (
    NOT_QUICK,
    QUICK_LANE,
    Failure,
    FanOutRequest,
    FanOutState,
    FitOutput,
    FitRequest,
)
from svm_service.server.storage.file_store import FileStore

_REPORT_SECONDS = 0.2
_RETRY_SECONDS = 2.0
_MAX_OVERRUNS = 3
_MAX_SOURCE_FAULTS = 20  # with ever longer waits, which add up to seven minutes
_MAX_WAIT_FOR_EARLIER_JOBS_SECONDS = 1.0
_log = structlog.get_logger()
Result = TypeVar("Result")


class Stopped(Exception):
    """The worker is stopping, and the job is left for the next one."""


class Runner:
    """Runs the jobs of one of a worker's lanes, one at a time."""

    def __init__(
        self,
        worker: str,
        ledger: Ledger,
        file_store: FileStore,
        fit: FitProcess,
        stopping: threading.Event,
        fan_out: Callable[[str, FanOutRequest], Callable[[], FanOutState]],
    ) -> None:
        self._worker = worker
        self._ledger = ledger
        self._file_store = file_store
        self._stopping = stopping
        self._fan_out = fan_out
        self._source_faults = 0  # of the job at hand
        self.fit = fit
        self.busy = threading.Lock()
        self.idle_since = time.monotonic()

    def run(self, job_id: str) -> None:
        with self.busy:
            self._source_faults = 0
            if self.fit.lane == QUICK_LANE:
                self._wait_for_earlier_jobs(job_id)
            while request := self.with_database_retries(lambda: self._claim(job_id)):
                if not self._fit_once(request):
                    break
            self._clean_up_if_ended(job_id)
            self.idle_since = time.monotonic()

    def _wait_for_earlier_jobs(self, job_id: str) -> None:
        """Wait briefly for the same model's earlier jobs, so that short ones end in the order of their arrival."""
        deadline = time.monotonic() + _MAX_WAIT_FOR_EARLIER_JOBS_SECONDS
        while time.monotonic() < deadline and self.with_database_retries(
            lambda: self._ledger.has_earlier_unfinished_job(job_id)
        ):
            time.sleep(0.02)

    def _claim(self, job_id: str) -> FitRequest | None:
        if self._stopping.is_set():
            raise Stopped
        return self._ledger.claim(job_id, self._worker, self.fit.lane)

    def _fit_once(self, request: FitRequest) -> bool:
        """Fit once. Returns whether to try again."""
        job_id = request.job_id
        still_holds_job = True
        reported_at = time.monotonic()

        def should_continue(progress: JobProgress) -> bool:
            nonlocal still_holds_job, reported_at
            if time.monotonic() - reported_at > _REPORT_SECONDS:
                with suppress(Unavailable):
                    still_holds_job = self._ledger.report_progress(job_id, self._worker, progress)
                reported_at = time.monotonic()
            return still_holds_job and not self._stopping.is_set()

        _log.info("job started", job=job_id, model=request.training_options.model)
        outcome = self._fit_within_memory(request, should_continue)
        if isinstance(outcome, FitOutput):
            self.with_database_retries(lambda: self._ledger.publish(request, self._worker, outcome))
            if self.with_database_retries(lambda: self._ledger.get(job_id)).status == "cancelled":
                self._file_store.discard(outcome.key)
            return False
        if isinstance(outcome, Failure):
            return self._after_failure(request, outcome)
        if self._stopping.is_set():
            self.with_database_retries(lambda: self._ledger.release(job_id, self._worker, "queued"))
        return still_holds_job

    def _fit_within_memory(self, request: FitRequest, should_continue: Callable[[JobProgress], bool]) -> Outcome:
        """What text or a kernel needs is hard to foresee, so a fit that outgrows its memory tries fewer rows."""
        first = None
        for overruns in range(_MAX_OVERRUNS + 1):
            request = request.model_copy(update={"overruns": overruns})
            outcome = self.fit.run(request, should_continue, partial(self._fan_out, request.job_id))
            if not (isinstance(outcome, Failure) and outcome.code == Errors.out_of_memory.name):
                return outcome
            first = first or outcome
            if self.fit.used_mb():
                break  # it was not ended for its size, but said itself that it cannot go on
            _log.warning("the fit outgrew its memory", job=request.job_id, cause=outcome.detail)
        return first

    def _after_failure(self, request: FitRequest, failure: Failure) -> bool:
        """Move, release or fail the job, as its failure requires. Returns whether to try again."""
        job_id = request.job_id
        if failure.code == NOT_QUICK.code:
            self.with_database_retries(lambda: self._ledger.move_to_main_lane(job_id, self._worker))
            return False
        if failure.code == Errors.source_unreachable.name and self._source_faults < _MAX_SOURCE_FAULTS:
            self._source_faults += 1
            self.with_database_retries(lambda: self._ledger.release(job_id, self._worker, SOURCE_STAGE))
            self._stopping.wait(_RETRY_SECONDS * self._source_faults)
            return True
        if failure.code == Errors.storage_unavailable.name:
            # If the store is down, wait at no cost in tries. If it is writable, the failure counts as a try.
            if not self._file_store.is_writable(job_id):
                self.with_database_retries(lambda: self._ledger.release(job_id, self._worker, STORE_STAGE))
                self._stopping.wait(_RETRY_SECONDS)
                return True
            if not request.is_last_try:
                return True
        self.with_database_retries(lambda: self._ledger.fail(job_id, self._worker, failure))
        return False

    def _clean_up_if_ended(self, job_id: str) -> None:
        with suppress(NotFound, Unavailable):
            job = self._ledger.get(job_id)
            if job.status not in UNFINISHED:
                self._file_store.discard_uploads(job_id)
                self._file_store.discard_passes(job_id)
                code = job.error and job.error.code
                _log.info("job ended", job=job_id, model=job.model, status=job.status, code=code)

    def with_database_retries(self, action: Callable[[], Result]) -> Result:
        return with_database_retries(action, self._stopping)


def with_database_retries(action: Callable[[], Result], stopping: threading.Event) -> Result:
    """Call `action` until the database answers, and return its result. Raises Stopped if the worker stops."""
    while True:
        try:
            return action()
        except Unavailable as error:
            _log.warning("waiting for the database", cause=error.detail)
            if stopping.wait(_RETRY_SECONDS):
                raise Stopped from None
