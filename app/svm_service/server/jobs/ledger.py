"""Each job's state. Every change is guarded by the state before it, so a job ends exactly once.

A job's id ends in a checksum that depends on the service's identity, a number kept in its database. The sweep can thus
tell that a file belongs to this service even if the file's job was never recorded.
"""

import hashlib
import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import sqlalchemy as sa
from pydantic import ValidationError

from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.errors.warnings import Warnings, without_cells
from svm_service.schemas import UNFINISHED, Job, JobProgress, JobStatus, Outcome, Page
from svm_service.schemas.options import DEFAULT_MODEL
from svm_service.server.callers import SERVICE, Author, Caller
from svm_service.server.jobs.messages import MAIN_LANE, QUICK_LANE, Failure, FitOutput, FitRequest
from svm_service.server.jobs.promotion import decide_promotion
from svm_service.server.jobs.queue import Queue
from svm_service.server.settings import Settings
from svm_service.server.storage import registry
from svm_service.server.storage.database import Database, count_rows, increment_counter, is_seen_by
from svm_service.server.storage.file_store import upload_keys
from svm_service.server.storage.history import record
from svm_service.server.storage.schema import jobs, workers

STORE_STAGE = "waiting for the store"
SOURCE_STAGE = "waiting for the source"
_SMALL_UPLOAD = 2**18  # bytes
_WAITING = {"status": "queued", "stage": "queued", "fraction": 0.0}
_is_unfinished = jobs.c.status.in_(UNFINISHED)
_workflow = sa.func.coalesce(jobs.c.workflow, jobs.c.id)
_NO_RESULT = dict.fromkeys(["version", "accuracy", "activated", "comparison", "error"]) | {"warnings": ()}


def new_id(identity: int) -> str:
    random_part = secrets.token_hex(10)
    return random_part + _checksum(random_part, identity)


def is_issued_by(job_id: str, identity: int) -> bool:
    return job_id[20:] == _checksum(job_id[:20], identity)


def _checksum(random_part: str, identity: int) -> str:
    return hashlib.sha256(f"{identity} {random_part}".encode()).hexdigest()[:12]


def waiting_for(connection: sa.Connection, job: sa.Row[Any], caller: Caller) -> str | None:
    """It tells only of jobs that the caller may see."""
    if job.status != "queued":
        return None
    if job.stage == STORE_STAGE:
        return "The file store, which is full or cannot be reached."
    if job.stage == SOURCE_STAGE:
        return "The bucket of SVM_SOURCE_URL, which does not answer."
    if not count_rows(connection, sa.select(workers)):
        return "A worker: none is running. Start one with `svm-service worker`."
    in_lane = sa.select(jobs).filter_by(lane=job.lane).where(is_seen_by(caller, jobs.c.model))
    causes = [
        f"job {other.id} of {other.model!r} ({other.stage}, {other.fraction:.0%} done)"
        for other in connection.execute(in_lane.filter_by(status="running").limit(3))
    ]
    if ahead := count_rows(connection, in_lane.filter_by(status="queued").where(jobs.c.created_at < job.created_at)):
        causes.append(f"{counted(ahead, 'job')} queued before it")
    return f"The end of {' and of '.join(causes)}." if causes else "A worker to take it."


class Ledger:
    """The `jobs` table, and the transitions between a job's states."""

    def __init__(self, database: Database, queue: Queue, settings: Settings) -> None:
        self._database = database
        self._queue = queue
        self._settings = settings

    @cached_property
    def _identity(self) -> int:
        return self._database.counters()["identity"]

    def new_id(self) -> str:
        return new_id(self._identity)

    def get(self, job_id: str, caller: Caller = SERVICE) -> Job:
        with self._database.connect() as connection:
            return _job(connection, _row(connection, job_id, caller), caller)

    def options_if_unfinished(self, job_id: str) -> dict[str, Any] | None:
        with self._database.connect() as connection:
            options: dict[str, Any] | None = connection.scalar(
                sa.select(jobs.c.options).where(jobs.c.id == job_id, _is_unfinished)
            )
        return options

    def error_of(self, job_id: str) -> ServiceError:
        with self._database.connect() as connection:
            return Failure.model_validate(_row(connection, job_id).result["error"]).as_error()

    def list(self, caller: Caller, model: str | None, status: JobStatus | None, limit: int, offset: int) -> Page[Job]:
        filters = {"model": model, "status": status}
        query = sa.select(jobs).filter_by(**{name: value for name, value in filters.items() if value is not None})
        query = query.where(is_seen_by(caller, jobs.c.model))
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(jobs.c.created_at.desc(), jobs.c.id).limit(limit).offset(offset))
            items = [_job(connection, row, caller) for row in rows.all()]
            return Page(items=items, total=count_rows(connection, query), limit=limit, offset=offset)

    def unfinished_counts(self) -> dict[str, int]:
        with self._database.connect() as connection:
            return {status: _count(connection, status) for status in UNFINISHED}

    def check_queue_capacity(self) -> None:
        with self._database.connect() as connection:
            self._check_queue_capacity(connection)

    def _check_queue_capacity(self, connection: sa.Connection) -> None:
        if _count(connection, "queued") >= (max_jobs := self._settings.max_queued_jobs):
            raise Errors.queue_full(
                f"The queue holds its limit of {max_jobs} (SVM_MAX_QUEUED_JOBS). Try later, or cancel a job."
            )

    def add(
        self,
        job_id: str,
        options: dict[str, Any],
        size: int,
        key: str | None,
        request_sha256: str | None,
        file: str | None,
        caller: Caller,
    ) -> Job:
        """Record and enqueue a job in one transaction, or return the one that has this idempotency key."""
        key = key and _scoped(key, caller)
        with self._database.write() as connection:
            if key and (earlier := connection.execute(sa.select(jobs).filter_by(idempotency_key=key)).first()):
                if not (request_sha256 or "").startswith(earlier.request_sha256):  # see revision 0006
                    raise Errors.idempotency_key_reused(
                        f"This Idempotency-Key belongs to job {earlier.id}, which had another file or other options."
                    )
                return _job(connection, earlier, caller)
            self._check_queue_capacity(connection)
            is_busy = count_rows(connection, sa.select(jobs.c.id).where(_is_unfinished))
            lane = QUICK_LANE if is_busy and size <= _SMALL_UPLOAD else MAIN_LANE
            new = sa.insert(jobs).values(
                id=job_id,
                model=options.get("model", DEFAULT_MODEL),
                options=options,
                idempotency_key=key,
                request_sha256=request_sha256,
                lane=lane,
                file=file,
                actor=caller.name,
                tries=0,
                result={},
                created_at=datetime.now(UTC),
                **_WAITING,
            )
            connection.execute(new)
            self._queue.enqueue(connection, job_id, lane, job_id)
            job = _job(connection, _row(connection, job_id), caller)
        self._queue.arrivals.renew()
        return job

    def has_earlier_unfinished_job(self, job_id: str) -> bool:
        """Whether an earlier job of the same model has yet to end."""
        this = jobs.alias()
        earlier = sa.select(jobs.c.id).where(
            this.c.id == job_id, jobs.c.model == this.c.model, jobs.c.created_at < this.c.created_at, _is_unfinished
        )
        with self._database.connect() as connection:
            return count_rows(connection, earlier) > 0

    def unfinished_by_workflow(self) -> dict[str, str]:
        """The unfinished jobs' ids, keyed by their DBOS workflow ids."""
        with self._database.connect() as connection:
            return dict(connection.execute(sa.select(_workflow, jobs.c.id).where(_is_unfinished)).tuples().all())

    def lane_of(self, workflow: str) -> str | None:
        """The lane of the unfinished job that has this DBOS workflow id, or None."""
        with self._database.connect() as connection:
            lane: str | None = connection.scalar(sa.select(jobs.c.lane).where(_is_unfinished, _workflow == workflow))
        return lane

    def requeue(self, job_id: str, ended_workflow: str) -> None:
        self._enqueue_again(job_id, sa.and_(jobs.c.id == job_id, _workflow == ended_workflow, _is_unfinished), 0)

    def move_to_main_lane(self, job_id: str, worker: str) -> None:
        self._enqueue_again(job_id, _is_held_by(job_id, worker), 1)

    def _enqueue_again(self, job_id: str, guard: sa.ColumnElement[bool], refunded_tries: int) -> None:
        workflow = f"{job_id}-{secrets.token_hex(4)}"
        again = _WAITING | {"lane": MAIN_LANE, "workflow": workflow, "tries": jobs.c.tries - refunded_tries}
        with self._database.write() as connection:
            if connection.execute(sa.update(jobs).where(guard).values(again)).rowcount:
                self._queue.enqueue(connection, job_id, MAIN_LANE, workflow)
        self._queue.arrivals.renew()

    def cancel(self, job_id: str, caller: Caller, note: str | None) -> Job:
        with self._database.write() as connection:
            row = _row(connection, job_id, caller)
            if row.status in UNFINISHED:
                _cancel(connection, job_id, row.model, caller.author(note))
            elif row.status != "cancelled":
                raise Errors.job_finished(f"Job {job_id} has already {row.status}, so it cannot be cancelled.")
            return _job(connection, _row(connection, job_id), caller)

    def delete_model(self, name: str, author: Author) -> Sequence[str]:
        """Delete its versions, and cancel its jobs so that they add none. Returns the keys of all their files."""
        with self._database.write() as connection:
            unfinished = sa.select(jobs.c.id).where(jobs.c.model == registry.checked_name(name), _is_unfinished)
            cancelled = connection.scalars(unfinished).all()
            for job_id in cancelled:
                _cancel(connection, job_id, name, author)
            model_keys = registry.delete_model(connection, name, not cancelled, author)
            return model_keys + [key for job in cancelled for key in upload_keys(job)]

    def forget_tasks(self, name: str) -> None:
        """Those of the model's failed jobs, because the queue keeps each task's error."""
        with self._database.connect() as connection:
            failed = list(connection.scalars(sa.select(jobs.c.id).filter_by(model=name, status="failed")))
        self._queue.forget(failed)

    def claim(self, job_id: str, worker: str, lane: str) -> FitRequest | None:
        """Start a try, unless the job has ended, has changed lanes, or cannot be done."""
        with self._database.write() as connection:
            row = connection.execute(sa.select(jobs).filter_by(id=job_id)).first()
            if row is None or row.status not in UNFINISHED or row.lane != lane:
                return None
            has_active = registry.active_version(connection, row.model) is not None
            request = FitRequest(
                job_id=job_id,
                options=row.options,
                file=row.file,
                active=registry.find_version(connection, row.model, None) if has_active else None,
                is_last_try=row.tries + 1 >= self._settings.job_tries,
            )
            try:
                self._check_can_start(row, request)
            except ServiceError as error:
                _end(connection, job_id, "failed", {"error": Failure.of(error).model_dump()})
                return None
            started = {"status": "running", "stage": "starting", "fraction": 0.0, "worker": worker}
            again = {"tries": row.tries + 1, "started_at": row.started_at or datetime.now(UTC)}
            connection.execute(sa.update(jobs).filter_by(id=job_id).values(started | again))
            return request

    def _check_can_start(self, row: sa.Row[Any], request: FitRequest) -> None:
        if row.tries >= self._settings.job_tries:
            raise Errors.fit_crashed(
                f"The fit crashed or was killed on each of its {row.tries} tries, last while {row.stage}. "
                "The machine may be short of memory; the worker's log says more."
            )
        try:
            request.training_options  # noqa: B018 - it validates them
        except ValidationError as error:
            names = [str(fault["loc"][0]) for fault in error.errors() if fault["loc"]] or list(row.options)
            raise Errors.newer_job(
                f"The worker does not know what this job asks for in {quoted(names)}. "
                "Upgrade the workers, and send it again.",
                options=names,
            ) from None

    def report_progress(self, job_id: str, worker: str, progress: JobProgress) -> bool:
        """Record progress. False means that the job was cancelled, or given to another worker."""
        with self._database.connect() as connection:
            update = sa.update(jobs).where(_is_held_by(job_id, worker)).values(progress.model_dump())
            return connection.execute(update).rowcount == 1

    def release(self, job_id: str, worker: str, stage: str) -> None:
        """Mark a running job as queued again, without counting this try."""
        with self._database.connect() as connection:
            waiting = _WAITING | {"stage": stage, "tries": jobs.c.tries - 1}
            connection.execute(sa.update(jobs).where(_is_held_by(job_id, worker)).values(waiting))

    def fail(self, job_id: str, worker: str, failure: Failure) -> None:
        with self._database.write() as connection:
            if count_rows(connection, sa.select(jobs.c.id).where(_is_held_by(job_id, worker))):
                _end(connection, job_id, "failed", {"error": failure.model_dump()})

    def publish(self, request: FitRequest, worker: str, output: FitOutput) -> None:
        """Register the version and end the job, both or neither."""
        options = request.training_options
        name = options.model
        with self._database.write() as connection:
            job = connection.execute(sa.select(jobs).where(_is_held_by(request.job_id, worker))).first()
            if job is None:
                return
            activated, comparison = decide_promotion(connection, job, options, output.comparison)
            author = Author(job.actor or "unknown", options.note or None)
            columns = output.model_dump(include={"key", "sha256", "summary"}) | {"job_id": job.id}
            detail = f"Trained it in job {job.id}. {comparison.detail if comparison else ''}".rstrip()
            version = registry.add_version(connection, name, columns, author, "train", detail)
            if activated:
                registry.activate(connection, name, version, author)
            result = {name: output.summary[name] for name in ("accuracy", *Outcome.model_fields)}
            result["choices"] = output.choices
            result |= {"version": version, "activated": activated}
            result |= output.model_dump(include={"warnings"}) | {"comparison": comparison and comparison.model_dump()}
            if comparison and not activated:
                result["warnings"].append(Warnings.not_promoted(comparison.detail).model_dump())
            _end(connection, request.job_id, "succeeded", result, stage="done", fraction=1.0)


def _scoped(idempotency_key: str, caller: Caller) -> str:
    """Each named key has idempotency keys of its own, so that it cannot find another's job by one."""
    if not caller.is_stored:
        return idempotency_key
    digest = hashlib.sha256(repr((caller.name, caller.models, idempotency_key)).encode()).hexdigest()
    return f"\t{digest}"  # no caller can send a tab


def _cancel(connection: sa.Connection, job_id: str, model: str, author: Author) -> None:
    _end(connection, job_id, "cancelled", {})
    record(connection, author, "cancel", f"Cancelled job {job_id}.", model=model)


def _is_held_by(job_id: str, worker: str) -> sa.ColumnElement[bool]:
    """The SQL condition that this worker is still running this job."""
    return sa.and_(jobs.c.id == job_id, jobs.c.worker == worker, jobs.c.status == "running")


def _end(connection: sa.Connection, job_id: str, status: JobStatus, result: dict[str, Any], **columns: Any) -> None:
    ended = sa.update(jobs).filter_by(id=job_id).values(status=status, result=result, finished_at=datetime.now(UTC))
    connection.execute(ended.values(columns) if columns else ended)
    increment_counter(connection, status)


def _count(connection: sa.Connection, status: JobStatus) -> int:
    return count_rows(connection, sa.select(jobs.c.id).filter_by(status=status))


def _row(connection: sa.Connection, job_id: str, caller: Caller = SERVICE) -> sa.Row[Any]:
    query = sa.select(jobs).filter_by(id=job_id).where(is_seen_by(caller, jobs.c.model))
    if re.fullmatch(r"[0-9a-f]{32}", job_id) and (row := connection.execute(query).first()):
        return row
    raise Errors.unknown_job(f"There is no job {quoted([job_id])}. GET /jobs lists them.")


def _job(connection: sa.Connection, row: sa.Row[Any], caller: Caller) -> Job:
    state = {
        "progress": JobProgress(stage=row.stage, fraction=row.fraction),
        "waiting_for": waiting_for(connection, row, caller),
    }
    asked = {name: row.options.get(name) for name in ("task", "metric")}
    job = Job.model_validate(row._asdict() | _NO_RESULT | asked | registry.with_outcome(row.result) | state)
    if not caller.may_see_rows:
        job.warnings = list(map(without_cells, job.warnings))
        if job.error:
            job.error.detail = "The cause may quote cells of the table, so only a key that may write sees it."
    return job
