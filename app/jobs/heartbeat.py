"""Which workers are alive. Each judges the others by its own clock, so clocks need not agree."""

import itertools
import time
import uuid

import sqlalchemy as sa
from filelock import FileLock, Timeout

from app.settings import Settings
from app.storage.database import Database
from app.storage.schema import workers


class Heartbeat:
    def __init__(self, database: Database, settings: Settings) -> None:
        self.worker = uuid.uuid4().hex
        self._database = database
        self._lease = settings.lease_seconds
        self._beats: dict[str, tuple[int, float]] = {}  # each worker's beat count, and when it was seen to change
        self._last_beat = time.monotonic()
        self._retire_predecessor(settings)
        self.beat()

    def _retire_predecessor(self, settings: Settings) -> None:
        """Take the first free worker lock on this machine, and retire the worker that last held it.

        That worker must be dead, so its jobs can be taken over without waiting for its lease to expire.
        """
        for slot in itertools.count():
            self._slot_lock = FileLock(settings.run_dir / f"worker-{slot}.lock", blocking=False)
            try:
                self._slot_lock.acquire()
            except Timeout:
                continue
            id_file = settings.run_dir / f"worker-{slot}.id"
            if id_file.exists():
                self.retire(id_file.read_text())
            id_file.write_text(self.worker)
            return

    def retire(self, worker: str) -> None:
        with self._database.connect() as connection:
            connection.execute(sa.delete(workers).filter_by(id=worker))

    def beat(self) -> set[str]:
        """Show that this worker lives, retire those that have been silent for a lease, and return the rest."""
        with self._database.connect() as connection:
            if not connection.execute(
                sa.update(workers).filter_by(id=self.worker).values(beat=workers.c.beat + 1)
            ).rowcount:
                connection.execute(sa.insert(workers).values(id=self.worker, beat=0))
            beats = {row.id: row.beat for row in connection.execute(sa.select(workers))}
        now = time.monotonic()
        # If this worker itself missed beats, as in a database outage, the others may have too, so their timers restart.
        seen = self._beats if now - self._last_beat < self._lease / 2 else {}
        self._last_beat = now
        self._beats = {w: seen[w] if w in seen and seen[w][0] == beat else (beat, now) for w, beat in beats.items()}
        silent = {worker for worker, (_, since) in self._beats.items() if now - since > self._lease}
        for worker in silent:
            self.retire(worker)
        return beats.keys() - silent
