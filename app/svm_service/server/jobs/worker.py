"""A training worker: takes jobs from the queue one at a time in each lane, and takes over those of dead workers."""

import itertools
import math
import os
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, NoReturn

import sqlalchemy as sa
import structlog
from dbos import DBOS, DBOSPortableJSONSerializer
from filelock import FileLock, Timeout

from svm_service.errors import Unavailable
from svm_service.server import logs
from svm_service.server.jobs.fan_out import TaskLane, Tasks
from svm_service.server.jobs.fit_process import FitProcess
from svm_service.server.jobs.ledger import Ledger, is_issued_by
from svm_service.server.jobs.messages import MAIN_LANE, QUICK_LANE, TASK_LANE, FanOutRequest, FanOutState
from svm_service.server.jobs.queue import APPLICATION, APPLICATION_VERSION, TASK_WORKFLOW, WORKFLOW, Queue
from svm_service.server.jobs.runner import Runner, Stopped
from svm_service.server.logs import repeat
from svm_service.server.settings import Settings
from svm_service.server.storage.data_folder import prepare_data_folder
from svm_service.server.storage.database import Database
from svm_service.server.storage.file_store import UPLOADS, FileStore, job_of
from svm_service.server.storage.schema import jobs, versions, workers

_MAX_JOBS_PER_SWEEP = 200
_TICK_SECONDS = 0.025
_POLL_SECONDS = 0.5
_BETWEEN_PASSES_SECONDS = 10
_MAX_TASK_RECOVERIES = 10
_WARM_SECONDS = 45  # after the last job; a fit process holds more memory than the rest of the service
_LONG_JOB_SECONDS = 3
_WITHOUT_PAYLOADS: dict[str, Any] = {"load_input": False, "load_output": False}
_log = structlog.get_logger()


class Heartbeat:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.worker = uuid.uuid4().hex
        self._database = database
        self._lease = settings.lease_seconds
        self._beats: dict[str, tuple[int, float]] = {}  # each worker's beat count, and when it was seen to change
        self._last_beat = time.monotonic()
        self._retire_predecessor(settings)
        self.beat()

    def _retire_predecessor(self, settings: Settings) -> None:
        """Take the first free worker lock on this machine, and retire the worker that last held it.

        That worker must be dead, so its jobs can be taken over without waiting for its lease to expire.
        """
        for slot in itertools.count():
            self._slot_lock = FileLock(settings.run_dir / f"worker-{slot}.lock", blocking=False)
            try:
                self._slot_lock.acquire()
            except Timeout:
                continue
            id_file = settings.run_dir / f"worker-{slot}.id"
            if id_file.exists():
                self.retire(id_file.read_text())
            id_file.write_text(self.worker)
            return

    def retire(self, worker: str) -> None:
        with self._database.connect() as connection:
            connection.execute(sa.delete(workers).filter_by(id=worker))

    def beat(self) -> set[str]:
        """Show that this worker lives, retire those that have been silent for a lease, and return the rest."""
        with self._database.connect() as connection:
            if not connection.execute(
                sa.update(workers).filter_by(id=self.worker).values(beat=workers.c.beat + 1)
            ).rowcount:
                connection.execute(sa.insert(workers).values(id=self.worker, beat=0))
            beats = {row.id: row.beat for row in connection.execute(sa.select(workers))}
        now = time.monotonic()
        # If this worker itself missed beats, as in a database outage, the others may have too, so their timers restart.
        seen = self._beats if now - self._last_beat < self._lease / 2 else {}
        self._last_beat = now
        self._beats = {w: seen[w] if w in seen and seen[w][0] == beat else (beat, now) for w, beat in beats.items()}
        silent = {worker for worker, (_, since) in self._beats.items() if now - since > self._lease}
        for worker in silent:
            self.retire(worker)
        return beats.keys() - silent


def sweep(database: Database, queue: Queue, file_store: FileStore, settings: Settings) -> None:
    """Delete orphaned files and expired jobs. A file goes only if its name holds an id that this service issued."""
    now = datetime.now(UTC)
    orphan_cutoff = now - timedelta(seconds=settings.orphan_seconds)
    # List files, then jobs, then versions. In this order, a job that ends meanwhile cannot make its file look orphaned.
    partial = file_store.partial_writes(orphan_cutoff)
    keys = file_store.written_before(orphan_cutoff)
    identity = database.counters()["identity"]
    with database.connect() as connection:
        rows = connection.execute(sa.select(jobs.c.id, jobs.c.finished_at))
        has_ended = {row.id: row.finished_at is not None for row in rows}
        registered = set(connection.scalars(sa.select(versions.c.key)))
        retention_cutoff = now - timedelta(days=settings.job_retention_days)
        old = sa.select(jobs.c.id).where(jobs.c.finished_at < retention_cutoff).limit(_MAX_JOBS_PER_SWEEP)
        expired = list(connection.scalars(old))
    for key, path in partial.items():
        if (job_id := job_of(key)) and (job_id in has_ended or is_issued_by(job_id, identity)):
            path.unlink(missing_ok=True)
    for key in keys:
        job_id = job_of(key) or ""
        # A model file of a job that this database never knew is kept: the database may be an old backup.
        never_queued = key.startswith(UPLOADS) and is_issued_by(job_id, identity)
        if key not in registered and has_ended.get(job_id, never_queued):
            file_store.discard(key)
    if expired:
        queue.forget(expired)
        with database.connect() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.id.in_(expired)))


class Worker:
    def __init__(self, settings: Settings, stopping: threading.Event) -> None:
        self._settings = settings
        self._stopping = stopping
        self._database = Database(settings)
        self._file_store = FileStore(settings)
        self._queue = Queue(self._database, settings)
        self._queue.migrate()
        self._ledger = Ledger(self._database, self._queue, settings)
        self._heartbeat = Heartbeat(self._database, settings)
        quick = FitProcess(settings, QUICK_LANE)
        self._task_lane = TaskLane(self._ledger, settings, stopping)
        main = FitProcess(settings, MAIN_LANE, quick, self._task_lane.processes)
        self._lanes = {
            fit.lane: Runner(self._heartbeat.worker, self._ledger, self._file_store, fit, stopping, self._fan_out)
            for fit in (main, quick)
        }
        self._owns_work_since = math.inf
        self._last_arrival = b""

    def run(self) -> None:
        """Work until `stopping` is set."""
        settings = self._settings
        stopping = self._stopping
        repeat(self._tend_processes, 1.0, stopping)
        self._launch_dbos()
        repeat(self._take_over, min(2.0, settings.lease_seconds / 5), stopping)
        repeat(self._requeue_stranded, min(5.0, settings.lease_seconds), stopping)
        repeat(self._sweep, min(600.0, settings.orphan_seconds / 2), stopping)
        _log.info("worker started", worker=self._heartbeat.worker)
        repeat(self._wake_queues, _TICK_SECONDS, stopping)
        while not stopping.wait(1.0):  # with no timeout, a signal that another thread receives would go unnoticed
            pass
        for runner in self._lanes.values():
            runner.busy.acquire(timeout=8)
            runner.fit.kill()
        for process in self._task_lane.processes:
            process.kill()
        with suppress(Unavailable):
            self._heartbeat.retire(self._heartbeat.worker)

    def _wake_queues(self) -> None:
        token = self._queue.arrivals.read()
        for lane, runner in self._lanes.items():
            # DBOS frees a job's concurrency slot a moment after it ends, so keep waking the queue for a while.
            if token != self._last_arrival or time.monotonic() - runner.idle_since < 0.2:
                DBOS.wake_queue(lane)
        # After one pass over a table, the next one follows soon, perhaps from another machine.
        is_due = self._task_lane.has_room and time.monotonic() - self._task_lane.idle_since < _BETWEEN_PASSES_SECONDS
        if token != self._last_arrival or is_due:
            DBOS.wake_queue(TASK_LANE)
        self._last_arrival = token

    def _fan_out(self, job_id: str, request: FanOutRequest) -> Callable[[], FanOutState]:
        return Tasks(self._queue, job_id, request).state

    def _sweep(self) -> None:
        sweep(self._database, self._queue, self._file_store, self._settings)

    def _launch_dbos(self) -> None:
        DBOS(
            config={
                "name": APPLICATION,
                "application_version": APPLICATION_VERSION,
                "executor_id": self._heartbeat.worker,
                "system_database_url": self._database.url.render_as_string(hide_password=False),
                "system_database_engine": self._database.engine,
                "dbos_system_schema": self._queue.schema,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "log_level": "WARNING",
            }
        )

        # The ledger counts tries, because DBOS would count graceful restarts too.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def train(job_id: str) -> None:
            self._work_on(job_id)

        @DBOS.workflow(name=TASK_WORKFLOW, max_recovery_attempts=_MAX_TASK_RECOVERIES)
        def task(job_id: str, digest: str, number: int) -> dict[str, Any] | None:
            with _never_failing(job_id):
                return self._task_lane.run(job_id, digest, number)

        DBOS.launch()
        concurrency = len(self._task_lane.processes)
        DBOS.register_queue(TASK_LANE, worker_concurrency=concurrency, polling_interval_sec=_POLL_SECONDS)
        for lane in self._lanes:
            DBOS.register_queue(lane, worker_concurrency=1, polling_interval_sec=_POLL_SECONDS)

    def _work_on(self, job_id: str) -> None:
        with _never_failing(job_id):
            lane = self._lanes[MAIN_LANE].with_database_retries(
                lambda: self._ledger.lane_of(DBOS.workflow_id or job_id)
            )
            if lane is not None:
                self._lanes[lane].run(job_id)

    def _take_over(self) -> None:
        """Send a heartbeat, and recover the pending workflows of dead workers."""
        pending = DBOS.list_workflows(status="PENDING", name=[WORKFLOW, TASK_WORKFLOW], **_WITHOUT_PAYLOADS)
        owners = {workflow.executor_id for workflow in pending if workflow.executor_id}
        alive = self._heartbeat.beat()
        if self._has_dropped_work(self._heartbeat.worker in owners):
            alive.discard(self._heartbeat.worker)
        if dead := owners - alive:
            _log.info("taking over", workers=sorted(dead))
            DBOS.recover_workflows(sorted(dead))
            self._owns_work_since = math.inf

    def _has_dropped_work(self, owns_work: bool) -> bool:
        """Whether this worker has owned a workflow for a whole lease, and done nothing all that time.

        An outage can strike between dequeuing a job and starting it. For a moment, every job looks like such a one.
        """
        now = time.monotonic()
        self._owns_work_since = min(self._owns_work_since, now) if owns_work else math.inf
        runners = self._lanes.values()
        if self._task_lane.is_busy or any(runner.busy.locked() for runner in runners):
            return False
        since = max(self._owns_work_since, self._task_lane.idle_since, *(runner.idle_since for runner in runners))
        return now - since > self._settings.lease_seconds

    def _requeue_stranded(self) -> None:
        """Re-queue unfinished jobs whose DBOS workflow has ended or is gone, as they would wait for ever."""
        if unfinished := self._ledger.unfinished_by_workflow():
            live = DBOS.list_workflows(
                workflow_ids=list(unfinished), status=["ENQUEUED", "PENDING"], **_WITHOUT_PAYLOADS
            )
            for workflow in unfinished.keys() - {entry.workflow_id for entry in live}:
                self._ledger.requeue(unfinished[workflow], workflow)

    def _tend_processes(self) -> None:
        runners = self._lanes.values()
        now = time.monotonic()
        is_in_use = any(runner.busy.locked() or now - runner.idle_since < _WARM_SECONDS for runner in runners)
        main = self._lanes[MAIN_LANE].fit
        quick = self._lanes[QUICK_LANE].fit
        # One that is still compiling goes on, or it might never finish.
        main.tend(is_in_use or main.is_warming_up)
        # The quick lane's is started only once there is a long job to overtake.
        has_long_job = now - main.working_since > _LONG_JOB_SECONDS
        quick.tend(has_long_job or (is_in_use and quick.is_running) or quick.is_warming_up)
        for process in self._task_lane.processes:
            if now - process.idle_since > 2 * _BETWEEN_PASSES_SECONDS:
                process.tend(is_wanted=False)


@contextmanager
def _never_failing(job_id: str) -> Iterator[None]:
    try:
        yield
    except Stopped:
        threading.Event().wait()  # to return would tell DBOS that the work is done
    except Exception:
        # The same goes for raising. Ending the process spends one try, and the work is taken over.
        _log.exception("worker failed", job=job_id)
        os._exit(1)


def work(settings: Settings, supervised: bool = False) -> NoReturn:
    """Run a worker until it is stopped. If `supervised`, it also stops when its standard input closes."""
    logs.configure(settings.log_level)
    prepare_data_folder(settings.data_dir)
    stopping = threading.Event()

    def stop(*_: object) -> None:
        # From a thread, because the signal may interrupt a wait that holds the event's lock.
        threading.Thread(target=stopping.set).start()

    def watch_supervisor() -> None:
        os.read(sys.stdin.fileno(), 1)
        stopping.set()
        time.sleep(20)
        os._exit(1)  # stuck, with nobody left to kill it

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    if supervised:
        threading.Thread(target=watch_supervisor, daemon=True).start()
    Worker(settings, stopping).run()
    os._exit(0)  # a released job's thread never returns


if __name__ == "__main__":
    work(Settings(), supervised=True)
