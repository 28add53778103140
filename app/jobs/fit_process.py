"""A worker's hold on its fit process: starting it, hearing from it, and keeping it within its limits."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import psutil
import structlog

from app.errors import BadData, TooLarge
from app.jobs.messages import Failure, Fitted, Order, Update
from app.schemas import JobProgress
from app.settings import MB, Settings

_CHECK_SECONDS = 0.05
_IDLE_MB = 600  # a process that holds more after a job is replaced, to give the memory back
_log = structlog.get_logger()


def default_memory_mb() -> int:
    """Three quarters of the machine's memory, or of the container's."""
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):
        total = min(total, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return int(0.75 * total / MB)


class FitProcess:
    def __init__(self, settings: Settings, beside_api: bool) -> None:
        self._flags = ["--beside-api"] * beside_api
        self._environment = os.environ | settings.as_environment()
        # numba keeps compiled code beside the source, and fails if it can write nowhere.
        if not os.access(Path(__file__).parents[1] / "svm", os.W_OK):
            self._environment.setdefault("NUMBA_CACHE_DIR", str(settings.run_dir.absolute() / "compiled"))
        self._memory_mb = settings.fit_memory_mb or default_memory_mb()
        self._start()

    def _start(self) -> None:
        self._pipe: Connection
        self._pipe, theirs = Pipe()
        with theirs:
            # -P keeps a user's own app.py from shadowing the package.
            command = [sys.executable, "-P", "-m", "app.jobs.fit", str(theirs.fileno()), *self._flags]
            self._child = subprocess.Popen(
                command, env=self._environment, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )

    def kill(self) -> None:
        self._child.kill()
        self._child.wait()
        self._pipe.close()

    def keep_alive(self) -> None:
        if self._child.poll() is not None:
            self._pipe.close()
            self._start()

    def run(self, order: Order, carry_on: Callable[[JobProgress], bool]) -> Fitted | Failure | None:
        """None means that the process died, or was killed because `carry_on` said no."""
        self.keep_alive()
        try:
            self._pipe.send_bytes(order.model_dump_json().encode())
            return self._follow(order, carry_on)
        except (EOFError, OSError, psutil.Error):
            self.kill()
            _log.warning("the fit process died", job=order.job_id, exit_code=self._child.returncode)
            return None

    def _follow(self, order: Order, carry_on: Callable[[JobProgress], bool]) -> Fitted | Failure | None:
        progress, began = JobProgress(stage="starting", fraction=0.0), None
        while carry_on(progress):
            if self._pipe.poll(_CHECK_SECONDS):
                update = Update.model_validate_json(self._pipe.recv_bytes())
                if update.progress is None:
                    if self._used_mb() > min(_IDLE_MB, 0.9 * self._memory_mb):
                        self.kill()
                    return update.fitted or update.failure
                progress, began = update.progress, began or time.monotonic()
            if began and (failure := self._past_a_limit(order, progress, time.monotonic() - began)):
                self.kill()
                return failure
        self.kill()
        return None

    def _past_a_limit(self, order: Order, progress: JobProgress, seconds: float) -> Failure | None:
        where = f"while {progress.stage}, with {progress.fraction:.0%} of the job done"
        if seconds > order.options.time_limit:
            detail = f"The job reached its time_limit of {order.options.time_limit:g} s {where}. Raise time_limit."
            return Failure.of(BadData("time_limit", detail))
        if self._used_mb() > self._memory_mb:
            detail = f"The fit outgrew its memory limit of {self._memory_mb:,} MB (SVM_FIT_MEMORY_MB) {where}."
            return Failure.of(TooLarge("out_of_memory", detail))
        return None

    def _used_mb(self) -> float:
        return float(psutil.Process(self._child.pid).memory_info().rss / MB)
