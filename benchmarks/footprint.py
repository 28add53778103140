"""Growth with the number of rows, and peak memory. Each case runs in a new process. Needs Linux."""

import ctypes
import multiprocessing
import re
from functools import partial
from pathlib import Path

from benchmarks.measure import duration, heading, race, row, times, warm_up
from svm_service import SVM
from svm_service.limits import MB
from tests import datasets


def status_mb(field, pid="self"):
    return int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def extra_mb(work):
    """How far resident memory peaks above its level before the work."""
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")
    before = status_mb("VmRSS")
    work()
    return status_mb("VmHWM") - before


def alone(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def fit_case(data, options):
    warm_up()
    X, y = datasets.load(data) if isinstance(data, str) else datasets.synthetic(*data)
    fit = partial(SVM(**options).fit, X, y)
    return X.nbytes / MB, extra_mb(fit), race(ours=fit)[0]["ours"]


def growth():
    heading("Fit", "Time", "X", "Memory on top of X")
    cases = {f"linear, {rows:,} x 20": ((rows, 20), {}) for rows in (100_000, 1_000_000)}
    cases |= {f"RBF, adult, {mb} MB cache": ("adult", {"kernel": "rbf", "C": 10, "cache_mb": mb}) for mb in (128, 256)}
    cases["RBF, 50,000 x 50, 256 MB cache"] = ((50_000, 50), {"kernel": "rbf", "C": 10})
    seconds = []
    for name, case in cases.items():
        size, extra, taken = alone(fit_case, *case)
        seconds.append(taken)
        row(name, duration(taken), f"{size:.0f} MB", f"{extra:.0f} MB")
    print(f"\nTen times the rows: {times(seconds[1] / seconds[0])} the time.")
