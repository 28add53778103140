"""Random SIGKILLs under mixed load. Every accepted job must end once, and no prediction may be wrong."""

import random
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from benchmarks.measure import heading, row
from tests.service import FLOWER, IRIS, Server, noise

KILLS = 100
VICTIMS = {"API process": "--multiprocessing-fork", "worker": "app.jobs.worker", "fit": "app.jobs.fit", "all": None}


def submit_jobs(server, done, accepted):
    """Each job has a model of its own, so a duplicate would show as a second version."""
    rng, slow = random.Random(1), noise(8000)
    while not done.wait(rng.uniform(0.2, 1.5)):
        name, kind = uuid.uuid4().hex, rng.choice(["iris", "iris", "slow", "bad"])
        table = {"iris": IRIS, "slow": slow, "bad": b"x,y\n1,a\n"}[kind]
        while name not in accepted:
            with suppress(httpx.TransportError):
                reply = server.submit(table, headers={"Idempotency-Key": name}, model=name, kernel="rbf")
                if reply.status_code == 202:
                    accepted[name] = reply.json()["id"]
            time.sleep(0.1)


def predict(server, done):
    answers = Counter()
    while not done.wait(0.01):
        with suppress(httpx.TransportError):
            answers[server.predict(FLOWER).json().get("label") == "setosa"] += 1
    return answers


def kill_at_random(server):
    rng, kills = random.Random(0), Counter()
    while kills.total() < KILLS:
        time.sleep(rng.uniform(0.2, 6))
        victim = rng.choices(list(VICTIMS), [3, 3, 3, 1])[0]
        with suppress(psutil.NoSuchProcess):
            if victim == "all":
                server.kill()
                server.restart()
            else:
                server.child(VICTIMS[victim]).kill()
            kills[victim] += 1
    return kills


def soak():
    done, accepted = threading.Event(), {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        server = Server(Path(folder, "data"), "--workers", "2", "--demo", PROMETHEUS_MULTIPROC_DIR=folder).ready()
        try:
            submitting, predicting = (
                pool.submit(submit_jobs, server, done, accepted),
                pool.submit(predict, server, done),
            )
            kills = kill_at_random(server)
            done.set()
            submitting.result()
            time.sleep(5)
            deadline, outcomes, faults = time.monotonic() + 300, Counter(), Counter(lost=0, duplicated=0, stuck=0)
            for name, job_id in accepted.items():
                job = server.job(job_id, wait=min(120, max(0, deadline - time.monotonic())))
                versions = server.get(f"/models/{name}/versions").json().get("total", 0)
                succeeded = job["status"] == "succeeded"
                outcomes[(job.get("error") or {}).get("code", job["status"])] += 1
                faults["lost"] += "id" not in job or (succeeded and not server.get(f"/models/{name}").is_success)
                faults["stuck"] += job["status"] in ("queued", "running")
                faults["duplicated"] += versions > succeeded or server.get(f"/jobs?model={name}").json()["total"] > 1
        finally:
            done.set()
            server.kill()
    answers = predicting.result()
    heading("Kills", "Jobs accepted", "Lost", "Duplicated", "Stuck", "Predictions answered", "Wrong or failed")
    row(kills.total(), len(accepted), *faults.values(), f"{answers.total():,}", answers[False])
    print(f"\nKilled: {dict(kills)}. Jobs ended as: {dict(outcomes)}.")
    assert not faults.total() + answers[False]
