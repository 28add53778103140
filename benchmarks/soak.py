"""Random SIGKILLs under mixed load. Every accepted job must end once, and no prediction may be wrong."""

import os
import random
import shutil
import tempfile
import threading
import time
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import httpx
import psutil

from benchmarks.measure import heading, row
from tests.programs import Postgres
from tests.service import FIT, FLOWER, IRIS, WORKER, Server, noise, until

KILLS = int(os.environ.get("KILLS", 200))  # on each database
VICTIMS = {"API process": "--multiprocessing-fork", "worker": WORKER, "fit": FIT, "all": None}


def submit_jobs(server, done, accepted):
    """Each job has a model of its own, so a duplicate would show as a second version."""
    rng, slow = random.Random(1), noise(8000)
    while not done.wait(rng.uniform(0.2, 1.5)):
        name, kind = uuid.uuid4().hex, rng.choice(["iris", "iris", "slow", "bad"])
        table = {"iris": IRIS, "slow": slow, "bad": b"x,y\n1,a\n"}[kind]
        submit = partial(server.submit, table, headers={"Idempotency-Key": name}, model=name, kernel="rbf")
        # While the kills last, the queue may stay full.
        accepted[name] = until(
            lambda submit=submit: (reply := submit()).status_code == 202 and reply.json()["id"], 3600
        )


def predict(server, done):
    answers = Counter()
    while not done.wait(0.01):
        with suppress(httpx.TransportError):
            answers[server.predict(FLOWER, model="default").json().get("label") == "setosa"] += 1
    return answers


def change_and_label(server, done):
    """Imports, thresholds and feedback. Returns what was acknowledged, and how many labels were sent."""
    exported = server.get("/models/default/export?format=model").content
    versions, labelled, sent = [], 0, 0
    while not done.wait(0.3):
        with suppress(httpx.TransportError):
            for reply in (
                server.post("/models/moved/import", files={"file": exported}),
                server.post("/models/moved/threshold", json={"threshold": 0.4}),
            ):
                versions += [reply.json()["version"]] if reply.is_success else []
            ids = [uuid.uuid4().hex for _ in range(5)]
            server.predict({"instances": [FLOWER] * 5, "ids": ids}, model="default")
            sent += 5
            items = [{"id": key, "label": "setosa"} for key in ids]
            labelled += server.post("/models/default/feedback", json={"items": items}).json().get("matched", 0)
    return versions, labelled, sent


def administer(server, done):
    """Keys, aliases, promotions and deletions. Returns the notes of those acknowledged, and each key's fate."""
    rng, notes, secrets = random.Random(2), [], {}
    while not done.wait(0.1):
        with suppress(httpx.TransportError):
            note = {"note": uuid.uuid4().hex}
            listed = server.get("/models/moved/versions?limit=1000").json().get("items", [{"version": 1}])
            version, alias = rng.choice(listed)["version"], rng.choice(["staging", "shadow"])
            # Each sets something new, because a change that changes nothing has no entry.
            target = next((own for own in listed if own["version"] == version), {})
            step = rng.choice(["key", "revoke", "alias", "unalias", "promote", "delete"])
            if step == "key":
                reply = server.post("/keys", json={"name": note["note"], "role": "predict"} | note)
                if reply.is_success:
                    secrets[note["note"]] = [reply.json()["key"], 200]
            elif step == "revoke" and secrets:
                fate = secrets[name := rng.choice(list(secrets))]
                fate[1] = 401 if fate[1] == 401 else None  # unknown, unless it is acknowledged
                reply = server.delete(f"/keys/{name}", params=note)
                fate[1] = 401 if reply.is_success else fate[1]
            elif step == "alias" and alias not in target.get("aliases", [alias]):
                reply = server.put(f"/models/moved/aliases/{alias}", json={"version": version} | note)
            elif step == "promote" and not target.get("active", True):
                reply = server.put("/models/moved/active", json={"version": version} | note)
            else:
                path = f"aliases/{alias}" if step == "unalias" else f"versions/{version}"
                reply = server.delete(f"/models/moved/{path}", params=note)
            notes += [note["note"]] * reply.is_success
    return notes, secrets


def listed(server, path):
    items = []
    while more := server.get(path, params={"limit": 1000, "offset": len(items)}).json().get("items"):
        items += more
    return items


def disagreements(server, changes):
    """Replay the history, and count where the state that it leads to is not the service's."""
    versions, active, aliases, keys = set(), {}, {}, set()
    for change in reversed(changes):
        action, model, version = change["action"], change["model"], change["version"]
        if action in ("train", "import", "threshold", "delete"):
            versions ^= {(model, version)}
        elif action == "promote":
            active[model] = version
        elif action in ("alias", "unalias"):
            aliases[model, change["alias"]] = version if action == "alias" else None
        elif action in ("create_key", "revoke_key"):
            keys ^= {change["detail"].split("'")[1]}
    models = listed(server, "/models")
    found = [own for model in models for own in listed(server, f"/models/{model['model']}/versions")]
    pairs = [
        (versions, {(own["model"], own["version"]) for own in found}),
        ({*active.items()}, {(own["model"], own["version"]) for own in found if own["active"]}),
        (
            {item for item in aliases.items() if item[1]},
            {((own["model"], alias), own["version"]) for own in found for alias in own["aliases"]},
        ),
        (keys, {key["name"] for key in listed(server, "/keys")}),
    ]
    return sum(len(replayed ^ state) for replayed, state in pairs)


def kill_at_random(server):
    rng, kills = random.Random(0), Counter()
    while kills.total() < KILLS:
        time.sleep(rng.uniform(0.2, 3))
        victim = rng.choices(list(VICTIMS), [3, 3, 3, 1])[0]
        with suppress(psutil.NoSuchProcess):
            if victim == "all":
                server.kill()
                # A process that was just being started may be missed, and hold the port until it notices.
                until(
                    lambda: (
                        not any(
                            server.url.endswith(f":{own.laddr.port}")
                            for own in psutil.net_connections()
                            if own.status == "LISTEN"
                        )
                    )
                )
                server.restart()
            else:
                server.child(VICTIMS[victim]).kill()
            kills[victim] += 1
    return kills


def soak():
    heading(
        "Database",
        "Kills",
        "Jobs",
        "Imports and thresholds",
        "Labels",
        "Other changes",
        "Lost",
        "Doubled",
        "Stuck",
        "History disagrees",
        "Predictions",
        "Wrong",
    )
    postgres = Postgres(folder := tempfile.mkdtemp())
    try:
        postgres.start()
        with ThreadPoolExecutor() as pool:
            runs = [pool.submit(soak_on, "SQLite"), pool.submit(soak_on, "PostgreSQL", database_url=postgres.url())]
        for run in runs:
            run.result()
    finally:
        postgres.stop()
        shutil.rmtree(folder)


def soak_on(database, **settings):
    done, accepted = threading.Event(), {}
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        server = Server(
            Path(folder, "data"),
            "--workers",
            "2",
            "--demo",
            PROMETHEUS_MULTIPROC_DIR=folder,
            api_key="admin",
            **settings,
        ).ready()
        server.http.headers["Authorization"] = "Bearer admin"
        try:
            submitting, predicting = (
                pool.submit(submit_jobs, server, done, accepted),
                pool.submit(predict, server, done),
            )
            changing = pool.submit(change_and_label, server, done)
            administering = pool.submit(administer, server, done)
            kills = kill_at_random(server)
            done.set()
            submitting.result()
            time.sleep(5)
            deadline, faults = time.monotonic() + 300, Counter(lost=0, duplicated=0, stuck=0, history=0)
            for name, job_id in accepted.items():
                job = server.job(job_id, wait=min(120, max(0, deadline - time.monotonic())))
                versions = server.get(f"/models/{name}/versions").json().get("total", 0)
                succeeded = job["status"] == "succeeded"
                faults["lost"] += "id" not in job or (succeeded and not server.get(f"/models/{name}").is_success)
                faults["stuck"] += job["status"] in ("queued", "running")
                faults["duplicated"] += versions > succeeded or server.get(f"/jobs?model={name}").json()["total"] > 1
            made, labelled, sent = changing.result()
            kept_labels = server.get("/accuracy?model=default&on=feedback").json()["total"]
            faults["lost"] += max(labelled - kept_labels, 0)
            notes, secrets = administering.result()
            changes = listed(server, "/history")
            deleted = {own["version"] for own in changes if own["action"] == "delete"}
            kept = set(made) - deleted
            faults["lost"] += sum(not server.get(f"/models/moved?version={version}").is_success for version in kept)
            faults["lost"] += len(set(notes) - {own["note"] for own in changes})
            for secret, status in secrets.values():
                reply = server.post(
                    "/predict?model=default", json=FLOWER, headers={"Authorization": f"Bearer {secret}"}
                )
                faults["lost"] += status not in (None, reply.status_code)
            faults["history"] = disagreements(server, changes)
            faults["duplicated"] += max(kept_labels - sent, 0) + len(made) - len(set(made))
        finally:
            done.set()
            server.kill()
    answers = predicting.result()
    row(
        database,
        kills.total(),
        len(accepted),
        len(made),
        labelled,
        len(notes),
        *faults.values(),
        answers.total(),
        answers[False],
    )
    assert not faults.total() + answers[False]
