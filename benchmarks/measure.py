"""Timing and tables."""

import time
from statistics import median

from svm_service.svm.warm_up import warm_up_steps


class Seconds(float):
    """The median of some times, which remembers them all."""

    def __new__(cls, runs):
        seconds = super().__new__(cls, median(runs))
        seconds.runs = runs
        return seconds

    def __getnewargs__(self):
        return (self.runs,)


def race(rounds=5, patience=4.0, **contenders):
    """Each contender's median time and last result. They take turns; one that has used `patience` seconds sits out."""
    times, results = {name: [] for name in contenders}, {}
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name]) < patience:
                time.sleep(0.05)  # the last contender's threads spin for a moment
                started = time.perf_counter()
                results[name] = run()
                times[name].append(time.perf_counter() - started)
    return {name: Seconds(runs) for name, runs in times.items()}, results


def warm_up():
    for step in warm_up_steps():
        step()


def heading(*names):
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def duration(seconds):
    """With the range of its runs, if it had several."""
    scale, unit = (1000, "ms") if seconds < 0.9995 else (1, "s")
    runs = getattr(seconds, "runs", [])
    ends = f" ({scale * min(runs):.3g} to {float(f'{scale * max(runs):.3g}'):g})" if len(runs) > 1 else ""
    return f"{scale * seconds:.3g} {unit}{ends}"


def spread(runs, form=",.0f"):
    """The median and the range."""
    return f"{median(runs):{form}} ({min(runs):{form}} to {max(runs):{form}})"


def times(ratio):
    return f"{ratio:.{2 if ratio < 3 else 1}f}\N{MULTIPLICATION SIGN}"
