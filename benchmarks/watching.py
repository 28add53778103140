"""Drift, feedback and moving a version."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

from benchmarks.footprint import status_mb
from benchmarks.measure import duration, heading, race, row
from benchmarks.serving import our_service
from tests.drift_trials import drift_trials
from tests.service import as_csv


def drift():
    heading("Of 100 samples", "Flagged with nothing moved", "The moved column flagged, and ranked first")
    for name in ("bank", "Telco"):
        row(name, *drift_trials(name))


def life():
    heading("Rows, columns, classes", "Score with ids", "Feedback", "Live report", "Drift of the file", "Move", "Peak")
    for shape in ((10_000, 20, 3), (100_000, 20, 3), (10_000, 200, 3), (10_000, 20, 30)):
        for is_dirty in (False, True):
            life_case(*shape, is_dirty)


def life_case(rows, columns, classes, is_dirty):
    X, y = make_blobs(rows, columns, centers=classes, cluster_std=8, random_state=0)
    table = pd.DataFrame(X.round(3)).add_prefix("v").assign(label=np.char.add("c", y.astype(str)))
    live = table.assign(id=np.arange(rows))
    labels = as_csv(live[["id", "label"]])
    if is_dirty:
        live = live.astype(object)
        live.iloc[rows // 2, :columns] = "ERR"
    live = as_csv(live)
    with our_service() as server:
        server.train(as_csv(table[:3000]))

        def post(path, file):
            return server.post(path, files={"file": file}).raise_for_status()

        seconds, replies = race(
            3,
            score=partial(post, "/predict?id_column=id", live),
            feedback=partial(post, "/models/default/feedback", labels),
            report=partial(server.get, "/accuracy?on=feedback"),
            drift=partial(post, "/models/default/drift", live),
            move=lambda: post("/models/moved/import", server.get("/models/default/export?format=model").content),
        )
        assert replies["report"].json()["total"] == rows - is_dirty
        name = f"{rows:,}, {columns}, {classes}" + ", one row of `ERR`" * is_dirty
        row(name, *map(duration, seconds.values()), f"{status_mb('VmHWM', server.process.pid):.0f} MB")
