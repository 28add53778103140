"""Tables larger than memory: passes, memory, Spark, and a second worker. They need 25 GB of temporary space."""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import boto3
import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import Seconds, duration, heading, row, times
from benchmarks.serving import our_service
from tests.programs import Postgres, program
from tests.service import COMMAND, FIT, TASK, Process, Server, free_port, until

COLUMNS = 20
PART_ROWS = 1_000_000
PLANE = np.random.default_rng(0).standard_normal(COLUMNS)
SPARK = """
import sys, time
from pyspark.ml.classification import LinearSVC
from pyspark.ml.feature import VectorAssembler
from pyspark.sql import SparkSession

builder = SparkSession.builder.master("local[2]").config("spark.driver.memory", "12g")
builder = builder.config("spark.ui.enabled", "false").config("spark.driver.host", "127.0.0.1")
spark = builder.config("spark.driver.bindAddress", "127.0.0.1").getOrCreate()
started = time.perf_counter()
table = spark.read.parquet(sys.argv[1])
rows = VectorAssembler(inputCols=table.columns[:-1], outputCol="features").transform(table).select("features", "label")
model = LinearSVC(regParam=1 / table.count()).fit(rows)
print(time.perf_counter() - started, model.summary().totalIterations, *model.coefficients, model.intercept)
"""


def write_parts(folder, parts):
    """Gaussian rows, labelled by a noisy hyperplane, as in `datasets.synthetic`."""
    folder.mkdir(parents=True)
    for part in range(parts):
        rng = np.random.default_rng(part + 1)
        X = rng.standard_normal((COLUMNS, PART_ROWS))
        y = PLANE @ X / np.linalg.norm(PLANE) + 0.33 * rng.standard_normal(PART_ROWS) > 0.2
        table = pa.table([*X, y.astype(np.int32)], [*(f"v{k}" for k in range(COLUMNS)), "label"])
        pq.write_table(table, folder / f"part-{part:03}.parquet", row_group_size=250_000, use_dictionary=False)


def objective_of(folder, w, b, spreads):
    """Over every row, with none of the service's code."""
    loss = 0.0
    for path in sorted(folder.iterdir()):
        *X, y = (column.to_numpy() for column in pq.read_table(path).columns)
        loss += np.maximum(1 - (2 * y - 1) * (w @ np.array(X) + b), 0).sum()
    return (w * spreads) @ (w * spreads) / 2 + loss


@contextmanager
def watching_memory(server):
    """Yields the peaks, in MB, of the largest fit or task process, and of all those together."""
    peaks, done = [0.0, 0.0], threading.Event()

    def watch():
        while not done.wait(0.1):
            with suppress(psutil.Error):
                children = [own for own in server.family() if {FIT, TASK} & {*own.cmdline()}]
                sizes = [own.memory_info().rss / 2**20 for own in children]
                peaks[:] = max([peaks[0], *sizes]), max(peaks[1], sum(sizes))

    threading.Thread(target=watch).start()
    try:
        yield peaks
    finally:
        done.set()


def timed_job(server, **options):
    started = time.perf_counter()
    job = server.post("/train", data={"target": "label"} | options).raise_for_status().json()
    while (job := server.job(job["id"], wait=100))["status"] in ("queued", "running"):
        pass
    assert job["status"] == "succeeded", job
    return time.perf_counter() - started, server.get("/models/default").json()


def streaming():
    heading("Rows", "Time", "Passes", "Gap", "Largest process", "All fit and task processes")
    with tempfile.TemporaryDirectory() as folder:
        write_parts(Path(folder, "all"), 100)
        for rows, path in (("10 million", "all/part-00*"), ("100 million", "all")):
            with our_service(source_url=folder, fit_memory_mb=1024) as server, watching_memory(server) as peaks:
                runs = [timed_job(server, path=path) for _ in range(3)]
            solver = runs[-1][1]["solver"]
            seconds = duration(Seconds([own for own, _ in runs]))
            row(rows, seconds, solver["passes"], f"{solver['gap']:.1e}", *(f"{peak:,.0f} MB" for peak in peaks))


def spark():
    with tempfile.TemporaryDirectory() as name:
        write_parts(folder := Path(name, "table"), 20)
        with our_service(source_url=name, fit_memory_mb=1024) as server:
            runs = [timed_job(server, path="table", test_size=0, tolerance=1e-8) for _ in range(3)]
        seconds, ours = Seconds([own for own, _ in runs]), runs[-1][1]
        spreads = np.array(ours["term_spreads"])
        objective = objective_of(folder, np.array(ours["W"][0]), ours["b"][0], spreads)
        assert abs(objective / ours["solver"]["objective"] - 1) < 1e-9
        environment = os.environ | {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
        printed = subprocess.check_output([sys.executable, "-c", SPARK, folder], cwd=name, env=environment, text=True)
        theirs, steps, *w, b = map(float, printed.splitlines()[-1].split())
        excess = objective_of(folder, np.array(w), b, spreads) / objective - 1
    heading("Ours, request to served", "Spark's `LinearSVC`", "Speed-up", "Its objective over ours")
    row(duration(seconds), f"{duration(theirs)}, {steps:.0f} steps", times(theirs / seconds), f"{excess:+.0e}")


def workers():
    """Each worker has one core. The API, PostgreSQL and the S3 server, MinIO, have no core of their own."""
    postgres = Postgres(database_folder := tempfile.mkdtemp())
    started = []
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        write_parts(folder / "table", 20)
        settings = {
            "AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy-secret", "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}", "AWS_ALLOW_HTTP": "true", "database_url": postgres.url(),
            "storage_url": "s3://svm/store", "source_url": "s3://tables", "fit_memory_mb": 1024,
        }  # fmt: skip
        minio = {"MINIO_ROOT_USER": "dummy", "MINIO_ROOT_PASSWORD": "dummy-secret"}
        minio |= dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off")
        serve = ["server", "--address", f"127.0.0.1:{port}", folder / "s3"]
        try:
            postgres.start()
            started.append(Process(folder / "minio", *serve, command=[program("minio")], **minio))
            until(lambda: httpx.get(f"http://127.0.0.1:{port}/minio/health/cluster", trust_env=False).is_success)
            keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret", "region_name": "us-east-1"}
            s3 = boto3.client("s3", endpoint_url=settings["AWS_ENDPOINT_URL"], **keys)
            for bucket in ("tables", "svm"):
                s3.create_bucket(Bucket=bucket)
            for part in (folder / "table").iterdir():
                s3.upload_file(str(part), "tables", f"table/{part.name}")
            started.append(server := Server(folder / "api", "--no-worker", **settings).ready())
            seconds, planes = [], []
            for core in "01":
                started.append(Process(folder / core, "worker", command=["taskset", "-c", core, COMMAND], **settings))
                until(lambda: "solvers are warm" in started[-1].log(), 60)
                runs = [timed_job(server, path="table") for _ in range(3)]
                seconds.append(Seconds([own for own, _ in runs]))
                planes.append(runs[-1][1]["W"])
        finally:
            for process in started:
                process.kill()
            postgres.stop()
            shutil.rmtree(database_folder)
    heading("One worker", "Two", "Speed-up", "The same W")
    row(*map(duration, seconds), times(seconds[0] / seconds[1]), planes[0] == planes[1])
