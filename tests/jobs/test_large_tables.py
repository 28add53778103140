"""`path`, and passes that real workers share."""

import os
import re
import subprocess

import boto3
import pandas as pd
import pytest
from pydantic import ValidationError

from svm_service.client import Client
from svm_service.errors import ServiceError
from svm_service.server.settings import Settings
from svm_service.server.storage.source import SourceStore
from tests.api.test_keys import make_key
from tests.datasets import synthetic
from tests.service import COMMAND, IRIS, clean_environment, codes, is_gone, problem, until

PARTS, PART_ROWS = 8, 40_000


def large_parts():
    X, y = synthetic(PARTS * PART_ROWS, 20)
    frame = pd.DataFrame(X).add_prefix("v").assign(label=y)
    return {
        f"large/{k}.parquet": frame[k * PART_ROWS : (k + 1) * PART_ROWS].to_parquet(index=False) for k in range(PARTS)
    }


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


@pytest.fixture
def source(tmp_path):
    names = ["a/1.csv", "a/2.csv", "a/deep/3.csv", "a/_SUCCESS", "a/.1.csv.crc", "a/notes.md", "ab/1.csv", "b/[x].csv"]
    write(tmp_path / "source", dict.fromkeys(names, IRIS))
    write(tmp_path, {"outside/secret.csv": IRIS})
    (tmp_path / "source/folder-link").symlink_to(tmp_path / "outside")
    (tmp_path / "source/b/link.csv").symlink_to(tmp_path / "outside/secret.csv")
    os.mkfifo(tmp_path / "source/pipe.csv")
    return tmp_path / "source"


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("a/1.csv", "a/1.csv"),
        ("./a/", "a/1.csv a/2.csv a/deep/3.csv"),
        ("a/*.csv", "a/1.csv a/2.csv"),
        ("a*/1.csv", "a/1.csv ab/1.csv"),
        ("a/**/3.csv", "a/deep/3.csv"),
        ("a/d*", "a/deep/3.csv"),
        ("b/[x].csv", "b/[x].csv"),
        ("absent", "unknown_path"),
        ("a/1.csv/x", "unknown_path"),
        ("*/secret.csv", "unknown_path"),
        *((path, "invalid_path") for path in ("../outside", "a/../../outside", "/etc", "file:///etc", "a\\..", "a\0")),
        *((path, "invalid_path") for path in ("folder-link", "folder-link/secret.csv", "b/link.csv", "b", "pipe.csv")),
    ],
)
def test_what_a_path_names(source, path, found):
    try:
        names = " ".join(part.name for part in SourceStore(Settings(source_url=str(source))).find(path).parts)
    except ServiceError as error:
        names = error.code
        assert str(source) not in error.detail
    assert names == found


def test_the_limits_and_the_place_of_a_source(source):
    for settings, code in (({"max_source_parts": 2}, "source_too_large"), ({"source_url": None}, "no_source")):
        with pytest.raises(ServiceError) as refusal:
            SourceStore(Settings(**{"source_url": source.as_uri()} | settings)).find("a")
        assert refusal.value.code == code
    with pytest.raises(ServiceError) as refusal:
        SourceStore(Settings(source_url=str(source / "gone"))).find("a")
    assert refusal.value.code == "source_unavailable"
    with pytest.raises(ValidationError, match="own files"):
        Settings(source_url=str(source), data_dir=source / "data")


def test_one_serve_trains_on_a_path_that_a_key_reaches(start, source):
    write(source, large_parts())
    before = {path: path.lstat().st_mtime_ns for path in source.rglob("*")}
    server = start(source_url=source, api_key="root", fit_memory_mb=480)
    nowhere, key = make_key(server, "none", "write"), make_key(server, "some", "write", paths=["a", "large"])
    for headers, path in ((nowhere, "a"), (key, "ab"), (key, "a*"), (key, "**/1.csv"), (key, "absent")):
        problem(server.post("/train", data={"path": path}, headers=headers), 403, "path_not_allowed")
    server.http.headers.update(key)
    problem(server.submit(IRIS, path="a"), 422, "invalid_option")
    job = server.post("/train?wait=120", data={"path": "a"}).json()
    assert (job["file"], "parts_differ" in codes(job), server.get("/accuracy").json()["total"]) == ("a", True, 60)
    environment = clean_environment(url=server.url, api_key=key["Authorization"].split()[1])
    subprocess.run([COMMAND, "train", "--path", "large/*.parquet"], env=environment, check=True)
    found = server.get("/models/default").json()
    assert (found["solver"]["name"], found["solver"]["gap"] <= 1e-6) == ("streamed", True)
    assert found["rows"]["train"] + server.get("/accuracy").json()["total"] == PARTS * PART_ROWS
    assert before == {path: path.lstat().st_mtime_ns for path in source.rglob("*")}
    until(lambda: not list((server.folder / "passes").iterdir()))

    task = server.child("svm_service.server.jobs.task")
    task.suspend()
    job = server.post("/train", data={"path": "large"}).json()
    until(lambda: list((server.folder / "passes").glob("*/*")))
    write(source, {"large/7.parquet": IRIS})
    task.resume()
    error = server.job(job["id"], wait=120)["error"]
    assert (error["code"], "'large/7.parquet'" in error["detail"]) == ("source_changed", True)


@pytest.mark.slow
def test_workers_share_a_fit_and_a_killed_one_costs_only_its_part(shared, start):
    s3 = boto3.client(
        "s3",
        endpoint_url=shared["AWS_ENDPOINT_URL"],
        region_name="us-east-1",
        aws_access_key_id="dummy",
        aws_secret_access_key="dummy",
    )
    bucket = shared["storage_url"].split("/")[2]
    for name, content in large_parts().items():
        s3.put_object(Bucket=bucket, Key=f"tables/{name}", Body=content)
    shared |= {"source_url": f"s3://{bucket}/tables", "fit_memory_mb": 480}
    api = start("--no-worker", folder="api", **shared)
    workers = [start("worker", folder="first", **shared)]
    with Client(api.url) as client:
        alone = client.describe(version=client.train(path="large").version)
        workers.append(start("worker", folder="second", **shared))
        until(lambda: "worker started" in workers[1].log())
        job = client.train(path="large", wait=False)
        (holder,) = until(lambda: [worker for worker in workers if job.id in worker.log()])
        other = workers[1 - workers.index(holder)]
        task = other.child("svm_service.server.jobs.task")
        started = task.io_counters().read_chars
        until(lambda: task.io_counters().read_chars > started + 2**20 or is_gone(task))
        other.kill()
        together = client.describe(version=client.wait(job.id).version)
    # A fit that starts again has another sample, and so agrees only within its tolerance.
    assert not any("outgrew" in worker.log() for worker in workers)
    assert (together.W, together.b, together.solver.name) == (alone.W, alone.b, "streamed")
    assert len(re.findall(f'"job": "{job.id}".*job started', holder.log())) == 1
    until(lambda: not s3.list_objects_v2(Bucket=bucket, Prefix="store/passes")["KeyCount"])
