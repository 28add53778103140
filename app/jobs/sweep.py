"""Periodic cleanup of the files that crashes left behind, and of the records of old jobs."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS

from app.jobs import ids
from app.settings import Settings
from app.storage.database import Database
from app.storage.file_store import UPLOADS, FileStore, job_of
from app.storage.schema import jobs, versions

_MAX_JOBS_PER_SWEEP = 200


def sweep(database: Database, file_store: FileStore, settings: Settings) -> None:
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
        if (job_id := job_of(key)) and (job_id in has_ended or ids.is_issued_by(job_id, identity)):
            path.unlink(missing_ok=True)
    for key in keys:
        job_id = job_of(key) or ""
        # A model file of a job that this database never knew is kept: the database may be an old backup.
        never_queued = key.startswith(UPLOADS) and ids.is_issued_by(job_id, identity)
        if key not in registered and has_ended.get(job_id, never_queued):
            file_store.discard(key)
    if expired:
        workflows = DBOS.list_workflows(workflow_id_prefix=expired, load_input=False, load_output=False)
        DBOS.delete_workflows([workflow.workflow_id for workflow in workflows])
        with database.connect() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.id.in_(expired)))
