"""The rows that could not be scored, beside the drift counts of those that were."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("drift_counts", sa.Column("failed", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("drift_counts", sa.Column("failed_by_column", sa.JSON))
