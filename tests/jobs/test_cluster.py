"""Replicas and workers with separate folders, on a real PostgreSQL and an S3 server, all on loopback."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import psutil
import pytest
from moto.server import ThreadedMotoServer

from app.storage.signal import Signal
from tests.service import FLOWER, IRIS, SWAPPED_IRIS, free_port, problem, until


class Postgres:
    def __init__(self, folder):
        initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        if initdb is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
        self._programs, self._folder, self.port = Path(initdb).resolve().parent, folder, free_port()
        self._user = "postgres" if os.getuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--username=svm", "--auth=trust", "--no-sync", "--encoding=UTF8")

    def _run(self, program, *arguments):
        command = [self._programs / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)

    def start(self):
        self._run("pg_ctl", "start", "-l", "log", "-o", f"-h 127.0.0.1 -p {self.port} -k {self._folder}")

    def processes(self):
        main = psutil.Process(int(Path(self._folder, "data/postmaster.pid").read_text().split()[0]))
        return [main, *main.children()]

    def stop(self):
        if Path(self._folder, "data/postmaster.pid").exists():
            self._run("pg_ctl", "stop", "--mode=immediate")


@pytest.fixture
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        database = Postgres(folder)
        database.start()
        yield database
        database.stop()


@pytest.fixture
def shared(postgres):
    """The settings that every member of the cluster gets."""
    port = free_port()
    s3, endpoint = ThreadedMotoServer("127.0.0.1", port, verbose=False), f"http://127.0.0.1:{port}"
    s3.start()
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    boto3.client("s3", endpoint_url=endpoint, region_name="us-east-1", **keys).create_bucket(Bucket=f"svm{port}")
    yield {name.upper(): value for name, value in keys.items()} | {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ALLOW_HTTP": "true",
        "AWS_REGION": "us-east-1",
        "database_url": f"postgresql://svm@127.0.0.1:{postgres.port}/postgres",
        "storage_url": f"s3://svm{port}/store",
        "lease_seconds": 3,
    }
    s3.stop()


def hold_a_job(replica, workers):
    """Returns a running job, the worker that has it with its fit paused, and the other worker."""
    until(lambda: all("worker started" in worker.log() for worker in workers))
    fits = [worker.child("app.jobs.fit") for worker in workers]
    for fit in fits:
        fit.suspend()
    job_id = replica.submit(SWAPPED_IRIS).json()["id"]
    (place,) = until(lambda: [k for k, worker in enumerate(workers) if job_id in worker.log()])
    fits[1 - place].resume()
    return job_id, workers[place], workers[1 - place]


def test_two_replicas_and_two_workers(shared, start):
    # All at once, on an empty database.
    a, b = (start("--no-worker", folder=folder, wait=False, **shared) for folder in "ab")
    workers = [start("worker", folder=folder, **shared) for folder in "cd"]
    a.ready(), b.ready()
    a.train(IRIS)
    assert b.predict(FLOWER).json()["label"] == "setosa"

    # A worker that only seemed dead must not publish a second version, and must work again afterwards.
    job_id, frozen, _ = hold_a_job(a, workers)
    frozen.process.suspend()
    assert b.job(job_id, wait=120)["version"] == 2
    for process in frozen.family():
        process.resume()
    until(lambda: f'"job": "{job_id}", "model": "default", "status"' in frozen.log())

    job_id, doomed, _ = hold_a_job(b, workers)
    doomed.kill()
    assert a.job(job_id, wait=120)["version"] == 3
    assert [item["version"] for item in b.get("/models/default/versions").json()["items"]] == [1, 2, 3]
    until(lambda: b.predict(FLOWER).json()["version"] == 3)
    a.put("/models/default/active", json={"version": 1}).raise_for_status()
    until(lambda: b.predict(FLOWER).json()["version"] == 1)
    assert [path.name for path in a.folder.iterdir()] == ["run"]


def test_an_outage_does_not_undo_changes(postgres, shared, start):
    server = start(**shared)
    for name in ("default", "default", "gone"):
        server.train(IRIS, model=name)
        server.predict(FLOWER, model=name).raise_for_status()
    server.delete("/models/gone").raise_for_status()
    server.put("/models/default/active", json={"version": 1}).raise_for_status()
    frozen = postgres.processes()
    for process in frozen:
        process.suspend()
    try:
        Signal(server.folder / "run/models.signal").send()
        assert server.predict(FLOWER).json()["version"] == 1
    finally:
        for process in frozen:
            process.resume()
    postgres.stop()
    assert server.predict(FLOWER).json()["version"] == 1
    assert server.predict(FLOWER, model="gone").status_code == 503


def test_a_lost_database(postgres, shared, start):
    server = start(job_tries=1, **shared)
    server.train(IRIS)
    server.predict(FLOWER).raise_for_status()
    fit = server.child("app.jobs.fit")
    fit.suspend()
    job_id = server.submit(SWAPPED_IRIS).json()["id"]
    until(lambda: server.job(job_id)["status"] == "running")
    postgres.stop()
    fit.resume()
    until(lambda: "waiting for the database" in server.log())
    problem(server.submit(IRIS), 503, "storage_unavailable")
    problem(server.get("/ready"), 503, "storage_unavailable")
    assert server.predict(FLOWER).json()["label"] == server.predict(FLOWER, version=1).json()["label"] == "setosa"
    assert "svm_database_up 0.0" in server.get("/metrics").text
    postgres.start()
    assert server.job(job_id, wait=120)["version"] == 2
    assert server.predict(FLOWER).json()["label"] == "versicolor"
    assert server.train(IRIS)["version"] == 3
