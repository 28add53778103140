"""Databases and stores as operators really set them up."""

import os
import sqlite3
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from svm_service.errors import Unavailable
from svm_service.limits import usable_cores, usable_memory
from svm_service.server.settings import Settings
from svm_service.server.storage import startup
from svm_service.server.storage.database import Database
from svm_service.server.storage.file_store import FileStore
from tests.programs import program
from tests.service import COMMAND, FLOWER, IRIS, clean_environment, free_port, until


@pytest.mark.slow
def test_two_services_in_one_database_keep_their_jobs_apart(postgres, start):
    # The second role may create no schema, and needs none.
    postgres.sql("CREATE ROLE tenant LOGIN; CREATE SCHEMA shop AUTHORIZATION tenant")
    first = start(folder="first", database_url=postgres.url())
    second = start(folder="second", database_url=postgres.url("tenant") + "?options=-csearch_path=shop")
    jobs = [(server, server.submit(IRIS).json()["id"]) for _ in range(4) for server in (first, second)]
    assert {server.job(job, wait=120)["status"] for server, job in jobs} == {"succeeded"}
    assert postgres.sql("SELECT count(*) FROM shop.workflow_status") == [(4,)]


@pytest.mark.slow
def test_a_start_that_cannot_work_names_cause_and_remedy(postgres, tmp_path):
    postgres.sql("CREATE ROLE guest LOGIN; CREATE ROLE builder LOGIN; GRANT CREATE ON SCHEMA public TO builder")
    postgres.sql("CREATE SCHEMA theirs; CREATE TABLE theirs.alembic_version AS SELECT 'ae1027a6acf' AS version_num")
    postgres.sql("CREATE SCHEMA busy; CREATE TABLE busy.jobs ()")
    cases = {
        postgres.url(database="typo"): 'database "typo" does not exist',
        postgres.url() + "?ssl=true": "sslmode=require",
        postgres.url("guest"): "Grant the role CREATE",
        postgres.url("builder"): "Grant the role CREATE",
        postgres.url() + "?options=-csearch_path=theirs": "belongs to another program",
        postgres.url() + "?options=-csearch_path=busy": "a database of its own",
        postgres.url(database="").rstrip("/"): "the database's name",
        "postgresql://svm:secret@127.0.0.1:port/svm": "Check its port",
    }
    for url, words in cases.items():
        environment = clean_environment(data_dir=tmp_path, database_url=url)
        run = subprocess.run([COMMAND, "serve", "--port", "0"], env=environment, capture_output=True, timeout=90)
        assert (run.returncode, words in run.stderr.decode()) == (1, True), run.stderr
        assert b"Traceback" not in run.stderr
        assert b"secret" not in run.stderr
    assert postgres.sql("SELECT count(*) FROM pg_database WHERE datname IN ('None', 'typo')") == [(0,)]


def test_an_old_sqlite_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(Unavailable, match=r"3\.35 or later"):
        startup.migrate(Database(Settings(data_dir=tmp_path)))


@pytest.mark.slow
def test_pgbouncer_in_transaction_mode(postgres, start, tmp_path):
    port = free_port()
    (tmp_path / "pgbouncer.ini").write_text(
        f"[databases]\npostgres = host=127.0.0.1 port={postgres.port} user=svm\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nauth_type = any\npool_mode = transaction\n"
        "server_round_robin = 1\nunix_socket_dir =\n" + "user = postgres\n" * (os.getuid() == 0)
    )
    with subprocess.Popen([program("pgbouncer"), tmp_path / "pgbouncer.ini"], stderr=subprocess.PIPE) as bouncer:
        try:
            until(lambda: b"process up" in bouncer.stderr.readline())
            threading.Thread(target=bouncer.stderr.read, daemon=True).start()
            server = start(database_url=f"postgresql://svm@127.0.0.1:{port}/postgres")
            assert [server.train(IRIS)["version"] for _ in range(8)] == list(range(1, 9))
            assert server.predict(FLOWER).json()["version"] == 8
            assert "prepared statement" not in server.log()
        finally:
            bouncer.kill()


def test_a_store_that_refuses_access_says_so(monkeypatch):
    class Refusing(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(403)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as store:
        threading.Thread(target=store.serve_forever, daemon=True).start()
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            monkeypatch.setenv(name, "dummy")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{store.server_port}")
        monkeypatch.setenv("AWS_ALLOW_HTTP", "true")
        with (
            pytest.raises(Unavailable, match="refuses access") as caught,
            FileStore(Settings(storage_url="s3://svm")).open("key"),
        ):
            pass
        store.shutdown()
    assert caught.value.code == "storage_denied"


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/memory.max": "1000", "a/b/memory.max": "max", "a/cpu.max": "50 100", "a/b/cpu.max": "max 100"}),
        (
            "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x",
            {"memory/memory.limit_in_bytes": "1000", "cpu/cpu.cfs_quota_us": "80", "cpu/cpu.cfs_period_us": "100"},
        ),
    ],
    ids=["nested v2", "v1"],
)
def test_limits_follow_the_cgroups(tmp_path, groups, files):
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert (usable_memory(tmp_path), usable_cores(tmp_path)) == (1000, 1)
