"""The connection to SQLite or PostgreSQL: transactions, outages and migrations."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import structlog
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from app.errors import Unavailable
from app.settings import Settings
from app.storage.schema import counters

FILE_NAME = "svm.sqlite"
_MIGRATION_LOCK = 0x53564D
_POSTGRES_TIMEOUTS = {"connect_timeout": 3, "tcp_user_timeout": 10_000}
_log = structlog.get_logger()


class Database:
    def __init__(self, settings: Settings) -> None:
        self._run_dir = settings.run_dir
        self.url = sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / FILE_NAME))
        if settings.database_url:
            self.url = sa.make_url(settings.database_url.get_secret_value())
        self.is_sqlite = self.url.drivername.startswith("sqlite")
        if not self.is_sqlite:
            self.url = self.url.set(drivername="postgresql+psycopg")
        arguments = {"timeout": 10, "isolation_level": "IMMEDIATE"} if self.is_sqlite else _POSTGRES_TIMEOUTS
        self.engine = sa.create_engine(
            self.url, connect_args=arguments, pool_pre_ping=not self.is_sqlite, pool_timeout=10, hide_parameters=True
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """A transaction for reading, or for one statement that stands alone."""
        try:
            with self.engine.begin() as connection:
                yield connection
        except (sa.exc.DBAPIError, sa.exc.TimeoutError) as error:
            if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError):
                raise
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            _log.debug("database error", cause=cause)
            # PostgreSQL's messages name hosts and users, which are not for callers.
            why = f" ({cause})" if self.is_sqlite else ""
            raise Unavailable("storage_unavailable", f"The database cannot be used{why}. Try again later.") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that runs alone among writers, so that what it reads stays true."""
        with self.connect() as connection:
            if not self.is_sqlite:
                # A frozen process must not keep the lock.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            raise_counter(connection, "revision", by=0)
            yield connection

    def counters(self) -> dict[str, int]:
        with self.connect() as connection:
            return {row.name: row.value for row in connection.execute(sa.select(counters))}

    def migrate(self) -> None:
        """Bring the tables up to date. Any number of processes may do so at once."""
        self._run_dir.mkdir(parents=True, exist_ok=True)
        config = Config()
        config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        # SQLite's switch to WAL does not wait for other connections, so the file lock comes first.
        with FileLock(self._run_dir / "migrate.lock"), self.connect() as connection:
            lock = "BEGIN IMMEDIATE" if self.is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
            connection.exec_driver_sql(lock)
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise Unavailable(
                    "newer_format",
                    f"The data was written by a newer release of svm-service (schema {found}). Upgrade to open it.",
                )
            config.attributes["connection"] = connection
            command.upgrade(config, "head")


def raise_counter(connection: sa.Connection, name: str, by: int = 1) -> None:
    connection.execute(sa.update(counters).where(counters.c.name == name).values(value=counters.c.value + by))


def count_rows(connection: sa.Connection, query: sa.SelectBase) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
