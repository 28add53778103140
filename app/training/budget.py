"""A job's deadline, and what had to be cut to meet it."""

import math
import time
from collections.abc import Callable

from app.codes.warnings import Warnings
from app.schemas import Notice
from app.svm.certificate import Progress


class OutOfTimeError(Exception):
    """Stops a fit from inside its progress reports."""


class Budget:
    """A job's deadline, and what was cut short to meet it. With no `seconds`, there is no deadline."""

    def __init__(self, seconds: float | None, started: float) -> None:
        self.seconds = seconds
        self._end = started + (seconds or math.inf)
        self.cuts: list[str] = []  # clauses for the warning, each naming something that was cut short

    @property
    def left(self) -> float:
        """The seconds until the deadline."""
        return self._end - time.monotonic()

    def notices(self) -> list[Notice]:
        if not self.cuts:
            return []
        message = (
            f"To end in about {self.seconds:g} s, {'; '.join(dict.fromkeys(self.cuts))}. A larger `budget` cuts less."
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
