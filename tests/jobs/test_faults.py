"""Real processes, killed and starved. A paused fit process holds a job at `running` for as long as a test needs."""

import os
import shutil
import subprocess
import uuid
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial

import numpy as np
import pandas as pd
import psutil
import pytest

from svm_service.server.jobs.ledger import new_id
from svm_service.server.jobs.messages import MAIN_LANE
from tests.datasets import synthetic
from tests.service import (
    ENDLESS,
    FIT,
    FLOWER,
    IRIS,
    SWAPPED_IRIS,
    WORKER,
    as_csv,
    codes,
    is_gone,
    noise,
    problem,
    sql,
    until,
)


def held_job(server, model="default"):
    fit = server.child(FIT)
    fit.suspend()
    job_id = server.submit(IRIS, model=model).json()["id"]
    until(lambda: server.job(job_id)["status"] == "running")
    return job_id, fit


def ends_once(server, job_id):
    job = server.job(job_id, wait=120)
    assert (job["status"], job["version"]) == ("succeeded", 1), job
    assert server.get(f"/models/{job['model']}/versions").json()["total"] == 1
    until(lambda: not list((server.folder / "uploads").iterdir()))


def test_a_job_survives_sigkill(start):
    server = start(lease_seconds=1000)  # on one machine, recovery does not wait for the lease
    for victim in ("fit", "worker", "api", "everything"):
        job_id, fit = held_job(server, victim)
        if victim == "everything":
            server.kill()
        else:
            {"fit": fit, "worker": server.child(WORKER), "api": server.process}[victim].kill()
        if victim == "worker":
            fit.resume()
        until(partial(is_gone, fit))
        if victim in ("api", "everything"):
            server.restart()
        ends_once(server, job_id)


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_fit_that_outgrows_its_memory_starts_again_on_a_sample(start):
    server = start(fit_memory_mb=700)
    letters = np.random.default_rng(0).integers(97, 123, (24_000, 60, 9), dtype=np.uint8)
    letters[:, :, -1] = ord(" ")
    table = b"said,y\n" + b"".join(b"%s,%d\n" % (row.tobytes(), k % 2) for k, row in enumerate(letters))
    assert "sampled" in codes(server.train(table, text="said", target="y", calibrate=False, tolerance=0.01))
    assert "the fit outgrew its memory" in server.log()


@pytest.mark.slow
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


@pytest.mark.slow
def test_a_job_waits_out_a_store_that_cannot_be_written(start):
    server = start(job_tries=1)
    (server.folder / "models").write_text("a file where the folder should be")
    job_id = server.submit(IRIS).json()["id"]
    until(lambda: server.log().count("file store error") >= 2)
    (server.folder / "models").unlink()
    ends_once(server, job_id)


def test_damaged_files_are_named_and_other_versions_serve(server, name):
    jobs = [server.train(IRIS, model=name)["id"] for _ in range(3)]
    predict = partial(server.predict, FLOWER, model=name)
    predict(version=2).raise_for_status()  # being in memory must not hide the damage
    flipped, missing = (next((server.folder / "models").glob(f"{job}*")) for job in jobs[:2])
    content = bytearray(flipped.read_bytes())
    content[200] ^= 1
    flipped.write_bytes(content)
    missing.unlink()
    assert f"{flipped.name}) fails its checksum" in problem(predict(version=1), 503, "model_damaged")
    assert "is missing" in problem(server.put(f"/models/{name}/active", json={"version": 2}), 503, "model_damaged")
    assert predict().json()["version"] == 3
    server.delete(f"/models/{name}").raise_for_status()


def test_the_sweep_removes_its_own_leftovers_and_nothing_else(start):
    server = start(orphan_seconds=2)
    old, recent = (server.train(IRIS)["id"] for _ in range(2))
    ((identity,),) = sql(server, "SELECT value FROM counters WHERE name = 'identity'")
    own, other = new_id(identity), new_id(identity + 1)
    foreign = ["uploads/2025/report.csv", "uploads/notes#1", f"uploads/{other}", f"uploads/{other}#1"]
    foreign += [f"uploads/{own}.csv", f"models/{own}-{'0' * 16}.npz", f"models/{recent}-mine.npz"]
    kept = {*(server.folder / "models").iterdir(), *(server.folder / name for name in foreign)}
    leftovers = [f"uploads/{own}", f"uploads/{own}#1", f"uploads/{recent}", f"models/{recent}-{'0' * 16}.npz"]
    leftovers = [server.folder / name for name in leftovers]
    for path in [*kept, *leftovers]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))
    sql(server, "UPDATE jobs SET finished_at = '2001-01-01 00:00:00' WHERE id = ?", old)
    until(lambda: not any(path.exists() for path in leftovers) and server.get(f"/jobs/{old}").status_code == 404)
    assert [path for path in kept if not path.exists()] == []
    assert server.job(recent)["status"] == "succeeded"
    assert server.predict(FLOWER, version=1).status_code == 200


@pytest.mark.slow
def test_a_job_accepted_just_before_a_kill_is_kept_even_if_its_workflow_has_ended(start):
    server = start("--no-worker")
    ended, deleted, whole = (server.submit(IRIS, model=model).json() for model in ("ended", "deleted", "whole"))
    server.kill()
    assert "none is running" in ended["waiting_for"]
    for harm, job in (
        ("UPDATE workflow_status SET status = 'SUCCESS'", ended),
        ("DELETE FROM workflow_status", deleted),
    ):
        assert sql(server, f"{harm} WHERE workflow_uuid = ? RETURNING name", job["id"]) == [("train",)]
    server = start()
    for job in (ended, deleted, whole):
        ends_once(server, job["id"])


@pytest.mark.slow
def test_a_job_dequeued_but_never_started_is_taken_over_after_a_lease_and_no_sooner(start):
    server = start("--no-worker")
    job_id = server.submit(IRIS).json()["id"]
    sql(server, "UPDATE workflow_status SET queue_name = 'parked'")
    worker = start("worker", lease_seconds=2)
    until(lambda: sql(server, "SELECT id FROM workers WHERE beat > 8"))  # it has been idle for longer than its lease
    dequeued_at = datetime.now(UTC)
    dequeue = "UPDATE workflow_status SET queue_name = ?, status = 'PENDING', executor_id = (SELECT id FROM workers)"
    sql(server, dequeue, MAIN_LANE)
    ends_once(server, job_id)
    (takeover,) = (event for event in worker.events() if event["event"] == "taking over")
    assert datetime.fromisoformat(takeover["timestamp"]) - dequeued_at >= timedelta(seconds=2)


def test_a_job_from_a_newer_release_or_with_an_unreadable_upload_fails_and_the_next_runs(start):
    server = start("--no-worker")
    newer = server.submit(IRIS, C=2).json()["id"]
    assert sql(server, "SELECT options FROM jobs") == [('{"C": 2.0}',)]
    sql(server, "UPDATE jobs SET options = ?", '{"flavour": "new"}')
    unreadable = server.submit(IRIS).json()["id"]
    upload = server.folder / "uploads" / unreadable
    upload.unlink()
    upload.mkdir()
    start("worker")
    error = server.job(newer, wait=120)["error"]
    assert (error["code"], "'flavour'" in error["detail"]) == ("newer_job", True)
    assert server.job(unreadable, wait=120)["error"]["code"] == "storage_unavailable"
    assert server.train(IRIS)["version"] == 1


@pytest.mark.slow
def test_a_model_deleted_while_it_trains_stays_deleted(start):
    server = start()
    server.train(IRIS)
    job_id, fit = held_job(server)
    assert server.delete("/models/default").status_code == 204
    with suppress(psutil.NoSuchProcess):
        fit.resume()
    assert server.job(job_id)["status"] == "cancelled"
    server.train(IRIS, model="other")
    assert [item["model"] for item in server.get("/models").json()["items"]] == ["other"]


@pytest.fixture
def small_disk(tmp_path):
    (tmp_path / "data").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", tmp_path / "data"]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield tmp_path / "data"
    subprocess.run(["umount", "--lazy", tmp_path / "data"], check=True)


def refuses_a_change(server):
    return server.put(f"/models/default/aliases/a{uuid.uuid4().hex}", json={"version": 1}).status_code == 503


@pytest.mark.slow
def test_deleting_frees_a_full_disk(small_disk, start):
    server = start()
    server.train(noise(8000), kernel="rbf", model="big", calibrate=False)
    server.train(IRIS)
    server.stop()
    server = start("--no-worker", api_key="root")
    server.http.headers["Authorization"] = "Bearer root"
    server.post("/keys", json={"name": "lost", "role": "read"}).raise_for_status()
    server.put("/models/default/aliases/old", json={"version": 1}).raise_for_status()
    for number, path in enumerate(("/keys/lost", "/models/default/aliases/old", None)):
        with suppress(OSError):
            (small_disk / f"filler{number}").write_bytes(bytes(2**25))
        until(lambda: refuses_a_change(server))
        assert path is None or server.delete(path).status_code == 204
    assert server.delete("/models/big").status_code == 204
    assert [item["model"] for item in server.get("/models").json()["items"]] == ["default"]
    assert server.submit(IRIS).status_code == 202


@pytest.mark.slow
def test_a_model_whose_ids_filled_the_disk_keeps_its_alert_and_can_be_deleted(small_disk, start):
    server = start("--demo")
    server.train(IRIS, model="big")
    rng = np.random.default_rng(0)
    rows = pd.DataFrame([FLOWER] * 150_000).assign(id=[rng.bytes(16).hex() for _ in range(150_000)])
    server.post("/predict?model=big&id_column=id", files={"file": as_csv(rows)}).raise_for_status()
    until(lambda: shutil.disk_usage(small_disk).free == 0)
    until(lambda: refuses_a_change(server))
    assert sql(server, "SELECT count(*) FROM predictions")[0][0] > 50_000
    drift = server.get("/models/big/drift").json()
    assert (drift["status"], drift["rows"]) == ("drifted", 150_000)
    until(lambda: 'svm_drifted{model="big"} 1.0' in server.get("/metrics").text)
    assert server.delete("/models/big").status_code == 204
    until(lambda: shutil.disk_usage(small_disk).free > 12 * 2**20)
    assert server.train(IRIS)["version"] == 2


@pytest.mark.slow
def test_small_jobs_pass_a_long_one(start):
    server = start()
    long = server.submit(noise(), **ENDLESS).json()["id"]
    server.wait_until_fitting(long)
    small_but_slow = server.submit(noise(5000), model="slow", **ENDLESS).json()["id"]
    assert [server.train(IRIS, model=model)["version"] for model in ("iris", "default")] == [1, 1]
    assert long in until(lambda: server.job(small_but_slow).get("waiting_for"))
    assert server.job(long)["status"] == "running"
    server.post(f"/jobs/{long}/cancel")
    server.wait_until_fitting(small_but_slow)


@pytest.mark.slow
def test_the_job_sent_last_stays_active_whichever_ends_last(start):
    server = start()
    earlier, fit = held_job(server)
    assert server.train(SWAPPED_IRIS)["activated"]
    fit.resume()
    assert "not_promoted" in codes(server.job(earlier, wait=120))
    assert server.predict(FLOWER).json()["label"] == "versicolor"


def test_the_watchdog_stops_a_fit_that_grows_past_its_limit(start):
    # It cannot be sampled, and only the watch on the process can notice how large its kernel matrix is.
    server = start(fit_memory_mb=450)
    X, y = synthetic(9500, 4)
    table = pd.DataFrame(X.round(2)).add_prefix("v").assign(label=y).to_json(orient="records").encode()
    assert "outgrew" in problem(server.submit(table, wait=120, kernel="rbf", loss="squared"), 413, "out_of_memory")
    assert server.train(IRIS)["version"] == 1
