"""What a worker's child processes share. Each is reused, so libraries load once."""

import os
import signal
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue

import structlog

from svm_service.errors import ServiceError, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings
from svm_service.limits import TableLimits
from svm_service.server import logs
from svm_service.server.jobs.messages import Failure, FitRequest, Update
from svm_service.server.settings import Settings
from svm_service.server.storage.file_store import FileStore, upload_keys
from svm_service.server.storage.source import IS_LISTED, SourceStore
from svm_service.tables.folders import Listing
from svm_service.tables.source import PartFiles, parts_in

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


def parts_at(request: FitRequest, settings: Settings, file_store: FileStore) -> PartFiles:
    source = SourceStore(settings)
    if IS_LISTED in request.options:
        with file_store.open(upload_keys(request.job_id)[0]) as file:
            listing = Listing.model_validate_json(file.read())
    else:  # release 1 queued it
        listing = source.find(request.options["path"])
    skipped = Warnings.parts_differ(f"Skipped {quoted(listing.others, 3)}, by their names.", options=["path"])
    return PartFiles(listing.parts, source.open, [skipped] * bool(listing.others), listing.columns)


@contextmanager
def opened_for_tasks(request: FitRequest, settings: Settings, file_store: FileStore) -> Iterator[PartFiles]:
    if "path" in request.options:
        yield parts_at(request, settings, file_store)
        return
    with file_store.open_in_place(upload_keys(request.job_id)[0]) as upload:
        yield parts_in(upload)
