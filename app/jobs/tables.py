"""Opening a job's table: its upload, or the files that its `path` names."""

from collections.abc import Iterator
from contextlib import contextmanager

from app.codes.warnings import Warnings
from app.errors import quoted
from app.schemas import Notice
from app.settings import Settings
from app.storage.file_store import FileStore, upload_keys
from app.storage.source import SourceFile, SourceStore
from app.tables.part_files import PartFile, PartFiles, parts_in


def parts_at(path: str, settings: Settings) -> PartFiles:
    source = SourceStore(settings)
    found, others = source.find(path)
    skipped = Warnings.parts_differ(f"Skipped {quoted(others, 3)}, by the endings of their names.", options=["path"])
    return _files_of(source, [PartFile(**part._asdict()) for part in found], [skipped] * bool(others))


@contextmanager
def opened_for_tasks(job_id: str, path: str | None, settings: Settings, file_store: FileStore) -> Iterator[PartFiles]:
    """A task names its own parts, so a `path` is not listed again."""
    if path:
        yield _files_of(SourceStore(settings), [], [])
        return
    with file_store.open_in_place(upload_keys(job_id)[0]) as upload:
        yield parts_in(upload)


def _files_of(source: SourceStore, parts: list[PartFile], notices: list[Notice]) -> PartFiles:
    return PartFiles(parts, lambda part: source.open(SourceFile(**dict(part))), notices)
