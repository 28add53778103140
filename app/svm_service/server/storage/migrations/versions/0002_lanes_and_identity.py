"""Each job's lane and workflow, and the number that marks this service's files."""

import secrets

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("lane", sa.String(16), nullable=False, server_default="training"))
    op.add_column("jobs", sa.Column("workflow", sa.String(64)))
    counters = sa.table("counters", sa.column("name", sa.String), sa.column("value", sa.BigInteger))
    op.bulk_insert(counters, [{"name": "identity", "value": secrets.randbits(62)}])
