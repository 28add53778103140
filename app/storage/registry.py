"""Which models and versions exist, and which version of each is active."""

import re
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from app.codes.errors import Errors
from app.errors import ServiceError, quoted
from app.options import DEFAULT_MODEL, NAME_PATTERN
from app.schemas import ModelSummary, Page, VersionSummary
from app.storage.database import Database, count_rows, increment_counter
from app.storage.model_file import ModelFile
from app.storage.schema import NO_FILE, is_deleted, models, versions

_LARGEST_VERSION = 2**31 - 1
_is_active = (versions.c.version == sa.func.coalesce(models.c.active_version, 0)).label("active")


class Version(ModelFile):
    job_id: str
    active: bool
    created_at: datetime


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database

    def ping(self) -> None:
        with self._database.connect():
            pass

    def add(self, name: str, columns: dict[str, Any], is_active: bool, parent: int | None) -> int:
        """Register a version, and return its number. Fails if `parent`, which it was made from, has been deleted."""
        with self._database.write() as connection:
            if parent is not None:
                find_version(connection, name, parent)
            version = add_version(connection, name, **columns)
            if is_active:
                activate(connection, name, version)
            return version

    def find(self, name: str, version: int | None) -> Version:
        """A version by number, or else the active one."""
        with self._database.connect() as connection:
            return find_version(connection, name, version)

    def list_models(self, limit: int, offset: int) -> Page[ModelSummary]:
        query = (
            sa.select(models.c.name.label("model"), models.c.active_version, sa.func.count().label("versions"))
            .select_from(models.join(versions))
            .where(~is_deleted)
            .group_by(models.c.name)
        )
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(models.c.name).limit(limit).offset(offset)).mappings()
            items = [ModelSummary.model_validate(row) for row in rows]
            return Page(items=items, total=count_rows(connection, query), limit=limit, offset=offset)

    def list_versions(self, name: str, limit: int, offset: int) -> Page[VersionSummary]:
        query = _versions_of(name)
        with self._database.connect() as connection:
            if not (total := count_rows(connection, query)):
                raise _unknown_model(name)
            rows = connection.execute(query.order_by(versions.c.version).limit(limit).offset(offset)).mappings()
            items = [VersionSummary.model_validate(dict(row) | with_outcome(row["summary"])) for row in rows]
        return Page(items=items, total=total, limit=limit, offset=offset)

    def promote(self, name: str, version: int) -> None:
        with self._database.write() as connection:
            find_version(connection, name, version)
            activate(connection, name, version)

    def delete_version(self, name: str, version: int) -> list[str]:
        """Mark a version deleted, and return its file's key for the caller to discard."""
        with self._database.write() as connection:
            found = find_version(connection, name, version)
            if found.active:
                raise Errors.version_active(
                    f"Version {version} of {name!r} is active. Promote another first, or delete the whole model."
                )
            connection.execute(sa.update(versions).filter_by(model=name, version=version).values(key=NO_FILE))
            increment_counter(connection, "revision")
            return [found.key]


def delete_model(connection: sa.Connection, name: str, must_exist: bool) -> list[str]:
    """Mark all its versions deleted, and return their files' keys for the caller to discard."""
    keys = list(connection.scalars(sa.select(versions.c.key).filter_by(model=name).where(~is_deleted)))
    connection.execute(sa.update(versions).filter_by(model=name).values(key=NO_FILE))
    if must_exist and not keys:
        raise _unknown_model(name)
    activate(connection, name, None)
    return keys


def find_version(connection: sa.Connection, name: str, version: int | None) -> Version:
    query = _versions_of(name)
    wanted = _is_active if version is None else versions.c.version == max(0, min(version, _LARGEST_VERSION))
    if row := connection.execute(query.where(wanted)).mappings().first():
        return Version.model_validate(row)
    if not count_rows(connection, query):
        raise _unknown_model(name)
    if version is None:
        raise Errors.no_active_version(
            f"No version of {name!r} is active. Promote one with PUT /models/{name}/active, or ask for ?version=."
        )
    raise Errors.unknown_version(f"{name!r} has no version {version}. GET /models/{name}/versions lists them.")


def active_version(connection: sa.Connection, name: str) -> int | None:
    version: int | None = connection.scalar(sa.select(models.c.active_version).where(models.c.name == name))
    return version


def add_version(connection: sa.Connection, name: str, **columns: Any) -> int:
    """Register a model file under the next number. The connection must hold the write lock."""
    following = sa.update(models).where(models.c.name == name).values(last_version=models.c.last_version + 1)
    version: int | None = connection.scalar(following.returning(models.c.last_version))
    if version is None:
        version = 1
        connection.execute(sa.insert(models).values(name=name, last_version=version))
    connection.execute(sa.insert(versions).values(model=name, version=version, created_at=datetime.now(UTC), **columns))
    return version


def activate(connection: sa.Connection, name: str, version: int | None) -> None:
    connection.execute(sa.update(models).where(models.c.name == name).values(active_version=version))
    increment_counter(connection, "revision")


def with_outcome(record: dict[str, Any]) -> dict[str, Any]:
    """A version's summary or a job's result, with the task and metric that rows of migration 0001 lack."""
    if "task" in record or "accuracy" not in record:
        return record
    return record | {"task": "classification", "metric": "accuracy", "metric_value": record["accuracy"]}


def checked_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise _unknown_model(name)
    return name


def _versions_of(name: str) -> sa.Select[Any]:
    every = sa.select(versions, _is_active).select_from(versions.join(models))
    return every.where(versions.c.model == checked_name(name), ~is_deleted)


def _unknown_model(name: str) -> ServiceError:
    remedy = "POST a CSV to /train first" if name == DEFAULT_MODEL else "GET /models lists them"
    return Errors.unknown_model(f"There is no model {quoted([name])}. {remedy}.")
