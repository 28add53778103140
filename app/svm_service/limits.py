"""What a piece of work may use: the operator's limits, the machine's memory and cores, and its caller's patience."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ClassVar

import psutil
from pydantic import BaseModel, PositiveFloat, PositiveInt

MB = 2**20


class TableLimits(BaseModel):
    """The limits that reading and training enforce."""

    # The memory, in bytes, for reading a file that cannot be streamed. Training is bound by `fit_memory_mb` instead.
    whole_file_memory: ClassVar[float] = math.inf
    size_setting: ClassVar[str] = "SVM_MAX_UPLOAD_MB"

    max_upload_mb: PositiveFloat = 1024
    max_columns: PositiveInt = 25_000
    max_encoded_width: PositiveInt = 50_000
    max_classes: PositiveInt = 256
    max_levels: PositiveInt = 10_000
    fit_memory_mb: PositiveInt | None = None
    fit_threads: PositiveInt | None = None
    kernel_cache_mb: PositiveInt = 256


class RequestLimits(TableLimits):
    """Stricter limits for a table that is read in an API process, which many requests share."""

    whole_file_memory: ClassVar[float] = 150 * MB


class SourceLimits(TableLimits):
    """For a table that `path` names. Its `max_upload_mb` is that of another setting."""

    size_setting: ClassVar[str] = "SVM_MAX_SOURCE_GB"


def usable_memory(root: Path = Path("/")) -> int:
    """The least of the machine's memory and its cgroups' limits, in bytes."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):
                limits.append(int((folder / name).read_text()))
    return min(limits)


@cache
def usable_cores(root: Path = Path("/")) -> int:
    limits = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroup_folders(root, "cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
                if quota > 0:
                    limits.append(math.ceil(quota / period))
    return min(limits)


def _cgroup_folders(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group and its ancestors, in cgroup v1 or v2."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or controller in controllers.split(","):
                mount = root / "sys/fs/cgroup" / (controller if controllers else "")
                group = Path(path.lstrip("/"))
                yield from (mount / ancestor for ancestor in (group, *group.parents))


def memory_limit(fit_memory_mb: int | None) -> float:
    """The bytes at which a worker ends a fit."""
    return fit_memory_mb * 2**20 if fit_memory_mb else 0.75 * usable_memory()


class Cancelled(Exception):
    """The caller has left."""


class Cancellation:
    """Set by whoever watches the connection, and checked by the work between its steps. It can also hold the work."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.may_go_on = threading.Event()
        self.may_go_on.set()

    def check(self) -> None:
        if not self.may_go_on.is_set():
            self.may_go_on.wait()
        if self.is_cancelled:
            raise Cancelled
