"""Submitting, watching and cancelling training jobs."""

import asyncio
import hashlib
import time
import uuid
from contextlib import suppress
from typing import IO

from app import examples
from app.errors import BadData, NotFound, QueueFull, Unavailable
from app.jobs.ledger import Ledger
from app.jobs.queue import Queue
from app.options import DEFAULT_MODEL, TrainOptions
from app.schemas import UNFINISHED, Job, JobStatus, Page
from app.services.models import ModelService
from app.storage.blobs import Blobs, upload_key

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.2


class JobService:
    def __init__(self, ledger: Ledger, queue: Queue, blobs: Blobs, models: ModelService) -> None:
        self.ledger, self._queue, self._blobs, self._models = ledger, queue, blobs, models

    def submit(self, file: IO[bytes], options: TrainOptions, idempotency_key: str | None = None) -> Job:
        """When this returns, the file and the job are both on disk."""
        job_id, digest = uuid.uuid4().hex, None
        if idempotency_key:
            request = hashlib.file_digest(file, "sha256")  # type: ignore[call-overload]
            request.update(options.model_dump_json(exclude_defaults=True).encode())
            digest = request.hexdigest()
            file.seek(0)
        self._blobs.put(upload_key(job_id), file)
        try:
            job = self.ledger.add(job_id, options, idempotency_key or None, digest, self._queue.enqueue)
        except (BadData, QueueFull):
            # After any other error the job may exist all the same, so its upload is left to the sweep.
            self._blobs.discard(upload_key(job_id))
            raise
        if job.id != job_id:
            self._blobs.discard(upload_key(job_id))
            self._models.catch_up()
        self._queue.arrivals.send()
        return job

    def submit_demo(self) -> Job | None:
        """Train the bundled iris as the default model, unless there is one or one is on its way."""
        for status in UNFINISHED:
            if waiting := self.ledger.list(DEFAULT_MODEL, status, 1, 0).items:
                return waiting[0]
        try:
            self._models.registry.list_versions(DEFAULT_MODEL, 1, 0)
        except NotFound:
            with examples.IRIS.open("rb") as file:
                return self.submit(file, TrainOptions())
        return None

    def get(self, job_id: str) -> Job:
        job = self.ledger.get(job_id)
        if job.status == "succeeded":
            self._models.catch_up()
        return job

    async def wait(self, job_id: str, seconds: float) -> Job:
        """The job as soon as it ends, or as it is when the time is up."""
        deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
        while True:
            job = await asyncio.to_thread(self.get, job_id)
            if job.status not in UNFINISHED or (left := deadline - time.monotonic()) <= 0:
                return job
            await asyncio.sleep(min(pause, left))
            pause = min(1.2 * pause, _LONGEST_PAUSE)

    async def wait_after_submitting(self, job: Job, seconds: float) -> Job:
        """An outage does not undo an accepted job, so it must not be reported as a refusal."""
        with suppress(Unavailable):
            return await self.wait(job.id, seconds)
        return job

    def list(self, model: str | None, status: JobStatus | None, limit: int, offset: int) -> Page[Job]:
        page = self.ledger.list(model, status, limit, offset)
        self._models.catch_up()
        return page

    def cancel(self, job_id: str) -> Job:
        job = self.ledger.cancel(job_id)
        self._blobs.discard(upload_key(job_id))
        return job
