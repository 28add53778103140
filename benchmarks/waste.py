"""Time, memory and space that a job should not need. Each fit has a new process."""

import io
import math
import os
import re
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

from benchmarks.files import numbers
from benchmarks.footprint import alone, extra_mb
from benchmarks.labels import text_table
from benchmarks.large import watching_memory
from benchmarks.measure import Seconds, duration, heading, row, times, warm_up
from benchmarks.serving import our_service
from svm_service.dataset.loaded import LoadedTable
from svm_service.limits import MB, TableLimits
from svm_service.model import file as model_file
from svm_service.model import file as model_format
from svm_service.schemas.options import TrainOptions
from svm_service.server.jobs.fit_process import LEAN_ALLOCATORS
from svm_service.tables.formats import open_table
from svm_service.training.pipeline import train
from svm_service.training.reading import Upload
from tests.service import IRIS, as_csv
from tests.tabular import accuracy, fit

REQUESTS = {"Plain": {}, "`kernel=auto`": {"kernel": "auto"}, "`auto=true`": {"auto": True}}


def comments():
    """Those of GoEmotions that have one emotion."""
    table = text_table("goemotions.train.csv.gz")
    return table[table["y"].str.isalpha()]


def short_texts(rows):
    """Pairs of GoEmotions' comments, with the first one's emotion."""
    first, second = (comments().sample(rows, replace=True, random_state=seed, ignore_index=True) for seed in (0, 1))
    return first.assign(text=first["text"] + " " + second["text"].str.split().str[:3].str.join(" "))


def documents(rows=2000):
    """About 2,500 words each, from GoEmotions' comments; a tenth of them are of the document's own emotion."""
    rng = np.random.default_rng(0)
    texts, emotions = (column.to_numpy() for _, column in comments().items())
    of_emotion = {emotion: texts[emotions == emotion] for emotion in pd.Series(emotions).value_counts().index[:5]}
    labels = rng.choice(list(of_emotion), rows)
    parts = [[*rng.choice(texts, 250), *rng.choice(of_emotion[label], 25)] for label in labels]
    # One emoji makes Python hold a whole document in four bytes a letter.
    joined = [re.sub("[^\0-\uffff]", "", " ".join(rng.permutation(own))) for own in parts]
    return pd.DataFrame({"text": joined, "y": labels})


def intents():
    """10,000 messages of CLINC150 and banking77 in 200 classes, and 4,000 to test. A comment follows each."""
    table = pd.concat([text_table("clinc150.train.csv.gz"), text_table("banking77.train.csv")])
    table = table[table["y"].isin(table["y"].value_counts().index[:200])].sample(14_000, random_state=0)
    table["text"] += " " + comments().sample(len(table), random_state=0)["text"].to_numpy()
    return table[:10_000], table[10_000:]


def job(path, options):
    """Its seconds, those of one read, and its rise in memory."""
    warm_up()
    fit(IRIS)
    with path.open("rb") as file:
        started = time.perf_counter()
        extra = extra_mb(lambda: train(Upload(file), TrainOptions(**options), TableLimits()))
        seconds = time.perf_counter() - started
    with path.open("rb") as file:
        started = time.perf_counter()
        LoadedTable(open_table(file, TrainOptions(), TableLimits()))
    return seconds, time.perf_counter() - started, extra


def jobs(content, runs=1, **options):
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, LEAN_ALLOCATORS):
        (path := Path(folder, "table")).write_bytes(content)
        return [alone(job, path, options) for _ in range(runs)]


def memory():
    heading("The whole job", "Its doubles", "Rise in memory", "Ratio")
    table = numbers(2_000_000)
    for name, content, options in (
        ("2,000,000 x 20, CSV", as_csv(table), {}),
        ("The same, Parquet", table.to_parquet(), {}),
        ("The same, CSV, for a quantity", as_csv(table.assign(label=table["v0"] + table["v1"].round())), {}),
    ):
        doubles = 8 * table.size / MB
        extra = median(own[2] for own in jobs(content, 3, **options))
        row(name, f"{doubles:.0f} MB", f"{extra:.0f} MB", times(extra / doubles))
    content = as_csv(documents())
    print()
    heading(f"2,000 documents, {len(content) / MB:.0f} MB", "Time", "The fit process's peak")
    for name, options in REQUESTS.items():
        with our_service() as server, watching_memory(server) as peaks:
            started = time.perf_counter()
            server.train(content, target="y", **options)
            seconds = time.perf_counter() - started
        row(name, duration(seconds), f"{peaks[0]:.0f} MB")


def short_budgets():
    X, y = make_blobs(50_000, 20, centers=250, cluster_std=4, random_state=0)
    tables = {
        "50,000 x 20, 250 classes": pd.DataFrame(X.round(3)).add_prefix("v").assign(y=np.char.add("c", y.astype(str))),
        "100,000 short texts": short_texts(100_000),
        "3,000 x 3,000": numbers(3000, 3000).rename(columns={"label": "y"}),
    }
    heading("`budget=5`", "One read", *REQUESTS)
    for name, table in tables.items():
        runs = [jobs(as_csv(table), 3, target="y", budget=5, **options) for options in REQUESTS.values()]
        row(name, duration(runs[0][1][1]), *(duration(Seconds([own[0] for own in some])) for some in runs))


def model_size():
    table, test = intents()
    heading("10,000 texts, 200 classes", "Weights", "Model file", "Accuracy")
    for name, most_exact in (("As served", model_file._MOST_EXACT), ("Not rounded", math.inf)):
        with mock.patch.object(model_file, "_MOST_EXACT", most_exact):
            model_format.write(model := fit(table, target="y", test_size=0), file := io.BytesIO())
        size = f"{file.tell() / MB:.1f} MB"
        row(name, f"{model.machine.weights.size:,}", size, f"{accuracy(model, test)['accuracy']:.4f}")


def idle():
    with our_service() as server:
        sizes, seconds = [], []
        for _ in range(3):
            server.train(as_csv(numbers(20_000)), model="other", kernel="rbf")
            server.post("/predict?model=other", files={"file": as_csv(numbers(1000))}).raise_for_status()
            time.sleep(60)
            sizes.append(sum(process.memory_info().rss for process in server.family()) / MB)
            started = time.perf_counter()
            server.train(IRIS)
            seconds.append(time.perf_counter() - started)
    heading("All processes, a minute after the last job", "Iris then, from upload to served")
    row(f"{median(sizes):.0f} MB", duration(Seconds(seconds)))
