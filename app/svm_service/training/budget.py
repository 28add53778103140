"""A job's time: its stages' progress, its deadline, and what work is estimated to cost."""

import math
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from svm_service.errors.warnings import Warnings
from svm_service.schemas import Notice
from svm_service.svm.arrays import Ints
from svm_service.svm.certificate import Progress

_PROBED_ROWS = 100
_MOST_PER_PROBED_ROW = 200  # many rows are worked on in larger blocks, at less cost each
_NEGLIGIBLE = 0.1  # of the budget: work that takes less is not cut

# Called with the stage's name and the share of the whole job that is done.
StageListener = Callable[[str, float], None]


class OutOfTimeError(Exception):
    """Stops a fit from inside its progress reports."""


class _Term(NamedTuple):
    coefficient: float
    power: float


@dataclass(frozen=True)
class Cost:
    """An estimate of the seconds that work takes: a sum of powers of its rows, counted beforehand or measured."""

    terms: tuple[_Term, ...] = ()

    @classmethod
    def of(cls, seconds: float, rows: float = 1, power: float = 1) -> "Cost":
        """Work that takes so many seconds on so many rows, and grows with that power of them."""
        return cls((_Term(seconds / rows**power, power),))

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.terms + other.terms)

    def seconds(self, rows: int) -> float:
        return float(sum(term.coefficient * rows**term.power for term in self.terms))

    def affordable_rows(self, seconds: float, least: int, most: int) -> int:
        return largest(lambda rows: self.seconds(rows) <= seconds, least, most)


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
        probe = rows[:: min(len(rows) // _PROBED_ROWS, _MOST_PER_PROBED_ROW)]
        work(probe[:2])  # a first call also fills caches
        started = time.monotonic()
        work(probe)
        cost = Cost.of(time.monotonic() - started, len(probe))
        return cost.affordable_rows(max(share * self.left, _NEGLIGIBLE * self.seconds), least, len(rows))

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


def largest(is_allowed: Callable[[int], bool], least: int, most: int) -> int:
    """By bisection. It is `least` if no larger number is allowed."""
    return least + bisect_left(range(least + 1, most + 1), True, key=lambda count: not is_allowed(count))


class Stages:
    """One rising fraction for a whole job. The weights are the stages' rough lengths, in their order."""

    def __init__(self, report: StageListener, weights: dict[str, float]) -> None:
        self._report = report
        self._weights = weights
        self._start = self._done = 0.0
        self._before_each: Callable[[], None] = lambda: None

    def go_on_with(self, weights: dict[str, float], before_each: Callable[[], None]) -> None:
        """These stages share what is left."""
        self._weights = weights
        self._before_each = before_each
        self._start = self._done

    def begin(self, stage: str) -> Progress:
        """Report that a stage has begun, and return the callback for that stage's own progress from 0 to 1."""
        self._before_each()
        names = list(self._weights)
        total = sum(self._weights.values())
        before = sum(self._weights[name] for name in names[: names.index(stage)])

        def progress(fraction: float) -> None:
            share = (before + fraction * self._weights[stage]) / total
            self._done = max(self._done, self._start + (1 - self._start) * share)
            self._report(stage, self._done)

        progress(0.0)
        return progress


def run_together(parts: Sequence[Callable[[Progress], object]], threads: int, progress: Progress) -> None:
    """Run the parts in threads and report their mean progress. An error is raised once the running parts end."""
    fractions = [0.0] * len(parts)
    lock = threading.Lock()

    def run(number: int) -> None:
        def report(fraction: float) -> None:
            with lock:
                fractions[number] = max(fractions[number], fraction)
                progress(sum(fractions) / len(parts))

        parts[number](report)
        fractions[number] = 1.0

    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, range(len(parts))))
