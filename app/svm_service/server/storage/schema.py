"""The database's tables. A change here needs a migration in migrations/versions."""

from datetime import UTC, datetime

import sqlalchemy as sa


class UtcDateTime(sa.TypeDecorator[datetime]):
    """A time in UTC. SQLite keeps no zone, and PostgreSQL answers in the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        if value is None:
            return None
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)


metadata = sa.MetaData()

# A deleted model keeps its row, so that its version numbers are never used again.
models = sa.Table(
    "models",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("active_version", sa.Integer),
    sa.Column("last_version", sa.Integer, nullable=False),
)

versions = sa.Table(
    "versions",
    metadata,
    sa.Column("model", sa.String(64), sa.ForeignKey("models.name"), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("job_id", sa.String(32), nullable=False, unique=True),
    sa.Column("key", sa.String(200), nullable=False),
    sa.Column("sha256", sa.String(64), nullable=False),
    sa.Column("summary", sa.JSON, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
)

# A deleted version gives up its file's key at once. Its row stays until its traffic, which may be vast, is purged.
NO_FILE = ""
is_deleted = versions.c.key == NO_FILE

jobs = sa.Table(
    "jobs",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("model", sa.String(64), nullable=False),
    sa.Column("options", sa.JSON, nullable=False),
    sa.Column("idempotency_key", sa.String(255), unique=True),
    sa.Column("request_sha256", sa.String(64)),
    sa.Column("status", sa.String(16), nullable=False, index=True),
    sa.Column("stage", sa.String(32), nullable=False),
    sa.Column("fraction", sa.Double, nullable=False),
    sa.Column("tries", sa.Integer, nullable=False),
    sa.Column("worker", sa.String(32)),
    sa.Column("result", sa.JSON, nullable=False),  # the fields of the reply that are known once the job ends
    sa.Column("created_at", UtcDateTime, nullable=False, index=True),
    sa.Column("started_at", UtcDateTime),
    sa.Column("finished_at", UtcDateTime),
    sa.Column("lane", sa.String(16), nullable=False, server_default="training"),
    sa.Column("workflow", sa.String(64)),  # its DBOS workflow id, if that differs from `id`
    sa.Column("file", sa.String(255)),
    sa.Column("actor", sa.String(64)),  # None for a job that was sent before revision 0005
)


def _version_foreign_key() -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint(["model", "version"], ["versions.model", "versions.version"], ondelete="CASCADE")


aliases = sa.Table(
    "aliases",
    metadata,
    sa.Column("model", sa.String(64), primary_key=True),
    sa.Column("alias", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
    _version_foreign_key(),
)

keys = sa.Table(
    "keys",
    metadata,
    sa.Column("name", sa.String(64), primary_key=True),
    sa.Column("sha256", sa.String(64), nullable=False),
    sa.Column("role", sa.String(16), nullable=False),
    sa.Column("models", sa.JSON, nullable=False),
    sa.Column("paths", sa.JSON, nullable=False),
    sa.Column("created_at", UtcDateTime, nullable=False),
)

# It has no foreign key, because it outlives what it tells of. Nothing deletes a row.
history = sa.Table(
    "history",
    metadata,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("at", UtcDateTime, nullable=False),
    sa.Column("actor", sa.String(64), nullable=False),
    sa.Column("action", sa.String(16), nullable=False),
    sa.Column("model", sa.String(64), index=True),  # None for a change of keys
    sa.Column("version", sa.Integer),
    sa.Column("alias", sa.String(64)),
    sa.Column("note", sa.Text),
    sa.Column("detail", sa.Text, nullable=False),
)

# In `drift_counts`, `predictions` and `agreement`, times are Unix seconds.
drift_counts = sa.Table(
    "drift_counts",
    metadata,
    sa.Column("model", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("period", sa.BigInteger, primary_key=True),
    sa.Column("writer", sa.String(32), primary_key=True),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("counts", sa.LargeBinary, nullable=False),  # little-endian doubles, deflated
    sa.Column("failed", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("failed_by_column", sa.JSON),
    _version_foreign_key(),
)

_UNLABELLED = sa.text("label IS NULL")  # only those expire
predictions = sa.Table(
    "predictions",
    metadata,
    sa.Column("model", sa.String(64), primary_key=True),
    sa.Column("id", sa.String(200), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("made_at", sa.Double, nullable=False),
    sa.Column("answer", sa.LargeBinary, nullable=False),  # JSON
    sa.Column("label", sa.Text),
    sa.Column("fingerprint", sa.BigInteger),  # of the row; see `scoring/identity.py`. None before revision 0006.
    sa.Column("is_reused", sa.Boolean),  # whether another row was later given this id
    _version_foreign_key(),
    sa.Index("ix_predictions_unlabelled", "made_at", sqlite_where=_UNLABELLED, postgresql_where=_UNLABELLED),
)

# How a shadow `version` answered the rows that `active_version` was sent.
agreement = sa.Table(
    "agreement",
    metadata,
    sa.Column("model", sa.String(64), primary_key=True),
    sa.Column("version", sa.Integer, primary_key=True),
    sa.Column("active_version", sa.Integer, primary_key=True),
    sa.Column("period", sa.BigInteger, primary_key=True),
    sa.Column("rows", sa.BigInteger, nullable=False),
    sa.Column("failed", sa.BigInteger, nullable=False),
    sa.Column("agreed", sa.BigInteger, nullable=False),
    sa.Column("distance", sa.Double, nullable=False),  # between the two versions' values, summed over the rows
    _version_foreign_key(),
)

workers = sa.Table(
    "workers",
    metadata,
    sa.Column("id", sa.String(32), primary_key=True),
    sa.Column("beat", sa.BigInteger, nullable=False),
)

# "revision" rises whenever a version is activated or deleted, or an alias or a key changes. That invalidates cached
# lookups. "identity" is random, and salts the checksum in this service's job ids. The rest count ended jobs, by status.
counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.String(32), primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)
