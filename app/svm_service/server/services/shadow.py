"""The shadow: a version that answers some of the active one's requests again, in a thread, for comparison.

A request only leaves its rows in a queue. The thread keeps to a tenth of a core, and what finds the queue full is
never shadowed.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from svm_service.cells.batch import Batch, ListBatch, Style, flattened
from svm_service.errors import BadData, NotFound
from svm_service.features.encoder import Failures, Rows
from svm_service.model.compatibility import Agreement, agreement_of
from svm_service.model.model import Model
from svm_service.schemas.options import Extras
from svm_service.scoring.identity import row_identities
from svm_service.scoring.predictions import PLAIN, rows_with_ids
from svm_service.scoring.row_reader import read_by_names
from svm_service.scoring.served import ServedModel
from svm_service.server.logs import logging_failures, repeat
from svm_service.server.services.models import ModelService
from svm_service.server.services.recorder import Ids, Recorder, stored_answers
from svm_service.server.storage.traffic import ROWS_PER_TRANSACTION, Remembered, Traffic
from svm_service.svm.arrays import Flags, Ints
from svm_service.tasks.answers import Answers
from svm_service.tasks.metrics import joined, subset

if TYPE_CHECKING:  # they load pyarrow, which JSON requests do without
    from svm_service.scoring.binding import Binding
    from svm_service.tables.batches import FileBatch

_SHARE_OF_A_CORE = 0.1
_MAX_WAITING_CELLS = 2_000_000  # of one model. Rows with no id get only half, as those with one can get feedback.
_CELLS_OF_A_REQUEST = 100  # what its own objects count as
_CELLS_AT_ONCE = 50_000
_PAUSE_SECONDS = 0.2
_CATCH_UP_SECONDS = 1.0
_IDLE_SECONDS = 300  # after which a shadow's model is let go


class JsonRequest(NamedTuple):
    body: dict[str, Any]
    style: Style
    row_id: str | None

    @property
    def has_ids(self) -> bool:
        return bool(self.row_id) or "ids" in self.body


class BatchRequest(NamedTuple):
    names: Sequence[str]
    batch: Batch
    ids: Ids | None

    @property
    def has_ids(self) -> bool:
        return bool(self.ids)


Request = JsonRequest | BatchRequest


@dataclass
class _Backlog:
    waiting: deque[tuple[ServedModel, int | None, Request, int]] = field(default_factory=deque)
    offered_cells: int = 0
    taken_cells: int = 0
    shadow: ServedModel | None = None  # held here, or it and the active version could evict each other by turns
    worked_at: float = field(default_factory=time.monotonic)
    working: threading.Lock = field(default_factory=threading.Lock)


class Shadow:
    def __init__(self, models: ModelService, traffic: Traffic, recorder: Recorder) -> None:
        self._models = models
        self._traffic = traffic
        self._recorder = recorder
        self._backlogs: dict[str, _Backlog] = {}
        self._offering = threading.Lock()

    def offer(self, active: ServedModel, request: Request, cells: int) -> None:
        backlog = self._backlogs.get(active.name) or self._backlogs.setdefault(active.name, _Backlog())
        waiting = backlog.offered_cells - backlog.taken_cells
        if waiting < _MAX_WAITING_CELLS / 2 or (waiting < _MAX_WAITING_CELLS and request.has_ids):
            cells += _CELLS_OF_A_REQUEST
            with self._offering:
                backlog.offered_cells += cells
                backlog.waiting.append((active, active.shadow, request, cells))

    def start(self, stopping: threading.Event) -> None:
        repeat(self._work, _PAUSE_SECONDS, stopping)

    def catch_up(self, model: str) -> None:
        """Answer what waits, within a limit, so that a report counts the latest requests."""
        deadline = time.monotonic() + _CATCH_UP_SECONDS
        while (backlog := self._backlogs.get(model)) and time.monotonic() < deadline and self._answer_some(backlog):
            pass

    def _work(self) -> None:
        """The models take turns, until none has a full turn's work."""
        while True:
            for backlog in list(self._backlogs.values()):
                started = time.thread_time()
                if self._answer_some(backlog):
                    time.sleep((time.thread_time() - started) * (1 / _SHARE_OF_A_CORE - 1))
                elif time.monotonic() - backlog.worked_at > _IDLE_SECONDS:
                    backlog.shadow = None
            if all(
                waiting.offered_cells - waiting.taken_cells < _CELLS_AT_ONCE
                for waiting in list(self._backlogs.values())
            ):
                return

    def _answer_some(self, backlog: _Backlog) -> bool:
        """Returns whether any request was waiting."""
        with backlog.working:
            taken: dict[tuple[ServedModel, int | None], list[Request]] = defaultdict(list)
            enough = backlog.taken_cells + _CELLS_AT_ONCE
            while backlog.waiting and backlog.taken_cells < enough:
                active, version, request, cells = backlog.waiting.popleft()
                backlog.taken_cells += cells
                taken[active, version].append(request)
            for (active, version), requests in taken.items():
                with logging_failures("shadowing"), suppress(NotFound):
                    if backlog.shadow is None or backlog.shadow.version != version:
                        backlog.shadow = self._models.served(active.name, version)
                    backlog.worked_at = time.monotonic()
                    self._answer(active, backlog.shadow, requests)
            return bool(taken)

    def _answer(self, active: ServedModel, shadow: ServedModel, requests: list[Request]) -> None:
        total = Agreement()
        by_id: list[Remembered] = []
        for names, batch, ids in _batches(requests, active.model):
            try:
                rows, answers, is_answered = _answered(shadow.model, names, batch, shadow.model.task.report_extras)
                _, active_answers, is_live = _answered(active.model, names, batch, PLAIN)
            except BadData as error:
                total += Agreement(failed=len(batch))
                self._recorder.record_failures(shadow, [error.columns] * len(batch))
                continue
            good = np.flatnonzero(is_answered & is_live)
            total += agreement_of(active.model, subset(active_answers, good), shadow.model, subset(answers, good))
            total += Agreement(failed=len(batch) - len(good))
            self._recorder.record(shadow, rows.take(good), subset(answers, good), None)
            self._recorder.record_failures(shadow, list(map(rows.failed_columns, rows.errors)))
            if named := {row: key for row in good.tolist() if ids and (key := ids[row])}:
                places = np.array(list(named))
                identities = row_identities(shadow.model.encoder, rows.take(places))
                by_id += stored_answers(list(named.values()), identities, subset(answers, places))
        self._traffic.add_agreement(active.name, shadow.version, active.version, total)
        if by_id:
            # Feedback takes an id for known once any version has it, so the active one's answers must come first.
            self._recorder.store_answers(active.name)
        for at in range(0, len(by_id), ROWS_PER_TRANSACTION):
            some = by_id[at : at + ROWS_PER_TRANSACTION]
            self._traffic.save_predictions(active.name, shadow.version, time.time(), some)
            self._traffic.copy_labels(active.name, active.version, shadow.version, [answer.id for answer in some])


def _batches(requests: list[Request], active: Model) -> Iterator[BatchRequest]:
    """JSON rows that have the same names become one batch. A list of values has those of the active version."""
    alike: dict[tuple[Any, Any], tuple[list[Any], list[str | None]]] = defaultdict(lambda: ([], []))
    for request in requests:
        if isinstance(request, BatchRequest):
            yield request
            continue
        for row, row_id in rows_with_ids(request.body, request.row_id):
            is_named = type(row) is dict
            if is_named and len(active.encoder.inputs) == len(active.encoder.features):
                row = _as_read(row, active)
            cells, ids = alike[tuple(row) if is_named else None, request.style.date_order]
            cells += row.values() if is_named else row
            ids.append(row_id)
    for (names, date_order), (cells, ids) in alike.items():
        if cells:
            batch = ListBatch(cells, len(cells) // len(ids), str)
            batch.style = Style(date_order=date_order)
            yield BatchRequest(names or active.encoder.inputs, batch, ids)


def _as_read(row: dict[str, Any], active: Model) -> dict[str, Any]:
    """Flat, and with a null for each of the active version's columns that it lacks."""
    if row.keys() >= {*active.encoder.names}:
        return row
    row = flattened(row)
    places = active.locate(list(row))
    return row | {feature.name: None for feature in active.encoder.features if places[feature.position] is None}


def _answered(model: Model, names: Sequence[str], batch: Batch, extras: Extras) -> tuple[Rows, Answers, Flags]:
    rows = read_by_names(model, names, batch)
    answers = joined([some for _, some in model.predict(rows, extras)])
    is_answered = np.isfinite(answers[model.task.score_field])
    is_answered[list(rows.errors)] = False
    return rows, answers, is_answered


class TableListener(NamedTuple):
    """Tells the recorder and the shadow of a table's rows, as they are scored."""

    recorder: Recorder
    shadow: Shadow
    served: ServedModel

    def answered(self, rows: Rows, answers: Answers, ids: Ids | None) -> None:
        self.recorder.record(self.served, rows, answers, ids)

    def sent(self, binding: "Binding", batch: "FileBatch", answered: Ints, ids: Ids | None) -> None:
        if not self.served.shadow:
            return
        names = binding.names
        rows = batch.take(answered)
        self.shadow.offer(self.served, BatchRequest(names, rows, ids), rows.size_in_cells(len(names)))

    def failed(self, failures: Failures) -> None:
        self.recorder.record_failures(self.served, failures)
