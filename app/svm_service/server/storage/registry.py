"""Which models and versions exist, which version of each is active, and which have aliases."""

import re
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from svm_service.errors import ServiceError, counted, quoted
from svm_service.errors.codes import Errors
from svm_service.schemas import Action, Alias, ModelSummary, Page, VersionSummary
from svm_service.schemas.options import DEFAULT_MODEL, NAME_PATTERN, VersionRef
from svm_service.server.callers import Author, Caller
from svm_service.server.storage import history
from svm_service.server.storage.database import Database, count_rows, increment_counter, is_seen_by
from svm_service.server.storage.file_store import ModelFile
from svm_service.server.storage.schema import NO_FILE, aliases, is_deleted, jobs, models, versions

_MAY_QUOTE_CELLS = ("warnings", "choices", "comparison")
_LARGEST_VERSION = 2**31 - 1
_is_active = (versions.c.version == sa.func.coalesce(models.c.active_version, 0)).label("active")


class Version(ModelFile):
    job_id: str
    active: bool
    created_at: datetime
    model_aliases: dict[str, int]  # of all the model's versions

    @property
    def aliases(self) -> list[str]:
        return _names_of(self.version, self.model_aliases)


class Registry:
    def __init__(self, database: Database) -> None:
        self._database = database

    def ping(self) -> None:
        with self._database.connect():
            pass

    def add(self, name: str, columns: dict[str, Any], is_active: bool, parent: int | None, author: Author) -> int:
        """Register a version that was imported, or made from `parent` by a new threshold. Returns its number."""
        with self._database.write() as connection:
            if parent is None:
                version = add_version(connection, name, columns, author, "import", "Imported it.")
            else:
                find_version(connection, name, parent)  # it may have been deleted meanwhile
                detail = f"Made it from version {parent}, with another threshold."
                version = add_version(connection, name, columns, author, "threshold", detail)
            if is_active:
                activate(connection, name, version, author)
            return version

    def find(self, name: str, version: VersionRef) -> Version:
        with self._database.connect() as connection:
            return find_version(connection, name, version)

    def list_models(self, caller: Caller, limit: int, offset: int) -> Page[ModelSummary]:
        query = (
            sa.select(models.c.name.label("model"), models.c.active_version, sa.func.count().label("versions"))
            .select_from(models.join(versions))
            .where(~is_deleted, is_seen_by(caller, models.c.name))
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
            named = _aliases_of(connection, name)
            rows = connection.execute(query.order_by(versions.c.version).limit(limit).offset(offset)).mappings()
            items = [
                VersionSummary(**dict(row) | with_outcome(row["summary"]), aliases=_names_of(row["version"], named))
                for row in rows
            ]
        return Page(items=items, total=total, limit=limit, offset=offset)

    def promote(self, name: str, version: int, author: Author) -> None:
        def promote(connection: sa.Connection) -> None:
            if not find_version(connection, name, version).active:
                activate(connection, name, version, author)

        self._database.write_on_any_disk(promote)

    def set_alias(self, name: str, alias: str, version: int, author: Author) -> Alias:
        with self._database.write() as connection:
            before = find_version(connection, name, version).model_aliases.get(alias)
            if before != version:
                connection.execute(sa.delete(aliases).filter_by(model=name, alias=alias))
                connection.execute(sa.insert(aliases).values(model=name, alias=alias, version=version))
                increment_counter(connection, "revision")
                detail = f"Gave it the alias {alias!r}{f', which version {before} had' if before else ''}."
                history.record(connection, author, "alias", detail, model=name, version=version, alias=alias)
        return Alias(model=name, alias=alias, version=version)

    def remove_alias(self, name: str, alias: str, author: Author) -> None:
        def remove(connection: sa.Connection) -> None:
            version = find_version(connection, name, alias).version
            connection.execute(sa.delete(aliases).filter_by(model=name, alias=alias))
            increment_counter(connection, "revision")
            detail = f"Removed its alias {alias!r}."
            history.record(connection, author, "unalias", detail, model=name, version=version, alias=alias)

        self._database.write_on_any_disk(remove)

    def delete_version(self, name: str, version: int, author: Author) -> list[str]:
        """Mark a version deleted, and return its file's key for the caller to discard."""
        with self._database.write() as connection:
            found = find_version(connection, name, version)
            if found.active:
                raise Errors.version_active(
                    f"Version {version} of {name!r} is active. Promote another first, or delete the whole model."
                )
            if found.aliases:
                raise Errors.version_aliased(
                    f"Version {version} of {name!r} has the alias {quoted(found.aliases)}. Move or remove that first."
                )
            connection.execute(sa.update(versions).filter_by(model=name, version=version).values(key=NO_FILE))
            increment_counter(connection, "revision")
            erase_cells(connection, name, found.job_id)
            history.record(connection, author, "delete", "Deleted it.", model=name, version=version)
            return [found.key]


def delete_model(connection: sa.Connection, name: str, must_exist: bool, author: Author) -> list[str]:
    """Mark all its versions deleted, and return their files' keys for the caller to discard."""
    keys = list(connection.scalars(sa.select(versions.c.key).filter_by(model=name).where(~is_deleted)))
    if not (erase_cells(connection, name, None) or keys) and must_exist:
        raise _unknown_model(name)
    connection.execute(sa.update(versions).filter_by(model=name).values(key=NO_FILE))
    connection.execute(sa.delete(aliases).filter_by(model=name))
    _set_active(connection, name, None)
    history.record(
        connection, author, "delete", f"Deleted the model, with {counted(len(keys), 'version')}.", model=name
    )
    return keys


def erase_cells(connection: sa.Connection, name: str, job_id: str | None) -> bool:
    """From the records of one job, or of all the model's: whatever may quote its table. Returns whether any did."""
    of_job = {"id": job_id} if job_id else {}
    has_erased = False
    for job in connection.execute(sa.select(jobs).filter_by(model=name, **of_job)).all():
        result = {field: value for field, value in job.result.items() if field not in _MAY_QUOTE_CELLS}
        if error := job.result.get("error"):
            result["error"] = {"kind": error.get("kind"), "code": error["code"], "detail": "Its model was deleted."}
        options = {option: value for option, value in job.options.items() if option in ("model", "task", "metric")}
        has_erased |= result != job.result
        connection.execute(sa.update(jobs).filter_by(id=job.id).values(result=result, options=options))
    history.erase_comparisons(connection, name, job_id)
    return has_erased


def find_version(connection: sa.Connection, name: str, version: VersionRef) -> Version:
    query = _versions_of(name)
    named = _aliases_of(connection, name)
    number = named.get(version, 0) if isinstance(version, str) else version
    wanted = _is_active if number is None else versions.c.version == max(0, min(number, _LARGEST_VERSION))
    if row := connection.execute(query.where(wanted)).mappings().first():
        return Version(**row, model_aliases=named)
    if not count_rows(connection, query):
        raise _unknown_model(name)
    if isinstance(version, str):
        raise _unknown_alias(name, version)
    if version is None:
        raise Errors.no_active_version(
            f"No version of {name!r} is active. Promote one with PUT /models/{name}/active, or ask for ?version=."
        )
    raise Errors.unknown_version(f"{name!r} has no version {version}. GET /models/{name}/versions lists them.")


def active_version(connection: sa.Connection, name: str) -> int | None:
    version: int | None = connection.scalar(sa.select(models.c.active_version).where(models.c.name == name))
    return version


def add_version(
    connection: sa.Connection, name: str, columns: dict[str, Any], author: Author, action: Action, detail: str
) -> int:
    """Register a model file under the next number. The connection must hold the write lock."""
    following = sa.update(models).where(models.c.name == name).values(last_version=models.c.last_version + 1)
    version: int | None = connection.scalar(following.returning(models.c.last_version))
    if version is None:
        version = 1
        connection.execute(sa.insert(models).values(name=name, last_version=version))
    connection.execute(sa.insert(versions).values(model=name, version=version, created_at=datetime.now(UTC), **columns))
    history.record(connection, author, action, detail, model=name, version=version)
    return version


def activate(connection: sa.Connection, name: str, version: int, author: Author) -> None:
    before = active_version(connection, name)
    _set_active(connection, name, version)
    detail = f"Made it active{f' in place of version {before}' if before else ''}."
    history.record(connection, author, "promote", detail, model=name, version=version)


def _set_active(connection: sa.Connection, name: str, version: int | None) -> None:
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


def _aliases_of(connection: sa.Connection, name: str) -> dict[str, int]:
    return {row.alias: row.version for row in connection.execute(sa.select(aliases).filter_by(model=name))}


def _names_of(version: int, model_aliases: dict[str, int]) -> list[str]:
    return sorted(alias for alias, named in model_aliases.items() if named == version)


def _versions_of(name: str) -> sa.Select[Any]:
    every = sa.select(versions, _is_active).select_from(versions.join(models))
    return every.where(versions.c.model == checked_name(name), ~is_deleted)


def _unknown_alias(name: str, alias: str) -> ServiceError:
    return Errors.unknown_alias(f"{name!r} has no alias {quoted([alias])}. GET /models/{name}/versions shows them.")


def _unknown_model(name: str) -> ServiceError:
    remedy = "POST a CSV to /train first" if name == DEFAULT_MODEL else "GET /models lists them"
    return Errors.unknown_model(f"There is no model {quoted([name])}. {remedy}.")
