"""Recording predictions for drift and feedback, without making a request wait for the database.

Small requests leave their rows in a queue. A thread turns them into counts and answers, and stores those.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import orjson
import structlog
from sqlalchemy.exc import IntegrityError

from app.arrays import Floats
from app.cells.batch import ListBatch
from app.columns.encoder import Rows
from app.errors import Unavailable
from app.monitoring import drift
from app.services.served import ServedModel
from app.storage.traffic import AT_ONCE, PERIOD, Traffic
from app.tasks.answerer import Answers, Extras

PAUSE = 0.5  # seconds between two writes
_MOST_QUEUED = 50_000  # small requests
_SMALL_CELLS = 20_000
_MOST_CELLS_QUEUED = 2_000_000
_MOST_FIGURES = 5_000_000  # of answers and counts that wait for the database, each
_EXPIRY_SECONDS = 60
_log = structlog.get_logger()
Ids = Sequence[str | None]


@dataclass
class _Totals:
    counts: Floats
    rows: int = 0
    saved_rows: int = 0


class _Answered(NamedTuple):
    model: str
    version: int
    made_at: float
    ids: list[str]
    answers: Answers

    @property
    def figures(self) -> int:
        return sum(values.size for values in self.answers.values()) + len(self.ids)


class Recorder:
    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self._writer = secrets.token_hex(8)
        self._single: deque[tuple[ServedModel, list[Any], str | None]] = deque(maxlen=_MOST_QUEUED)
        self._small: deque[tuple[ServedModel, Rows, Answers, Ids | None]] = deque(maxlen=_MOST_QUEUED)
        self._totals: dict[tuple[str, int, int], _Totals] = {}
        self._answered: deque[_Answered] = deque()
        self._figures = 0
        self._lock = threading.Lock()  # for the three above
        self._counting = threading.Lock()
        self._writing = threading.Lock()

    def record_row(self, served: ServedModel, cells: list[Any], row_id: str | None) -> None:
        """A row of ordinary numbers. Answering many again in one step costs less than keeping each one's answer."""
        self._single.append((served, cells, row_id))

    def record(self, served: ServedModel, rows: Rows, answers: Answers, ids: Ids | None) -> None:
        # Batches that wait together are sampled together, which costs far less.
        cells = rows.size
        if 0 < cells <= _SMALL_CELLS and cells * len(self._small) <= _MOST_CELLS_QUEUED:
            self._small.append((served, rows, answers, ids))
        elif len(rows):
            self._count(served, rows, answers, ids)

    def start(self, stopping: threading.Event) -> None:
        """Two threads, so that a database that hangs keeps no row waiting in memory."""
        for loop in (self._keep_counting, self._keep_writing):
            threading.Thread(target=loop, args=[stopping], daemon=True).start()

    def _keep_counting(self, stopping: threading.Event) -> None:
        while not stopping.wait(PAUSE / 5):
            self._count_queued()

    def _keep_writing(self, stopping: threading.Event) -> None:
        next_expiry = 0.0
        while not stopping.wait(PAUSE):
            with suppress(Unavailable, OSError):
                self.flush()
                if time.monotonic() > next_expiry and not self._traffic.expire():
                    next_expiry = time.monotonic() + _EXPIRY_SECONDS

    def flush(self) -> None:
        """Store all that this process has seen so far."""
        self._count_queued()
        with self._writing:
            self._write_counts()
            for _ in range(len(self._answered)):
                with suppress(IntegrityError):  # its version was deleted
                    self._write_answers(self._answered[0])
                with self._lock:
                    self._figures -= self._answered.popleft().figures

    def _count_queued(self) -> None:
        with self._counting:
            for served, items in _by_model(self._single).items():
                cells = [cell for _, row, _ in items for cell in row]
                width = len(cells) // len(items)
                rows = Rows(ListBatch(cells, width, str).numbers(range(width)), is_in_range=True)
                answers = served.model.answer(rows, Extras())
                self._count(served, rows, answers, [row_id for _, _, row_id in items])
            for served, items in _by_model(self._small).items():
                rows = Rows.joined([item[1] for item in items])
                name = served.model.answerer.prediction_field
                ids = None
                if any(own and any(own) for _, _, _, own in items):
                    ids = [row_id for _, some, _, own in items for row_id in own or [None] * len(some)]
                self._count(served, rows, {name: np.concatenate([item[2][name] for item in items])}, ids)

    def _count(self, served: ServedModel, rows: Rows, answers: Answers, ids: Ids | None) -> None:
        model = served.model
        now = time.time()
        if model.baseline:
            counts = drift.count(model, rows, answers)
            key = (served.name, served.version, int(now // PERIOD * PERIOD))
            with self._lock:
                totals = self._totals.setdefault(key, _Totals(np.zeros(len(counts))))
                totals.counts = totals.counts + counts
                totals.rows += len(rows)
        if not ids or not any(ids):
            return
        wanted = np.flatnonzero(list(map(bool, ids)))
        given = list(filter(None, ids))
        for some, full in model.answer_in_blocks(rows.take(wanted), model.answerer.report_extras):
            answered = _Answered(served.name, served.version, now, given[some], full)
            with self._lock:
                if has_room := self._figures + answered.figures <= _MOST_FIGURES:
                    self._answered.append(answered)
                    self._figures += answered.figures
            if not has_room:
                _log.warning("predictions not remembered; the database is too far behind", rows=len(answered.ids))

    def _write_counts(self) -> None:
        with self._lock:
            # In a long outage the oldest periods go first.
            while sum(len(totals.counts) for totals in self._totals.values()) > _MOST_FIGURES:
                del self._totals[min(self._totals, key=lambda key: key[2])]
            waiting = [(key, totals, totals.rows, totals.counts) for key, totals in self._totals.items()]
        for key, totals, rows, counts in waiting:
            if rows > totals.saved_rows:
                with suppress(IntegrityError):
                    self._traffic.save_counts(*key, self._writer, rows, counts)
                totals.saved_rows = rows
            elif key[2] < time.time() - 2 * PERIOD:
                with self._lock:
                    del self._totals[key]

    def _write_answers(self, answered: _Answered) -> None:
        names = list(answered.answers)
        for at in range(0, len(answered.ids), AT_ONCE):
            some = slice(at, at + AT_ONCE)
            rows = zip(*(values[some].tolist() for values in answered.answers.values()), strict=True)
            texts = [orjson.dumps(dict(zip(names, row, strict=True))) for row in rows]
            by_id = dict(zip(answered.ids[some], texts, strict=True))
            self._traffic.save_predictions(answered.model, answered.version, answered.made_at, by_id)


def _by_model(queue: deque[Any]) -> dict[ServedModel, list[Any]]:
    """Empties the queue."""
    found: dict[ServedModel, list[Any]] = {}
    for _ in range(len(queue)):
        item = queue.popleft()
        found.setdefault(item[0], []).append(item)
    return found
