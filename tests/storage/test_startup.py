import sqlite3
import subprocess
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from svm_service.server.settings import Settings
from svm_service.server.storage import startup
from svm_service.server.storage.database import Database
from svm_service.server.storage.schema import metadata
from tests.service import COMMAND, clean_environment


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
