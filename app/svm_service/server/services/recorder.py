"""Recording predictions for drift and feedback, without making a request wait for the database.

Small requests leave their rows in a queue. One thread turns them into drift counts and answers to keep for feedback,
and another stores those. Each model has its own queues and locks, so that a flood for one never holds up another.
"""

import secrets
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import orjson
import structlog

from svm_service.cells.batch import ListBatch
from svm_service.errors import Unavailable
from svm_service.features.encoder import Failures, Rows
from svm_service.schemas.options import Extras
from svm_service.scoring.drift import DriftCounts
from svm_service.scoring.identity import row_identities
from svm_service.scoring.served import ServedModel
from svm_service.server.logs import logging_failures, repeat
from svm_service.server.storage.traffic import PERIOD_SECONDS, ROWS_PER_TRANSACTION, Remembered, Traffic
from svm_service.svm.arrays import Ints
from svm_service.tasks.answers import Answers
from svm_service.tasks.metrics import joined, subset

FLUSH_SECONDS = 0.5
_TRIES = 3
_MAX_QUEUED = 50_000  # small requests of one model
_MAX_CELLS_PER_QUEUED_BATCH = 20_000
_MAX_CELLS_QUEUED = 2_000_000
_MAX_PENDING_VALUES = 5_000_000  # numbers waiting for the database; answers and counts each have this limit
_log = structlog.get_logger()
Ids = Sequence[str | None]


class _AnswerBatch(NamedTuple):
    """Answers with their ids, few enough to store in one transaction."""

    version: int
    made_at: float
    ids: list[str]
    identities: Ints
    answers: Answers

    @property
    def value_count(self) -> int:
        return sum(values.size for values in self.answers.values()) + len(self.ids)


@dataclass
class _Backlog:
    """What one model has yet to store."""

    single_rows: deque[tuple[ServedModel, list[Any], str | None]] = field(
        default_factory=lambda: deque(maxlen=_MAX_QUEUED)
    )
    batches: deque[tuple[ServedModel, Rows, Answers, Ids | None]] = field(
        default_factory=lambda: deque(maxlen=_MAX_QUEUED)
    )
    answered: deque[_AnswerBatch] = field(default_factory=deque)
    counts: dict[tuple[int, int], DriftCounts] = field(default_factory=dict)  # running totals, by version and period
    stored_totals: dict[tuple[int, int], int] = field(default_factory=dict)  # each one's `total` when last stored
    counting: threading.Lock = field(default_factory=threading.Lock)
    writing: threading.Lock = field(default_factory=threading.Lock)


class Recorder:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self.writer = secrets.token_hex(8)  # tells this process's stored counts from those of others
        self._backlogs: dict[str, _Backlog] = {}
        self._queued_cells = 0
        self._pending_values = 0
        self._lock = threading.Lock()  # for `_pending_values`, and for every backlog's `counts`
        self._storing_counts = threading.Lock()  # so that older totals never replace newer ones

    def _backlog(self, model: str) -> _Backlog:
        return self._backlogs.get(model) or self._backlogs.setdefault(model, _Backlog())

    def record_row(self, served: ServedModel, cells: list[Any], row_id: str | None) -> None:
        """Queue an all-number row without its answer: predicting many again at once costs less than keeping each."""
        self._backlog(served.name).single_rows.append((served, cells, row_id))

    def record(self, served: ServedModel, rows: Rows, answers: Answers, ids: Ids | None) -> None:
        # Batches that wait together are sampled together, which costs far less.
        cells = rows.size
        if 0 < cells <= _MAX_CELLS_PER_QUEUED_BATCH and self._queued_cells <= _MAX_CELLS_QUEUED:
            self._queued_cells += cells
            self._backlog(served.name).batches.append((served, rows, answers, ids))
        elif len(rows):
            self._count(served, rows, answers, ids)

    def record_failures(self, served: ServedModel, failures: Failures) -> None:
        if failures and served.model.baseline:
            self._add_counts(served, DriftCounts.of_failed(served.model, failures))

    def start(self, stopping: threading.Event) -> None:
        """Count and store in separate threads, so that the queues of rows drain even if the database hangs."""
        repeat(self._count_all, FLUSH_SECONDS / 5, stopping)
        repeat(self._store_all, FLUSH_SECONDS, stopping)

    def local_counts(self, model: str, version: int, since: float) -> dict[int, DriftCounts]:
        """This process's recent totals by period, stored or not. They replace those stored under `writer`."""
        if (backlog := self._backlogs.get(model)) is None:
            return {}
        self._count_queued(backlog)
        with self._lock:
            return {
                key[1]: counts
                for key, counts in backlog.counts.items()
                if key[0] == version and key[1] > since - PERIOD_SECONDS
            }

    def waiting_answers(self, model: str) -> int:
        backlog = self._backlogs.get(model)
        return sum(len(answered.ids) for answered in backlog.answered.copy()) if backlog else 0

    def store_answers(self, model: str) -> None:
        """Store now every answer that this process has given for the model, so that feedback can find it."""
        if (backlog := self._backlogs.get(model)) is not None:
            self._count_queued(backlog)
            for _ in range(len(backlog.answered)):
                self._store_next_answers(model, backlog)

    def flush(self) -> None:
        self._count_all()
        self._store_all()

    def _count_all(self) -> None:
        self._queued_cells = 0
        for backlog in list(self._backlogs.values()):
            if backlog.single_rows or backlog.batches:
                self._count_queued(backlog)

    def _store_all(self) -> None:
        """Store the counts and all answers. Models take turns, one transaction each."""
        counts_due = 0.0
        while True:
            if time.monotonic() >= counts_due:
                with self._storing_counts:
                    self._store_counts()
                counts_due = time.monotonic() + FLUSH_SECONDS
            waiting = {model: backlog for model, backlog in self._backlogs.copy().items() if backlog.answered}
            for model, backlog in waiting.items():
                self._store_next_answers(model, backlog)
            if not any(backlog.answered for backlog in waiting.values()):
                return

    def _count_queued(self, backlog: _Backlog) -> None:
        with backlog.counting:
            for served, items in _drain(backlog.single_rows).items():
                with logging_failures("counting rows"):
                    cells = [cell for _, row, _ in items for cell in row]
                    width = len(cells) // len(items)
                    rows = Rows(ListBatch(cells, width, str).numbers(range(width)), is_in_range=True)
                    answers = joined([some for _, some in served.model.predict(rows, Extras())])
                    self._count(served, rows, answers, [row_id for _, _, row_id in items])
            for served, items in _drain(backlog.batches).items():
                with logging_failures("counting batches"):
                    rows = Rows.joined([item[1] for item in items])
                    name = served.model.task.prediction_field
                    ids = None
                    if any(given and any(given) for *_, given in items):
                        ids = [row_id for _, some, _, given in items for row_id in given or [None] * len(some)]
                    self._count(served, rows, {name: np.concatenate([item[2][name] for item in items])}, ids)

    def _count(self, served: ServedModel, rows: Rows, answers: Answers, ids: Ids | None) -> None:
        model = served.model
        if model.baseline:
            self._add_counts(served, DriftCounts.of_answered(model, rows, answers))
        if not ids or not any(ids):
            return
        wanted = np.flatnonzero(list(map(bool, ids)))
        given = list(filter(None, ids))
        rows = rows.take(wanted)
        identities = row_identities(model.encoder, rows)
        for some, full in model.predict(rows, model.task.report_extras):
            block_ids = given[some]
            for at in range(0, len(block_ids), ROWS_PER_TRANSACTION):
                part = slice(at, at + ROWS_PER_TRANSACTION)
                self._queue_answers(
                    served.name,
                    _AnswerBatch(
                        served.version, time.time(), block_ids[part], identities[some][part], subset(full, part)
                    ),
                )

    def _add_counts(self, served: ServedModel, counts: DriftCounts) -> None:
        totals = self._backlog(served.name).counts
        key = (served.version, int(time.time() // PERIOD_SECONDS * PERIOD_SECONDS))
        with self._lock:
            totals[key] = totals[key] + counts if key in totals else counts

    def _queue_answers(self, model: str, answered: _AnswerBatch) -> None:
        with self._lock:
            if has_room := self._pending_values + answered.value_count <= _MAX_PENDING_VALUES:
                self._backlog(model).answered.append(answered)
                self._pending_values += answered.value_count
        if not has_room:
            _log.warning("predictions not remembered; the database is too far behind", rows=len(answered.ids))

    def _store_counts(self) -> None:
        with self._lock:
            held = [(key, model, backlog) for model, backlog in self._backlogs.copy().items() for key in backlog.counts]
            held.sort(key=lambda entry: -entry[0][1])
            # In a long outage the oldest periods go first.
            value_count = sum(len(backlog.counts[key].bins) for key, _, backlog in held)
            while value_count > _MAX_PENDING_VALUES:
                key, _, backlog = held.pop()
                value_count -= len(backlog.counts.pop(key).bins)
        for key, model, backlog in held:
            counts = backlog.counts[key]
            if counts.total > backlog.stored_totals.get(key, 0):
                _write_with_retries(partial(self._traffic.save_counts, model, *key, self.writer, counts))
                backlog.stored_totals[key] = counts.total
            elif key[1] < time.time() - 2 * PERIOD_SECONDS:
                with self._lock:
                    del backlog.counts[key], backlog.stored_totals[key]

    def _store_next_answers(self, model: str, backlog: _Backlog) -> None:
        with backlog.writing:
            if not backlog.answered:
                return
            _write_with_retries(partial(self._write_answers, model, backlog.answered[0]))
            with self._lock:
                self._pending_values -= backlog.answered.popleft().value_count

    def _write_answers(self, model: str, answered: _AnswerBatch) -> None:
        by_id = stored_answers(answered.ids, answered.identities, answered.answers)
        self._traffic.save_predictions(model, answered.version, answered.made_at, by_id)


def stored_answers(ids: list[str], identities: Ints, answers: Answers) -> list[Remembered]:
    rows = zip(*(values.tolist() for values in answers.values()), strict=True)
    texts = (orjson.dumps(dict(zip(answers, row, strict=True))) for row in rows)
    return list(map(Remembered, ids, texts, identities.tolist()))


def _write_with_retries(write: Callable[[], None]) -> None:
    """Retry a write, and drop it if it keeps failing, so that it cannot block the rest.

    An outage is raised instead, so the record stays queued.
    """
    for _ in range(_TRIES):
        try:
            write()
            return
        except Unavailable:
            raise
        except Exception:
            _log.exception("traffic could not be stored")


def _drain(queue: deque[Any]) -> dict[ServedModel, list[Any]]:
    """Empties the queue, and returns its items by version."""
    found: dict[ServedModel, list[Any]] = defaultdict(list)
    for _ in range(len(queue)):
        item = queue.popleft()
        found[item[0]].append(item)
    return found
