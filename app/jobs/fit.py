"""The process that fits. It stays warm between jobs, and its worker may kill it at any moment."""

import hashlib
import io
import math
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import numpy as np
import structlog

from app import logs
from app.errors import BadData, ServiceError, TooLarge, Unavailable
from app.jobs.lanes import QUICK_LANE
from app.jobs.messages import NOT_QUICK, Failure, Fitted, Order, Update
from app.options import TrainOptions
from app.schemas import Comparison, JobProgress
from app.settings import Settings
from app.storage import model_file
from app.storage.blobs import Blobs, model_key, upload_key
from app.svm.warm_up import warm_up_steps
from app.training.pipeline import Rival, train

_REPORT_SECONDS = 0.05
_QUICK_SECONDS = 1.0  # of processor time
_NICENESS = 2
_log = structlog.get_logger()


class _NotQuick(Exception):
    """A job in the quick lane has had its share."""


class _Fitter:
    def __init__(self, settings: Settings, worker: Connection, lane: str) -> None:
        self._settings = settings
        self._worker = worker
        self._blobs = Blobs(settings)
        self._allowance = _QUICK_SECONDS if lane == QUICK_LANE else math.inf
        self._sending = threading.Lock()  # class pairs report from several threads
        self._stage = ""
        self._reported_at = 0.0
        self._began = 0.0

    def serve(self) -> None:
        orders: SimpleQueue[Order] = SimpleQueue()
        threading.Thread(target=self._listen, args=[orders], daemon=True).start()
        # The commonest job comes first, and a waiting job goes ahead of the steps that are left.
        steps = [self._rehearse, *warm_up_steps()]
        while True:
            while steps and orders.empty():
                steps.pop(0)()
                if not steps:
                    _log.info("solvers are warm")
            self._send(self._attempt(orders.get()))

    def _listen(self, orders: "SimpleQueue[Order]") -> None:
        try:
            while True:
                orders.put(Order.model_validate_json(self._worker.recv_bytes()))
        finally:
            os._exit(0)  # the worker is gone

    def _rehearse(self) -> None:
        rows = np.random.default_rng(0).standard_normal((60, 2))
        table = "x,z,label\n" + "".join(f"{x:.2f},{z:.2f},{x > z}\n" for x, z in rows)
        train(io.BytesIO(table.encode()), TrainOptions(), Settings.model_construct())

    def _attempt(self, order: Order) -> Update:
        error: ServiceError
        try:
            return Update(fitted=self._fit(order))
        except _NotQuick:
            return Update(failure=NOT_QUICK)
        except ServiceError as refusal:
            error = refusal
        except MemoryError:
            error = TooLarge("out_of_memory", "The fit ran out of memory. Use fewer rows or columns.")
        except FileNotFoundError:
            error = BadData("upload_missing", "The stored upload is gone. Send the file again.")
        except Exception:
            _log.exception("fit failed", job=order.job_id)
            error = ServiceError("internal_error", "Training failed unexpectedly. The worker's log has the cause.")
        return Update(failure=Failure.of(error))

    def _fit(self, order: Order) -> Fitted:
        self._stage = ""
        self._began = time.process_time()
        self._report("reading", 0.0)
        rival, comparison = None, None
        if order.rival:
            try:
                rival = Rival(order.rival.version, *model_file.load(self._blobs, order.rival))
            except Unavailable as error:
                if error.code == "storage_unavailable":
                    raise
                detail = f"Could not compare. {error.detail}"
                comparison = Comparison(promoted=False, active_version=order.rival.version, detail=detail)
        with self._blobs.open(upload_key(order.job_id)) as upload:
            trained = train(upload, order.options, self._settings, self._report, rival)
        self._report("saving", 0.99)
        content = model_file.dump(trained.model, trained.trained_on)
        sha256 = hashlib.sha256(content).hexdigest()
        self._blobs.put(key := model_key(order.job_id, sha256), content)
        facts, scores = trained.model.facts, trained.model.held_out
        summary = {"kernel": facts.options["kernel"], "C": facts.options["C"], "target": facts.target}
        summary |= {"train_rows": facts.rows.train, "accuracy": scores and scores.accuracy}
        return Fitted(
            key=key,
            sha256=sha256,
            summary=summary,
            warnings=facts.warnings,
            comparison=trained.comparison or comparison,
        )

    def _report(self, stage: str, fraction: float) -> None:
        if stage != self._stage or time.monotonic() - self._reported_at > _REPORT_SECONDS:
            self._stage, self._reported_at = stage, time.monotonic()
            self._send(Update(progress=JobProgress(stage=stage, fraction=fraction)))
            if time.process_time() - self._began > self._allowance:
                raise _NotQuick

    def _send(self, update: Update) -> None:
        with self._sending:
            try:
                self._worker.send_bytes(update.model_dump_json().encode())
            except OSError:
                os._exit(0)  # the worker is gone


def main() -> None:
    # Ctrl-C reaches the whole process group, and would look like a crash. The worker decides.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    # A fit never interrupts a prediction, but gets a fair share of busy cores. At idle priority it would starve.
    os.nice(_NICENESS)
    with suppress(AttributeError, OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    settings = Settings()
    logs.configure(settings.log_level)
    _Fitter(settings, Connection(int(sys.argv[1])), sys.argv[2]).serve()


if __name__ == "__main__":
    main()
