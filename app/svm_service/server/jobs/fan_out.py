"""The tasks of a pass, as DBOS workflows. They have their own lane, so a job that waits for them holds no slot."""

import secrets
import threading
import time
from contextlib import suppress
from queue import LifoQueue
from typing import Any

from svm_service.errors import Unavailable
from svm_service.errors.codes import Errors
from svm_service.limits import MB, memory_limit, usable_cores
from svm_service.schemas import JobProgress
from svm_service.server.jobs.fit_process import FitProcess
from svm_service.server.jobs.ledger import Ledger
from svm_service.server.jobs.messages import TASK_LANE, Failure, FanOutRequest, FanOutState, FitRequest
from svm_service.server.jobs.queue import Queue
from svm_service.server.jobs.runner import Stopped, with_database_retries
from svm_service.server.settings import Settings

_MEMORY_FOR_EACH_PROCESS = 500 * MB  # of the limit, most of which stays with the job
_CHECK_SECONDS = 1.0
_PASSING_FAULTS = (Errors.storage_unavailable.name, Errors.source_unreachable.name)


class Tasks:
    """A pass's tasks, from the job's side."""

    def __init__(self, queue: Queue, job_id: str, request: FanOutRequest) -> None:
        self._queue = queue
        self._job_id = job_id
        self._request = request
        self._prefix = f"{job_id}-{secrets.token_hex(4)}-"
        self._is_enqueued = False
        self._state = FanOutState(done=0)
        self._due = 0.0

    def state(self) -> FanOutState:
        """It enqueues them at its first call. In an outage, the last state stays."""
        if time.monotonic() < self._due:
            return self._state
        with suppress(Unavailable):
            if not self._is_enqueued:
                self._queue.enqueue_tasks(self._prefix, self._job_id, self._request.digest, self._request.tasks)
                self._is_enqueued = True
            outputs = self._queue.ended_tasks(self._prefix, self._request.tasks)
            failures = [Failure.model_validate(output) for output in outputs if output]
            self._state = FanOutState(done=len(outputs) - len(failures), failure=failures[0] if failures else None)
        # Asking takes time from the tasks, so it is done often only near the end.
        self._due = time.monotonic() + min(0.04 * (len(self._request.tasks) - self._state.done - 1), 0.5)
        return self._state


class TaskLane:
    """Runs them, each in one of the worker's task processes."""

    def __init__(self, ledger: Ledger, settings: Settings, stopping: threading.Event) -> None:
        self._ledger = ledger
        self._settings = settings
        self._stopping = stopping
        affordable = int(memory_limit(settings.fit_memory_mb) // _MEMORY_FOR_EACH_PROCESS)
        count = max(1, min(settings.fit_threads or usable_cores(), affordable))
        self.processes = [FitProcess(settings, TASK_LANE) for _ in range(count)]
        self._free: LifoQueue[FitProcess] = LifoQueue()
        for process in self.processes:
            self._free.put(process)
        self.idle_since = -float("inf")

    @property
    def is_busy(self) -> bool:
        return self._free.qsize() < len(self.processes)

    @property
    def has_room(self) -> bool:
        return not self._free.empty()

    def run(self, job_id: str, digest: str, task: int) -> dict[str, Any] | None:
        """Returns its failure, if it has one."""
        process = self._free.get()
        try:
            failure = self._tried(process, job_id, digest, task)
            return failure.model_dump() if failure else None
        finally:
            self.idle_since = time.monotonic()
            self._free.put(process)

    def _tried(self, process: FitProcess, job_id: str, digest: str, task: int) -> Failure | None:
        checked_at = time.monotonic()

        def should_continue(_: JobProgress) -> bool:
            nonlocal checked_at
            if time.monotonic() - checked_at > _CHECK_SECONDS:
                checked_at = time.monotonic()
                with suppress(Unavailable):
                    return self._ledger.options_if_unfinished(job_id) is not None
            return not self._stopping.is_set()

        failure = Failure.of(Errors.fit_crashed("A pass over the table crashed or was killed on every try."))
        for _ in range(self._settings.job_tries):
            options = with_database_retries(lambda: self._ledger.options_if_unfinished(job_id), self._stopping)
            if options is None:
                return None
            request = FitRequest(job_id=job_id, options=options, active=None, is_last_try=False, task=(digest, task))
            outcome = process.run(request, should_continue)
            if self._stopping.is_set():
                raise Stopped
            if isinstance(outcome, Failure) and (failure := outcome).code not in _PASSING_FAULTS:
                break
            if outcome == "task done":
                return None
        return failure
