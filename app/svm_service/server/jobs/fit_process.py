"""A worker's handle on a fit process: starting it, reading its updates, and enforcing its limits."""

import math
import os
import shutil
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Literal

import psutil
import structlog

from svm_service.errors.codes import Errors
from svm_service.limits import MB, memory_limit
from svm_service.schemas import JobProgress
from svm_service.server.jobs.messages import (
    NOT_QUICK,
    QUICK_LANE,
    TASK_LANE,
    Failure,
    FanOutRequest,
    FanOutState,
    FitOutput,
    FitRequest,
    Update,
)
from svm_service.server.settings import Settings

_CHECK_SECONDS = 0.05
_QUICK_LANE_WALL_SECONDS = 10  # a quick fit leaves its lane by itself much sooner, unless it reports nothing
_IDLE_MB = 600  # a process that holds more after a job is replaced, to give the memory back
# By default, each thread and Arrow keep what they free, and a fit takes half as much again.
LEAN_ALLOCATORS = {"MALLOC_ARENA_MAX": "2", "ARROW_DEFAULT_MEMORY_POOL": "system"}
_log = structlog.get_logger()
Outcome = FitOutput | Literal["task done"] | Failure | None
FanOut = Callable[[FanOutRequest], Callable[[], FanOutState]]


def _writable_cache(settings: Settings) -> Path | None:
    """numba fails if it cannot write where it keeps compiled code: beside the source, or where an image has put it."""
    shipped = os.environ.get("NUMBA_CACHE_DIR")
    usual = Path(shipped) if shipped else Path(__file__).parents[2] / "svm/solvers"
    if os.access(usual, os.W_OK) or not usual.exists():
        return None
    folder = settings.run_dir.absolute() / "compiled"
    if shipped:
        with suppress(OSError):
            shutil.copytree(shipped, folder, copy_function=_copy_unless_there, dirs_exist_ok=True)
    return folder


def _copy_unless_there(source: str, destination: str) -> None:
    if not Path(destination).exists():
        shutil.copyfile(source, destination)


class FitProcess:
    """One lane's child process. The main lane's kills `quick_lane` if with `tasks` they exceed the memory limit."""

    def __init__(
        self, settings: Settings, lane: str, quick_lane: "FitProcess | None" = None, tasks: Sequence["FitProcess"] = ()
    ) -> None:
        self.lane = lane
        self._quick_lane = quick_lane
        self._tasks = tasks
        self._environment = LEAN_ALLOCATORS | os.environ | settings.as_environment()
        if folder := _writable_cache(settings):
            self._environment["NUMBA_CACHE_DIR"] = str(folder)
        self._memory_mb = int(memory_limit(settings.fit_memory_mb) / MB)
        self._child: subprocess.Popen[bytes] | None = None
        self._pipe: Connection
        self.evicted = threading.Event()
        self.idle_since = time.monotonic()
        self.working_since = math.inf  # from a request's first report, so without the time that it takes to start
        self._cpu_seconds = 0.0
        self._lock = threading.Lock()  # held while it works

    @property
    def is_running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def ensure_started(self) -> None:
        if self.is_running:
            return
        self._pipe, theirs = Pipe()
        with theirs:
            # -P keeps a user's own files from shadowing the package.
            module = "svm_service.server.jobs.task" if self.lane == TASK_LANE else "svm_service.server.jobs.fit"
            command = [sys.executable, "-P", "-m", module, str(theirs.fileno()), self.lane]
            self._child = subprocess.Popen(
                command, env=self._environment, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL
            )

    def tend(self, is_wanted: bool) -> None:
        """Unless it is at work: start it so that it is warm for the next job, or end it to give its memory back."""
        if not self.evicted.is_set() and self._lock.acquire(blocking=False):
            try:
                self.ensure_started() if is_wanted else self.kill()
            finally:
                self._lock.release()

    def kill(self) -> None:
        if self._child is not None:
            self._child.kill()
            self._child.wait()

    def run(
        self, request: FitRequest, should_continue: Callable[[JobProgress], bool], fan_out: FanOut | None = None
    ) -> Outcome:
        """Fit, and return the outcome. None if the process died, or was killed because `should_continue` said no."""
        if self.evicted.is_set():
            return NOT_QUICK
        self._lock.acquire()
        try:
            self.ensure_started()
            self._pipe.send_bytes(request.model_dump_json().encode())
            return self._follow(request, should_continue, fan_out)
        except (EOFError, OSError):
            self.kill()
            if self.evicted.is_set():
                return NOT_QUICK
            _log.warning("the fit process died", job=request.job_id, exit_code=self._child and self._child.returncode)
            return None
        finally:
            self.idle_since = time.monotonic()
            self.working_since = math.inf
            self._lock.release()
            if self._quick_lane:
                self._quick_lane.evicted.clear()

    def _follow(
        self, request: FitRequest, should_continue: Callable[[JobProgress], bool], fan_out: FanOut | None
    ) -> Outcome:
        progress = JobProgress(stage="starting", fraction=0.0)
        tasks: tuple[int, Callable[[], FanOutState]] | None = None  # how many the fit waits for, and their state
        while should_continue(progress):
            if self._pipe.poll(_CHECK_SECONDS):
                update = Update.model_validate_json(self._pipe.recv_bytes())
                if update.fan_out and fan_out:
                    tasks = len(update.fan_out.tasks), fan_out(update.fan_out)
                elif update.progress is None:
                    if self.used_mb() > min(_IDLE_MB, 0.9 * self._memory_mb):
                        self.kill()
                    return update.output or update.failure
                progress = update.progress or progress
                self.working_since = min(self.working_since, time.monotonic())
            elif tasks:
                self._pipe.send_bytes((state := tasks[1]()).model_dump_json().encode())
                tasks = None if state.failure or state.done == tasks[0] else tasks
            seconds = time.monotonic() - self.working_since
            if seconds >= 0 and (failure := self._check_limits(request, progress, seconds)):
                self.kill()
                return failure
        self.kill()
        return None

    def _check_limits(self, request: FitRequest, progress: JobProgress, seconds: float) -> Failure | None:
        where = f"while {progress.stage}, with {progress.fraction:.0%} of the job done"
        time_limit = request.training_options.time_limit
        if seconds > time_limit:
            detail = f"The job reached its time_limit of {time_limit:g} s {where}. Raise time_limit, or give `budget`."
            return Failure.of(Errors.time_limit(detail))
        used = self.used_mb()
        if self.lane == QUICK_LANE and (seconds > _QUICK_LANE_WALL_SECONDS or used > self._memory_mb / 2):
            return NOT_QUICK
        if (
            self._quick_lane
            and used + sum(child.used_mb() for child in (self._quick_lane, *self._tasks)) > self._memory_mb
        ):
            self._quick_lane.evicted.set()
            self._quick_lane.kill()
        if used > self._memory_mb:
            detail = f"The fit outgrew its memory limit of {self._memory_mb:,} MB (SVM_FIT_MEMORY_MB) {where}."
            return Failure.of(Errors.out_of_memory(detail))
        return None

    @property
    def is_warming_up(self) -> bool:
        """Whether it has used the processor since this was last asked."""
        with suppress(psutil.Error):
            if self._child is not None and self._child.returncode is None:
                before, self._cpu_seconds = self._cpu_seconds, sum(psutil.Process(self._child.pid).cpu_times()[:2])
                return self._cpu_seconds > before + 0.05
        return False

    def used_mb(self) -> float:
        with suppress(psutil.Error):
            if self._child is not None and self._child.returncode is None:
                return float(psutil.Process(self._child.pid).memory_info().rss / MB)
        return 0.0
