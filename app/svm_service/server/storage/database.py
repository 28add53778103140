"""The connection to SQLite or PostgreSQL, its outages, and the token that tells this machine of a change."""

import mmap
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import sqlalchemy as sa
import structlog

from svm_service.errors import Unavailable
from svm_service.errors.codes import Errors, LocalErrors
from svm_service.limits import MB
from svm_service.server.callers import Caller
from svm_service.server.settings import Settings
from svm_service.server.storage.schema import counters

FILE_NAME = "svm.sqlite"
# PgBouncer in transaction mode cannot follow prepared statements.
_POSTGRES_OPTIONS = {"connect_timeout": 3, "tcp_user_timeout": 10_000, "prepare_threshold": None}
_REVISION = sa.select(counters.c.value).where(counters.c.name == "revision")
_RESERVE = 4 * MB  # a ballast file, which is deleted to make room on a full disk
# The write-ahead log stays well within the reserve, so that it can be merged into the database on a full disk.
_SQLITE_PRAGMAS = (
    "journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON", "secure_delete = ON",
    "wal_autocheckpoint = 256", f"journal_size_limit = {2 * MB}",
)  # fmt: skip
_PAGES_AT_ONCE = 200
_log = structlog.get_logger()
Result = TypeVar("Result")
_SIZE = 8


class Database:
    def __init__(self, settings: Settings) -> None:
        self.run_dir = settings.run_dir
        self._revision_listener: Callable[[int], None] | None = None
        self.url = sa.URL.create("sqlite", database=str(settings.data_dir.absolute() / FILE_NAME))
        if settings.database_url:
            try:
                self.url = sa.make_url(settings.database_url.get_secret_value())
            except (ValueError, sa.exc.ArgumentError):
                detail = "SVM_DATABASE_URL is not a URL. Check its port, and percent-encode signs in the password."
                raise LocalErrors.invalid_setting(detail) from None
        self.is_sqlite = self.url.drivername.startswith("sqlite")
        if not self.is_sqlite:
            self.url = self.url.set(drivername="postgresql+psycopg")
        arguments = {"timeout": 10, "isolation_level": "IMMEDIATE"} if self.is_sqlite else _POSTGRES_OPTIONS
        self.engine = sa.create_engine(
            self.url, connect_args=arguments, pool_pre_ping=not self.is_sqlite, pool_timeout=10, hide_parameters=True
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)

    def write_on_any_disk(self, change: Callable[[sa.Connection], Result]) -> Result:
        """For a small change that takes something away, and so must work on a full disk."""

        def write() -> Result:
            with self.write() as connection:
                return change(connection)

        return self.with_reserve(write)

    def set_revision_listener(self, listener: Callable[[int], None]) -> None:
        """Call `listener` with the "revision" counter after every transaction.

        It runs before the transaction's caller goes on, so caches are invalidated before any reply shows a change.
        """
        self._revision_listener = listener

    @contextmanager
    def connect(self) -> Iterator[sa.Connection]:
        """A transaction for reading, or for one statement that stands alone."""
        try:
            with self.engine.begin() as connection:
                yield connection
                revision = connection.scalar(_REVISION) if self._revision_listener else None
            if self._revision_listener and revision is not None:
                self._revision_listener(revision)
        except (sa.exc.DBAPIError, sa.exc.TimeoutError, sqlite3.OperationalError) as error:
            if isinstance(error, sa.exc.IntegrityError | sa.exc.DataError):
                raise
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            _log.debug("database error", cause=cause)
            # PostgreSQL's messages name hosts and users, which are not for callers.
            why = f" ({cause})" if self.is_sqlite else ""
            raise Errors.storage_unavailable(f"The database cannot be used{why}. Try again later.") from error

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        """A transaction that holds the global write lock, so that what it reads stays true."""
        with self.connect() as connection:
            if not self.is_sqlite:
                # A frozen process must not keep the lock.
                connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = '10s'")
            increment_counter(connection, "revision", by=0)  # changes nothing, but takes the lock
            yield connection

    @contextmanager
    def bulk_write(self) -> Iterator[sa.Connection]:
        """One transaction of a long series. SQLite does not queue its writers, so a pause after it lets others in."""
        started = time.monotonic()
        with self.connect() as connection:
            yield connection
        if self.is_sqlite:
            time.sleep(min((time.monotonic() - started) / 2, 0.2))

    def release_space(self) -> bool:
        """Give some of SQLite's free pages back to the disk. Returns whether there may be more."""
        if not self.is_sqlite:
            return False
        with self.bulk_write() as connection:
            free = connection.exec_driver_sql("PRAGMA freelist_count").scalar_one()
            if not free:
                return False
            # As a script, because the driver would stop a statement that gives no rows after its first page.
            script = f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE}); PRAGMA wal_checkpoint(PASSIVE)"
            cast(sqlite3.Connection, connection.connection.driver_connection).executescript(script)
            return bool(0 < connection.exec_driver_sql("PRAGMA freelist_count").scalar_one() < free)

    def counters(self) -> dict[str, int]:
        with self.connect() as connection:
            return {row.name: row.value for row in connection.execute(sa.select(counters))}

    def keep_reserve(self) -> None:
        """Set some disk space aside, because SQLite needs room even to delete."""
        with suppress(OSError):
            if self.is_sqlite and not (self._reserve.exists() and self._reserve.stat().st_size == _RESERVE):
                self._reserve.write_bytes(bytes(_RESERVE))

    def with_reserve(self, free_space: Callable[[], Result]) -> Result:
        """Run a change that frees space. If it fails, as on a full disk, give up the reserve and try again."""
        try:
            return free_space()
        except Unavailable:
            if not self.is_sqlite:
                raise
        self._reserve.unlink(missing_ok=True)
        self.truncate_log()
        try:
            return free_space()
        finally:
            self.truncate_log()
            self.keep_reserve()

    def truncate_log(self) -> None:
        """SQLite's log keeps old pages, and so what was deleted from them."""
        if not self.is_sqlite:
            return
        with suppress(Unavailable), self.connect() as connection:
            connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    @property
    def _reserve(self) -> Path:
        return self.run_dir / "reserve"


def increment_counter(connection: sa.Connection, name: str, by: int = 1) -> None:
    connection.execute(sa.update(counters).where(counters.c.name == name).values(value=counters.c.value + by))


def count_rows(connection: sa.Connection, query: sa.SelectBase) -> int:
    return connection.execute(sa.select(sa.func.count()).select_from(query.subquery())).scalar_one()


def is_seen_by(caller: Caller, model: sa.ColumnElement[str]) -> sa.ColumnElement[bool]:
    """The condition that a model's name matches the caller's patterns. SQLite's LIKE would ignore case."""
    return model.regexp_match(caller.model_regex) if caller.model_regex else sa.true()


def _configure_sqlite(connection: Any, _: Any) -> None:
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


class ChangeToken:
    """Random bytes in a memory-mapped file. A reader compares them with those that it last saw."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path = path
        self.renew()
        with path.open("rb") as file:
            self._memory = mmap.mmap(file.fileno(), _SIZE, access=mmap.ACCESS_READ)

    def read(self) -> bytes:
        """The current token, which differs after every `renew`."""
        return self._memory[:]

    def renew(self) -> None:
        # Not through the mapping: there, a full disk kills the process instead of raising.
        with self._path.open("r+b", buffering=0) as file:
            file.write(os.urandom(_SIZE))
