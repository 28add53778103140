"""`auto=true` on tables of other shapes, and how fast its models answer. The peer is CatBoost."""

import io
import json
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import geometric_mean, mean, median

import catboost
import httpx
import numpy as np
import pandas as pd

from benchmarks.everyday import TUNED_ON, peer
from benchmarks.footprint import alone, status_mb
from benchmarks.measure import duration, heading, race, row, times, warm_up
from benchmarks.peers import as_categories
from benchmarks.serving import PINNED, UVICORN, our_service, wrk
from svm_service.model import file
from tests import everyday
from tests import shapes as shaped
from tests.service import COMMAND, Process, as_csv, free_port
from tests.tabular import fit

SERVED = {"casp": shaped, "hpc_data": everyday, "mlc_churn": everyday, "hotel_rates": everyday, "attrition": everyday}


def shapes():
    """The peers' losses are recorded ones, since AutoGluon takes minutes for each table."""
    heading("Table", "Our loss", "Over AutoGluon's", "Over the best peer's")
    ratios = {}
    for name, table in shaped.tables().items():
        loss = mean(
            everyday.loss_on(fit(train, auto=True, **shaped.options(name)), test, table.target)
            for train, test in shaped.splits(name)
        )
        best = np.nanmin([table.lightgbm, table.catboost, table.autogluon])
        ratios[name] = loss / table.autogluon
        row(name, f"{loss:.4g}", f"{ratios[name]:.3f}".replace("nan", ""), f"{loss / best:.3f}")
    for label, names in {"Tuned on": TUNED_ON, "Held apart": ratios.keys() - TUNED_ON, "All": ratios}.items():
        row(label, "", f"{geometric_mean([ratios[n] for n in names if ratios.get(n, 0) > 0]):.3f}", "")


def made_up(rows, seed):
    """Thirty columns, of which a dozen matter: through waves, products and steps."""
    random = np.random.default_rng(seed)
    X = random.standard_normal((rows, 30)).round(3)
    logits = np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + (X[:, 3] > 1) * X[:, 4] - np.abs(X[:, 5]) + X[:, 6:12].sum(1) / 3
    return pd.DataFrame(X).add_prefix("v").assign(y=np.where(2 * logits + random.logistic(size=rows) > 0, "a", "b"))


def our_long_job(path, test, target):
    warm_up()
    started = time.perf_counter()
    with path.open("rb") as table:
        model = fit(table, {"fit_memory_mb": 4096}, target=target, auto=True)
    seconds = time.perf_counter() - started
    return seconds, everyday.loss_on(model, test, target), model.facts.rows.train, status_mb("VmHWM")


def long():
    """Both sides have all cores, in the same run."""
    warm_up()
    heading("Table", "Rows learned from", "Our job", "Over CatBoost's fit", "Loss over CatBoost's", "Peak memory")
    with ExitStack() as cleanup:
        path = Path(cleanup.enter_context(tempfile.TemporaryDirectory()), "train.csv")
        for name in ("casp", "kr-vs-k", "flights", "2,000,000 x 30"):
            if name in shaped.tables():
                (train, test), target = shaped.splits(name)[0], shaped.tables()[name].target
            else:
                train, test, target = as_csv(made_up(2_000_000, 0)), as_csv(made_up(100_000, 1)), "y"
            path.write_bytes(train)
            seconds, loss, rows, peak = alone(our_long_job, path, test, target)
            kind = catboost.CatBoostRegressor if name == "casp" else catboost.CatBoostClassifier
            theirs, their_seconds = peer(train, test, target, kind(verbose=False, allow_writing_files=False))
            cells = duration(seconds), times(seconds / their_seconds), f"{loss / theirs:.3f}", f"{peak:,.0f} MB"
            row(name, f"{rows:,}", *cells)


def split_of(name):
    source = SERVED[name]
    train, test = everyday.split(name) if source is everyday else shaped.splits(name)[0]
    return train, test, source.tables()[name].target


def serving():
    """Each server has one core. CatBoost takes categories as they are, which is its quickest way."""
    heading("Table", *(f"{case}: ours, and over CatBoost's" for case in ("One row", "1,000 rows", "A file")))
    with our_service([*PINNED, COMMAND]) as ours, ExitStack() as cleanup:
        folder = ours.folder.parent
        for name in SERVED:
            train, test, target = split_of(name)
            model = fit(train, target=target, auto=True)
            file.write(model, saved := io.BytesIO())
            ours.post(f"/models/{name}/import", files={"file": saved.getvalue()}).raise_for_status()
            X, rows = (pd.read_csv(io.BytesIO(part)) for part in (train, test))
            y = X.pop(target)
            categories = list(X.select_dtypes(exclude="number"))
            kind = catboost.CatBoostClassifier if model.task.labels else catboost.CatBoostRegressor
            trees = kind(verbose=False, allow_writing_files=False, cat_features=categories)
            trees.fit(as_categories(X, categories), y).save_model(folder / name)
            arguments = "benchmarks.peers:usual_trees", f"--port={(port := free_port())}"
            cleanup.callback(Process(folder / f"{name}-peer", *arguments, command=UVICORN, peer=folder / name).kill)
            rows = rows.drop(columns=target).sample(30_000, replace=True, random_state=0)
            some = json.loads(rows[:1000].to_json(orient="records"))
            url, theirs = f"{ours.url}/predict?model={name}", f"http://127.0.0.1:{port}"
            cells = []
            for body, route in ((some[0], "predict"), ({"instances": some}, "batch")):
                turns = [[wrk(to, body, folder, 1)[0] for to in (url, f"{theirs}/{route}")] for _ in range(3)]
                own, other = np.transpose(turns)
                cells.append(f"{median(own):,.0f} a second, {times(median(own / other))}")
            send = partial(httpx.post, files={"file": ("rows.csv", as_csv(rows))}, timeout=60, trust_env=False)
            seconds, replies = race(ours=partial(send, url), theirs=partial(send, f"{theirs}/file"))
            assert all(reply.is_success for reply in replies.values())
            row(name, *cells, f"{duration(median(seconds['ours'].runs))}, {times(seconds['theirs'] / seconds['ours'])}")


def features():
    """The first call of each, since the service keeps some of the answers."""
    names = ("attrition", "hotel_rates", "casp")
    found = {}
    with our_service() as ours:
        for name in names:
            train, test, target = split_of(name)
            rows = pd.read_csv(io.BytesIO(test)).drop(columns=target).sample(1000, replace=True, random_state=0)
            some = json.loads(rows.to_json(orient="records"))
            calls = {
                "Upload to served": partial(ours.train, train, model=name, target=target, auto=True),
                "The description": partial(ours.get, f"/models/{name}"),
                "One row, explained": partial(ours.post, f"/predict?model={name}&explain=true", json=some[0]),
                "1,000 rows, explained": partial(
                    ours.post, f"/predict?model={name}&explain=true", json={"instances": some}
                ),
                "A column's effect": partial(ours.get, f"/models/{name}/effects?column={rows.columns[0]}"),
                "Review": partial(ours.get, f"/models/{name}/review"),
                "The card": partial(ours.get, f"/models/{name}/card"),
                "Export": partial(ours.get, f"/models/{name}/export"),
            }
            seconds, replies = race(1, **calls)
            assert all(getattr(reply, "is_success", True) for reply in replies.values())
            found[name] = seconds
    heading("Through HTTP", *names)
    for case in found[names[0]]:
        row(case, *(duration(found[name][case]) for name in names))
