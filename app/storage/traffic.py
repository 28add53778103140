"""What is kept of live traffic: drift counts, and predictions that wait for feedback. Inputs are never stored."""

import json
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from app.model.drift_counts import DriftCounts
from app.storage.database import Database
from app.storage.schema import drift_counts, is_deleted, models, predictions, versions

PERIOD_SECONDS = 600  # the width of a time bucket of drift counts
ROWS_PER_TRANSACTION = 2000  # few enough that no other writer waits long
_SAVE_COUNTS = """
    INSERT INTO drift_counts (model, version, period, writer, "rows", counts, failed, failed_by_column)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (model, version, period, writer) DO UPDATE SET "rows" = excluded."rows", counts = excluded.counts,
        failed = excluded.failed, failed_by_column = excluded.failed_by_column
"""
_SAVE_PREDICTION = """
    INSERT INTO predictions (model, id, version, made_at, answer) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (model, id, version) DO UPDATE SET made_at = excluded.made_at, answer = excluded.answer
    WHERE predictions.label IS NULL
"""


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
        own = sa.select(drift_counts).filter_by(model=model, version=version)
        with self._database.connect() as connection:
            for row in connection.execute(own.where(drift_counts.c.period > since - PERIOD_SECONDS)):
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

    def save_predictions(self, model: str, version: int, made_at: float, answers: dict[str, bytes]) -> None:
        """Store answers by id. A repeated id replaces that version's earlier answer, unless that has feedback."""
        # Sorted, so that two writers cannot deadlock.
        rows = [(model, key, version, made_at, answers[key]) for key in sorted(answers)]
        self._write(model, version, _SAVE_PREDICTION, rows)

    def label(self, model: str, labels: dict[str, str]) -> list[str]:
        """Attach true labels to stored predictions, by id. Returns the ids that match none."""
        ids = sorted(labels)
        unknown = []
        is_alive = sa.and_(
            predictions.c.model == model,
            predictions.c.version.in_(_versions_of(model)),
            predictions.c.made_at >= time.time() - self._retention_seconds,
        )
        update = sa.update(predictions).where(is_alive, predictions.c.id == sa.bindparam("key"))
        for at in range(0, len(ids), ROWS_PER_TRANSACTION):
            some = ids[at : at + ROWS_PER_TRANSACTION]
            with self._database.bulk_write() as connection:
                known = set(connection.scalars(sa.select(predictions.c.id).where(is_alive, predictions.c.id.in_(some))))
                if changes := [{"key": key, "label": labels[key]} for key in some if key in known]:
                    connection.execute(update, changes)
            unknown += [key for key in some if key not in known]
        return unknown

    def labelled(self, model: str, version: int, since: float, until: float) -> Iterator[Sequence[Any]]:
        """Batches of (made_at, answer, label) for the predictions that have feedback."""
        since = max(since, time.time() - self._retention_seconds)
        query = sa.select(predictions.c.made_at, predictions.c.answer, predictions.c.label).filter_by(
            model=model, version=version
        )
        query = query.where(predictions.c.made_at >= since, predictions.c.made_at < until)
        with self._database.connect() as connection:
            found = connection.execute(
                query.where(predictions.c.label.is_not(None)).execution_options(yield_per=10_000)
            )
            yield from found.partitions()


def _versions_of(model: str) -> sa.Select[Any]:
    return sa.select(versions.c.version).filter_by(model=model).where(~is_deleted)
