"""What is kept of live traffic: counts for drift, and predictions that wait for feedback. Never an input."""

import time
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sqlalchemy as sa

from app.arrays import Floats
from app.storage.database import Database
from app.storage.schema import drift_counts, models, predictions

PERIOD = 600  # seconds that share a row of counts
AT_ONCE = 2000  # rows in one transaction, so that no other writer waits long
_SAVE_COUNTS = """
    INSERT INTO drift_counts (model, version, period, writer, "rows", counts) VALUES (?, ?, ?, ?, ?, ?)
    ON CONFLICT (model, version, period, writer) DO UPDATE SET "rows" = excluded."rows", counts = excluded.counts
"""
_SAVE_PREDICTION = """
    INSERT INTO predictions (model, id, version, made_at, answer) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT (model, id, version) DO UPDATE SET made_at = excluded.made_at, answer = excluded.answer
    WHERE predictions.label IS NULL
"""


class Traffic:
    """A write for a version that has been deleted raises IntegrityError."""

    def __init__(self, database: Database, days: float) -> None:
        self._database = database
        self._lifetime = days * 86_400
        self._mark = "?" if database.is_sqlite else "%s"

    def _write(self, statement: str, rows: Sequence[tuple[Any, ...]]) -> None:
        """Straight to the driver, because SQLAlchemy would double the cost of a row."""
        with self._database.connect() as connection:
            connection.exec_driver_sql(statement.replace("?", self._mark), rows)

    def save_counts(self, model: str, version: int, period: int, writer: str, rows: int, counts: Floats) -> None:
        """Each writer replaces its own running totals, so a repeated write doubles nothing."""
        packed = zlib.compress(counts.astype("<f8").tobytes(), 1)
        self._write(_SAVE_COUNTS, [(model, version, period, writer, rows, packed)])

    def counts(self, model: str, version: int, since: float) -> Iterator[tuple[int, int, Floats]]:
        """The start, the rows and the counts of each period that ends after `since`, for each writer."""
        own = sa.select(drift_counts).filter_by(model=model, version=version)
        with self._database.connect() as connection:
            for row in connection.execute(own.where(drift_counts.c.period > since - PERIOD)):
                yield row.period, row.rows, np.frombuffer(zlib.decompress(row.counts), "<f8")

    def busy_models(self, since: float) -> Sequence[str]:
        """Those whose active version has counts."""
        is_active = sa.and_(models.c.name == drift_counts.c.model, models.c.active_version == drift_counts.c.version)
        with self._database.connect() as connection:
            query = sa.select(models.c.name).where(is_active, drift_counts.c.period > since - PERIOD).distinct()
            return connection.scalars(query).all()

    def save_predictions(self, model: str, version: int, made_at: float, answers: dict[str, bytes]) -> None:
        """By id. A repeated id replaces that version's earlier answer, unless that has had its feedback."""
        # In order, so that two writers cannot deadlock.
        self._write(_SAVE_PREDICTION, [(model, key, version, made_at, answers[key]) for key in sorted(answers)])

    def label(self, model: str, labels: dict[str, str]) -> list[str]:
        """Returns the ids that it does not know."""
        ids = sorted(labels)
        unknown = []
        is_alive = sa.and_(predictions.c.model == model, predictions.c.made_at >= time.time() - self._lifetime)
        update = sa.update(predictions).where(is_alive, predictions.c.id == sa.bindparam("key"))
        for at in range(0, len(ids), AT_ONCE):
            some = ids[at : at + AT_ONCE]
            with self._database.connect() as connection:
                known = set(connection.scalars(sa.select(predictions.c.id).where(is_alive, predictions.c.id.in_(some))))
                if changes := [{"key": key, "label": labels[key]} for key in some if key in known]:
                    connection.execute(update, changes)
            unknown += [key for key in some if key not in known]
        return unknown

    def labelled(self, model: str, version: int, since: float, until: float) -> Iterator[Sequence[Any]]:
        since = max(since, time.time() - self._lifetime)
        query = sa.select(predictions.c.made_at, predictions.c.answer, predictions.c.label).filter_by(
            model=model, version=version
        )
        query = query.where(predictions.c.made_at >= since, predictions.c.made_at < until)
        with self._database.connect() as connection:
            found = connection.execute(
                query.where(predictions.c.label.is_not(None)).execution_options(yield_per=10_000)
            )
            yield from found.partitions()

    def expire(self) -> bool:
        """Remove some old records. Returns whether there may be more."""
        cutoff = time.time() - self._lifetime
        old = sa.select(*predictions.primary_key).where(predictions.c.made_at < cutoff).limit(AT_ONCE)
        with self._database.connect() as connection:
            connection.execute(sa.delete(drift_counts).where(drift_counts.c.period < cutoff - PERIOD))
            removed = connection.execute(sa.delete(predictions).where(sa.tuple_(*predictions.primary_key).in_(old)))
            return removed.rowcount == AT_ONCE
