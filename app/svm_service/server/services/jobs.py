"""Submitting, waiting for and cancelling training jobs."""

import asyncio
import hashlib
import io
import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from svm_service.cells.names import match_names
from svm_service.errors import BadData, NotFound, QueueFull, Unavailable
from svm_service.limits import TableLimits
from svm_service.model.model import Model
from svm_service.model.upgrade import NAMED_KINDS_ONLY
from svm_service.schemas import UNFINISHED, Job
from svm_service.schemas.models import DEMO_FILE
from svm_service.schemas.options import (
    COLUMN_LISTS,
    DEFAULT_MODEL,
    THRESHOLD_GOALS,
    TrainOptions,
    joined_list,
    split_list,
    version_ref,
)
from svm_service.scoring import files
from svm_service.scoring.served_forecast import ServedForecast
from svm_service.server.callers import SERVICE, Author, Caller
from svm_service.server.jobs.ledger import Ledger
from svm_service.server.services.models import ModelService
from svm_service.server.settings import Settings
from svm_service.server.storage.database import Database
from svm_service.server.storage.file_store import FileStore, upload_keys
from svm_service.server.storage.model_file import sha256_of
from svm_service.server.storage.source import IS_LISTED, SourceStore
from svm_service.server.storage.traffic import Purger
from svm_service.tables.archives import further_parts

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the iris files inside the package. A clone has them at its top.
EXAMPLES = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parents[1] / "data"
IRIS = EXAMPLES / "iris.csv"
_NOT_INHERITED = {"model", "like", "unset", "note", "test_file", "path"}
_INPUT_LISTS = ("features", "text", "dates", "tags")  # a column that one of these names cannot be ignored
_QUICK_PART_BYTES = 10_000  # what a part counts as, when the lane is chosen by size
_PURGE_SECONDS = 2.0  # how long a delete waits for its space to be freed; the background purge does the rest
_FIRST_POLL_SECONDS = 0.01
_MAX_POLL_SECONDS = 0.2
_LATENESS = 0.02  # of the wait so far, by which a reply may trail the end of its job


def with_inherited(
    options: TrainOptions, file: IO[bytes], limits: TableLimits, models: ModelService
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The request's options, merged over those given for the version that `like` names.

    With them comes what the job stores beside its options, such as the columns that the table may lack: those that
    only inherited options name, and that the version does not use.
    """
    found, served = models.find((options.model, version_ref(options.like or "")))
    if isinstance(served, ServedForecast):
        replaced = _NOT_INHERITED | set(split_list(options.unset))
        kept = {name: value for name, value in served.model.facts.given.items() if name not in replaced}
        return kept | options.given | {"like": str(found.version)}, {}
    earlier = dict(served.model.retraining_options or served.model.facts.given)
    # That mark stands for lists of columns, so unsetting one of those drops it.
    is_marked = earlier.pop(NAMED_KINDS_ONLY, False) and not {*split_list(options.unset)} & {*COLUMN_LISTS}
    marks = {NAMED_KINDS_ONLY: True} if is_marked else {}
    replaced = _NOT_INHERITED | set(split_list(options.unset)) | (set(THRESHOLD_GOALS) if options.goals else set())
    if not options.path:
        replaced |= files.unsuitable_read_options(served.model, file, options, limits)
    if options.features:
        replaced.add("ignore")
    kept = {name: value for name, value in earlier.items() if name not in replaced}
    if not (options.target or options.stated_task or options.horizon or replaced & {"task", "target"}):
        kept["task"] = served.model.task.name  # this file alone might suggest another
        positive = served.model.task.operating_point["positive"]
        if positive and served.model.encoder.directions.any() and "positive" not in replaced:
            kept["positive"] = positive  # or the directions would turn round if the other class became the rarer one
    for option in _INPUT_LISTS if options.ignore else ():
        names = split_list(kept.get(option))
        left_out = match_names(split_list(options.ignore), names)
        if any(place is not None for place in left_out):
            kept[option] = joined_list(name for place, name in enumerate(names) if place not in left_out)
    inherited = {name for option in COLUMN_LISTS if option not in options.given for name in _items(kept, option)}
    inherited -= {name for option in COLUMN_LISTS for name in _items(options.given, option)}
    may_lack = _unused_by(served.model, sorted(inherited))
    return kept | options.given | {"like": str(found.version)}, marks | ({"may_lack": may_lack} if may_lack else {})


def _items(options: dict[str, Any], option: str) -> set[str]:
    """With the whole text, which may be one name that holds a comma."""
    return {options[option], *split_list(options[option])} if options.get(option) else set()


def _unused_by(model: Model, names: list[str]) -> list[str]:
    """Positions, `auto` and whole lists are passed over, unless a column has just that name."""
    names = [name for name in names if name in model.columns or not re.search(r"^\d+$|^auto$|,", name, re.IGNORECASE)]
    return [name for name in names if match_names([name], model.encoder.names) == [None]]


def _digest_of(file: IO[bytes], options: TrainOptions, test_file: IO[bytes] | None) -> str:
    """Of the files and the options' values, and then of their names: a default that is given can change the model."""
    values = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
    values.update(options.model_dump_json(exclude_defaults=True).encode())
    values.update(sha256_of(test_file).encode() if test_file else b"")
    names = hashlib.sha256(",".join(sorted(options.given)).encode())
    return f"{values.hexdigest()[:48]}{names.hexdigest()[:16]}"


class JobService:
    def __init__(
        self,
        ledger: Ledger,
        database: Database,
        file_store: FileStore,
        models: ModelService,
        purger: Purger,
        settings: Settings,
    ) -> None:
        self._purger = purger
        self._settings = settings
        self.ledger = ledger
        self._database = database
        self._file_store = file_store
        self._models = models

    def submit(
        self,
        file: IO[bytes],
        options: TrainOptions,
        caller: Caller,
        idempotency_key: str | None = None,
        test_file: IO[bytes] | None = None,
        file_name: str | None = None,
        sent: TrainOptions | None = None,
        inherited: dict[str, Any] | None = None,
    ) -> Job:
        """Store the files and queue a job. All are durable when this returns.

        `sent` is the options as the caller sent them, before `like` added the inherited ones, and `inherited` is what
        else came with those.
        """
        job_id = self.ledger.new_id()
        digest = None
        if idempotency_key:
            digest = _digest_of(file, sent or options, test_file)
        size = 0
        listed = {}
        if options.path:
            # The job trains on the parts that it was accepted with, on every try.
            listing = SourceStore(self._settings).find(options.path)
            size = sum(part.size for part in listing.parts) + _QUICK_PART_BYTES * (len(listing.parts) - 1)
            file, file_name, listed = (
                io.BytesIO(listing.model_dump_json().encode()),
                options.path[:255],
                {IS_LISTED: True},
            )
        for key, upload in zip(upload_keys(job_id), [file, test_file], strict=True):
            if upload is not None:
                size += upload.seek(0, os.SEEK_END) + _QUICK_PART_BYTES * further_parts(upload)
                self._file_store.put(key, upload)
        asked = options.given | ({"test_file": True} if test_file else {}) | (inherited or {}) | listed
        try:
            job = self.ledger.add(job_id, asked, size, idempotency_key or None, digest, file_name, caller)
        except (BadData, QueueFull):
            # After any other error the job may exist all the same, so its upload is left to the sweep.
            self._file_store.discard_uploads(job_id)
            raise
        if job.id != job_id:
            self._file_store.discard_uploads(job_id)
        return job

    def submit_demo(self) -> Job | None:
        """Train the bundled iris as the default model, unless there is one or one is on its way."""
        for status in UNFINISHED:
            if waiting := self.ledger.list(SERVICE, DEFAULT_MODEL, status, 1, 0).items:
                return waiting[0]
        try:
            self._models.registry.list_versions(DEFAULT_MODEL, 1, 0)
        except NotFound:
            with IRIS.open("rb") as file:
                return self.submit(file, TrainOptions(), SERVICE, file_name=DEMO_FILE)
        return None

    async def wait(self, job_id: str, seconds: float, caller: Caller) -> Job:
        """The job as soon as it ends, or as it is when the time is up."""
        started = time.monotonic()
        while True:
            job = await asyncio.to_thread(self.ledger.get, job_id, caller)
            waited = time.monotonic() - started
            if job.status not in UNFINISHED or waited >= seconds:
                return job
            await asyncio.sleep(min(_FIRST_POLL_SECONDS + _LATENESS * waited, _MAX_POLL_SECONDS, seconds - waited))

    async def wait_after_submitting(self, job: Job, seconds: float, caller: Caller) -> Job:
        """As `wait`, but an outage returns the job as it was. It is already accepted, and must not seem refused."""
        with suppress(Unavailable):
            return await self.wait(job.id, seconds, caller)
        return job

    def cancel(self, job_id: str, caller: Caller, note: str | None) -> Job:
        def cancel() -> Job:
            job = self.ledger.cancel(job_id, caller, note)
            self._file_store.discard_uploads(job_id)
            return job

        return self._database.with_reserve(cancel)

    def delete(self, name: str, version: int | None, author: Author) -> None:
        """Delete one version, or with None the whole model, whose unfinished jobs are cancelled."""

        def delete() -> None:
            keys: Sequence[str]
            if version is None:
                keys = self.ledger.delete_model(name, author)
            else:
                keys = self._models.registry.delete_version(name, version, author)
            self._models.forget(name, version)
            for key in keys:
                self._file_store.discard(key)

        self._database.with_reserve(delete)
        with suppress(Unavailable):
            self.ledger.forget_tasks(name)
            self._purger.purge(_PURGE_SECONDS)
        self._database.truncate_log()
