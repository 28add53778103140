"""Bringing a database up to date at start. What cannot work stops here, with its cause and remedy."""

import re
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from svm_service.errors import Unavailable
from svm_service.errors.codes import Errors, LocalErrors
from svm_service.server.storage.database import Database

_MIGRATION_LOCK = 0x53564D
_OLDEST_SQLITE = (3, 35)  # for RETURNING
_OWN_SCHEMA = "Give the service a database of its own, or a schema: add ?options=-csearch_path=NAME to the URL."
_REMEDIES = {
    'connection option "ssl"': "PostgreSQL spells it ?sslmode=require.",
    "invalid connection option": "Remove that option from SVM_DATABASE_URL.",
    "permission denied": "Grant the role CREATE on the database and its schema, or give it a schema that it owns.",
    "no schema has been selected": "Create the schema that search_path names, and grant the role CREATE on it.",
    "already exists": _OWN_SCHEMA,
    "does not exist": "Create it, or mend the name in SVM_DATABASE_URL.",
}


def migrate(database: Database) -> None:
    """Bring the service's tables up to date. Any number of processes may do so at once."""
    if database.is_sqlite and sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise LocalErrors.database_unusable(
            f"This Python has SQLite {sqlite3.sqlite_version}, and 3.35 or later is needed. "
            "Use a newer Python, or PostgreSQL."
        )
    database.run_dir.mkdir(parents=True, exist_ok=True)
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    # SQLite's switch to WAL does not wait for other connections, so the file lock comes first.
    with FileLock(database.run_dir / "migrate.lock"), explaining_errors(), database.engine.begin() as connection:
        lock = "BEGIN IMMEDIATE" if database.is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})"
        connection.exec_driver_sql(lock)
        _check_revision(connection, known)
        config.attributes["connection"] = connection
        command.upgrade(config, "head")
    if database.is_sqlite:
        _rewrite_once(database)
    database.keep_reserve()


def _rewrite_once(database: Database) -> None:
    """Turn on incremental vacuum, so that the file can shrink, and clear what earlier releases left in free space.

    That takes one rewrite of the file. If the disk has no room for it, the next start tries again.
    """
    with FileLock(database.run_dir / "migrate.lock"), suppress(Unavailable), database.connect() as connection:
        if not connection.exec_driver_sql("PRAGMA user_version").scalar_one():
            for statement in (
                "PRAGMA auto_vacuum = INCREMENTAL",
                "VACUUM",
                "PRAGMA user_version = 1",
                "PRAGMA wal_checkpoint(TRUNCATE)",
            ):
                connection.exec_driver_sql(statement)


def _check_revision(connection: sa.Connection, known: set[str]) -> None:
    found = MigrationContext.configure(connection).get_current_heads()
    has_our_tables = sa.inspect(connection).has_table("counters")
    if not found or (has_our_tables and known.issuperset(found)):
        return
    if re.fullmatch(r"\d{4}", found[0]) and found[0] not in known:
        writer = "a newer release of svm-service" if has_our_tables else "a newer release, or by another program"
        raise Errors.newer_format(f"The data was written by {writer} (schema {found[0]}). Upgrade to open it.")
    raise LocalErrors.database_unusable(
        f"The table alembic_version belongs to another program (at {found[0]}). {_OWN_SCHEMA}"
    )


@contextmanager
def explaining_errors() -> Iterator[None]:
    """Turn a database error into one with a remedy. Only the operator sees it, so it may quote the database."""
    try:
        yield
    except sa.exc.DBAPIError as error:
        cause = str(error.orig).strip().partition("\n")[0]
        remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in cause)
        remedy = next(remedies, "Check SVM_DATABASE_URL, and that the database is running.")
        raise Errors.storage_unavailable(f"The database cannot be used: {cause}. {remedy}") from None
