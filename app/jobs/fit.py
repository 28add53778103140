"""The child process that trains. It is reused, so solvers load only once, and its worker may kill it at any moment."""

import io
import math
import os
import signal
import sys
import threading
import time
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import numpy as np
import structlog

from app import logs
from app.codes.errors import Errors
from app.errors import ServiceError, Unavailable
from app.jobs.lanes import QUICK_LANE
from app.jobs.messages import NOT_QUICK, Failure, FitOutput, FitRequest, Update
from app.options import TrainOptions
from app.schemas import Comparison, JobProgress, Source
from app.settings import Settings
from app.storage import model_file
from app.storage.file_store import FileStore, upload_keys
from app.svm.warm_up import warm_up_steps
from app.training.comparison import ActiveVersion
from app.training.pipeline import train

_REPORT_SECONDS = 0.05
_QUICK_LANE_CPU_SECONDS = 1.0
_NICENESS = 2
_log = structlog.get_logger()


class _TooSlowForQuickLane(Exception):
    """A job has used up the processor time that the quick lane allows, and must move to the main lane."""


class _FitLoop:
    def __init__(self, settings: Settings, worker: Connection, lane: str) -> None:
        self._settings = settings
        self._worker = worker
        self._file_store = FileStore(settings)
        self._cpu_seconds_allowed = _QUICK_LANE_CPU_SECONDS if lane == QUICK_LANE else math.inf
        self._send_lock = threading.Lock()  # one-vs-one fits report progress from several threads
        self._stage = ""
        self._reported_at = 0.0
        self._cpu_time_at_start = 0.0

    def serve(self) -> None:
        requests: SimpleQueue[FitRequest] = SimpleQueue()
        threading.Thread(target=self._listen, args=[requests], daemon=True).start()
        # Warm up for the most common job first. A job that arrives meanwhile runs before the remaining warm-ups.
        warm_ups = [self._warm_up_pipeline, *warm_up_steps()]
        if self._cpu_seconds_allowed < math.inf:
            warm_ups.pop(0)()  # or loading the solver would use up the first job's time in the quick lane
        while True:
            while warm_ups and requests.empty():
                warm_ups.pop(0)()
                if not warm_ups:
                    _log.info("solvers are warm")
            self._send(self._attempt(requests.get()))

    def _listen(self, requests: "SimpleQueue[FitRequest]") -> None:
        try:
            while True:
                requests.put(FitRequest.model_validate_json(self._worker.recv_bytes()))
        finally:
            os._exit(0)  # the worker is gone

    def _warm_up_pipeline(self) -> None:
        rows = np.random.default_rng(0).standard_normal((60, 2))
        table = "x,z,label\n" + "".join(f"{x:.2f},{z:.2f},{x > z}\n" for x, z in rows)
        train(io.BytesIO(table.encode()), TrainOptions(), Settings.model_construct())

    def _attempt(self, request: FitRequest) -> Update:
        error: ServiceError
        try:
            return Update(output=self._fit(request))
        except _TooSlowForQuickLane:
            return Update(failure=NOT_QUICK)
        except ServiceError as service_error:
            error = service_error
        except MemoryError:
            error = Errors.out_of_memory("The fit ran out of memory. Use fewer rows or columns.")
        except FileNotFoundError:
            error = Errors.upload_missing("The stored upload is gone. Send the file again.")
        except Exception:
            _log.exception("fit failed", job=request.job_id)
            error = Errors.internal_error("Training failed unexpectedly. The worker's log has the cause.")
        return Update(failure=Failure.of(error))

    def _fit(self, request: FitRequest) -> FitOutput:
        self._stage = ""
        self._cpu_time_at_start = time.process_time()
        self._report("reading", 0.0)
        options = request.training_options
        active, failed_comparison = self._load_active(request)
        table_key, test_key = upload_keys(request.job_id)
        test_upload = self._file_store.open(test_key) if "test_file" in request.options else nullcontext()
        with self._file_store.open(table_key) as table, test_upload as test_file:
            trained = train(table, options, self._settings, self._report, active, test_file, request.may_lack)
        trained.model.facts.source = Source(file=request.file, job=request.job_id, note=options.note)
        self._report("saving", 0.99)
        key, sha256 = model_file.save(self._file_store, request.job_id, trained.model)
        comparison = trained.comparison or (failed_comparison if options.is_compared else None)
        return FitOutput(
            key=key,
            sha256=sha256,
            summary=trained.model.summary(),
            warnings=trained.warnings,
            comparison=comparison,
            choices=trained.model.facts.choices,
        )

    def _load_active(self, request: FitRequest) -> tuple[ActiveVersion | None, Comparison | None]:
        """The active version to compare with, or else a failed comparison that says why it could not be loaded.

        Both are None if no comparison is needed.
        """
        if request.active is None or request.training_options.activate == "never":
            return None, None
        try:
            return ActiveVersion(request.active.version, model_file.load(self._file_store, request.active)), None
        except Unavailable as error:
            if error.code == Errors.storage_unavailable.name:
                raise
            detail = f"Could not compare. {error.detail}"
            return None, Comparison(promoted=False, active_version=request.active.version, detail=detail)

    def _report(self, stage: str, fraction: float) -> None:
        if stage != self._stage or time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._stage = stage
            self._reported_at = time.monotonic()
            self._send(Update(progress=JobProgress(stage=stage, fraction=fraction)))
            if time.process_time() - self._cpu_time_at_start > self._cpu_seconds_allowed:
                raise _TooSlowForQuickLane

    def _send(self, update: Update) -> None:
        with self._send_lock:
            try:
                self._worker.send_bytes(update.model_dump_json().encode())
            except OSError:
                os._exit(0)  # the worker is gone


def main() -> None:
    # Ctrl-C reaches the whole process group, and would look like a crash. The worker decides.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # Under SCHED_BATCH a fit does not preempt a prediction, but still gets its share of busy cores.
    # Under SCHED_IDLE it would starve.
    os.nice(_NICENESS)
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    settings = Settings()
    logs.configure(settings.log_level)
    _FitLoop(settings, Connection(int(sys.argv[1])), sys.argv[2]).serve()


if __name__ == "__main__":
    main()
