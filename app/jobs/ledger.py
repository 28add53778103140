"""Each job's state. Every change is guarded by the state before it, so a job ends exactly once."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.errors import BadData, Conflict, NotFound, QueueFull, ServiceError, Unavailable, quoted
from app.jobs.messages import Failure, Fitted, Order
from app.options import TrainOptions
from app.schemas import UNFINISHED, Comparison, Job, JobProgress, JobStatus, Page
from app.settings import Settings
from app.storage import registry
from app.storage.database import Database, count_rows, raise_counter
from app.storage.schema import jobs

_NO_RESULT = dict.fromkeys(["version", "accuracy", "activated", "comparison", "error"]) | {"warnings": ()}


class Ledger:
    def __init__(self, database: Database, settings: Settings) -> None:
        self._database, self._settings = database, settings

    def get(self, job_id: str) -> Job:
        with self._database.connect() as connection:
            return _job(_row(connection, job_id))

    def error_of(self, job_id: str) -> ServiceError:
        with self._database.connect() as connection:
            return Failure.model_validate(_row(connection, job_id).result["error"]).as_error()

    def list(self, model: str | None, status: JobStatus | None, limit: int, offset: int) -> Page[Job]:
        filters = {"model": model, "status": status}
        query = sa.select(jobs).filter_by(**{name: value for name, value in filters.items() if value is not None})
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(jobs.c.created_at.desc(), jobs.c.id).limit(limit).offset(offset))
            return Page(items=list(map(_job, rows)), total=count_rows(connection, query), limit=limit, offset=offset)

    def unfinished(self) -> dict[str, int]:
        with self._database.connect() as connection:
            return {status: _count(connection, status) for status in UNFINISHED}

    def check_room(self) -> None:
        with self._database.connect() as connection:
            self._check_room(connection)

    def _check_room(self, connection: sa.Connection) -> None:
        if _count(connection, "queued") >= (most := self._settings.max_queued_jobs):
            raise QueueFull(
                "queue_full", f"The queue holds its limit of {most} (SVM_MAX_QUEUED_JOBS). Try later, or cancel a job."
            )

    def add(
        self, job_id: str, options: TrainOptions, key: str | None, request_sha256: str | None,
        enqueue: Callable[[sa.Connection, str], None],
    ) -> Job:  # fmt: skip
        """Record and enqueue a job in one transaction, or return the one that has this idempotency key."""
        with self._database.write() as connection:
            if key and (earlier := connection.execute(sa.select(jobs).filter_by(idempotency_key=key)).first()):
                if earlier.request_sha256 != request_sha256:
                    raise BadData(
                        "idempotency_key_reused",
                        f"This Idempotency-Key belongs to job {earlier.id}, which had another file or other options.",
                    )
                return _job(earlier)
            self._check_room(connection)
            new = sa.insert(jobs).values(
                id=job_id, model=options.model, options=options.model_dump(), idempotency_key=key,
                request_sha256=request_sha256, status="queued", stage="queued", fraction=0.0, tries=0, result={},
                created_at=datetime.now(UTC),
            )  # fmt: skip
            connection.execute(new)
            enqueue(connection, job_id)
            return _job(_row(connection, job_id))

    def cancel(self, job_id: str) -> Job:
        with self._database.write() as connection:
            status = _row(connection, job_id).status
            if status in UNFINISHED:
                _end(connection, job_id, "cancelled", {})
            elif status != "cancelled":
                raise Conflict("job_finished", f"Job {job_id} has already {status}, so it cannot be cancelled.")
            return _job(_row(connection, job_id))

    def claim(self, job_id: str, worker: str) -> Order | None:
        """Start a try, unless the job has ended or has used up its tries."""
        with self._database.write() as connection:
            row = connection.execute(sa.select(jobs).filter_by(id=job_id)).first()
            if row is None or row.status not in UNFINISHED:
                return None
            if row.tries >= self._settings.job_tries:
                error = Unavailable(
                    "fit_crashed",
                    f"The fit crashed or was killed on each of its {row.tries} tries, last while {row.stage}. "
                    "The machine may be short of memory; the worker's log says more.",
                )
                _end(connection, job_id, "failed", {"error": Failure.of(error).model_dump()})
                return None
            started = {"status": "running", "stage": "starting", "fraction": 0.0, "worker": worker}
            again = {"tries": row.tries + 1, "started_at": row.started_at or datetime.now(UTC)}
            connection.execute(sa.update(jobs).filter_by(id=job_id).values(started | again))
            options, rival = TrainOptions.model_validate(row.options), None
            if options.activate == "if_better" and registry.active_version(connection, row.model):
                rival = registry.find_version(connection, row.model, None)
            return Order(job_id=job_id, options=options, rival=rival)

    def report(self, job_id: str, worker: str, progress: JobProgress) -> bool:
        """Record progress. False means that the job was cancelled, or given to another worker."""
        with self._database.connect() as connection:
            update = sa.update(jobs).where(_held(job_id, worker)).values(progress.model_dump())
            return connection.execute(update).rowcount == 1

    def release(self, job_id: str, worker: str) -> None:
        """Put a job back, at no cost to its tries."""
        with self._database.connect() as connection:
            waiting = {"status": "queued", "stage": "queued", "fraction": 0.0, "tries": jobs.c.tries - 1}
            connection.execute(sa.update(jobs).where(_held(job_id, worker)).values(waiting))

    def fail(self, job_id: str, worker: str, failure: Failure) -> None:
        with self._database.write() as connection:
            if count_rows(connection, sa.select(jobs.c.id).where(_held(job_id, worker))):
                _end(connection, job_id, "failed", {"error": failure.model_dump()})

    def publish(self, order: Order, worker: str, fitted: Fitted) -> None:
        """Register the version and end the job, both or neither."""
        name, comparison = order.options.model, fitted.comparison
        with self._database.write() as connection:
            if not count_rows(connection, sa.select(jobs.c.id).where(_held(order.job_id, worker))):
                return
            activated = order.options.activate == "always"
            if order.options.activate == "if_better":
                comparison = _still_true(comparison, registry.active_version(connection, name))
                activated = comparison.promoted
            columns = fitted.model_dump(include={"key", "sha256", "summary"})
            version = registry.add_version(connection, name, job_id=order.job_id, **columns)
            if activated:
                registry.activate(connection, name, version)
            result = {"version": version, "accuracy": fitted.summary["accuracy"], "activated": activated}
            result |= fitted.model_dump(include={"warnings"}) | {"comparison": comparison and comparison.model_dump()}
            if comparison and not activated:
                result["warnings"].append({"code": "not_promoted", "message": comparison.detail})
            _end(connection, order.job_id, "succeeded", result, stage="done", fraction=1.0)


def _still_true(comparison: Comparison | None, active: int | None) -> Comparison:
    """The active version may have changed while the job ran."""
    if active is None:
        return Comparison(promoted=True, detail="No version was active, so there was nothing to compare with.")
    if comparison is None or comparison.active_version != active:
        detail = f"Version {active} became active during training, so it was not compared, and stays active."
        return Comparison(promoted=False, active_version=active, detail=detail)
    return comparison


def _held(job_id: str, worker: str) -> sa.ColumnElement[bool]:
    return sa.and_(jobs.c.id == job_id, jobs.c.worker == worker, jobs.c.status == "running")


def _end(connection: sa.Connection, job_id: str, status: JobStatus, result: dict[str, Any], **columns: Any) -> None:
    ended = sa.update(jobs).filter_by(id=job_id).values(status=status, result=result, finished_at=datetime.now(UTC))
    connection.execute(ended.values(columns) if columns else ended)
    raise_counter(connection, status)


def _count(connection: sa.Connection, status: JobStatus) -> int:
    return count_rows(connection, sa.select(jobs.c.id).filter_by(status=status))


def _row(connection: sa.Connection, job_id: str) -> sa.Row[Any]:
    if re.fullmatch(r"[0-9a-f]{32}", job_id) and (
        row := connection.execute(sa.select(jobs).filter_by(id=job_id)).first()
    ):
        return row
    raise NotFound("unknown_job", f"There is no job {quoted([job_id])}. GET /jobs lists them.")


def _job(row: sa.Row[Any]) -> Job:
    progress = JobProgress(stage=row.stage, fraction=row.fraction)
    return Job.model_validate(row._asdict() | _NO_RESULT | row.result | {"progress": progress})
