"""Removing expired traffic and that of deleted versions, in transactions so short that nobody waits for them."""

import math
import threading
import time
from collections.abc import Callable
from functools import partial

import sqlalchemy as sa

from app.errors import Unavailable
from app.storage.database import Database
from app.storage.schema import agreement, drift_counts, is_deleted, predictions, versions
from app.storage.traffic import PERIOD_SECONDS, ROWS_PER_TRANSACTION

_ROWS_ON_A_FULL_DISK = 100  # rows in a transaction, which must fit in the reserve however they are scattered


class Purger:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._retention_seconds = days * 86_400
        self._lock = threading.Lock()
        self._cursors: dict[tuple[str, int], str] = {}  # for each version being purged, the last id scanned

    def purge(self, seconds: float = math.inf) -> None:
        """Delete rows and free their space, until none are left or `seconds` have passed."""
        deadline = time.monotonic() + seconds
        for step in (self._purge_deleted, self._purge_expired, self._release_space):
            while time.monotonic() < deadline and self._run(step):
                pass
        self._database.keep_reserve()

    def _run(self, step: Callable[[int], bool]) -> bool:
        """Run one step, with a smaller row limit if the disk is full. Returns whether there is more to do."""
        with self._lock:
            try:
                return step(ROWS_PER_TRANSACTION)
            except Unavailable:
                return self._database.with_reserve(partial(step, _ROWS_ON_A_FULL_DISK))

    def _purge_deleted(self, max_rows: int) -> bool:
        with self._database.connect() as connection:
            found = connection.execute(sa.select(versions.c.model, versions.c.version).where(is_deleted)).first()
            if found is None:
                return False
            model, version = found
            # The index is by id, so the model's ids are walked once, passing over those of its other versions.
            later = sa.and_(predictions.c.model == model, predictions.c.id > self._cursors.get((model, version), ""))
            ids = connection.scalars(
                sa.select(predictions.c.id).where(later).order_by(predictions.c.id).limit(max_rows)
            )
            last = next(reversed(ids.all()), None)
        if last is not None:
            self._delete(predictions, sa.and_(later, predictions.c.id <= last, predictions.c.version == version), None)
            self._cursors[model, version] = last
        elif not self._delete(
            drift_counts, sa.and_(drift_counts.c.model == model, drift_counts.c.version == version), max_rows
        ):
            self._delete(versions, sa.and_(versions.c.model == model, versions.c.version == version), None)
            self._cursors.pop((model, version), None)
        return True

    def _purge_expired(self, max_rows: int) -> bool:
        cutoff = time.time() - self._retention_seconds
        are_old = {
            predictions: predictions.c.made_at < cutoff,
            drift_counts: drift_counts.c.period < cutoff - PERIOD_SECONDS,
            agreement: agreement.c.period < cutoff - PERIOD_SECONDS,
        }
        return any(self._delete(table, is_old, max_rows) for table, is_old in are_old.items())

    def _release_space(self, max_rows: int) -> bool:
        return self._database.release_space()

    def _delete(self, table: sa.Table, condition: sa.ColumnElement[bool], max_rows: int | None) -> bool:
        """Returns whether any row met the condition. If none does, no lock is taken."""
        keys = sa.select(*table.primary_key).where(condition)
        with self._database.connect() as connection:
            if connection.execute(keys.limit(1)).first() is None:
                return False
        with self._database.bulk_write() as connection:
            some = condition if max_rows is None else sa.tuple_(*table.primary_key).in_(keys.limit(max_rows))
            connection.execute(sa.delete(table).where(some))
        return True
