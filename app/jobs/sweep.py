"""The retention rule: removes what crashes left behind, and the records of old jobs."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS

from app.jobs import ids
from app.settings import Settings
from app.storage.database import Database
from app.storage.file_store import UPLOADS, FileStore, job_of
from app.storage.schema import jobs, versions

_JOBS_AT_ONCE = 200


def sweep(database: Database, file_store: FileStore, settings: Settings) -> None:
    """A file is removed only if its name holds the id of one of this service's jobs."""
    now = datetime.now(UTC)
    settled = now - timedelta(seconds=settings.orphan_seconds)
    # Files first, then jobs, then versions: whatever changes meanwhile can only look more in use.
    partial = file_store.partial_writes(settled)
    keys = file_store.written_before(settled)
    identity = database.counters()["identity"]
    with database.connect() as connection:
        rows = connection.execute(sa.select(jobs.c.id, jobs.c.finished_at))
        ended = {row.id: row.finished_at is not None for row in rows}
        registered = set(connection.scalars(sa.select(versions.c.key)))
        cutoff = now - timedelta(days=settings.job_retention_days)
        old = sa.select(jobs.c.id).where(jobs.c.finished_at < cutoff).limit(_JOBS_AT_ONCE)
        expired = list(connection.scalars(old))
    for key, path in partial.items():
        if (job_id := job_of(key)) and (job_id in ended or ids.is_marked(job_id, identity)):
            path.unlink(missing_ok=True)
    for key in keys:
        job_id = job_of(key) or ""
        # A model file of a job that this database never knew is kept: the database may be an old backup.
        never_queued = key.startswith(UPLOADS) and ids.is_marked(job_id, identity)
        if key not in registered and ended.get(job_id, never_queued):
            file_store.discard(key)
    if expired:
        workflows = DBOS.list_workflows(workflow_id_prefix=expired, load_input=False, load_output=False)
        DBOS.delete_workflows([workflow.workflow_id for workflow in workflows])
        with database.connect() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.id.in_(expired)))
