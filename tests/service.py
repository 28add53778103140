"""A real service in its own processes. Benchmarks use it too."""

import itertools
import json
import os
import re
import socket
import sqlite3
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
import psutil

from svm_service.schemas.options import TrainOptions

ROOT = Path(__file__).parents[1]
COMMAND = str(Path(sys.executable).with_name("svm-service"))
IRIS, IRIS3 = ((ROOT / "data" / name).read_bytes() for name in ("iris.csv", "iris-three-species.csv"))
FLOWER = {"sepal_length": 5.1, "sepal_width": 3.5, "petal_length": 1.4, "petal_width": 0.2}
SWAPPED_IRIS = IRIS.replace(b"setosa", b"@").replace(b"versicolor", b"setosa").replace(b"@", b"versicolor")
FIT, TASK, WORKER = (f"svm_service.server.jobs.{name}" for name in ("fit", "task", "worker"))
ENDLESS = {"kernel": "rbf", "C": 1e9, "tolerance": 1e-12}  # options under which noise() takes many minutes


def noise(rows=20_000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((rows, 3)).round(4), columns=list("abc"))
    return frame.assign(label=rng.choice(["p", "q"], rows)).to_csv(index=False).encode()


def mixed_table(rows=300, classes=3):
    """Numbers and categories, some with gaps."""
    rng = np.random.default_rng(1)
    size, weight = rng.normal(10, 2, rows).round(2), rng.normal(500, 90, rows).round(1)
    colour, shop = rng.choice(["red", "green", "blue"], rows), rng.choice(["North", "South"], rows)
    merit = (size - 10) / 2 - (weight - 500) / 180 + (colour == "red") + rng.normal(0, 0.4, rows)
    frame = pd.DataFrame({"size": size, "colour": colour, "weight": weight, "shop": shop})
    frame.loc[rng.random(rows) < 0.1, "weight"] = None
    frame.loc[rng.random(rows) < 0.1, "colour"] = None
    return frame.assign(label=pd.qcut(merit, classes, labels=list("ABCDE"[:classes])).astype(str))


def as_csv(frame):
    return frame.to_csv(index=False).encode()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def until(condition, seconds=90):
    """Wait for a truthy result. The limit only stops a hang."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError, psutil.NoSuchProcess):
            if result := condition():
                return result
        time.sleep(0.05)
    raise TimeoutError("the condition never held")


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def clean_environment(**settings):
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("SVM_", "AWS_"))}
    return kept | {name if name.isupper() else f"SVM_{name.upper()}": str(value) for name, value in settings.items()}


class Process:
    """`svm-service ARGS` on a data folder, with settings as keywords."""

    def __init__(self, folder, *arguments, command=(COMMAND,), **settings):
        self.folder = Path(folder)
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        self._command, self._environment = [*command, *arguments], clean_environment(data_dir=folder, **settings)
        self._log = self.folder.with_suffix(".log")
        self.start()

    def start(self):
        with self._log.open("ab") as log:
            self.process = psutil.Popen(
                self._command, env=self._environment, stdout=log, stderr=log, cwd=self.folder.parent
            )

    def log(self):
        return self._log.read_text()

    def events(self):
        return [json.loads(line) for line in self.log().splitlines()]

    def family(self):
        return [] if is_gone(self.process) else [self.process, *self.process.children(recursive=True)]

    def child(self, word):
        """The live descendant with this word in its command, such as FIT."""
        wanted = {word, "training"} if word == FIT else {word}
        return until(lambda: next((p for p in self.family()[1:] if not is_gone(p) and wanted <= {*p.cmdline()}), None))

    def stop(self):
        family = self.family()
        self.process.terminate()
        self.process.wait(60)
        return family

    def kill(self):
        family = self.family()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        until(lambda: all(map(is_gone, family)))
        self.process.poll()


class Server(Process):
    def __init__(self, folder, *arguments, **settings):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(
            base_url=self.url, timeout=150, trust_env=False, limits=httpx.Limits(keepalive_expiry=2)
        )
        self.get, self.post, self.put, self.delete = self.http.get, self.http.post, self.http.put, self.http.delete
        super().__init__(folder, "serve", "--port", str(self.port), *arguments, **settings)

    def ready(self):
        until(lambda: self.process.poll() is not None or self.get("/ready").is_success)
        assert self.process.poll() is None, self.log()
        return self

    def restart(self):
        self.start()
        return self.ready()

    def submit(self, table, wait=None, headers=None, **options):
        params = {"wait": wait} if wait else {}
        return self.post("/train", params=params, files={"file": table}, data=options, headers=headers)

    def train(self, table, **options):
        reply = self.submit(table, wait=140, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def job(self, job_id, wait=0):
        return self.get(f"/jobs/{job_id}", params={"wait": wait}).json()

    def predict(self, body, **query):
        return self.post("/predict", params=query, json=body)

    def wait_until_fitting(self, job_id):
        until(lambda: self.job(job_id)["progress"]["stage"] == "fitting")


def problem(reply, status, code):
    """Check that a reply is this problem, and return its detail."""
    assert (reply.status_code, reply.headers["content-type"]) == (status, "application/problem+json"), reply.text
    assert (reply.json()["code"], reply.json()["status"]) == (code, status), reply.text
    check_names_its_options(reply.json()["detail"], reply.json().get("options", {}))
    return reply.json()["detail"]


def check_names_its_options(sentence, options):
    """Whatever a sentence advises, a program can find in the fields beside it."""
    advised = re.findall(r"(?:[Gg]ive|[Uu]se|[Tt]ry|out with|it with|it in|one in) (?:`(\w+)`|(\w+)=\S)", sentence)
    assert {*itertools.chain(*advised)} & {*TrainOptions.model_fields} <= {*options}, (sentence, options)


def codes(reply):
    return {warning["code"] for warning in reply["warnings"]}


def sql(server, statement, *values):
    """Run a statement on a service's SQLite database, and return its rows."""
    with closing(sqlite3.connect(server.folder / "svm.sqlite", timeout=30)) as database, database:
        return database.execute(statement, values).fetchall()
