"""What is kept of live traffic, drift counts and predictions that wait for feedback, and its removal once expired."""

import json
import math
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from svm_service.errors import Unavailable
from svm_service.model.compatibility import Agreement
from svm_service.scoring.drift import DriftCounts
from svm_service.server.storage.database import Database
from svm_service.server.storage.schema import agreement, drift_counts, is_deleted, models, predictions, versions

PERIOD_SECONDS = 600  # the width of a time bucket of drift counts
ROWS_PER_TRANSACTION = 2000  # few enough that no other writer waits long
_SAVE_COUNTS = """
    INSERT INTO drift_counts (model, version, period, writer, "rows", counts, failed, failed_by_column)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (model, version, period, writer) DO UPDATE SET "rows" = excluded."rows", counts = excluded.counts,
        failed = excluded.failed, failed_by_column = excluded.failed_by_column
"""
# The first answer under an id stays. Another row under that id marks it.
_SAVE_PREDICTION = """
    INSERT INTO predictions (model, id, version, made_at, answer, fingerprint) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (model, id, version) DO UPDATE SET
        made_at = CASE WHEN predictions.label IS NULL THEN excluded.made_at ELSE predictions.made_at END,
        is_reused = COALESCE(predictions.is_reused, FALSE)
            OR COALESCE(predictions.fingerprint <> excluded.fingerprint, predictions.answer <> excluded.answer)
"""
_ADD_AGREEMENT = """
    INSERT INTO agreement (model, version, active_version, period, "rows", failed, agreed, distance)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (model, version, active_version, period) DO UPDATE SET "rows" = agreement."rows" + excluded."rows",
        failed = agreement.failed + excluded.failed, agreed = agreement.agreed + excluded.agreed,
        distance = agreement.distance + excluded.distance
"""
_ROWS_ON_A_FULL_DISK = 100  # rows in a transaction, which must fit in the reserve however they are scattered


class Remembered(NamedTuple):
    id: str
    answer: bytes
    fingerprint: int


class Traffic:
    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._retention_seconds = days * 86_400
        self._placeholder = "?" if database.is_sqlite else "%s"

    def _write(self, model: str, version: int, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Run the statement unless the version is deleted. It bypasses SQLAlchemy, which would double the cost."""
        with suppress(IntegrityError), self._database.bulk_write() as connection:
            if connection.scalar(_versions_of(model).filter_by(version=version)):
                connection.exec_driver_sql(statement.replace("?", self._placeholder), rows)

    def save_counts(self, model: str, version: int, period: int, writer: str, counts: DriftCounts) -> None:
        """Each writer replaces its own running totals, so a repeated write doubles nothing."""
        packed = zlib.compress(counts.bins.astype("<f8").tobytes(), 1)
        row = (model, version, period, writer, counts.rows, packed, counts.failed, json.dumps(counts.failed_by_column))
        self._write(model, version, _SAVE_COUNTS, [row])

    def counts(self, model: str, version: int, since: float) -> Iterator[tuple[int, str, DriftCounts]]:
        """The start, the writer and the counts of each period that ends after `since`."""
        of_version = sa.select(drift_counts).filter_by(model=model, version=version)
        with self._database.connect() as connection:
            for row in connection.execute(of_version.where(drift_counts.c.period > since - PERIOD_SECONDS)):
                bins = np.frombuffer(zlib.decompress(row.counts), "<f8")
                yield row.period, row.writer, DriftCounts(bins, row.rows, row.failed, Counter(row.failed_by_column))

    def active_totals(self, since: float) -> dict[tuple[str, int], int]:
        """Each active version, and how many rows it was sent after `since`."""
        is_recent = sa.and_(
            drift_counts.c.model == models.c.name,
            drift_counts.c.version == models.c.active_version,
            drift_counts.c.period > since - PERIOD_SECONDS,
        )
        total = sa.select(sa.func.sum(drift_counts.c.rows + drift_counts.c.failed)).where(is_recent).scalar_subquery()
        query = sa.select(models.c.name, models.c.active_version, total).where(models.c.active_version.is_not(None))
        with self._database.connect() as connection:
            return {(name, version): int(rows or 0) for name, version, rows in connection.execute(query)}

    def save_predictions(self, model: str, version: int, made_at: float, answers: list[Remembered]) -> None:
        # Sorted, so that two writers cannot deadlock.
        in_order = sorted(answers, key=attrgetter("id"))
        self._write(
            model, version, _SAVE_PREDICTION, [(model, key, version, made_at, *rest) for key, *rest in in_order]
        )

    def predictions_of(self, model: str, ids: list[str]) -> Iterator[tuple[str, list[Any]]]:
        """For each id that is known, every version's `label`, `fingerprint` and `is_reused`."""
        columns = predictions.c["id", "label", "fingerprint", "is_reused"]
        for at in range(0, len(ids), ROWS_PER_TRANSACTION):
            query = sa.select(*columns).where(
                self._is_alive(model), columns.id.in_(ids[at : at + ROWS_PER_TRANSACTION])
            )
            with self._database.connect() as connection:
                rows = connection.execute(query.order_by(columns.id)).all()
            yield from ((key, list(found)) for key, found in groupby(rows, attrgetter("id")))

    def label(self, model: str, labels: dict[str, str], replaces: bool) -> None:
        """Attach true labels by id. Unless it `replaces`, only to the predictions that have none."""
        ids = sorted(labels)
        update = sa.update(predictions).where(self._is_alive(model), predictions.c.id == sa.bindparam("key"))
        # On PostgreSQL a shadow's answers may be stored meanwhile, unseen by a transaction and not seeing it.
        rounds = [update] * replaces + [update.filter_by(label=None)] * (
            (not replaces) + (not self._database.is_sqlite)
        )
        for at in range(0, len(ids), ROWS_PER_TRANSACTION):
            values = [{"key": key, "label": labels[key]} for key in ids[at : at + ROWS_PER_TRANSACTION]]
            for statement in rounds:
                with self._database.bulk_write() as connection:
                    connection.execute(statement, values)

    def labelled(self, model: str, version: int, since: float, until: float) -> Iterator[Sequence[Any]]:
        """Batches of (made_at, answer, label) for the predictions that have feedback."""
        query = sa.select(predictions.c.made_at, predictions.c.answer, predictions.c.label).filter_by(
            model=model, version=version
        )
        query = query.where(predictions.c.made_at >= since, predictions.c.made_at < until)
        with self._database.connect() as connection:
            found = connection.execute(
                query.where(predictions.c.label.is_not(None)).execution_options(yield_per=10_000)
            )
            yield from found.partitions()

    def labelled_counts(self, model: str) -> dict[int, int]:
        """By version, how many predictions have feedback."""
        query = sa.select(predictions.c.version, sa.func.count()).where(
            self._is_alive(model), predictions.c.label.is_not(None)
        )
        with self._database.connect() as connection:
            return dict(connection.execute(query.group_by(predictions.c.version)).tuples().all())

    def _is_alive(self, model: str) -> sa.ColumnElement[bool]:
        """Whether a prediction is one of this model's that is neither expired nor of a deleted version."""
        return sa.and_(
            predictions.c.model == model,
            predictions.c.version.in_(_versions_of(model)),
            sa.or_(predictions.c.label.is_not(None), predictions.c.made_at >= time.time() - self._retention_seconds),
        )

    def add_agreement(self, model: str, shadow: int, active: int, counts: Agreement) -> None:
        period = int(time.time() // PERIOD_SECONDS * PERIOD_SECONDS)
        self._write(model, shadow, _ADD_AGREEMENT, [(model, shadow, active, period, *astuple(counts))])

    def agreement(self, model: str, shadow: int, active: int, since: float) -> Agreement:
        query = sa.select(agreement).filter_by(model=model, version=shadow, active_version=active)
        with self._database.connect() as connection:
            found = connection.execute(query.where(agreement.c.period > since - PERIOD_SECONDS))
            return sum((Agreement(row.rows, row.failed, row.agreed, row.distance) for row in found), Agreement())

    def copy_labels(self, model: str, active: int, shadow: int, ids: list[str]) -> None:
        """Give the shadow's predictions any feedback that came before they were made."""
        original = predictions.alias()
        label = sa.select(original.c.label).where(
            original.c.model == model, original.c.id == predictions.c.id, original.c.version == active
        )
        late = sa.update(predictions).filter_by(model=model, version=shadow, label=None)
        late = late.where(predictions.c.id.in_(ids), label.where(original.c.label.is_not(None)).exists())
        with self._database.bulk_write() as connection:
            connection.execute(late.values(label=label.scalar_subquery()))

    def labelled_pairs(self, model: str, active: int, shadow: int, since: float, most: int) -> Sequence[Any]:
        """The latest (label, active version's answer, shadow's answer) of the ids that have all three."""
        other = predictions.alias()
        query = sa.select(predictions.c.label, predictions.c.answer, other.c.answer).where(
            predictions.c.model == model,
            predictions.c.version == active,
            predictions.c.label.is_not(None),
            predictions.c.made_at >= since,
            other.c.model == model,
            other.c.id == predictions.c.id,
            other.c.version == shadow,
        )
        with self._database.connect() as connection:
            return connection.execute(query.order_by(predictions.c.made_at.desc()).limit(most)).all()


def _versions_of(model: str) -> sa.Select[Any]:
    return sa.select(versions.c.version).filter_by(model=model).where(~is_deleted)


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
            self._database.truncate_log()
        return True

    def _purge_expired(self, max_rows: int) -> bool:
        cutoff = time.time() - self._retention_seconds
        are_old = {
            predictions: sa.and_(predictions.c.label.is_(None), predictions.c.made_at < cutoff),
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
