"""Real processes, killed and starved. A paused fit process holds a job at `running` for as long as a test needs."""

import os
import sqlite3
from contextlib import closing

import psutil
import pytest

from tests.service import ENDLESS, FLOWER, IRIS, is_gone, noise, problem, until

FIT, WORKER = "app.jobs.fit", "app.jobs.worker"


def held_job(server):
    fit = server.child(FIT)
    fit.suspend()
    job_id = server.submit(IRIS).json()["id"]
    until(lambda: server.job(job_id)["status"] == "running")
    return job_id, fit


def ends_once(server, job_id):
    job = server.job(job_id, wait=120)
    assert (job["status"], job["version"]) == ("succeeded", 1)
    assert server.get("/models/default/versions").json()["total"] == 1
    until(lambda: not list((server.folder / "uploads").iterdir()))


@pytest.mark.parametrize("victim", ["fit", "worker", "api", "everything"])
def test_a_job_survives_sigkill(start, victim):
    server = start(lease_seconds=1000)  # on one machine, recovery does not wait for the lease
    job_id, fit = held_job(server)
    if victim == "everything":
        server.kill()
    else:
        {"fit": fit, "worker": server.child(WORKER), "api": server.process}[victim].kill()
    if victim == "worker":
        fit.resume()
    until(lambda: is_gone(fit))
    if victim in ("api", "everything"):
        server.restart()
    ends_once(server, job_id)


def test_a_job_accepted_just_before_a_kill_is_kept(start):
    server = start("--no-worker")
    job_id = server.submit(IRIS).json()["id"]
    server.kill()
    ends_once(start(), job_id)


def test_graceful_restarts_cost_no_tries_and_keep_the_answers(start):
    server = start(job_tries=1)
    job_id, _ = held_job(server)
    assert all(map(is_gone, server.stop()))
    ends_once(server.restart(), job_id)
    before = server.predict(FLOWER, probabilities=True).json(), server.get("/accuracy").json()
    server.stop()
    server.restart()
    assert (server.predict(FLOWER, probabilities=True).json(), server.get("/accuracy").json()) == before


def test_a_fit_that_keeps_crashing_fails_and_the_next_job_runs(start):
    server = start(job_tries=2)
    job_id = server.submit(noise(), **ENDLESS).json()["id"]
    for _ in range(2):
        fit = server.child(FIT)
        server.wait_until_fitting(job_id)
        fit.kill()
        until(lambda: server.job(job_id)["status"] == "failed" or server.job(job_id)["progress"]["stage"] != "fitting")
    error = server.job(job_id, wait=120)["error"]
    assert (error["code"], "2 tries" in error["detail"]) == ("fit_crashed", True)
    assert server.train(IRIS)["version"] == 1


def test_a_fit_that_outgrows_its_memory_fails_and_the_next_job_runs(start):
    server = start(fit_memory_mb=600)
    wide = "a,b,c,y\n" + "".join(f"p{k % 199},q{k % 197},r{k % 193},{k % 2}\n" for k in range(400_000))
    assert "SVM_FIT_MEMORY_MB" in problem(server.submit(wide.encode(), wait=120), 413, "out_of_memory")
    assert server.train(IRIS)["version"] == 1


def test_no_child_outlives_a_killed_service(start):
    server = start("--workers", "2", PROMETHEUS_MULTIPROC_DIR=".")
    server.wait_until_fitting(server.submit(noise(), **ENDLESS).json()["id"])
    family = server.family()
    assert len(family) >= 5
    server.process.kill()
    until(lambda: all(map(is_gone, family)))


def test_a_disk_that_takes_no_more(start):
    server = start("--demo")
    server.train(IRIS)
    server.predict(FLOWER).raise_for_status()
    unlimited = server.process.rlimit(psutil.RLIMIT_FSIZE)
    server.process.rlimit(psutil.RLIMIT_FSIZE, (64, unlimited[1]))
    for table in (b"x,y\n1,a\n2,b\n", IRIS, noise(60_000)):  # the database, the store, and the spool file
        problem(server.submit(table), 503, "storage_unavailable")
    problem(server.put("/models/default/active", json={"version": 1}), 503, "storage_unavailable")
    assert server.predict(FLOWER).json()["version"] == 2
    server.process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    assert server.train(IRIS)["version"] == 3


def test_a_job_waits_out_a_store_that_cannot_be_written(start):
    server = start(job_tries=1)
    (server.folder / "models").write_text("a file where the folder should be")
    job_id = server.submit(IRIS).json()["id"]
    until(lambda: server.log().count("file store error") >= 2)
    (server.folder / "models").unlink()
    ends_once(server, job_id)


def test_damaged_files_are_named_and_other_versions_serve(start):
    server = start()
    jobs = [server.train(IRIS)["id"] for _ in range(3)]
    server.predict(FLOWER, version=2).raise_for_status()  # being in memory must not hide the damage
    flipped, missing = (next((server.folder / "models").glob(f"{job}*")) for job in jobs[:2])
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    missing.unlink()
    assert f"{flipped.name}) fails its checksum" in problem(server.predict(FLOWER, version=1), 503, "model_damaged")
    assert "is missing" in problem(server.put("/models/default/active", json={"version": 2}), 503, "model_damaged")
    assert server.predict(FLOWER).json()["version"] == 3


def test_the_sweep_removes_leftovers_and_nothing_else(start):
    server = start(orphan_seconds=2)
    old, recent = (server.train(IRIS)["id"] for _ in range(2))
    kept = {*(server.folder / "models").iterdir(), server.folder / "models" / f"{'f' * 32}-unknown.npz"}
    leftovers = [
        server.folder / name for name in (f"uploads/{'0' * 32}", "uploads/torn#1", f"models/{recent}-lost.npz")
    ]
    for path in [*kept, *leftovers]:
        path.touch()
        os.utime(path, (0, 0))
    with closing(sqlite3.connect(server.folder / "svm.sqlite")) as database, database:
        database.execute("UPDATE jobs SET finished_at = '2001-01-01 00:00:00' WHERE id = ?", [old])
    until(lambda: not any(path.exists() for path in leftovers) and server.get(f"/jobs/{old}").status_code == 404)
    assert set((server.folder / "models").iterdir()) == kept
    assert server.job(recent)["status"] == "succeeded"
    assert server.predict(FLOWER, version=1).status_code == 200
