"""The retention rule: removes what crashes left behind, and the records of old jobs."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS

from app.settings import Settings
from app.storage.blobs import UPLOADS, Blobs, job_of
from app.storage.database import Database
from app.storage.schema import jobs, versions

_JOBS_AT_ONCE = 500


def sweep(database: Database, blobs: Blobs, settings: Settings) -> None:
    now = datetime.now(UTC)
    settled = now - timedelta(seconds=settings.orphan_seconds)
    blobs.discard_partial_writes(settled)
    # Files first, then jobs, then versions: whatever changes meanwhile can only look more in use.
    keys = blobs.written_before(settled)
    with database.connect() as connection:
        ended = {
            row.id: row.finished_at is not None for row in connection.execute(sa.select(jobs.c.id, jobs.c.finished_at))
        }
        registered = set(connection.scalars(sa.select(versions.c.key)))
        old = sa.select(jobs.c.id).where(jobs.c.finished_at < now - timedelta(days=settings.job_retention_days))
        expired = list(connection.scalars(old.limit(_JOBS_AT_ONCE)))
    for key in keys:
        # A model file of a job that this database never knew is kept: the database may be the wrong one.
        if key not in registered and ended.get(job_of(key), key.startswith(UPLOADS)):
            blobs.discard(key)
    if expired:
        DBOS.delete_workflows(expired)
        with database.connect() as connection:
            connection.execute(sa.delete(jobs).where(jobs.c.id.in_(expired)))
