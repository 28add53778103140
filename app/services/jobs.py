"""Submitting, waiting for and cancelling training jobs."""

import asyncio
import hashlib
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

from app import examples
from app.callers import SERVICE, Author, Caller
from app.errors import BadData, NotFound, QueueFull, Unavailable
from app.jobs.ledger import Ledger
from app.options import DEFAULT_MODEL, TrainOptions
from app.schemas import UNFINISHED, Job
from app.services.models import ModelService
from app.settings import Settings
from app.storage.database import Database
from app.storage.file_store import FileStore, upload_keys
from app.storage.model_file import sha256_of
from app.storage.purge import Purger
from app.storage.source import SourceStore

_PURGE_SECONDS = 2.0  # how long a delete waits for its space to be freed; the background purge does the rest
_FIRST_POLL_SECONDS = 0.01
_MAX_POLL_SECONDS = 0.2
_LATENESS = 0.02  # of the wait so far, by which a reply may trail the end of its job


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
        may_lack: Sequence[str] = (),
    ) -> Job:
        """Store the files and queue a job. All are durable when this returns.

        `sent` is the options as the caller sent them, before `like` added the inherited ones.
        """
        job_id = self.ledger.new_id()
        digest = None
        if idempotency_key:
            request = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
            request.update((sent or options).model_dump_json(exclude_defaults=True).encode())
            request.update(sha256_of(test_file).encode() if test_file else b"")
            digest = request.hexdigest()
        size = 0
        if options.path:
            size = sum(part.size for part in SourceStore(self._settings).find(options.path)[0])
            file_name = options.path[:255]
        for key, upload in zip(upload_keys(job_id), [None if options.path else file, test_file], strict=True):
            if upload is None:
                continue
            size += upload.seek(0, os.SEEK_END)
            upload.seek(0)
            self._file_store.put(key, upload)
        # Only what was asked for, so that an older worker can take any job that needs nothing new.
        asked = options.given | ({"test_file": True} if test_file else {})
        asked |= {"may_lack": list(may_lack)} if may_lack else {}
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
            with examples.IRIS.open("rb") as file:
                return self.submit(file, TrainOptions(), SERVICE, file_name=examples.IRIS.name)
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
            self._purger.purge(_PURGE_SECONDS)
