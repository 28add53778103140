"""Unfinished jobs keep the meaning of their options, and a request's digest gains a part for the names of its fields.

That part is unknown for earlier requests, so theirs is cut off, and a repeat has to match only the rest.
"""

import sqlalchemy as sa
from alembic import op

from svm_service.model.upgrade import upgraded_options

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    jobs = sa.table(
        "jobs", sa.column("id"), sa.column("status"), sa.column("options", sa.JSON), sa.column("request_sha256")
    )
    connection = op.get_bind()
    connection.execute(jobs.update().values(request_sha256=sa.func.substr(jobs.c.request_sha256, 1, 48)))
    unfinished = sa.select(jobs.c.id, jobs.c.options).where(jobs.c.status.in_(["queued", "running"]))
    for job_id, options in connection.execute(unfinished).all():
        connection.execute(jobs.update().where(jobs.c.id == job_id).values(options=upgraded_options(options)))
