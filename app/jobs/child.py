"""What a worker's child processes share. Each is reused, so libraries load once, and may be killed at any moment."""

import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import structlog

from app import logs
from app.codes.errors import Errors
from app.errors import ServiceError
from app.jobs.messages import Failure, FitRequest, Update
from app.settings import Settings, TableLimits
from app.storage.file_store import FileStore

_NICENESS = 2
_log = structlog.get_logger()


class Child(ABC):
    def __init__(self, settings: Settings, worker: Connection, lane: str) -> None:
        self.settings = settings
        self.lane = lane
        self.file_store = FileStore(settings)
        self.messages: SimpleQueue[bytes] = SimpleQueue()  # from the worker
        self._worker = worker
        self._send_lock = threading.Lock()  # one-vs-one fits report progress from several threads
        threading.Thread(target=self._listen, daemon=True).start()

    @abstractmethod
    def work(self, request: FitRequest) -> Update: ...

    def prepare(self) -> None:  # noqa: B027 - few need it
        """Called before it waits for each request."""

    def limits_for(self, request: FitRequest) -> TableLimits:
        return self.settings.source_limits if "path" in request.options else self.settings

    def serve(self) -> None:
        while True:
            self.prepare()
            self.send(self._attempt(FitRequest.model_validate_json(self.messages.get())))

    def _listen(self) -> None:
        try:
            while True:
                self.messages.put(self._worker.recv_bytes())
        finally:
            os._exit(0)  # the worker is gone

    def _attempt(self, request: FitRequest) -> Update:
        error: ServiceError
        try:
            return self.work(request)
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

    def send(self, update: Update) -> None:
        with self._send_lock:
            try:
                self._worker.send_bytes(update.model_dump_json().encode())
            except OSError:
                os._exit(0)  # the worker is gone


def main(kind: type[Child]) -> None:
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
    kind(settings, Connection(int(sys.argv[1])), sys.argv[2]).serve()
