"""A job's deadline, and what had to be cut to meet it."""

import math
import time
from collections.abc import Callable

from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.svm.arrays import Ints
from svm_service.svm.certificate import Progress

_PROBED_ROWS = 100
_NEGLIGIBLE = 0.1  # of the budget: work that takes less is not cut


class OutOfTimeError(Exception):
    """Stops a fit from inside its progress reports."""


class Budget:
    """A job's deadline, and what was cut short to meet it. With no `seconds`, there is no deadline."""

    def __init__(self, seconds: float | None, started: float) -> None:
        self.seconds = seconds
        self._started = started
        # However long reading took, half of the budget is left to fit in.
        self._end = max(started + seconds, time.monotonic() + seconds / 2) if seconds else math.inf
        self.cuts: list[str] = []  # clauses for the warning, each naming something that was cut short

    @property
    def left(self) -> float:
        """The seconds until the deadline."""
        return self._end - time.monotonic()

    def affordable_rows(self, work: Callable[[Ints], object], rows: Ints, share: float, least: int) -> int:
        """For how many of the rows that share of the time left would do the work, to judge by a few of them."""
        if not self.seconds or len(rows) <= least:
            return len(rows)
        probe = rows[:: len(rows) // _PROBED_ROWS]
        work(probe[:2])  # a first call also fills caches
        started = time.monotonic()
        work(probe)
        rate = len(probe) / (time.monotonic() - started)
        return min(len(rows), max(least, int(rate * max(share * self.left, _NEGLIGIBLE * self.seconds))))

    def notices(self) -> list[Notice]:
        if not self.cuts:
            return []
        message = (
            f"Training took {time.monotonic() - self._started:.1f} s, on a budget of {self.seconds:g} s. "
            f"To save time, {'; '.join(dict.fromkeys(self.cuts))}. A larger `budget` cuts less."
        )
        return [Warnings.budget_cut(message)]


def stopping_after(seconds: float, progress: Progress) -> Progress:
    """Wrap `progress` so that it raises OutOfTimeError when it is called more than `seconds` from now."""
    end = time.monotonic() + seconds

    def checked_progress(fraction: float) -> None:
        progress(fraction)
        if time.monotonic() > end:
            raise OutOfTimeError

    return checked_progress


def largest_affordable(is_affordable: Callable[[int], bool], low: int, high: int) -> int:
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if is_affordable(middle) else (low, middle - 1)
    return low
