"""The history of changes. Each entry is written in the transaction that makes its change."""

from datetime import UTC, datetime

import sqlalchemy as sa

from svm_service.schemas import Action, Change, Page
from svm_service.server.callers import Author, Caller
from svm_service.server.storage.database import Database, count_rows, is_seen_by
from svm_service.server.storage.schema import history


def record(connection: sa.Connection, author: Author, action: Action, detail: str, **about: str | int | None) -> None:
    """`about` holds the `model`, `version` and `alias`. The connection must hold the write lock, which orders ids."""
    entry = {"at": datetime.now(UTC), "action": action, "detail": detail}
    connection.execute(sa.insert(history).values(entry | author._asdict() | about))


def erase_comparisons(connection: sa.Connection, model: str, job_id: str | None) -> None:
    """The only edit. What follows the first sentence on a training may quote cells of a table that is now deleted."""
    trainings = sa.select(history.c.id, history.c.detail).filter_by(model=model, action="train")
    for entry, detail in connection.execute(trainings.where(history.c.detail.contains(job_id or ""))).all():
        connection.execute(sa.update(history).filter_by(id=entry).values(detail=f"{detail.partition('.')[0]}."))


class History:
    def __init__(self, database: Database) -> None:
        self._database = database

    def list(self, caller: Caller, model: str | None, version: int | None, limit: int, offset: int) -> Page[Change]:
        """Newest first. Only an admin sees the changes of keys."""
        filters = {name: value for name, value in {"model": model, "version": version}.items() if value is not None}
        query = sa.select(history).filter_by(**filters)
        if caller.role != "admin":
            query = query.where(history.c.model.is_not(None), is_seen_by(caller, history.c.model))
        with self._database.connect() as connection:
            rows = connection.execute(query.order_by(history.c.id.desc()).limit(limit).offset(offset)).mappings()
            items = list(map(Change.model_validate, rows))
            return Page(items=items, total=count_rows(connection, query), limit=limit, offset=offset)
