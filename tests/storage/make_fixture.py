"""Writes a data folder, and its answers, with the checked-out release: python -m tests.storage.make_fixture NAME

Run it once for each release that changes a stored format. Never rewrite an earlier one.
"""

import io
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from tests.samples import issues, rare_table, skewed, tickets
from tests.service import COMMAND, FLOWER, IRIS, IRIS3, Server, as_csv, mixed_table

RELEASES = Path(__file__).with_name("releases")


def many_classes(rows=480, classes=12):
    rng = np.random.default_rng(3)
    codes = np.arange(rows) % classes
    X = rng.standard_normal((classes, 4))[codes] + 0.6 * rng.standard_normal((rows, 4))
    return pd.DataFrame(X.round(3), columns=list("abcd")).assign(label=[f"k{code}" for code in codes])


def quirks():
    """Percent signs, a tick box, numbers as categories, pooled values and a dropped column."""
    rng = np.random.default_rng(4)
    rate = rng.integers(5, 95, 900)
    columns = {
        "id": np.arange(900),
        "rate": [f"{value}%" for value in rate],
        "member": rng.choice(["1", ""], 900),
        "zip": rng.choice(["02134", "10001", "0.50"], 900),
        "town": [f"T{value}" for value in rng.integers(260, size=900)],
        "paid": rng.choice(["true", "false"], 900),
        "label": np.where(rate + rng.normal(0, 20, 900) > 50, "hi", "lo"),
    }
    return pd.DataFrame(columns)


def notes():
    frame = mixed_table(120)
    said = [f"visit {k} earned the mark {label}{label}{label}" for k, label in enumerate(frame["label"])]
    return frame.assign(said=said, day=pd.date_range("2024-01-01", periods=len(frame)).astype(str))


def orders():
    """Every kind of column that `auto` finds by itself."""
    frame = notes()
    return frame.assign(
        title=[f"order {k} for a {colour} thing" for k, colour in enumerate(frame["colour"])],
        tags=[";".join(["new", "gift", "bulk", "late"][k % 3 :][: 1 + k % 2]) for k in range(len(frame))],
        took=[f"{k % 30}:{k % 60:02}:00" for k in range(len(frame))],
    )


def visits(rows=400):
    """Columns whose kind takes a second look: codes, Unix time, short texts, and a count as the target."""
    rng = np.random.default_rng(5)
    shop = rng.integers(100, 140, rows)
    words = np.array(["red", "blue", "old", "new", "oak", "elm", "inn", "bar", "mill", "gate", "hill", "lane"])
    columns = {
        "size": rng.normal(10, 2, rows).round(2),
        "shop": shop,
        "zip": rng.choice([10001, 10002, 60601, 94103], rows),
        "created_at": 1_700_000_000 + rng.integers(10**7, size=rows),
        "day": pd.date_range("2024-01-01", periods=rows).astype(str),
        "said": [f"visit {k} went {word} all day" for k, word in enumerate(rng.choice(words, rows))],
        "place": [" ".join(pair) for pair in rng.choice(words, (rows, 2))],
        "extras": [";".join(rng.choice(words[:5], 2, replace=False)) for _ in range(rows)],
        "wait": [f"{k}h {k * 7 % 60}m" for k in rng.integers(1, 9, rows)],
        "count": rng.poisson(1 + 3 * rng.random(140)[shop]),
    }
    return pd.DataFrame(columns)


LIBSVM = "".join(f"{k % 2} 1:{k % 2 + k / 100} 3:{k % 5}\n" for k in range(60)).encode()
MODELS = {
    "default": (IRIS, {}),
    "unnamed": (IRIS3.partition(b"\n")[2], {"folds": 3}),
    "rbf": (as_csv(mixed_table(200)), {"kernel": "rbf"}),
    "poly": (as_csv(mixed_table(120, classes=2)), {"kernel": "poly", "scale": "minmax"}),
    "balanced": (as_csv(rare_table()), {"class_weight": "balanced"}),
    "rare": (as_csv(rare_table()), {}),
    "many": (as_csv(many_classes()), {}),
    "many-rbf": (as_csv(many_classes()), {"kernel": "auto"}),
    "quirks": (as_csv(quirks()), {"categorical": "zip"}),
    "learned": (as_csv(mixed_table(120)), {"kernel": "learned"}),
    "threshold": (as_csv(rare_table(400)), {"min_recall": 0.8, "note": "kept"}),
    "notes": (as_csv(notes()), {"text": "said", "dates": "day", "target": "label"}),
    "regression": (as_csv(mixed_table(120)), {"target": "size", "kernel": "laplace"}),
    "anomaly": (as_csv(mixed_table(120)), {"task": "anomaly"}),
    "libsvm": (LIBSVM, {}),
    "libsvm-rbf": (LIBSVM, {"kernel": "rbf"}),
    "notes-rbf": (as_csv(notes()), {"text": "said", "dates": "day", "target": "label", "kernel": "rbf"}),
    "linear-regression": (as_csv(mixed_table(400)), {"target": "size"}),
    "poly-regression": (as_csv(mixed_table(120)), {"target": "size", "kernel": "poly", "coef0": 1}),
    "learned-regression": (as_csv(mixed_table(120)), {"target": "size", "kernel": "learned"}),
    "laplace-anomaly": (as_csv(notes()), {"task": "anomaly", "kernel": "laplace", "dates": "day", "target": "shop"}),
    "blend": (as_csv(mixed_table(150)), {"auto": True, "budget": 3, "by": "shop"}),
    "blend-regression": (as_csv(skewed("costs", 150)[0]), {"auto": True, "budget": 3}),
    "orders": (as_csv(orders()), {"auto": True, "budget": 3, "target": "label", "tags": "tags", "dates": "day,took"}),
    "committee": (as_csv(mixed_table(120)), {"task": "anomaly", "auto": True}),
    "quantile": (as_csv(skewed("counts", 300)[0]), {"quantile": 0.8, "transform": "log"}),
    "multilabel": (as_csv(issues(300)), {"task": "multilabel"}),
    "sure": (as_csv(tickets()), {"text": "message", "sure_precision": 0.9}),
    "visits": (as_csv(visits()), {"target": "count"}),
    "visits-text": (as_csv(visits()), {"target": "count", "text": "auto", "ignore": "size"}),
    "visits-dates": (as_csv(visits()), {"target": "count", "dates": "auto", "tags": "extras"}),
    "visits-tuned": (as_csv(visits()), {"target": "size", "tune": True, "C": 7, "time": "day"}),
    "visits-auto": (as_csv(visits()), {"target": "count", "auto": True, "budget": 3, "C": 1}),
}
RETRAINED = [model for model in MODELS if model.startswith("visits")]


def record(server, model):
    """Requests and their answers. A body of text is a CSV."""
    table, options = MODELS[model]
    job = server.train(table, model=model, **options)
    some_rows = b"".join(table.splitlines(keepends=True)[:40]).decode()
    example = server.get(f"/models/{model}/schema").json()["examples"][0]
    extra = {"regression": "interval=0.8", "anomaly": ""}.get(job["task"], "probabilities=true")
    requests = [
        ("GET", f"/jobs/{job['id']}", None),
        ("GET", f"/models/{model}", None),
        ("GET", f"/models/{model}/schema", None),
        ("GET", f"/models/{model}/versions", None),
        ("GET", f"/v2/models/{model}", None),
        ("GET", f"/accuracy?model={model}", None),
        ("POST", f"/predict?model={model}&explain=true&{extra}", example),
        ("POST", f"/predict?model={model}", some_rows),
        ("POST", f"/accuracy?model={model}", some_rows),
    ]
    return [[*request, ask(server, *request)] for request in requests]


def record_traffic(server):
    """Drift counts and feedback. They expire, so the test that reads them keeps them for a century."""
    server.predict({"instances": [FLOWER] * 120, "ids": list(range(120))}, model="unnamed")
    items = [{"id": key, "label": "setosa" if key % 4 else "virginica"} for key in range(100)]
    server.post("/models/unnamed/feedback", json={"items": items}).raise_for_status()
    paths = ("/models/unnamed/drift?hours=100000", "/accuracy?model=unnamed&on=feedback")
    return [["GET", path, None, ask(server, "GET", path, None)] for path in paths]


def record_team(server):
    """An alias, a shadow with its answers, and who made them."""
    server.train(IRIS, model="team")
    server.train(IRIS, model="team", activate="never", C=0.1, note="to try")
    for alias in ("staging", "shadow"):
        server.put(f"/models/team/aliases/{alias}", json={"version": 2}).raise_for_status()
    server.predict({"instances": [FLOWER] * 30}, model="team")
    paths = ("/models/team/shadow", "/models/team?version=staging", "/history?model=team", "/keys")
    return [["GET", path, None, ask(server, "GET", path, None)] for path in paths]


def use_kept_key(server):
    """A folder with a named key is closed to everyone else."""
    if (file := server.folder / "key.txt").exists():
        server.http.headers["Authorization"] = f"Bearer {file.read_text()}"
    return server


def record_all(server):
    answers = [answer for model in MODELS for answer in record(server, model)]
    # First, because asking the others again is more traffic.
    return record_traffic(server) + record_team(server) + answers


def outline(server, job):
    """What a job makes of its table."""
    job = server.job(job["id"], wait=120)
    assert job["status"] == "succeeded", job
    described = server.get(f"/models/{job['model']}", params={"version": job["version"]}).json()
    return {"task": described["task"], "features": described["features"], "is_blend": "parts" in described}


def ask(server, method, path, body):
    if isinstance(body, str):
        reply = server.http.request(method, path, content=body, headers={"content-type": "text/csv"})
    else:
        reply = server.http.request(method, path, json=body)
    if reply.headers["content-type"].startswith("text/csv"):
        return pd.read_csv(io.BytesIO(reply.content), keep_default_na=False).to_dict("list")
    return reply.json()


def main(name):
    with tempfile.TemporaryDirectory() as scratch:
        server = Server(Path(scratch, "data"), api_key="root").ready()
        made = server.post("/keys", json={"name": "kept", "role": "admin"}, headers={"Authorization": "Bearer root"})
        (server.folder / "key.txt").write_text(made.json()["key"])
        answers = record_all(use_kept_key(server))
        server.stop()
        server = use_kept_key(Server(server.folder, "--no-worker").ready())
        server.submit(IRIS, model="waiting", kernel="linear", C=2, headers={"Idempotency-Key": "kept"})
        server.submit(IRIS3, model="quick")  # a small job behind another waits in the quick lane
        waiting = [server.submit(MODELS[model][0], model=f"{model}-2", **MODELS[model][1]) for model in RETRAINED]
        subprocess.run([COMMAND, "backup", f"{scratch}/copy", "--data-dir", server.folder], check=True)
        server.stop()
        # What this release would have made of the waiting jobs, and of `like`.
        server = use_kept_key(Server(server.folder).ready())
        outlines = {job["id"]: outline(server, job) for job in (reply.json() for reply in waiting)}
        for model in RETRAINED:
            outlines[model] = outline(server, server.train(MODELS[model][0], model=model, like="active"))
        server.stop()
        Path(scratch, "copy/outlines.json").write_text(json.dumps(outlines))
        shutil.copy(server.folder / "key.txt", f"{scratch}/copy")
        Path(scratch, "copy/answers.json").write_text(json.dumps(answers))
        shutil.make_archive(str(RELEASES / name), "zip", f"{scratch}/copy")


if __name__ == "__main__":
    main(sys.argv[1])
