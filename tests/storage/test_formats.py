import hashlib
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from app.errors import Unavailable
from app.settings import Settings
from app.storage import model_file, startup
from app.storage.blobs import Blobs
from app.storage.database import Database
from app.storage.schema import metadata
from tests.service import COMMAND, FLOWER, IRIS, as_csv, clean_environment, mixed_table, noise
from tests.storage.make_fixture import RELEASES, ask


def assert_holds(now, then):
    """A later release may add fields."""
    if isinstance(then, dict):
        for key, value in then.items():
            assert_holds(now[key], value)
    elif isinstance(then, list):
        assert len(now) == len(then), (now, then)
        for pair in zip(now, then, strict=True):
            assert_holds(*pair)
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.mark.parametrize("release", ["1.0.0"])
def test_a_released_data_folder_opens_whole(start, tmp_path, release):
    shutil.unpack_archive(RELEASES / f"{release}.zip", tmp_path / "data")
    server = start()
    for method, path, body, answer in json.loads((server.folder / "answers.json").read_text()):
        assert_holds(server.http.request(method, path, json=body).json(), answer)
    (waiting,) = server.get("/jobs", params={"model": "waiting"}).json()["items"]
    assert server.job(waiting["id"], wait=120)["status"] == "succeeded"
    # The stored fingerprints still recognise the rows that the old version trained on.
    job = server.train(as_csv(mixed_table(80)), model="mixed", activate="if_better", seed=1)
    assert (job["version"], 0 < job["comparison"]["rows"] < 10) == (3, True)


@pytest.mark.parametrize("release", ["652043d", "1.1.0", "4be0415"])
def test_models_of_every_kind_answer_as_they_did(start, tmp_path, release):
    shutil.unpack_archive(RELEASES / f"{release}.zip", tmp_path / "data")
    server = start(feedback_days=36_500)
    for method, path, body, answer in json.loads((server.folder / "answers.json").read_text()):
        if "balanced" in path and "warnings" in answer:
            # It was wrongly called no better than guessing.
            answer["warnings"] = [notice for notice in answer["warnings"] if notice["code"] != "below_baseline"]
        assert_holds(ask(server, method, path, body), answer)
    again = server.submit(IRIS, wait=120, model="waiting", kernel="linear", C=2, headers={"Idempotency-Key": "kept"})
    assert (again.json()["version"], server.get("/jobs", params={"model": "waiting"}).json()["total"]) == (1, 1)
    jobs = server.get("/jobs", params={"limit": 2}).json()["items"]
    assert [server.job(job["id"], wait=120)["status"] for job in jobs] == ["succeeded"] * 2  # in either lane


def test_the_migrations_make_the_tables_that_the_code_expects(tmp_path):
    database = Database(Settings(data_dir=tmp_path / "100% odd? name"))
    startup.migrate(database)
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


@pytest.mark.parametrize("command", ["serve", "worker"])
def test_a_newer_folder_is_refused_untouched(tmp_path, command):
    with closing(sqlite3.connect(tmp_path / "svm.sqlite")) as database:
        database.executescript(
            "CREATE TABLE alembic_version (version_num); INSERT INTO alembic_version VALUES ('9999')"
        )
        run = subprocess.run(
            [COMMAND, command], env=clean_environment(data_dir=tmp_path), capture_output=True, text=True, timeout=90
        )
        assert database.execute("SELECT count(*) FROM sqlite_master").fetchone() == (1,)
    assert (run.returncode, len(run.stderr.splitlines())) == (1, 1)
    assert "newer release" in run.stderr


def test_a_newer_model_file_is_refused(tmp_path):
    arrays = {"manifest": np.frombuffer(b'{"format": 3}', np.uint8)}
    np.savez(tmp_path / "newer.npz", **arrays)
    sha256 = hashlib.sha256((tmp_path / "newer.npz").read_bytes()).hexdigest()
    with pytest.raises(Unavailable, match="newer release"):
        model_file.load(
            Blobs(Settings(data_dir=tmp_path)),
            model_file.ModelFile(model="m", version=1, key="newer.npz", sha256=sha256),
        )


def test_a_backup_of_a_busy_service_restores(start, tmp_path):
    server = start(folder="100% live? data")
    server.train(IRIS)
    before = server.predict(FLOWER).json()
    jobs = [server.submit(noise(3000), model="busy", kernel="rbf").json()["id"] for _ in range(12)]
    backup = [COMMAND, "backup", tmp_path / "copy", "--data-dir", server.folder]
    subprocess.run(backup, check=True, env=clean_environment())
    server.kill()
    assert subprocess.run(backup, env=clean_environment(), capture_output=True).returncode == 1  # never overwrites
    shutil.rmtree(server.folder)
    restored = start(folder="copy")
    assert restored.predict(FLOWER).json() == before
    assert sorted(restored.job(job, wait=120)["version"] for job in jobs) == list(range(1, 13))
    assert {restored.get("/models/busy", params={"version": k}).status_code for k in range(1, 13)} == {200}
