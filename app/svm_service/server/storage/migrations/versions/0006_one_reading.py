"""Unfinished jobs keep the meaning of their options, and a request's digest gains a part for the names of its fields.

That part is unknown for earlier requests, so theirs is cut off, and a repeat has to match only the rest.
Predictions gain what tells a reused id, and only those with no label are indexed for expiry.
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
    op.add_column("predictions", sa.Column("fingerprint", sa.BigInteger))
    op.add_column("predictions", sa.Column("is_reused", sa.Boolean))
    op.drop_index("ix_predictions_made_at", "predictions")
    unlabelled = sa.text("label IS NULL")
    op.create_index(
        "ix_predictions_unlabelled", "predictions", ["made_at"], sqlite_where=unlabelled, postgresql_where=unlabelled
    )
