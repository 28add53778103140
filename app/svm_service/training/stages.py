"""One rising fraction for a whole job, made from the progress of its stages."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from svm_service.svm.certificate import Progress

# Called with the stage's name and the share of the whole job that is done.
StageListener = Callable[[str, float], None]


class Stages:
    def __init__(self, report: StageListener, weights: dict[str, float]) -> None:
        self._report = report
        self._weights = weights
        self._start = self._done = 0.0
        self.before_each: Callable[[], None] = lambda: None

    def reweigh(self, **weights: float) -> None:
        """The stages then share what is left, so that the fraction neither falls nor stands still."""
        self._weights = self._weights | weights
        self._start = self._done

    def begin(self, stage: str) -> Progress:
        """Report that a stage has begun, and return the callback for that stage's own progress from 0 to 1."""
        self.before_each()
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
