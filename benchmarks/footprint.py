"""Growth with the number of rows, and peak memory. Each case runs in a new process. Needs Linux."""

import ctypes
import multiprocessing
import re
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from app.options import TrainOptions
from app.settings import MB, TableLimits
from app.svm import SVM
from app.svm.warm_up import warm_up_steps
from app.tables.dataset import load_dataset
from app.training.encoding import EncodedTable
from benchmarks.measure import duration, heading, race, row, times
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
    for step in warm_up_steps():
        step()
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
        size, extra, best = alone(fit_case, *case)
        seconds.append(best)
        row(name, duration(best), f"{size:.0f} MB", f"{extra:.0f} MB")
    print(f"\nTen times the rows: {times(seconds[1] / seconds[0])} the time.")


def write_table(path, rows):
    X, y = datasets.synthetic(rows, 20)
    pd.DataFrame(X.round(4)).add_prefix("v").assign(label=np.array(["no", "yes"])[y]).to_csv(path, index=False)


def read_and_encode(path):
    with path.open("rb") as file:
        data = load_dataset(file, TrainOptions(), TableLimits())
    rows = np.flatnonzero(data.labels.codes >= 0)
    EncodedTable(data.features, rows, "standard", TableLimits()).encode(rows)


def read_case(path):
    ours = partial(read_and_encode, path)
    return extra_mb(ours), race(patience=8, ours=ours, pandas=lambda: len(pd.read_csv(path)))[0]


def reading():
    heading("Rows of 20 numbers", "File", "Read and encode", "`pandas.read_csv`", "Ratio", "Peak memory")
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            write_table(path := Path(folder, "table.csv"), rows)
            size, (extra, seconds) = path.stat().st_size / MB, alone(read_case, path)
        ratio = times(seconds["ours"] / seconds["pandas"])
        row(f"{rows:,}", f"{size:.0f} MB", *map(duration, seconds.values()), ratio, f"{times(extra / size)} the file")
