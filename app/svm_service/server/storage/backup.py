"""A consistent copy of a running service's SQLite database and files, as a new data folder."""

import json
import shutil
import sqlite3
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path

from svm_service.errors.codes import LocalErrors
from svm_service.server.settings import Settings
from svm_service.server.storage.data_folder import KEY_FILE, prepare_data_folder
from svm_service.server.storage.database import FILE_NAME, Database
from svm_service.server.storage.file_store import PASSES, FileStore, upload_keys
from svm_service.server.storage.schema import NO_FILE
from svm_service.server.storage.source import IS_LISTED

_TRIES = 3


def back_up(settings: Settings, folder: Path) -> int:
    """Returns the number of files copied beside the database."""
    database = Database(settings)
    if not database.is_sqlite:
        raise LocalErrors.not_sqlite("This command copies SQLite. For PostgreSQL, use pg_dump and copy the bucket.")
    if not Path(database.url.database or "").is_file():
        raise LocalErrors.no_data(f"There is no database at {database.url.database}. Give --data-dir.")
    if folder.exists() and any(folder.iterdir()):
        raise LocalErrors.not_empty(f"{folder} is not empty. Name a new folder.")
    prepare_data_folder(folder)
    with suppress(FileNotFoundError):
        shutil.copyfile(settings.data_dir / KEY_FILE, folder / KEY_FILE)
    source = FileStore(settings)
    copy = FileStore(settings.model_copy(update={"data_dir": folder, "storage_url": None}))
    partial = folder / f"{FILE_NAME}.partial"
    copied = set[str]()
    # A job that ends, or a version that is deleted, can remove a file that the snapshot needs. Hence the retries.
    for _ in range(_TRIES):
        keys = [key for key in source.written_before(datetime.max.replace(tzinfo=UTC)) if not key.startswith(PASSES)]
        copied |= _copy(source, copy, set(keys) - copied)
        needed = _snapshot(database, partial)
        copied |= _copy(source, copy, needed - copied)
        if needed <= copied:
            for key in copied - needed:
                copy.discard(key)
            partial.rename(folder / FILE_NAME)
            return len(needed)
    raise LocalErrors.files_missing(f"The backup is not whole: {min(needed - copied)} is missing from the store.")


def _snapshot(database: Database, path: Path) -> set[str]:
    """Copy the database, and return the keys of the files that it names."""
    with closing(sqlite3.connect(database.url.database or "")) as live, closing(sqlite3.connect(path)) as snapshot:
        live.backup(snapshot)
        with snapshot:
            snapshot.execute("DELETE FROM workers")  # none of them works on the copy
        keys = {key for (key,) in snapshot.execute("SELECT key FROM versions")} - {NO_FILE}
        for job, options in snapshot.execute("SELECT id, options FROM jobs WHERE finished_at IS NULL"):
            table, test_file = upload_keys(job)
            if "path" not in json.loads(options) or IS_LISTED in json.loads(options):
                keys.add(table)
            if "test_file" in json.loads(options):
                keys.add(test_file)
        return keys


def _copy(source: FileStore, copy: FileStore, keys: set[str]) -> set[str]:
    done = set()
    for key in keys:
        with suppress(FileNotFoundError), source.open(key) as content:
            copy.put(key, content)
            done.add(key)
    return done
