"""Drift counts, predictions that wait for feedback, and the name of each job's file."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def _of_a_version() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE")


def upgrade() -> None:
    op.add_column("jobs", sa.Column("file", sa.String(255)))
    op.create_table(
        "drift_counts",
        sa.Column("model", sa.String(64), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("period", sa.BigInteger, primary_key=True),
        sa.Column("writer", sa.String(32), primary_key=True),
        sa.Column("rows", sa.BigInteger, nullable=False),
        sa.Column("counts", sa.LargeBinary, nullable=False),
        _of_a_version(),
    )
    op.create_table(
        "predictions",
        sa.Column("model", sa.String(64), primary_key=True),
        sa.Column("id", sa.String(200), primary_key=True),
        sa.Column("version", sa.Integer, primary_key=True),
        sa.Column("made_at", sa.Double, nullable=False, index=True),
        sa.Column("answer", sa.LargeBinary, nullable=False),
        sa.Column("label", sa.Text),
        _of_a_version(),
    )
