"""Real programs that tests start on loopback: PostgreSQL, an S3 server, and others found by name."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import boto3
import psutil
import psycopg
import pytest
from moto.server import ThreadedMotoServer

from tests.service import free_port


def lacking(what):
    """Skips a test, except in CI, which must have everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(what)


def program(*names):
    found = (shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in names)
    return next(filter(None, found), None) or lacking(f"{names[0]} is not installed")


class Postgres:
    def __init__(self, folder):
        initdb = program("initdb", *map(str, Path("/usr/lib/postgresql").glob("*/bin/initdb")))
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

    def url(self, user="svm", database="postgres"):
        return f"postgresql://{user}@127.0.0.1:{self.port}/{database}"

    def sql(self, statements):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statements)
            return cursor.fetchall() if cursor.description else None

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
        "database_url": postgres.url(),
        "storage_url": f"s3://svm{port}/store",
        "lease_seconds": 3,
    }
    s3.stop()
