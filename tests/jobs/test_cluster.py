"""Replicas and workers with separate folders, on a real PostgreSQL and an S3 server, all on loopback."""

import pytest

from svm_service.server.storage.database import ChangeToken
from tests.service import FLOWER, IRIS, SWAPPED_IRIS, problem, until


def hold_a_job(replica, workers):
    """Returns a running job, the worker that has it with its fit paused, and the other worker."""
    until(lambda: all("worker started" in worker.log() for worker in workers))
    fits = [worker.child("svm_service.server.jobs.fit") for worker in workers]
    for fit in fits:
        fit.suspend()
    job_id = replica.submit(SWAPPED_IRIS, activate="always").json()["id"]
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


@pytest.mark.slow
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
        ChangeToken(server.folder / "run/models.signal").renew()
        assert server.predict(FLOWER).json()["version"] == 1
    finally:
        for process in frozen:
            process.resume()
    postgres.stop()
    assert server.predict(FLOWER).json()["version"] == 1
    assert server.predict(FLOWER, model="gone").status_code == 503


@pytest.mark.slow
def test_a_lost_database(postgres, shared, start):
    server = start(job_tries=1, **shared)
    server.train(IRIS)
    server.predict(FLOWER).raise_for_status()
    fit = server.child("svm_service.server.jobs.fit")
    fit.suspend()
    job_id = server.submit(SWAPPED_IRIS, activate="always").json()["id"]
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
