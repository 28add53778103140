"""Deleting a version with much traffic."""

import shutil
import time

import numpy as np
import pytest
import sqlalchemy as sa

from svm_service.errors import NotFound
from svm_service.scoring.drift import DriftCounts
from svm_service.server.callers import SERVICE, Author
from svm_service.server.settings import Settings
from svm_service.server.storage import startup
from svm_service.server.storage.database import Database
from svm_service.server.storage.registry import Registry
from svm_service.server.storage.traffic import ROWS_PER_TRANSACTION, Purger, Remembered, Traffic
from tests.storage.make_fixture import RELEASES


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_deleted_version_is_gone_at_once_and_its_traffic_goes_in_short_transactions(tmp_path, request, kind):
    url = request.getfixturevalue("postgres").url() if kind == "postgres" else None
    database = Database(Settings(data_dir=tmp_path, database_url=url))
    startup.migrate(database)
    models, traffic = Registry(database), Traffic(database, 30)
    for version, count in ((1, 20_000), (2, 50)):
        models.add(
            "m", {"job_id": str(version), "key": "file", "sha256": "", "summary": {}}, True, None, Author("tester")
        )
        traffic.save_predictions("m", version, time.time(), [Remembered(f"id{k}", bytes(200), k) for k in range(count)])
        traffic.save_counts("m", version, int(time.time()), "w", DriftCounts(np.zeros(3), count))

    def stored():
        with database.connect() as connection:
            tables = ("versions", "drift_counts", "predictions")
            return [connection.exec_driver_sql(f"SELECT count(*) FROM {table}").scalar() for table in tables]

    assert models.delete_version("m", 1, Author("tester")) == ["file"]
    assert (stored(), models.list_models(SERVICE, 9, 0).items[0].versions) == ([2, 2, 20_050], 1)
    with pytest.raises(NotFound):
        models.promote("m", 1, Author("tester"))
    assert [key for key, _ in traffic.predictions_of("m", ["id7", "id700"])] == ["id7"]
    traffic.save_predictions("m", 1, time.time(), [Remembered("late", b"", 0)])
    left = [stored()[2]]
    sa.event.listen(database.engine, "checkin", lambda raw, _: left.append(count_on(raw)))
    Purger(database, 30).purge()
    assert (left[0], stored()) == (20_050, [1, 1, 50])
    assert -np.diff(left).min() <= ROWS_PER_TRANSACTION
    assert kind == "postgres" or (tmp_path / "svm.sqlite").stat().st_size < 2**19
    database.engine.dispose()


def count_on(connection):
    count = connection.execute("SELECT count(*) FROM predictions").fetchone()[0]
    connection.rollback()
    return count


def test_a_released_database_learns_to_shrink(tmp_path):
    shutil.unpack_archive(RELEASES / "4be0415.zip", tmp_path)
    startup.migrate(database := Database(Settings(data_dir=tmp_path)))
    Purger(database, 1e-9).purge()
    with database.connect() as connection:
        asked = ("PRAGMA auto_vacuum", "PRAGMA freelist_count", "SELECT count(*) FROM predictions")
        assert [connection.exec_driver_sql(query).scalar() for query in asked] == [
            2,
            0,
            100,
        ]  # those that have their label
