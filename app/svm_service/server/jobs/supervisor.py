"""Keeps one worker running for all the API processes that share a data folder."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import structlog
from filelock import FileLock, Timeout

from svm_service.server.logs import repeat
from svm_service.server.settings import Settings

_CHECK_SECONDS = 0.25
_MAX_BACKOFF_SECONDS = 10.0
_log = structlog.get_logger()


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._stopping = threading.Event()
        self._thread = repeat(self._supervise, 1.0, self._stopping)

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _supervise(self) -> None:
        """Run the worker if this API process gets the lock. The others keep trying, in case the holder dies."""
        with suppress(Timeout), FileLock(self._settings.run_dir / "supervisor.lock", blocking=False):
            self._keep_worker_running()

    def _keep_worker_running(self) -> None:
        backoff = _CHECK_SECONDS
        while not self._stopping.is_set():
            started = time.monotonic()
            # The worker stops when its input closes, which it does however this process ends.
            with subprocess.Popen(
                [sys.executable, "-P", "-m", "svm_service.server.jobs.worker"],
                stdin=subprocess.PIPE,
                env=os.environ | self._settings.as_environment(),
            ) as worker:
                while worker.poll() is None and not self._stopping.wait(_CHECK_SECONDS):
                    pass
            cannot_start = worker.returncode > 0 and time.monotonic() - started < _MAX_BACKOFF_SECONDS
            backoff = min(2 * backoff, _MAX_BACKOFF_SECONDS) if cannot_start else _CHECK_SECONDS
            if not self._stopping.wait(backoff):
                _log.warning("the worker ended, and is being restarted", exit_code=worker.returncode)
